"""`torchkiln run`: the user's own command in an image, with the flags that it needs."""

import os
import re
import shlex
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from torchkiln.container import host_settings
from torchkiln.container.target import Target
from torchkiln.engines import Bind, Launch, Oci
from torchkiln.engines.launch import Attached, Invocation, container_name
from torchkiln.util import this_machine
from torchkiln_core.cache.roots import SCRATCH_VARIABLES
from torchkiln_core.image import layout
from torchkiln_core.util.errors import KilnError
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
) -> Launch:
    """With `live_code`, a project's folder takes the place of the image's copy of it."""
    gpu = this_machine.has_gpu() if gpu is None else gpu
    workdir, variables = _workdir(), parse_variables(env)
    asked = {name: value for name, value in variables.items() if value is not None}
    shared_caches, given = host_settings.for_shared_caches(os.environ | asked)
    mounts = [*shared_caches, workdir]
    if not isinstance(target.engine, Oci):  # so that the cache finds the job's own disk
        folders = {os.environ.get(name, "") for name in SCRATCH_VARIABLES} - {"/tmp"}
        usable = (f for f in sorted(folders) if os.path.isabs(f) and os.path.isdir(f))
        mounts += [Bind(Path(folder), folder, writable=True) for folder in usable]
    if live_code and target.project:
        mounts.append(Bind(target.project, layout.PROJECT, writable=True))
    # Apptainer shows the home, and so the usual folders of models, by itself.
    models = host_settings.for_models(with_usual=isinstance(target.engine, Oci))
    for shown, settings in (host_settings.for_downloads(), models):
        mounts += shown
        given |= {name: value for name, value in settings.items() if name not in variables}
    given = asked | given
    if cache:
        mounts.append(Bind(cache, layout.CACHE_VOLUME, writable=True))
        given.setdefault("TORCHKILN_CACHE", layout.CACHE_VOLUME)
    mounts += map(parse_bind, binds)
    by_target = {bind.target: bind for bind in mounts}
    attached = Attached(
        workdir.target,
        terminal=sys.stdin is not None and sys.stdin.isatty() and sys.stdout.isatty(),
        passed_on=[
            n for n in dict.fromkeys((*host_settings.passed_on(), *variables)) if n not in given
        ],
        cache_volume=None if layout.CACHE_VOLUME in by_target else "torchkiln-cache",
        options=engine_options,
    )
    env_of_gpu = this_machine.gpu_env() if gpu else {}
    return Launch(
        target.image, command, gpu, env_of_gpu | given, list(by_target.values()), attached=attached
    )


def command_line(invocation: Invocation) -> str:
    settings = [f"{name}={value}" for name, value in invocation.env.items()]
    return shlex.join([*(["env", *settings] if settings else []), *invocation.argv])


def invocation_of(target: Target, launch: Launch) -> Invocation:
    return target.engine.invocation(launch, container_name())


def become(invocation: Invocation) -> NoReturn:
    """The engine takes our place, so signals, stdin and the exit status are its own."""
    announce(invocation.argv)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and that is inherited
        signal.signal(number, signal.SIG_DFL)
    os.execvpe(invocation.argv[0], list(invocation.argv), invocation.environment())
