"""Where this job's compiled code and snapshots go, given its variables and this machine."""

from __future__ import annotations

import itertools
import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Callable

from ..host import folders, launcher
from ..host.folders import Folder
from ..image import layout
from ..image.packages import Packages
from . import roots
from .pruning import DEFAULT_CAP, parse_size

# Each variable that says where compiled code goes, and its folder in the live cache.
VARIABLES = {
    "TORCHINDUCTOR_CACHE_DIR": "inductor",
    "TRITON_CACHE_DIR": "triton",  # DeepSpeed's autotune tables go here too
    "TORCH_EXTENSIONS_DIR": "extensions",
    "CUDA_CACHE_PATH": "driver",
    "PYTORCH_KERNEL_CACHE_PATH": "jiterator",
    "VLLM_CACHE_ROOT": "vllm",
    "FLASHINFER_WORKSPACE_BASE": "flashinfer",
}
PRECOMPILE = "TORCHINDUCTOR_CPP_CACHE_PRECOMPILE_HEADERS"
NETWORK_RISK = "nodes that share it can fail with stale file handles; a local disk is safer"
_SWITCH = {"": None, "auto": None} | dict.fromkeys(("on", "1", "true", "yes"), True)
_SWITCH |= dict.fromkeys(("off", "0", "false", "no"), False)


def flag_to_add() -> str:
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
        return roots.private_folder(self.env["TORCHKILN_CACHE"]) if self.uses_snapshots else None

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
                refused[folder.path] = f"{'TORCHKILN_CACHE=' * (root == asked)}{root} {problem}"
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
        """Where compiled code goes: one folder for each toolchain and CPU type."""
        if self.private is None:
            return None
        # Triton's and the extensions' own keys leave out the compiler, and torch's version.
        named = (self.env.get("CC") or "gcc", self.env.get("CXX") or "g++")
        paths = [shutil.which(name, path=self.env.get("PATH", os.defpath)) or "" for name in named]
        paths += [f"{self.packages.origin_of(n)}/{n}/__init__.py" for n in ("torch", "triton")]
        infos = {p: os.stat(p) for p in map(os.path.realpath, paths) if os.path.isfile(p)}
        marks = [f"{path} {info.st_size} {int(info.st_mtime)}" for path, info in infos.items()]
        name = roots.namespace(self.packages.stack.toolchain, roots.cpu_type(), *marks)
        return f"{self.private.path}/{name}"

    def cap(self, size: str | None = None) -> int:
        """The most bytes of compiled code to keep. Raises ValueError."""
        return parse_size(size or self.env.get("TORCHKILN_CACHE_SIZE") or DEFAULT_CAP)

    def make_folder(self, path: str) -> str:
        if self.may_write:
            if self.private and path.startswith(self.private.path + "/"):
                os.makedirs(self.private.path, 0o700, exist_ok=True)
                if not folders.is_private(self.private.path):  # another user made it first
                    raise PermissionError(f"{self.private.path} is not private")
            os.makedirs(path, 0o700, exist_ok=True)
        return path
