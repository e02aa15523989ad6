"""A launch, whatever the engine, and running one so that no container outlives it."""

import contextlib
import math
import os
import subprocess
import threading
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Protocol

from torchkiln import process
from torchkiln_core.scenarios.judge import Outcome


@dataclass(frozen=True)
class Bind:
    source: Path
    target: str
    writable: bool = False


@dataclass(frozen=True)
class Attached:
    """A user's own job: it has their uid, network, stdin and working folder."""

    workdir: str
    terminal: bool = False
    passed_on: Sequence[str] = ()  # variables, by name
    cache_volume: str | None = None  # where the engine has volumes
    options: Sequence[str] = ()  # the engine's own


@dataclass(frozen=True)
class Launch:
    """By default a container gets nothing of the host: no network, home or variables."""

    image: str
    command: Sequence[str]
    gpu: bool = False
    env: Mapping[str, str] = field(default_factory=dict)
    binds: Sequence[Bind] = ()
    user: int | None = None
    leaked_env: Mapping[str, str] = field(default_factory=dict)  # given as the host's own would be
    home: str | None = None  # HOME; a bind puts something there
    tmp: Path | None = None  # serves as /tmp where the engine has no writable layer
    small_tmp: bool = False  # /tmp is 64 MB of memory instead
    read_only: bool = False
    tmpfs: Mapping[str, str] = field(default_factory=dict)  # a path, and its mount options
    cpus: int | None = None
    memory_gb: int | None = None
    attached: Attached | None = None


@dataclass(frozen=True)
class Invocation:
    argv: Sequence[str]
    env: Mapping[str, str] = field(default_factory=dict)  # added to the engine's own
    inherits: Callable[[str], bool] = lambda name: True

    def environment(self) -> dict[str, str]:
        return {**{k: v for k, v in os.environ.items() if self.inherits(k)}, **self.env}


class Engine(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def version(self) -> str: ...

    def invocation(self, launch: Launch, container: str) -> Invocation: ...

    def cannot(self, launch: Launch) -> str | None:
        """Why this engine can't create what the launch describes."""

    def remove(self, container: str) -> None: ...


def container_name() -> str:
    return f"torchkiln-{uuid.uuid4().hex[:12]}"


def _collect(stream: IO[str], lines: list[str], on_line: Callable[[str], None]) -> None:
    with stream:
        for line in stream:
            lines.append(line)
            on_line(line.rstrip())


def run(
    engine: Engine,
    launch: Launch,
    *,
    timeout: float = math.inf,
    cancelled: threading.Event | None = None,
    on_stderr: Callable[[str], None] = lambda _: None,
) -> Outcome:
    container = container_name()
    invocation = engine.invocation(launch, container)
    started = time.monotonic()
    stdout: list[str] = []
    stderr: list[str] = []
    child = subprocess.Popen(
        invocation.argv,
        env=invocation.environment(),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        errors="replace",
        start_new_session=True,  # Ctrl-C comes to us alone, and we end things in order
    )
    status = None
    try:
        readers = [
            threading.Thread(target=_collect, args=arguments, daemon=True)
            for arguments in ((child.stdout, stdout, len), (child.stderr, stderr, on_stderr))
        ]
        for reader in readers:
            reader.start()
        while status is None and time.monotonic() - started < timeout:
            if cancelled and cancelled.is_set():
                break
            with contextlib.suppress(subprocess.TimeoutExpired):
                status = child.wait(0.5)
    finally:
        if status is None:
            engine.remove(container)
            process.stop(child)
            engine.remove(container)  # in case the client was still creating it
    for reader in readers:
        reader.join(5)
    return Outcome(status, "".join(stdout), "".join(stderr), time.monotonic() - started)
