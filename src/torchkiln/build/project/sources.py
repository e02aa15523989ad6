"""Packages that are built from a folder: the project's own, its neighbours, and git's."""

import hashlib
import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

from torchkiln.build.project import code
from torchkiln.build.project.code import Selection
from torchkiln.matrix.project.files import METADATA_FILES, Project
from torchkiln.matrix.project.packages import Package
from torchkiln.matrix.project.servers import Servers, expanded
from torchkiln.util import paths, process
from torchkiln_core.image import layout
from torchkiln_core.util.errors import KilnError, say
from torchkiln_core.util.files import real, sha256_of, staged

_BUILD_FILES = re.compile(
    rf"{'|'.join(METADATA_FILES)}|MANIFEST\.in|CMakeLists\.txt|Makefile|meson\.build|Cargo\.\w+"
    r"|\w*build\w*\.py"
)


@dataclass(frozen=True)
class Source:
    package: Package
    folder: str  # in the image, while it is built
    key: str  # changes whenever it must be built again
    version: str  # for a package that would ask git


def _shapes_the_install(name: PurePosixPath) -> bool:
    """Whether a change to this file means that an editable package must be built again."""
    return name.suffix in code.NATIVE or bool(_BUILD_FILES.fullmatch(name.name))


def _key(selection: Selection, below: str, *, editable: bool) -> str:
    lines = []
    for path in map(PurePosixPath, selection.files):
        if path.is_relative_to(below):
            name = path.relative_to(below)
            if (not editable or _shapes_the_install(name)) and (selection.root / path).is_file():
                lines.append(f"{name} {sha256_of(selection.root / path)}")
            elif name.name == "__init__.py" and len(name.parts) <= 3:  # it may be a new package
                lines.append(str(name))
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()[:16]


def _version_by_git(folder: Path) -> str:
    tag = process.ask("git", "-C", folder, "describe", "--tags", "--abbrev=0") or ""
    found = re.search(r"\d+(\.\d+)+", tag)
    return found[0] if found else "0.0.0"


def _checkout(package: Package, servers: Servers) -> Path:
    """Clone a package's repository. That is done on the host, where the user's keys are."""
    url = expanded(package.git or "")
    key = hashlib.sha256(f"{url} {package.commit}".encode()).hexdigest()[:16]
    if not (folder := paths.download_cache() / "git" / key).exists():
        say(f"fetching {package.name} with git")
        # By a variable, so that the login is neither on a command line nor in the clone.
        server, with_login = (
            "{}://{}/".format(*urlsplit(u)[:2]) for u in (url, servers.private(url))
        )
        env = os.environ | {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_VALUE_0": server}
        env["GIT_CONFIG_KEY_0"] = f"url.{with_login}.insteadOf"
        with staged(folder) as new:
            for command in (
                ["clone", "--quiet", "--no-checkout", "--", url, str(new)],
                ["-C", str(new), "fetch", "--quiet", "origin", "--", str(package.commit)],
                ["-C", str(new), "checkout", "--quiet", "--detach", str(package.commit)],
                ["-C", str(new), "submodule", "update", "--quiet", "--init", "--recursive"],
            ):
                process.run(["git", *command], f"fetching {package.name}", env=env)
    return folder


class Sources:
    """`trees` gives, for each folder of the image, the files that go there."""

    def __init__(self, project: Project, packages: tuple[Package, ...]) -> None:
        self._project, self._packages = project, packages
        self.trees = {layout.PROJECT: code.select(project.root)} if project.is_whole else {}
        self.all = [self._source(each) for each in packages if each.git or self._is_folder(each)]

    def _is_folder(self, package: Package) -> bool:
        if package.path and not (path := self._project.root / package.path).exists():
            raise KilnError(
                f"{package.name} is locked at {path}, which does not exist", "Put it there."
            )
        return bool(package.path and (self._project.root / package.path).is_dir())

    def _source(self, package: Package) -> Source:
        inner = package.subdirectory or "."
        if package.git:
            folder = os.path.normpath(f"/tmp/git/{package.name}/{inner}")
            return Source(package, folder, f"{package.commit} {inner}", package.version or "0.0.0")
        here, root = real(self._project.root / (package.path or ".")), real(self._project.root)
        top, below = layout.PROJECT, os.path.normpath(f"{os.path.relpath(here, root)}/{inner}")
        has_it = self._project.is_whole and any(
            os.path.normpath(f"{below}/{name}") in self.trees[top].files for name in METADATA_FILES
        )
        if not has_it:  # it lies outside the project, or the project ignores it
            top, below = f"{layout.NEIGHBOURS}/{package.name}", inner
            self.trees[top] = code.select(here)
        key = _key(self.trees[top], below, editable=package.editable)
        return Source(package, os.path.normpath(f"{top}/{below}"), key, _version_by_git(here))

    def copy_code_to(self, folder: Path) -> None:
        """Laid out as in the image."""
        for top in (layout.PROJECT, layout.NEIGHBOURS):
            (folder / top[1:]).mkdir(parents=True)
            (folder / top[1:]).chmod(0o755)
        for top, selection in self.trees.items():
            selection.copy_to(folder / top[1:])

    def copy_checkouts_to(self, folder: Path) -> None:
        folder.mkdir()
        for package in (each for each in self._packages if each.git):
            checkout = _checkout(package, Servers(self._project))
            shutil.copytree(checkout, folder / package.name, symlinks=True)
