"""Where this job's compiled code and snapshots go, given its variables and this machine."""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Callable

from ..host import cpu, folders, launcher, ownership
from ..host.folders import Folder
from ..host.resources import read_text
from ..image import layout, tools
from ..image.packages import Packages, version_file
from . import roots
from .pruning import DEFAULT_CAP, parse_size

PRECOMPILE = "TORCHINDUCTOR_CPP_CACHE_PRECOMPILE_HEADERS"
NETWORK_RISK = "nodes that share it can fail with stale file handles; a local disk is safer"
_SWITCH = {"": None, "auto": None} | dict.fromkeys(("on", "1", "true", "yes"), True)
_SWITCH |= dict.fromkeys(("off", "0", "false", "no"), False)


def _build_of(program: str) -> str:
    """Its size, and a hash of its ends. Its place does not count, since a teammate's differs.

    A program's build id lies near its start, and reading all of it would slow every job.
    """
    size = os.path.getsize(program)
    with contextlib.suppress(OSError), open(program, "rb") as file:
        start = file.read(1 << 16)
        file.seek(max(0, size - (1 << 16)))
        return f"{size} {hashlib.sha256(start + file.read()).hexdigest()[:12]}"
    return f"{size} {program}"


def assemblers_named_in(env: Mapping[str, str]) -> dict[str, str]:
    """The build of each ptxas that one of Triton's variables names."""
    names = sorted(name for name in env if name.startswith("TRITON_PTXAS"))
    return {name: _build_of(env[name]) for name in names if os.path.isfile(env[name])}


def flag_to_add() -> str:
    if tools.enabled_folder():
        return "Set TORCHKILN_CACHE to a folder on the node's own disk"
    if launcher.engine() == "apptainer":
        return "Add `--bind DIR:/cache` to apptainer, with DIR on the node's own disk"
    return (
        "Add `-v torchkiln-cache:/cache` to the run command (in Kubernetes, an emptyDir at /cache)"
    )


@dataclass
class Location:
    """The folders of one job. Each is chosen when it is first needed."""

    env: Mapping[str, str]
    packages: Packages
    warn: Callable[[str], None] = lambda _: None
    may_write: bool = False

    @cached_property
    def uses_snapshots(self) -> bool:
        """Whether TORCHKILN_CACHE holds snapshots, and not the live cache."""
        asked, switch = self.env.get("TORCHKILN_CACHE"), self.env.get("TORCHKILN_SNAPSHOTS", "")
        wanted = _SWITCH.get(switch.strip().lower())
        if switch.strip().lower() not in _SWITCH:
            self.warn(f"TORCHKILN_SNAPSHOTS={switch} is none of on, off and auto; taking auto")
        if wanted and not asked:
            self.warn("TORCHKILN_SNAPSHOTS=on needs a folder: set TORCHKILN_CACHE")
        if not asked or wanted is not None:
            return bool(asked and wanted)
        return folders.is_network(folders.kind_of(folders.nearest_existing(asked)))

    @cached_property
    def store(self) -> str | None:
        """This uid's folder for snapshots. It need not be writable: a job then only restores."""
        if not self.uses_snapshots:
            return None
        root = self.env["TORCHKILN_CACHE"]
        if not (private := roots.private_folder(root)):
            self.warn(f"TORCHKILN_CACHE={root} {roots.why_not_private(root)}, so it is not used")
        return private

    def _roots(self) -> list[str]:
        asked = self.env.get("TORCHKILN_CACHE")
        usual = [root for root in roots.default_roots(self.env) if root != asked]
        return [asked, *usual] if asked and not self.uses_snapshots else usual

    def _problem_of_named(self, root: str, folder: Folder) -> str | None:
        """Why a place that the user named or mounted can't be used. A risky one gets a warning."""
        is_asked = root == self.env.get("TORCHKILN_CACHE")
        if problem := folder.problem_for(roots.LEAST if is_asked else roots.ENOUGH):
            return problem.text
        if folder.is_network and not is_asked:
            return f"is on {folder.kind} (TORCHKILN_CACHE={root} would keep snapshots there)"
        if folder.is_network:
            self.warn(f"TORCHKILN_CACHE={root} is on {folder.kind}: {NETWORK_RISK}")
        elif not is_asked and (cramped := folder.problem_for(roots.ROOMY)):
            self.warn(f"{root} {cramped}, which a large model can fill; see `torchkiln cache info`")
        return None

    @cached_property
    def private(self) -> Folder | None:
        """This uid's folder in the best place to write."""
        asked, refused = self.env.get("TORCHKILN_CACHE"), {}
        for root in (candidates := self._roots()):
            if root == asked or (root == layout.CACHE_VOLUME and os.path.ismount(root)):
                if not (
                    problem := self._problem_of_named(root, folder := roots.examine_root(root))
                ):
                    break
                named = f"TORCHKILN_CACHE={root}" if root == asked else root
                refused[folder.path] = f"{named} {problem}"
        else:
            if not (best := roots.choose(map(roots.examine_root, candidates))):
                return None
            folder = best
        for why in (why for path, why in refused.items() if path != folder.path):
            self.warn(f"{why}; the cache is {folder.path}")
        return folder

    @property
    def passed_over(self) -> list[str]:
        """This uid's caches in places that jobs would prefer but can't use, such as a full one."""
        found = filter(None, map(roots.private_folder, self._roots()))
        chosen = self.private and self.private.path
        return list(filter(os.path.isdir, itertools.takewhile(lambda path: path != chosen, found)))

    @cached_property
    def live(self) -> str | None:
        """Where compiled code goes: one folder for each toolchain, ptxas and type of CPU."""
        if self.private is None:
            return None
        # Triton's own key leaves out the compiler and torch, and a graph's leaves out ptxas.
        marks = [cpu.identity(), *assemblers_named_in(self.env).values()]
        is_enabled = not self.packages.tools.is_an_images
        for name in (self.env.get("CC") or "gcc", self.env.get("CXX") or "g++"):
            if found := shutil.which(name, path=self.env.get("PATH", os.defpath)):
                path = os.path.realpath(found)
                is_fetched = is_enabled and os.path.dirname(path) in self.packages.tools.trusted
                # The same script may start another compiler in another place.
                marks += [
                    _build_of(path),
                    "" if is_fetched else f"{path} {int(os.path.getmtime(path))}",
                ]
        # An environment's own are known by their content, so that teammates' venvs share a cache.
        for package in () if is_enabled and self.packages.are_the_images else ("torch", "triton"):
            folder = os.path.realpath(self.packages.folder_of(package))
            marks += [folder, read_text(version_file(package, folder))]
            with contextlib.suppress(OSError):  # a reinstall of the same release changes it
                marks.append(str(int(os.path.getmtime(f"{folder}/__init__.py"))))
        digest = hashlib.sha256("\n".join(marks).encode(errors="replace")).hexdigest()[:10]
        return f"{self.private.path}/{roots.FORMAT}-{self.packages.stack.toolchain}-{digest}"

    def cap(self, size: str | None = None) -> int:
        """The most bytes of compiled code to keep. Raises ValueError."""
        return parse_size(size or self.env.get("TORCHKILN_CACHE_SIZE") or DEFAULT_CAP)

    def make_folder(self, path: str) -> str:
        if self.may_write:
            if self.private and path.startswith(self.private.path + "/"):
                # Whatever the umask: a root that a group may write is not trusted.
                os.makedirs(os.path.dirname(self.private.path), 0o755, exist_ok=True)
                os.makedirs(self.private.path, 0o700, exist_ok=True)
                if not ownership.is_private(self.private.path):  # another user made it first
                    raise PermissionError(f"{self.private.path} is not private")
            os.makedirs(path, 0o700, exist_ok=True)
        return path
