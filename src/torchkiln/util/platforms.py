"""The kinds of CPU that images are built for, and each program's name for them."""

import os
from typing import NamedTuple

from torchkiln_core.util.errors import KilnError

VARIABLE = "TORCHKILN_PLATFORM"


class Platform(NamedTuple):
    architecture: str  # as Docker and Debian have it
    machine: str  # as the kernel and wheels have it
    conda: str
    in_sif: int  # the number by which a SIF's header names it

    def __str__(self) -> str:
        return f"linux/{self.architecture}"

    @property
    def suffix(self) -> str:
        """What is built for another platform than this host's has this in its names."""
        return "" if self == host() else f"-{self.architecture}"

    @property
    def goes_without_saying(self) -> bool:
        """Whether a message need not name it: it is x86-64, and so is this host."""
        return self == AMD64 == host()


AMD64 = Platform("amd64", "x86_64", "linux-64", 2)
ARM64 = Platform("arm64", "aarch64", "linux-aarch64", 4)
ALL = (AMD64, ARM64)


def parse(text: str) -> Platform:
    name = text.strip().lower().removeprefix("linux/").removesuffix("/v8")
    for each in ALL:
        if name in (each.architecture, each.machine):
            return each
    raise KilnError(
        f"there are no images for the platform {text!r}", f"Use {' or '.join(map(str, ALL))}."
    )


def host() -> Platform:
    return parse(os.uname().machine)


def asked_for(flag: str | None) -> Platform | None:
    """The platform that the user names, by --platform or else by the variable."""
    if flag is not None:
        return parse(flag)
    named = os.environ.get(VARIABLE)
    return parse(named) if named else None
