"""What the repairs see, and the only ways in which they act.

With `act=False` (TORCHKILN=warn) the same repairs run, and change nothing.
"""

from __future__ import annotations

import ctypes
import os
import shutil
import subprocess
import sys
import tempfile
import zlib
from collections.abc import MutableMapping, Sequence
from functools import cached_property
from typing import Callable, NamedTuple

from .. import driver, folders, probes, stack
from ..cache import place
from ..folders import Folder
from ..mounts import Mount, read_mounts

# Checksums of what an ancestor process set, said and found to work.
STATE = "TORCHKILN_STATE"
_SWITCH = {"": None, "auto": None} | dict.fromkeys(("on", "1", "true", "yes"), True)
_SWITCH |= dict.fromkeys(("off", "0", "false", "no"), False)
NETWORK_RISK = "nodes that share it can fail with stale file handles; a local disk is safer"


class Change(NamedTuple):
    repair: str
    name: str | None  # a variable, or None for a warning
    value: str | None  # None unsets it
    why: str
    loud: bool  # the user's own setting is replaced, or they should know


def token(*parts: str) -> str:
    return format(zlib.crc32("\0".join(parts).encode(errors="replace")), "08x")


class Session:
    def __init__(self, env: MutableMapping[str, str], *, act: bool) -> None:
        self.act = act
        self.env = env if act else dict(env)
        self.changes: list[Change] = []
        self.repair = ""
        self.skipped = {name.strip() for name in env.get("TORCHKILN_SKIP", "").split(",")} - {""}
        self.hidden: dict[str, bool] = {}  # whether a foreign package is passed over
        self._state = set(env.get(STATE, "").split("."))

    # What processes hand down to their children.

    def knows(self, *fact: str) -> bool:
        return token(*fact) in self._state

    def remember(self, *fact: str) -> None:
        self._state.add(token(*fact))
        self.env[STATE] = ".".join(sorted(self._state - {""}))

    def users(self, name: str) -> str | None:
        """A variable, unless an ancestor's repairs set it: a rank decides again for itself."""
        value = self.env.get(name)
        return None if value is None or self.knows("set", name, value) else value

    def probe(self, subject: Sequence[str], find_problem: Callable[[], str | None]) -> str | None:
        """Run a slow probe, unless an ancestor on this node saw it pass."""
        fact = ("works", os.uname().nodename, *subject)
        if self.knows(*fact):
            return None
        try:
            problem = find_problem()
        except subprocess.TimeoutExpired:  # a cold network file system, perhaps: no proof
            self.warn(f"{subject[0]} took over {probes.SECONDS} s to try, and stays untried")
            problem = None
        if problem is None:
            self.remember(*fact)
        return problem

    def run(self, command: Sequence[str], **env: str) -> tuple[bool, str]:
        """Whether a program succeeded, and its most telling line."""
        said = probes.run(command, {**self.env, **env}, probes.SECONDS)
        return said.ok, said.gist

    def scratch(self) -> tempfile.TemporaryDirectory[str]:
        return tempfile.TemporaryDirectory(dir=self.env.get("TMPDIR") if self.act else None)

    # Acting.

    def default(self, name: str, value: str, why: str) -> None:
        """Set what the user has not. Child processes decide it afresh."""
        self.change(name, value, why, loud=False)
        self.remember("set", name, value)

    def replace(self, name: str, value: str, problem: str) -> None:
        why = f"{name}={self.env.get(name, '')} {problem}"
        self.change(name, value, why)
        self.remember("set", name, value)

    def settle(self, name: str, value: str, why: str, judge: Callable[[str], str | None]) -> None:
        """The usual rule: ours if unset, the user's if it works, and otherwise ours with a word."""
        theirs = self.users(name)
        if theirs is None:
            self.default(name, value, why)
        elif problem := (judge(theirs) if theirs else "is empty"):
            self.replace(name, value, problem)

    def change(self, name: str, value: str, why: str, *, loud: bool = True) -> None:
        self.env[name] = value
        self.changes.append(Change(self.repair, name, value, why, loud))

    def withdraw(self, name: str, why: str) -> None:
        """Unset what an ancestor's repairs set, where it no longer fits."""
        if name in self.env and self.users(name) is None:
            del self.env[name]
            self.changes.append(Change(self.repair, name, None, why, False))

    def prepend(self, name: str, entry: str, why: str) -> None:
        self.change(name, ":".join(filter(None, [entry, self.env.get(name)])), why)

    def warn(self, text: str) -> None:
        self.changes.append(Change(self.repair, None, "", text, True))

    def make_folder(self, path: str) -> str:
        if self.act:
            if self.private and path.startswith(self.private.path + "/"):
                os.makedirs(self.private.path, 0o700, exist_ok=True)
                if not folders.is_private(self.private.path):  # someone was quicker
                    raise PermissionError(f"{self.private.path} is not private")
            os.makedirs(path, 0o700, exist_ok=True)
        return path

    def preload(self, path: str) -> None:
        """The loader read LD_LIBRARY_PATH long ago, but prefers a library that it has loaded."""
        if self.act:
            ctypes.CDLL(path)

    # Facts, each found when it is first needed.

    @cached_property
    def stack(self) -> stack.Stack:
        return stack.load()

    @cached_property
    def mounts(self) -> list[Mount]:
        return read_mounts()

    @cached_property
    def driver(self) -> driver.Driver | None:
        return driver.find(self.env, keep=self.act and "libcuda" not in self.skipped)

    @cached_property
    def has_gpu(self) -> bool:
        wsl = os.path.exists("/dev/dxg")
        return (
            bool(self.driver) and (wsl or driver.has_device()) and not driver.gpus_hidden(self.env)
        )

    @cached_property
    def gpus(self) -> list[int]:
        return driver.architectures() if self.has_gpu else []

    def which(self, program: str) -> str | None:
        return shutil.which(program, path=self.env.get("PATH", os.defpath))

    def origin_of(self, package: str) -> str:
        """The sys.path entry that a package of the stack will be imported from."""
        hidden = self.hidden.get(package)
        entries = (
            []
            if hidden
            else [e for e in sys.path if os.path.isfile(f"{e or '.'}/{package}/__init__.py")]
        )
        return entries[0] if entries else self.stack.site

    @cached_property
    def stack_is_ours(self) -> bool:
        """False where the user has put their own torch or Triton first: its CUDA is not known."""
        return all(self.origin_of(name) == self.stack.site for name in ("torch", "triton"))

    @cached_property
    def packs(self) -> bool:
        """Whether TORCHKILN_CACHE holds snapshots, and not the live cache."""
        asked, switch = self.env.get("TORCHKILN_CACHE"), self.env.get("TORCHKILN_SNAPSHOTS", "")
        wanted = _SWITCH.get(switch.strip().lower())
        if switch.strip().lower() not in _SWITCH:
            self.warn(f"TORCHKILN_SNAPSHOTS={switch} is none of on, off and auto; taking auto")
        if wanted and not asked:
            self.warn("TORCHKILN_SNAPSHOTS=on needs a folder: set TORCHKILN_CACHE")
        if not asked or wanted is not None:
            return bool(asked and wanted)
        existing = os.path.realpath(folders.nearest_existing(asked))
        return Folder(asked, None, 0, folders.kind_of(existing, self.mounts)).is_network

    @cached_property
    def store(self) -> str | None:
        """This uid's folder there. It need not be writable: a job then only restores."""
        return place.private_folder(self.env["TORCHKILN_CACHE"]) if self.packs else None

    @cached_property
    def private(self) -> Folder | None:
        """This uid's folder in the best place to write."""
        asked, problem = self.env.get("TORCHKILN_CACHE"), None
        if asked and not self.packs:
            folder = place.examine_root(asked, self.mounts)
            if not (problem := place.unfit(folder)):
                if folder.is_network:
                    self.warn(f"TORCHKILN_CACHE={asked} is on {folder.kind}: {NETWORK_RISK}")
                return folder
        roots = (
            root for root in place.default_roots(self.env) if not (self.packs and root == asked)
        )
        chosen = place.choose(place.examine_root(root, self.mounts) for root in roots)
        if problem and chosen:
            self.warn(f"TORCHKILN_CACHE={asked} {problem}; the cache is {chosen.path}")
        return chosen

    @cached_property
    def live(self) -> str | None:
        """Where compiled code goes: one folder for each toolchain and CPU type."""
        if self.private is None:
            return None
        # Triton's and the extensions' own keys leave out the compiler, and torch's version.
        compilers = (
            self.which(self.env.get(n) or d) or "" for n, d in (("CC", "gcc"), ("CXX", "g++"))
        )
        origins = (f"{self.origin_of(name)}/{name}/__init__.py" for name in ("torch", "triton"))
        files = [os.path.realpath(path) for path in (*compilers, *origins)]
        infos = {path: os.stat(path) for path in files if os.path.isfile(path)}
        marks = [f"{path} {info.st_size} {int(info.st_mtime)}" for path, info in infos.items()]
        name = place.namespace(self.stack.toolchain, place.cpu_type(), *marks)
        return f"{self.private.path}/{name}"
