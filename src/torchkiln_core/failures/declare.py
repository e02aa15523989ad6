"""How a kind of failure is declared.

Patterns must not repeat without a bound (`*`, `+`), and may have only one wide repeat in a row.
That keeps the work at each position of a line small. A test checks every pattern for it.
"""

from __future__ import annotations

from typing import NamedTuple

# What shows that the lines before a message are about compiling.
COMPILING = (
    r"(?i)triton|inductor|dynamo|torch_extensions|cpp_extension|deepspeed|flashinfer|nvcc|cc1plus"
)


class Sign(NamedTuple):
    """A message that a kind of failure leaves."""

    text: str  # found literally, which is what keeps a large log quick
    line: str = ""  # a pattern that its line must hold too
    near: str = ""  # a pattern that its line, or the text around it, must hold
    unless: str = ""  # a pattern that its line must not hold
    certain: bool = True
    then: tuple[str, ...] = ()  # other kinds that leave this message, the likeliest first


class Hint(NamedTuple):
    """Advice for one case of a kind, such as the package that supplies a library."""

    line: str  # a pattern that the message's line must hold
    advice: str


class Kind(NamedTuple):
    id: str
    cause: str
    fix: str
    signs: tuple[Sign, ...] = ()
    hides: tuple[str, ...] = ()  # kinds that follow from this one
    check: str = ""  # how to tell it from other kinds that leave the same message
    hints: tuple[Hint, ...] = ()  # the first that fits is put before the fix
    general: bool = False  # names only a symptom, so it yields to any kind that names a cause


def any_of(*texts: str, line: str = "", near: str = "", unless: str = "") -> tuple[Sign, ...]:
    """Messages that prove the kind."""
    return tuple(Sign(text, line, near, unless) for text in texts)


def perhaps(
    *texts: str, line: str = "", near: str = "", unless: str = "", then: str = ""
) -> tuple[Sign, ...]:
    """Messages of which the kind is the likeliest cause. `then` lists the others' ids."""
    return tuple(Sign(text, line, near, unless, False, tuple(then.split())) for text in texts)


def header(names: str) -> str:
    """A pattern for what gcc, clang, MSVC and NVRTC say when one of these headers is missing."""
    return (
        rf"error: \W{{0,2}}(?:{names})\W{{1,3}}(?:No (?:such )?file|file not found)"
        rf"|open (?:source|include) file:? \W(?:{names})['\"]"
    )


HEADER_MESSAGES = ("fatal error", "open source file", "open include file")


def no_header(names: str, near: str = "") -> tuple[Sign, ...]:
    return any_of(*HEADER_MESSAGES, line=header(names), near=near)
