"""Packages that are built from a folder: the project's own, its neighbours, and git's."""

import hashlib
import os
import shutil
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from torchkiln.build.project import git
from torchkiln.build.project.selection import Selection, select
from torchkiln.matrix.project.files import METADATA_FILES, Project
from torchkiln.matrix.project.packages import Package
from torchkiln.matrix.project.servers import Servers, expanded
from torchkiln.util import paths, process
from torchkiln_core.image import layout
from torchkiln_core.util.errors import KilnError, say
from torchkiln_core.util.files import real, staged


@dataclass(frozen=True)
class Source:
    name: str
    folder: str  # in the image, while it is built
    editable: bool
    commit: str | None  # of a package from git
    version: str  # for a package that would ask git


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
        self.trees: dict[str, Selection] = {}
        if project.is_whole:
            self.trees[layout.PROJECT] = select(project.root)
        built = [each for each in packages if each.git or self._is_folder(each)]
        # The project's own build may use the others, so it comes last.
        built.sort(key=lambda each: (each.path == ".", not each.git))
        self.all = [self._source(each) for each in built]

    @property
    def neighbours(self) -> dict[str, Selection]:
        """The trees outside the project's own, by their packages' names."""
        others = {top: tree for top, tree in self.trees.items() if top != layout.PROJECT}
        return {os.path.basename(top): tree for top, tree in others.items()}

    def _is_folder(self, package: Package) -> bool:
        if package.path and not (path := self._project.root / package.path).exists():
            raise KilnError(
                f"{package.name} is locked at {path}, which does not exist", "Put it there."
            )
        return bool(package.path and (self._project.root / package.path).is_dir())

    def _source(self, package: Package) -> Source:
        name, inner = package.name, package.subdirectory or "."
        if package.git:
            folder = os.path.normpath(f"/tmp/git/{name}/{inner}")
            version = package.version or "0.0.0"
            return Source(name, folder, package.editable, package.commit, version)
        here, root = real(self._project.root / (package.path or ".")), real(self._project.root)
        top, below = layout.PROJECT, os.path.normpath(f"{os.path.relpath(here, root)}/{inner}")
        has_it = self._project.is_whole and any(
            os.path.normpath(f"{below}/{name}") in self.trees[top].files for name in METADATA_FILES
        )
        if not has_it:  # it lies outside the project, or the project ignores it
            top, below = f"{layout.NEIGHBOURS}/{name}", inner
            self.trees[top] = select(here)
        folder = os.path.normpath(f"{top}/{below}")
        return Source(name, folder, package.editable, None, git.version_of(here))

    def copy_checkouts_to(self, folder: Path) -> None:
        folder.mkdir()
        for package in (each for each in self._packages if each.git):
            checkout = _checkout(package, Servers(self._project))
            shutil.copytree(checkout, folder / package.name, symlinks=True)
