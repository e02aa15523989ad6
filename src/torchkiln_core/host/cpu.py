"""Which CPU this is, and whether a program such as QEMU only emulates it."""

from __future__ import annotations

import functools
import os
import re

MACHINE = os.uname().machine
SYSTEM_LIBRARIES = f"/usr/lib/{MACHINE}-linux-gnu"
PLATFORM = "linux/" + {"x86_64": "amd64", "aarch64": "arm64"}.get(MACHINE, MACHINE)
SLOWER_IF_EMULATED = 10
_ARM_NAME = ("CPU implementer", "CPU part")
# The lines of /proc/cpuinfo that tell what a CPU can run: x86's, and then Arm's.
_IDENTITY = (
    *("vendor_id", "cpu family", "model", "flags"),
    *_ARM_NAME,
    "Features",
)


def _first_core() -> str:
    lines = []
    with open("/proc/cpuinfo") as file:
        for line in file:
            if not line.strip():
                break
            lines.append(line)
    return "".join(lines)


def identity_in(cpuinfo: str, machine: str) -> str:
    lines = [line for line in cpuinfo.splitlines(True) if line.split(":")[0].strip() in _IDENTITY]
    return "".join(lines) + machine  # an emulator may show the real CPU's lines


def identity() -> str:
    """The model and its features. Inductor and DeepSpeed compile with -march=native."""
    return identity_in(_first_core(), MACHINE)


def name_in(cpuinfo: str, machine: str) -> str:
    """Arm's kernel gives numbers for the maker and the core, and no name."""
    fields = dict(re.findall(r"(?m)^(.*?)\s*: (.*)$", cpuinfo))
    numbers = [f"{key.removeprefix('CPU ')} {fields[key]}" for key in _ARM_NAME if key in fields]
    return str(fields.get("model name") or ", ".join([machine, *numbers]))


def name() -> str:
    return name_in(_first_core(), MACHINE)


@functools.cache
def is_emulated() -> bool:
    try:
        with open("/proc/sys/kernel/arch") as file:  # the kernel's own, from Linux 6.1
            return file.read().strip() != MACHINE
    except OSError:
        return MACHINE != "x86_64" and "vendor_id" in _first_core()


def allowing_for_emulation(seconds: float) -> float:
    return seconds * (SLOWER_IF_EMULATED if is_emulated() else 1)
