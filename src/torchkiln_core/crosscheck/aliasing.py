"""Which of a graph's results share memory with an input, or with another result."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch

from .graph import is_plain, storage_id
from .inputs import extent

_MOST_IN_ONE_STORAGE = 16  # that are compared in pairs; `unbind` may return hundreds
Pair = tuple[int, int]  # two positions among the inputs and then the results, the lower first


def _overlap(one: Any, other: Any) -> bool:
    """Slices of a last dimension lie among one another, and yet share nothing."""
    extents = [[at * each.element_size() for at in extent(each)] for each in (one, other)]
    starts, ends = zip(*extents)
    if max(starts) >= min(ends):
        return False
    if starts[0] == starts[1] or one.element_size() != other.element_size():
        return True
    marks = torch.zeros((max(ends) - min(starts)) // one.element_size(), dtype=torch.bool)
    first, second = (
        marks.as_strided(each.shape, each.stride(), (start - min(starts)) // each.element_size())
        for each, start in zip((one, other), starts)
    )
    return bool(first.fill_(True).numel() and second.any())


def sharing(inputs: Sequence[Any], results: Sequence[Any]) -> set[Pair]:
    values, by_storage = [*inputs, *results], defaultdict(list)
    for position, value in enumerate(values):
        if is_plain(value) and value.numel():
            by_storage[storage_id(value)].append(position)
    return {
        (one, other)
        for positions in by_storage.values()
        for one, other in itertools.combinations(positions[:_MOST_IN_ONE_STORAGE], 2)
        if other >= len(inputs) and _overlap(values[one], values[other])
    }


def to_copy(eager: set[Pair], compiled: set[Pair]) -> set[int]:
    """The results that only compiled code shares, and that a copy of their own would put right."""
    shared_in_eager = {position for pair in eager for position in pair}
    return {later for _, later in compiled - eager} - shared_in_eager


def difference(
    eager: set[Pair], compiled: set[Pair], traced: Sequence[int | None], count_of_inputs: int
) -> str | None:
    """`traced` is from `Graph.traced_storages`.

    Some operators, such as dropout when it is off, promise neither to return their input nor a
    copy, and do one in eager and the other in a trace. Neither is wrong.
    """
    lost = {(one, other) for one, other in eager - compiled if traced[one] == traced[other]}

    def name(position: int) -> str:
        is_an_input = position < count_of_inputs
        return f"input {position}" if is_an_input else f"output {position - count_of_inputs}"

    for one, other in sorted(compiled - eager):
        return f"{name(other)} shares memory with {name(one)}, and eager's does not"
    for one, other in sorted(lost):
        return f"{name(other)} shares no memory with {name(one)}, and eager's does"
    return None
