"""Python's garbage collector rests while a job makes many objects that will last.

Each full collection searches all of torch's objects, which takes about half a second.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import itertools
from collections.abc import Iterator
from typing import Any

from .declare import IMPORT, SHORTCUTS, Patch, Target

_YOUNGEST, _OLDEST = 0, 2
# Each of these lets about two million objects be made, several times what all of torch makes.
_RESTING_THRESHOLDS = {_YOUNGEST: 2_000_000, _OLDEST: 300}
_FROZEN_BY_PYTHON = 1000  # 3.12 files a few hundred of its own objects as frozen
_FIRST_FRAMES = 8  # a job that goes on compiling needs its full collections
_LARGE_IMPORTS = (
    *("torch", "torch._dynamo", "torch._functorch.aot_autograd", "torch._inductor.compile_fx"),
    *("torchvision", "timm", "transformers"),
)


def _set_threshold(generation: int, value: int) -> None:
    thresholds = list(gc.get_threshold())
    thresholds[generation] = value
    gc.set_threshold(*thresholds)


@contextlib.contextmanager
def _resting(generation: int) -> Iterator[None]:
    usual, resting = gc.get_threshold()[generation], _RESTING_THRESHOLDS[generation]
    if not gc.isenabled() or not 0 < usual < resting:  # the user's, or an outer import's
        yield
        return
    _set_threshold(generation, resting)
    try:
        yield
    finally:
        if generation == _OLDEST:  # young garbage may hold the job's tensors
            gc.collect(1)
        if gc.get_freeze_count() < _FROZEN_BY_PYTHON:  # what a program has frozen must stay so
            gc.freeze()
            gc.unfreeze()  # all is now in the oldest generation, and can still be collected
        if gc.get_threshold()[generation] == resting:
            _set_threshold(generation, usual)


def _import_without_collections(run: Any, module: Any) -> Any:
    with _resting(_YOUNGEST):
        return run(module)


def _with_fewer_full_collections(compile_frame: Any) -> Any:
    frames = itertools.count()

    @functools.wraps(compile_frame)
    def compile_while_resting(*args: Any, **kwargs: Any) -> Any:
        with _resting(_OLDEST) if next(frames) < _FIRST_FRAMES else contextlib.nullcontext():
            return compile_frame(*args, **kwargs)

    return compile_while_resting


PATCHES = [
    Patch(
        "import-gc",
        SHORTCUTS,
        changes="Python's collector rests while torch, its compiler and the large libraries of "
        "models are imported.",
        why="Those imports make objects that last, which it would search again and again.",
        upstream=None,
        targets=[Target(name, IMPORT, _import_without_collections) for name in _LARGE_IMPORTS],
    ),
    Patch(
        "compile-gc",
        SHORTCUTS,
        changes="While a job's first frames are compiled, Python makes fewer full collections.",
        why="Even a warm job traces its model again, and that sets off several of them.",
        upstream=None,
        targets=[
            Target(
                "torch._dynamo.convert_frame",
                "_compile",
                _with_fewer_full_collections,
                replaces=True,
            )
        ],
        in_any_release=True,
    ),
]
