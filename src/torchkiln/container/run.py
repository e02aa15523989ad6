"""`torchkiln run`: the user's own command in an image, with the flags that it needs."""

import hashlib
import os
import re
import shlex
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from torchkiln.container import host_settings
from torchkiln.container.labels import origin_of
from torchkiln.container.target import Target
from torchkiln.engines import Bind, Launch, Oci
from torchkiln.engines.launch import Attached, Invocation, container_name
from torchkiln.util import this_machine
from torchkiln_core.cache import roots
from torchkiln_core.image import layout
from torchkiln_core.util.errors import KilnError, say
from torchkiln_core.util.process import announce

# A working folder that is one of these, or is inside the second kind, would hide the image's files.
_HIDING = {"/", "/opt", "/var", "/run", "/cache"}
_HIDING_BELOW = ("/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc", "/dev", "/proc", "/sys")


def parse_bind(text: str) -> Bind:
    """SOURCE[:TARGET][:ro|:rw]. A path that exists is taken whole, colons and all."""
    fix = "Use SOURCE[:TARGET][:ro] or SOURCE[:TARGET][:rw], with an absolute TARGET."
    rest = text if os.path.exists(text) else re.sub(r":r[ow]$", "", text)
    source, colon, target = ("", "", "") if os.path.exists(rest) else rest.rpartition(":")
    if colon and not target.startswith("/"):
        raise KilnError(f"--bind {text}: {target!r} is no absolute path, and not ro or rw", fix)
    path = Path(named := source if colon else rest).absolute()
    if not named or not path.exists():
        raise KilnError(f"--bind {text}: {path if named else 'its source'} does not exist", fix)
    writable = rest == text or text.endswith(":rw")
    return Bind(path, target if colon else os.path.normpath(path), writable)


def parse_variables(settings: Sequence[str]) -> dict[str, str | None]:
    """A bare NAME is passed on by name, so that its value stays off the command line."""
    pairs = [setting.partition("=") for setting in settings]
    if bad := [name for name, _, _ in pairs if not name.replace("-", "_").isidentifier()]:
        raise KilnError(f"--env: {bad[0]!r} is no variable's name", "Use NAME or NAME=VALUE.")
    return {name: value if equals else None for name, equals, value in pairs}


def _workdir() -> Bind:
    here = Path.cwd()
    inside = (*_HIDING_BELOW, layout.PYTHON, layout.KILN)
    hides = str(here) in _HIDING or any(here.is_relative_to(folder) for folder in inside)
    return Bind(here, "/work" if hides else str(here), writable=True)


def _name_of_its_own_cache(target: Target) -> str:
    """Another's image must not read the code that your jobs compiled, or put its own there."""
    repository = re.sub(r"(:[\w.-]+)?(@.*)?$", "", target.image)
    return f"torchkiln-cache-{hashlib.sha256(repository.encode()).hexdigest()[:8]}"


def _its_own_part_of(root: str, target: Target) -> Path:
    """What an image from elsewhere gets in place of a folder that may hold your cache."""
    if not (private := roots.private_folder(root)):
        raise KilnError(f"{root} {roots.why_not_private(root)}", "Mend that, or add --trust.")
    try:
        for folder in (Path(private), part := Path(private, _name_of_its_own_cache(target))):
            folder.mkdir(0o700, parents=True, exist_ok=True)
    except OSError as error:
        cause = f"{root} can't be written: {error.strerror}"
        raise KilnError(cause, "Name another folder, or add --trust.") from error
    return part


def _scratch_folders(target: Target, is_trusted: bool) -> list[Bind]:
    """Under Apptainer the cache goes to the job's own disk, or else to the host's /tmp."""
    named = {os.environ.get(name, "") for name in roots.SCRATCH_VARIABLES}
    folders = named - {"/tmp"} if is_trusted else named | {"/tmp", "/var/tmp"}
    usable = [
        folder for folder in sorted(folders) if os.path.isabs(folder) and os.path.isdir(folder)
    ]
    if is_trusted:
        return [Bind(Path(folder), folder, writable=True) for folder in usable]
    writable = (folder for folder in usable if os.access(folder, os.W_OK))
    return [Bind(_its_own_part_of(folder, target), folder, writable=True) for folder in writable]


def launch_for(
    target: Target,
    command: Sequence[str],
    *,
    gpu: bool | None,
    cache: Path | None,
    binds: Sequence[str],
    env: Sequence[str],
    engine_options: Sequence[str],
    live_code: bool = False,
    trust: bool = False,
) -> Launch:
    """With `live_code`, a project's folder takes the place of the image's copy of it.

    With `trust`, any image gets what torchkiln's own do: the user's logins, models and cache.
    """
    gpu = this_machine.has_gpu() if gpu is None else gpu
    workdir, variables, origin = _workdir(), parse_variables(env), origin_of(target)
    is_oci, is_trusted = isinstance(target.engine, Oci), trust or origin.is_own
    withheld = []
    if not is_trusted:
        withheld = [name for name in host_settings.private_variables() if name not in variables]
        say(f"torchkiln: {target.image} gets none of your logins, models or cache without --trust")
        if not is_oci:
            engine_options = ["--no-home", *engine_options]
    asked = {name: value for name, value in variables.items() if value is not None}
    shown = {name: value for name, value in os.environ.items() if name not in withheld}
    shared_caches, given = host_settings.for_shared_caches(shown | asked)
    # These come first, since the working folder may lie inside one.
    mounts = [] if is_oci else _scratch_folders(target, is_trusted)
    mounts += [*shared_caches, workdir]
    if live_code and target.project:
        mounts += [Bind(target.project, layout.PROJECT, writable=True), *origin.neighbours]
    from_host = [host_settings.for_downloads()]
    if is_trusted:  # Apptainer shows the home, and so the usual folders of models, by itself
        from_host.append(host_settings.for_models(with_usual=is_oci))
    for needed, settings in from_host:
        mounts += needed
        given |= {name: value for name, value in settings.items() if name not in variables}
    given = asked | given
    if cache:
        cache = cache if is_trusted else _its_own_part_of(str(cache), target)
        mounts.append(Bind(cache, layout.CACHE_VOLUME, writable=True))
        given.setdefault("TORCHKILN_CACHE", layout.CACHE_VOLUME)
    mounts += map(parse_bind, binds)
    by_target = {bind.target: bind for bind in mounts}
    by_name = dict.fromkeys((*host_settings.passed_on(), *variables))
    has_cache = layout.CACHE_VOLUME in by_target
    volume = "torchkiln-cache" if is_trusted else _name_of_its_own_cache(target)
    attached = Attached(
        workdir.target,
        terminal=sys.stdin is not None and sys.stdin.isatty() and sys.stdout.isatty(),
        passed_on=[name for name in by_name if name not in given and name not in withheld],
        cache_volume=None if has_cache else volume,
        options=engine_options,
        withheld=withheld,
    )
    env_of_gpu = this_machine.gpu_env() if gpu else {}
    return Launch(
        target.image, command, gpu, env_of_gpu | given, list(by_target.values()), attached=attached
    )


def command_line(invocation: Invocation) -> str:
    settings = [f"--unset={name}" for name in os.environ if not invocation.inherits(name)]
    settings += [f"{name}={value}" for name, value in invocation.env.items()]
    return shlex.join([*(["env", *settings] if settings else []), *invocation.argv])


def invocation_of(target: Target, launch: Launch) -> Invocation:
    return target.engine.invocation(launch, container_name())


def become(invocation: Invocation) -> NoReturn:
    """The engine takes our place, so signals, stdin and the exit status are its own."""
    announce(invocation.argv)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and that is inherited
        signal.signal(number, signal.SIG_DFL)
    os.execvpe(invocation.argv[0], list(invocation.argv), invocation.environment())
