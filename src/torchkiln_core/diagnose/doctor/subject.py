"""The environment under examination, and how its Python is asked."""

from __future__ import annotations

import contextlib
import glob
import json
import os
import pkgutil
import re
import shlex
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from ...cache import shared
from ...cache.known import VARIABLES
from ...compat import releases
from ...host import probes
from ...host.driver import Driver
from ...util import process, switches
from ...util.process import Result
from ...util.versions import Version, dotted, release
from . import python_probe
from .finding import Edit

# Whatever a child would write goes to the scratch folder.
OWN_FOLDERS = (
    *VARIABLES,
    *("HOME", "TMPDIR", "XDG_CACHE_HOME", "TORCHKILN_CACHE", "TRITON_HOME", "TRITON_DUMP_DIR"),
    *("TORCH_COMPILE_DEBUG_DIR", "TORCH_HOME", "CCACHE_DIR"),
)

_IN_CONDA = {"torch": ("pytorch",), "triton": ("triton", "torchtriton")}


class Answer(NamedTuple):
    fields: dict[str, Any]
    result: Result

    @property
    def timed_out(self) -> bool:
        return self.result.status is None or "Timeout (" in self.result.stderr  # faulthandler's


def call(command: list[str], env: Mapping[str, str], seconds: float, cwd: str = "/") -> Answer:
    result, fields = process.run(command, env, timeout=seconds, cwd=cwd), {}
    for line in result.stdout.splitlines():
        if line.startswith(python_probe.MARK):
            with contextlib.suppress(ValueError):
                fields.update(json.loads(line[len(python_probe.MARK) :]))
    return Answer(fields, result)


def _assigned(path: str, name: str) -> str | None:
    """A version, read from a module that may not import."""
    try:
        text = Path(path).read_text(errors="replace")
    except OSError:
        return None
    found = re.search(rf"""(?m)^{name}\b[^=\n]*= *['"]([^'"]+)""", text)
    return found[1] if found else None


@dataclass
class Subject:
    python: str
    given: Mapping[str, str]  # the user's own variables
    scratch: str | None
    timeout: float
    require_gpu: bool = False
    # The fixes found so far are applied to this, so that a fault's effects are not reported too.
    env: dict[str, str] = field(default_factory=dict)
    facts: dict[str, Any] = field(default_factory=dict)  # from python_probe.layout
    stack: dict[str, Any] = field(default_factory=dict)  # from python_probe.stack
    repairs: list[str] = field(default_factory=list)  # what a torchkiln image's hook said
    driver: Driver | None = None
    gpus: list[int] = field(default_factory=list)
    compilers: dict[str, str] = field(default_factory=dict)  # those that work, by variable
    built: list[str] = field(default_factory=list)  # libraries that they made
    miscompiles: list[dict[str, str]] = field(default_factory=list)  # if they were tried
    faulty: bool = False

    def isolated(self, edits: Iterable[Edit] = ()) -> dict[str, str]:
        """The variables for a child process, which must change nothing of the user's."""
        env = dict(self.env)
        for edit in edits:
            edit.apply(env)
        home = self.given.get("HOME", os.path.expanduser("~"))
        env.setdefault("PYTHONUSERBASE", f"{home}/.local")
        env |= {"PYTHONDONTWRITEBYTECODE": "1", "TORCHKILN_SNAPSHOTS": "off", **shared.SWITCHED_OFF}
        env["TORCHKILN_SKIP"] = f"{self.given.get('TORCHKILN_SKIP', '')},snapshots"
        if env.get("TORCHKILN", "").strip().lower() == "warn":
            env["TORCHKILN"] = "off"
        return env | dict.fromkeys(OWN_FOLDERS, self.scratch) if self.scratch else env

    def ask(self, *question: str, edits: Iterable[Edit] = (), seconds: float = 0) -> Answer:
        source = (pkgutil.get_data(__package__, "python_probe.py") or b"").decode()
        script = ["-c", source]
        if self.scratch:  # Dynamo reads the source of what it compiles
            script = [f"{self.folder()}/python_probe.py"]
            Path(script[0]).write_text(source)
        command = [self.python, *script, *question]
        return call(command, self.isolated(edits), seconds or self.timeout + 2, _here())

    def folder(self) -> str:
        return tempfile.mkdtemp(dir=self.scratch)

    def which(self, program: str, edits: Iterable[Edit] = ()) -> str | None:
        return probes.which(program, self.isolated(edits))

    def conda_package(self, name: str) -> str | None:
        """conda's name for this package, if conda has installed it."""
        folder = glob.escape(f"{self.facts['prefix']}/conda-meta")
        for theirs in _IN_CONDA.get(name, (name,)):
            if glob.glob(f"{folder}/{theirs}-[0-9]*.json"):
                return theirs
        return None

    def pip(self, action: str, *words: str) -> str:
        if not self.facts["has_pip"]:  # as in uv's environments
            return shlex.join(["uv", "pip", action, "--python", self.python, *words])
        return shlex.join([self.python, "-m", "pip", action, *words])

    def install(self, requirement: str, *, again: bool = False) -> str:
        """The command for that. pip would break a package of conda's, and conda's torch."""
        name, version = re.findall(r"([\w-]+)(?:[=~]=([\d.]*\d))?", requirement)[0]
        goes_with_torch = name.endswith("triton") and self.conda_package("torch")
        if theirs := self.conda_package(name) or (goes_with_torch and "triton"):
            command = ["conda", "install", "--prefix", self.facts["prefix"]]
            if again:
                command.append("--force-reinstall")
            return shlex.join([*command, f"{theirs}={version}" if version else theirs])
        flags = ["--force-reinstall", "--no-deps"] if again else []
        return self.pip("install", *flags, requirement)

    def package(self, name: str) -> str | None:
        found: str | None = self.facts["folders"].get(name)
        return found

    def is_repaired(self, repair: str) -> bool:
        """Whether a torchkiln image's start-up hook sees to this."""
        skipped = switches.skipped(self.env.get("TORCHKILN_SKIP", ""))
        return bool(self.facts["repairs"]) and repair not in skipped

    @property
    def versions(self) -> dict[str, str | None]:
        torch, triton = self.package("torch"), self.package("triton")
        return {
            "python": dotted(self.facts["python"]),
            "torch": torch and _assigned(f"{torch}/version.py", "__version__"),
            "cuda": torch and _assigned(f"{torch}/version.py", "cuda"),
            "triton": triton and _assigned(f"{triton}/__init__.py", "__version__"),
        }

    def release_of(self, name: str) -> Version | None:
        version = self.versions[name]
        return release(version) if version else None

    @property
    def torch(self) -> Version:
        return self.release_of("torch") or max(releases.TORCH)

    @property
    def possible_gpus(self) -> list[int]:
        cuda = self.release_of("cuda")
        return releases.gpus_of(cuda) if cuda else []


def _here() -> str:
    """The working folder if it can be entered, since PYTHONPATH may be relative to it."""
    return "." if os.access(".", os.X_OK) else "/"
