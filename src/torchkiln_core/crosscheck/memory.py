"""Whether there is room for an eager run, and giving the room back."""

from __future__ import annotations

import os
from typing import Any

import torch

from ..host import resources
from .safety import Unchecked

# A GPU that runs out raises an error, which only ends the check. A CPU's memory can't be tried like
# that, since the kernel would kill the job. Operators also have temporaries that no graph shows.
_MARGIN_ON_CPU = 2.0


def _free_on(gpu: Any) -> int:
    cached = torch.cuda.memory_reserved(gpu) - torch.cuda.memory_allocated(gpu)
    return int(torch.cuda.mem_get_info(gpu)[0] + cached)


def require_room(gpus: list[Any], held: float, passing: float = 0.0) -> None:
    """`held` bytes stay taken while the job's own code runs. `passing` ones are freed before."""
    if gpus:
        free = min(map(_free_on, gpus))
        fits = 2 * held <= free and held + passing / 2 <= free
    else:
        ranks = os.environ.get("LOCAL_WORLD_SIZE", "")
        free = resources.available_memory() // (int(ranks) or 1 if ranks.isdecimal() else 1)
        fits = _MARGIN_ON_CPU * (held + passing) <= free
    if not fits:
        raise Unchecked("an eager run of it does not fit in memory")


def give_back(gpus: list[Any]) -> None:
    """Blocks of the sizes that eager used would otherwise stay, and split up the job's memory."""
    if gpus:
        torch.cuda.empty_cache()
