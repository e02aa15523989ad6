"""What `build` and `lock` do with a project's folder, or with `--with`."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from torchkiln.build.lock import lock as lock_variant
from torchkiln.build.project import inside, lockfile
from torchkiln.build.project.image import Build, build_project
from torchkiln.build.project.lock import Locking, up_to_date, variant_of
from torchkiln.certificate import ranking
from torchkiln.container.run import parse_variables
from torchkiln.container.target import project_folder, project_image
from torchkiln.engines import find_oci
from torchkiln.engines.oci import require_tag
from torchkiln.matrix import Matrix, Variant, by_release
from torchkiln.matrix.project.files import Options, Project, open_project
from torchkiln.util import paths
from torchkiln_core.util.errors import KilnError, say
from torchkiln_core.util.files import real, write_atomically


@dataclass(frozen=True)
class Request:
    """A list that is None was not given, and stays as the lock has it."""

    matrix: Matrix
    folder: Path | None  # None to add to a variant
    variant: Variant | None = None
    extras: Sequence[str] | None = None
    groups: Sequence[str] | None = None
    apt: Sequence[str] | None = None
    requirements: Path | None = None
    engine: str | None = None
    base: str | None = None
    upgrade: bool = False


def subject(
    name: str | None, torch: str | None, matrix: Matrix
) -> tuple[Path | None, Variant | None]:
    """The project's folder and the variant that a command line names: one of them, or both."""
    folder = project_folder(name or "", matrix)
    if name is None and torch is None:
        fix = "Name a variant, a project's folder such as `.`, or a release with --torch."
        raise KilnError("there is nothing to build", fix)
    if name is not None and not folder:
        if os.sep in name or name.startswith("."):
            raise KilnError(f"{name} is not a project's folder", "Name the folder, such as `.`.")
        if torch is not None:
            raise KilnError(
                f"the variant {name} has a torch of its own", "Leave it or --torch out."
            )
        return None, matrix.variant(name)
    if torch is None:
        return folder, None
    variant = by_release.variant_for(torch, matrix)
    if variant.name not in matrix.variants:
        lock_variant(variant)
    return folder, variant


def _whole_project(request: Request, root: Path) -> tuple[Project, Path]:
    path = root / lockfile.name_for(request.matrix.platform)
    try:
        old = lockfile.read(path)
    except KilnError:
        if not request.upgrade:
            raise
        old = None
    added = request.requirements
    files = None if added is None else [os.path.relpath(added, root)] * (added != Path())
    lists = {"extras": request.extras, "groups": request.groups, "apt": request.apt}
    given = {
        name: tuple(word for value in values for word in value.split(",") if word)
        for name, values in lists.items()
        if values is not None
    }
    given |= {} if files is None else {"requirements": tuple(files)}
    return open_project(root, (old.options if old else Options()).model_copy(update=given)), path


def _additions(request: Request, variant: Variant) -> tuple[Project, Path]:
    """The lock lies beside the file. That of a pipe, or of no file, lies in the user's cache."""
    if request.extras or request.groups:
        raise KilnError("--extra and --group are a project's", "Name its folder, such as `.`.")
    file = request.requirements
    if file is None or not file.is_file() or file.absolute().is_relative_to("/dev"):
        text = file.read_text(errors="replace") if file else ""
        file = (
            paths.download_cache()
            / "with"
            / f"{hashlib.sha256(text.encode()).hexdigest()[:16]}.txt"
        )
        write_atomically(file, text)
    options = Options(apt=tuple(request.apt or ()), requirements=(file.name,))
    project = Project(file.absolute().parent, options, is_whole=False)
    return project, project.root / lockfile.name_for(
        variant.platform, f"{file.stem}.{variant.name}"
    )


def _locking(request: Request) -> Locking:
    if request.folder:
        project, path = _whole_project(request, real(request.folder))
    else:
        assert request.variant
        project, path = _additions(request, request.variant)
    _ = project.debian_packages  # a bad name is reported before any download
    return Locking(
        project,
        path,
        list(request.matrix.variants.values()),
        lambda: ranking.for_a_project(request.matrix),
        lambda *where: inside.runner_in(find_oci(request.engine), project, request.base, *where),
        request.variant,
        request.upgrade,
    )


def _say_what_was_chosen(lock: lockfile.ProjectLock, variant: Variant, job: Locking) -> None:
    is_shared = variant.recipe.name == lock.variant
    stack = f"the variant {variant.name}, whose layers it shares" if is_shared else "its own"
    if job.project.is_whole:
        say("\n  ".join([f"the project's stack is {stack}", *lock.reasons]))
    if built := [each.name for each in lock.packages if each.from_source or each.git]:
        say(f"built from source: {', '.join(built)}")


def lock(request: Request) -> None:
    job = _locking(request)
    locked = up_to_date(job)
    _say_what_was_chosen(locked, variant_of(job, locked), job)


def build(
    request: Request, tag: str | None, env: Sequence[str], *, no_cache: bool, locked: bool
) -> str:
    given = {n: os.environ.get(n, "") if v is None else v for n, v in parse_variables(env).items()}
    if tag is not None:
        require_tag(tag)
    known = (*request.matrix.variants.values(), *filter(None, [request.variant]))
    if any(tag in each.tags for each in known):
        raise KilnError(f"{tag} is the variant's own tag", "Give the derived image another.")
    job = _locking(request)
    engine, project = find_oci(request.engine), job.project
    if locked and project.debian_packages:
        cause = f"added Debian packages, such as {project.debian_packages[0]}, can't be locked"
        raise KilnError(cause, "Leave --locked out.")
    engine.build_command()  # a client that can't build is reported before any download
    pins = up_to_date(job, may_solve=not locked)
    variant = variant_of(job, pins)
    _say_what_was_chosen(pins, variant, job)
    if project.is_whole:  # its own tag comes last, and is how `run` finds it
        tags = (*filter(None, [tag]), project_image(project.root)[0])
    else:
        text = project.requirements[0].flattened() if request.requirements else ""
        key = hashlib.sha256(repr((text, project.options.apt)).encode()).hexdigest()[:8]
        tags = (tag or f"{variant.tag}-with-{key}",)
    return build_project(
        engine, Build(project, pins, variant, tags, given, request.base, no_cache, locked)
    )
