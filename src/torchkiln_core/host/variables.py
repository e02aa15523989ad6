"""Find the variables that make a tool fail, by trying it with fewer of them."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Callable

# What gcc, binutils, nvcc, ninja and the loader are known to read.
READ_BY_TOOLS = re.compile(
    r"CPATH|\w+_INCLUDE_PATH|(LD_)?LIBRARY_PATH|COMPILER_PATH|(GCC|COLLECT|LD|NVCC|NINJA)_\w+"
    r"|GNUTARGET|LDEMULATION|DEPENDENCIES_OUTPUT|SUNPRO_DEPENDENCIES|SOURCE_DATE_EPOCH|MAKEFLAGS"
    r"|(SYSTEM_)?INCLUDES|LIBRARIES|(CUDAFE|PTXAS|OPENCC|NVLINK|FATBINARY)_FLAGS"
)


def is_list(name: str) -> bool:
    return name.endswith("PATH") or name in ("LD_PRELOAD", "LD_AUDIT")


def _admitted(
    rejected: Sequence[str], good: Sequence[str], works: Callable[[list[str]], bool]
) -> list[str]:
    """`good`, followed by as many of `rejected` as can be added while it still works.

    `rejected` is known to fail as a whole, so it is halved until the culprits stand alone.
    """
    good = list(good)
    for half in (rejected[: len(rejected) // 2], rejected[len(rejected) // 2 :]):
        if len(rejected) > 1:
            good = [*good, *half] if works([*good, *half]) else _admitted(half, good, works)
    return good


def working_part(
    env: Mapping[str, str], keep: Collection[str], works: Callable[[dict[str, str]], bool]
) -> dict[str, str] | None:
    """`env`, which fails, without just the variables or entries that make it fail.

    None if it also fails with only those in `keep`: then no variable is to blame.
    """

    def works_with(names: Sequence[str]) -> bool:
        return works({name: env[name] for name in names})

    good = [name for name in env if name in keep]
    if len(good) == len(env) or not works_with(good):
        return None
    usual = [name for name in env if name not in keep and not READ_BY_TOOLS.fullmatch(name)]
    if usual and len(good) + len(usual) < len(env) and works_with([*good, *usual]):
        good += usual  # that leaves few to try
    names = _admitted([name for name in env if name not in good], good, works_with)
    mended = {name: env[name] for name in names}
    for name in filter(is_list, [name for name in env if name not in mended]):

        def works_as(entries: list[str], name: str = name) -> bool:
            return works({**mended, name: ":".join(entries)})

        if entries := _admitted(env[name].split(":"), [], works_as):
            mended[name] = ":".join(entries)
    return mended


def describe(name: str, before: str, after: str | None) -> str:
    """The culprit: a variable, or the entries of it that had to go."""
    gone = [entry for entry in before.split(":") if entry not in (after or "").split(":")]
    return f"{name}={before}" if after is None else f"{', '.join(gone)} in {name}"
