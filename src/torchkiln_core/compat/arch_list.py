"""TORCH_CUDA_ARCH_LIST, which says what GPUs an extension is built for."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable

from .releases import kernels_for

VARIABLE = "TORCH_CUDA_ARCH_LIST"
# torch takes these names too. Later families need no entry, since every nvcc of ours has them.
_FAMILIES = {"Kepler": 35, "Maxwell": 50, "Pascal": 60, "Volta": 70}


def entries(text: str) -> list[str]:
    """As people write them. torch itself takes only one space or semicolon between two."""
    return re.findall(r"[^\s;,'\"]+", text)


def _gpu(entry: str) -> int | None:
    number = re.fullmatch(r"([0-9]{1,2})\.([0-9])[af]?(\+PTX)?", entry)
    return int(number[1] + number[2]) if number else _FAMILIES.get(entry.partition("+")[0])


def gpus(text: str) -> list[int]:
    return [gpu for gpu in map(_gpu, entries(text)) if gpu]


def text_for(numbers: Iterable[int]) -> str:
    """The list for these GPUs: 80 and 120 give `8.0;12.0`."""
    return ";".join(f"{gpu // 10}.{gpu % 10}" for gpu in numbers)


def is_well_formed(text: str) -> bool:
    return text.replace(" ", ";") == ";".join(entries(text))


def only(text: str, known: Collection[int]) -> str:
    """The list without the GPUs that are not `known`."""
    return ";".join(entry for entry in entries(text) if _gpu(entry) in (None, *known))


def lacks(text: str, gpu: int) -> bool:
    """Whether what is built for this list is sure not to run on that GPU."""
    built = [f"sm_{each}" for each in gpus(text)]
    built += [f"compute_{_gpu(entry)}" for entry in entries(text) if entry.endswith("+PTX")]
    is_numeric = all(entry[0].isdigit() and _gpu(entry) for entry in entries(text))
    return is_numeric and bool(built) and not kernels_for(gpu, built)
