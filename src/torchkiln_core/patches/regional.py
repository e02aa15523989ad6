"""With TORCHKILN_REGIONAL=1, `torch.compile(model)` compiles the model's like blocks, once.

The code around the blocks stays eager: compiling it too was slower, both to start and to run.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping
from typing import Any, Callable

from .. import check_in_job
from ..util.blocks import SWITCH, like_blocks, needs_one_graph
from .declare import IMPORT, SHORTCUTS, Patch, Target

# The first block's input often differs from the others', and a model may alternate two kinds.
_MOST_BLOCKS_THAT_COMPILE = 3
Function = Callable[..., Any]


def _graphs_so_far() -> int:
    from torch._dynamo.utils import counters

    return int(counters["stats"]["unique_graphs"])


class _ByBlocks:
    """Blocks that look alike may not be, as when each indexes a cache. The first call tells."""

    def __init__(self, eager: Function, whole: Function, compiled: Mapping[Any, Function]) -> None:
        self._eager, self._whole, self._compiled = eager, whole, compiled
        self._blocks_that_compiled = 0
        for block in compiled:
            block._compiled_call_impl = functools.partial(self._first_call, block)

    @property
    def _are_alike(self) -> bool:
        return self._blocks_that_compiled <= _MOST_BLOCKS_THAT_COMPILE

    def _first_call(self, block: Any, /, *args: Any, **kwargs: Any) -> Any:
        """A block keeps what it gets here, since a checkpoint must run it again in the same way."""
        block._compiled_call_impl = self._compiled[block] if self._are_alike else None
        before = _graphs_so_far()
        result = (block._compiled_call_impl or block._call_impl)(*args, **kwargs)
        self._blocks_that_compiled += _graphs_so_far() > before
        return result

    def call(self, /, *args: Any, **kwargs: Any) -> Any:
        return (self._eager if self._are_alike else self._whole)(*args, **kwargs)


def _call_block(block: Any, /, *args: Any, **kwargs: Any) -> Any:
    return type(block)._call_impl(block, *args, **kwargs)


def _compiled(block: Any, compile_with: Function) -> Any:
    """Dynamo starts at no function of torch's own, so such a block is an argument of ours."""
    if type(block).forward.__module__.startswith("torch."):
        return functools.partial(compile_with(_call_block), block)
    return compile_with(block._call_impl)


def _by_blocks(torch: Any, compile_whole: Function) -> Function:
    @functools.wraps(compile_whole)
    def compile_blocks(model: Any = None, **keywords: Any) -> Any:
        whole = compile_whole(model, **keywords)
        is_in_place = getattr(model, "__name__", "") == "_call_impl"  # from `Module.compile`
        module = model.__self__ if is_in_place else model
        if whole is model or not isinstance(module, torch.nn.Module) or needs_one_graph(keywords):
            return whole
        # DataParallel's copies of a block would all run the compiled code of the first.
        if isinstance(module, torch.nn.DataParallel) or not (blocks := like_blocks(module)):
            return whole
        compile_with = functools.partial(compile_whole, **keywords)
        compiled = {block: _compiled(block, compile_with) for block in blocks}
        if is_in_place:
            return _ByBlocks(model, whole, compiled).call
        whole.forward = _ByBlocks(model, whole.forward, compiled).call
        return whole

    return compile_blocks


def _switch_on_if_asked(run: Any, torch: Any) -> None:
    run(torch)
    # `check` needs the model itself to stay eager, for comparison.
    if os.environ.get(SWITCH) == "1" and not os.environ.get(check_in_job.FOLDER):
        torch.compile = _by_blocks(torch, torch.compile)


PATCHES = [
    Patch(
        "regional",
        SHORTCUTS,
        changes=f"Only with {SWITCH}=1: `torch.compile(model)` compiles one of its like blocks.",
        why="A whole model's graph repeats that block, and takes several times as long to compile.",
        upstream=None,
        # Before 2.5, Dynamo compiled each instance of a module anew.
        targets=[Target("torch", IMPORT, _switch_on_if_asked, since=(2, 5))],
        in_any_release=True,
    )
]
