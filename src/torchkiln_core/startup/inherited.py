"""What a process hands down to its children: what it set, said, and found to work."""

from __future__ import annotations

import zlib
from collections.abc import MutableMapping

STATE = "TORCHKILN_STATE"  # holds a checksum of each fact


def checksum(*parts: str) -> str:
    return format(zlib.crc32("\0".join(parts).encode(errors="replace")), "08x")


class Inherited:
    """A set of facts in one variable. A fact is a few words, of which only a checksum is kept."""

    def __init__(self, env: MutableMapping[str, str]) -> None:
        self._env = env
        self._facts = set(env.get(STATE, "").split(".")) - {""}

    def knows(self, *fact: str) -> bool:
        return checksum(*fact) in self._facts

    def remember(self, *fact: str) -> None:
        self._facts.add(checksum(*fact))
        self._env[STATE] = ".".join(sorted(self._facts))
