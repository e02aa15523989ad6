"""Watch an eager run: it must have no side effect, and write to nothing of the job's."""

from __future__ import annotations

from typing import Any

import torch

from ..accuracy.outputs import tensors_in
from ..accuracy.precision import Types
from . import random_numbers, safety
from .graph import storage_id

aten = torch.ops.aten
_UNWRITTEN = {aten.empty, aten.empty_like, aten.empty_strided, aten.new_empty}
_UNWRITTEN |= {aten.empty_permuted, aten.new_empty_strided}


class WouldWrite(Exception):
    """The graph changes an input of which there is no copy."""


def _written_by(func: Any, args: Any, kwargs: Any) -> list[Any]:
    written = []
    for position, declared in enumerate(func._schema.arguments):
        # Batch norms change their running statistics, although their schemas do not say so.
        if (declared.alias_info and declared.alias_info.is_write) or "running_" in declared.name:
            written.append(args[position] if position < len(args) else kwargs.get(declared.name))
    return tensors_in(written)


class Watch(Types):
    """`filler` goes into memory that nothing has written.

    Runs that are filled differently disagree wherever such memory shows, so that is not judged.
    """

    def __init__(self, gpus: list[Any], protected: set[int], *, filler: int | None = None) -> None:
        super().__init__()
        self.written: set[int] = set()  # storages
        self.has_drawn = False  # from torch's generators, and not as Inductor does
        self._gpus, self._protected, self._filler = gpus, protected, filler

    def _call(self, func: Any, args: Any, kwargs: Any) -> Any:
        return Types.__torch_dispatch__(self, func, (), args, kwargs)

    def _noting_draws(self, func: Any, args: Any, kwargs: Any) -> Any:
        """Attention is marked as random even without dropout."""
        before = random_numbers.state_of(self._gpus)
        try:
            return self._call(func, args, kwargs)
        finally:
            self.has_drawn |= not random_numbers.is_same(
                before, random_numbers.state_of(self._gpus)
            )

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        safety.require_repeatable(func)
        if not hasattr(func, "_schema"):  # a graph within the graph, or a Triton kernel
            return self._noting_draws(func, args, kwargs)
        written = set(map(storage_id, _written_by(func, args, kwargs)))
        if written & self._protected:
            raise WouldWrite
        self.written |= written
        may_draw = torch.Tag.nondeterministic_seeded in func.tags and not self.has_drawn
        result = (self._noting_draws if may_draw else self._call)(func, args, kwargs)
        if func.overloadpacket in _UNWRITTEN:
            by_default = float("nan") if result.is_floating_point() else 0
            result.fill_(by_default if self._filler is None else self._filler)
        return result
