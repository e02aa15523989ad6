"""A launch, whatever the engine."""

import os
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path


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
    withheld: Sequence[str] = ()  # variables, where the engine would pass on all by itself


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


def container_name() -> str:
    return f"torchkiln-{uuid.uuid4().hex[:12]}"
