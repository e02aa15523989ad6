"""A call's inputs as they were before it, from which each eager run gets a set of its own."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Callable, NamedTuple

import torch

from .graph import is_plain, storage_id
from .safety import Unchecked

# Parameters, and other tensors larger than this, are copied only for a graph that changes them.
_COPIED_IN_ANY_CASE = 256 << 20
_KEPT_UNTIL_BACKWARD = 1 << 20
_ALIGNMENT = 256  # values


def extent(tensor: Any) -> tuple[int, int]:
    """Where its values begin and end in its storage."""
    reach = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride()))
    return tensor.storage_offset(), tensor.storage_offset() + reach + 1


def _bytes(flat: Any) -> Any:
    """NaN does not equal itself, and the job's memory may be read-only."""
    return flat.view(torch.uint8)


@dataclass
class Region:
    """The stretch of one storage that holds some inputs. They share memory in each copy too."""

    live: Any  # a flat tensor on the job's own memory
    positions: list[int]  # among the inputs
    is_cheap: bool
    copy: Any = None

    @property
    def values(self) -> Any:
        return self.live if self.copy is None else self.copy

    @property
    def size(self) -> int:
        return int(self.live.numel() * self.live.element_size())


class _Layout(NamedTuple):
    shape: Any
    strides: Any
    offset: int
    requires_grad: bool
    is_leaf: bool


class Inputs:
    """`needs_whole_storages` is for a graph that addresses them by offsets of its own."""

    def __init__(self, args: Sequence[Any], *, needs_whole_storages: bool) -> None:
        self.regions: list[Region] = []
        self.layouts: dict[int, _Layout] = {}
        self._others = list(args)
        self._checksums: Any = None
        by_storage = defaultdict(list)
        for position, value in enumerate(args):
            if is_plain(value) and value.numel():
                by_storage[storage_id(value)].append(position)
                self._others[position] = None
            elif is_plain(value):
                self._others[position] = value.detach()
            elif not isinstance(value, (int, float, str, type(None))):
                raise Unchecked(
                    f"input {position} is a {type(value).__name__} that can't be copied"
                )
        for positions in by_storage.values():
            self._add_region({each: args[each] for each in positions}, needs_whole_storages)

    def _add_region(self, tensors: dict[int, Any], is_whole: bool) -> None:
        first = next(iter(tensors.values()))
        if any(each.dtype != first.dtype for each in tensors.values()):
            raise Unchecked("inputs of different types share memory")
        starts, ends = zip(*map(extent, tensors.values()))
        start, end = min(starts) // _ALIGNMENT * _ALIGNMENT, max(ends)
        room = first.untyped_storage().nbytes() // first.element_size()
        if end > room:
            raise Unchecked("an input's memory has been freed")
        if is_whole:
            start, end = 0, room
        live = torch.empty(0, dtype=first.dtype, device=first.device)
        live.set_(first.untyped_storage(), start, (end - start,), (1,))
        is_small = (end - start) * first.element_size() <= _COPIED_IN_ANY_CASE
        is_cheap = is_small and not isinstance(first, torch.nn.Parameter)
        self.regions.append(Region(live, list(tensors), is_cheap))
        for position, each in tensors.items():
            offset = each.storage_offset() - start
            self.layouts[position] = _Layout(
                each.shape, each.stride(), offset, each.requires_grad, each.is_leaf
            )

    def copy(self, regions: Sequence[Region]) -> None:
        for region in regions:
            if region.copy is None:
                region.copy = region.live.clone()

    def fresh(self, change: Callable[[Any], Any] | None = None) -> list[Any]:
        """A set for one run. `change` makes a new flat tensor of each region, such as a wider one.

        Without it, a region that was not copied is the job's own memory, and must not be written.
        """
        args = list(self._others)
        for region in self.regions:
            flat = change(region.values) if change else region.values
            if flat is region.copy:
                flat = flat.clone()
            for position in region.positions:
                shape, strides, offset, *_ = self.layouts[position]
                start = flat.storage_offset() + offset
                args[position] = flat.as_strided(shape, strides, start).detach()
        return args

    def put_back(self) -> None:
        """Undo what a wrong graph did to the job's tensors."""
        for region in self.regions:
            if region.copy is not None and not _bytes(region.live).equal(_bytes(region.copy)):
                region.live.copy_(region.copy)

    def _sums(self) -> list[Any]:
        shared = [each.live for each in self.regions if each.copy is None]
        if any(each.untyped_storage().nbytes() == 0 for each in shared):
            raise Unchecked("an input's memory was freed before the backward pass")
        return [each.sum() if each.element_size() > 1 else each[:0] for each in shared]

    def keep_for_backward(self, written: set[int]) -> None:
        """Let go of the large copies that the job's own memory can stand in for."""
        for region in self.regions:
            if region.size > _KEPT_UNTIL_BACKWARD and written.isdisjoint(region.positions):
                region.copy = None
        self._checksums = self._sums()

    def require_unchanged(self) -> None:
        """A version counter would miss a write through `.data`."""
        for before, now in zip(self._checksums, self._sums()):
            if not (before.equal(now) or (before.isnan() & now.isnan()).all()):
                raise Unchecked("an input was changed before the backward pass")
