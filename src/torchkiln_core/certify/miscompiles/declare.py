"""How a known miscompile is declared. Nothing here imports torch: the host tool reads it too."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from typing import Any, Callable, NamedTuple

CPU = ("cpu",)
GPU = ("cuda",)


class Results(NamedTuple):
    """Two tensors, numbers, or nests of them, which a sound compiler makes the same."""

    compiled: Any
    expected: Any


Program = Callable[[str], Results]  # takes the device, and imports torch itself


@dataclass(frozen=True)
class Miscompile:
    """A fault that gives a wrong result without an error, and a program that shows it."""

    id: str
    summary: str
    upstream: str  # the report's address
    devices: tuple[str, ...]
    program: Program
    refusal: str | None = None  # words of an error that may take the place of the right result
    is_intended: bool = False  # by upstream


def miscompile(
    upstream: str,
    devices: tuple[str, ...] = CPU + GPU,
    *,
    refusal: str | None = None,
    is_intended: bool = False,
) -> Callable[[Program], Miscompile]:
    """Declare one. Its id is the program's name, with hyphens, and its summary the docstring."""

    def declare(program: Program) -> Miscompile:
        summary = " ".join((program.__doc__ or "").split())
        name = program.__name__.replace("_", "-")
        return Miscompile(name, summary, upstream, devices, program, refusal, is_intended)

    return declare


def compiled_and_eager(function: Callable[..., Any], *inputs: Any, **options: Any) -> Results:
    """Run it both ways, each on its own copy of the inputs. `options` go to torch.compile."""
    import torch

    expected = function(*copy.deepcopy(inputs))
    return Results(torch.compile(function, **options)(*copy.deepcopy(inputs)), expected)
