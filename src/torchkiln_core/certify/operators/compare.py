"""Compare one operator. This runs in a child process, since it imports torch."""

from __future__ import annotations

import contextlib
import functools
import gc
import importlib.util
import itertools
import sys
import types
import unittest
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
import torch._dynamo
import torch._inductor.config
from torch._dynamo.utils import counters
from torch.utils._pytree import tree_map_only

from ...accuracy import outputs, rule
from ...accuracy.precision import widened
from ...util.check import Failed
from .. import cured
from ..trials import NOT_RUN, RIGHT, WRONG, Outcome, first_line
from .exceptions import CURED, OTHER_DRAWS

RULES = {
    "float32": replace(rule.FULL, shared_nan=True),
    "bfloat16": rule.Rule(2**-6, 3.0, shared_nan=True),  # two steps of its 8 bits
    "int32": replace(rule.FULL, shared_nan=True),  # some operators return floats
}
_SAMPLES_SEEN, _MOST_VALUES = 12, 20_000
# Most random operators then draw eager's numbers. No time goes into choosing among launch shapes,
# or into storing graphs that will never be loaded.
_SETTINGS = {"fallback_random": True, "triton.autotune_pointwise": False, "fx_graph_cache": False}
Parts = dict[str, Any]  # as outputs.read gives them


class Sample(NamedTuple):
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]


@functools.cache
def _op_db() -> dict[str, Any]:
    # torch's test helpers derive a class from this package's. op_db itself never uses it.
    if not importlib.util.find_spec("expecttest"):
        sys.modules["expecttest"] = stand_in = types.ModuleType("expecttest")
        vars(stand_in).update(TestCase=unittest.TestCase, ACCEPT=False)
    torch.backends.cudnn.allow_tf32 = False  # before the import, which locks these flags
    from torch.testing._internal.common_methods_invocations import op_db

    warnings.simplefilter("ignore")
    gc.freeze()  # the collector would search its many objects again and again
    return {".".join(filter(None, [op.name, op.variant_test_name])): op for op in op_db}


def _dtypes(op: Any, device: str) -> list[str]:
    old_gpu = device == "cuda" and torch.cuda.get_device_capability() < (8, 0)
    names = [name for name in RULES if not (old_gpu and name == "bfloat16")]
    return [name for name in names if op.supports_dtype(getattr(torch, name), device)]


def names(device: str) -> list[str]:
    """The operators that take any of our types on this device."""
    return sorted(name for name, op in _op_db().items() if _dtypes(op, device))


def _sample(op: Any, device: str, dtype: Any) -> Sample:
    """The largest of its first samples. The very first is often empty, or a single number."""
    gradients = dtype == torch.float32 and op.supports_autograd
    gradients = gradients and dtype in op.supported_backward_dtypes(device)
    offered = itertools.islice(op.sample_inputs(device, dtype, gradients), _SAMPLES_SEEN)
    samples = [Sample((each.input, *each.args), dict(each.kwargs)) for each in offered]

    def size(sample: Sample) -> tuple[bool, int]:
        counts = [tensor.numel() for tensor in outputs.tensors_in(list(sample))]
        return all(counts) and sum(counts) <= _MOST_VALUES, sum(counts)

    if not samples:
        raise ValueError("op_db has no sample of it")
    return max(samples, key=size)


def _copied(sample: Sample, exact: bool) -> Sample:
    def copy(tensor: Any) -> Any:
        fresh = tensor.detach().clone()
        return (widened(fresh) if exact else fresh).requires_grad_(tensor.requires_grad)

    return Sample(*tree_map_only(torch.Tensor, copy, tuple(sample)))


def _with_gradients(output: Any, sample: Sample) -> Parts:
    inputs = [tensor for tensor in outputs.tensors_in(list(sample)) if tensor.requires_grad]
    results = [tensor for tensor in outputs.tensors_in(output) if tensor.requires_grad]
    if not (inputs and results):
        return outputs.read(output)
    # Uneven weights: with ones, the gradient of a softmax or a norm would be zero.
    seeded = torch.Generator().manual_seed(0)
    weights = [torch.randn(each.shape, generator=seeded).to(each) for each in results]
    weights = [w if o.layout == torch.strided else o.detach() for w, o in zip(weights, results)]
    gradients = torch.autograd.grad(results, inputs, weights, allow_unused=True)
    # A gradient that is absent is zero, and compiled code may spell that out.
    filled = (torch.zeros_like(x) if g is None else g for x, g in zip(inputs, gradients))
    return outputs.read(output, {f"input {number}": each for number, each in enumerate(filled)})


def _run(function: Any, samples: Sequence[Sample], exact: bool = False) -> list[Parts]:
    copies = [_copied(sample, exact) for sample in samples]
    torch.manual_seed(0)
    results = function([tuple(each) for each in copies])
    return [_with_gradients(output, copy) for output, copy in zip(results, copies)]


def _without_seeding(op: Any) -> Any:
    """op_db seeds its random operators in a wrapper that Dynamo can't trace. We seed them too."""
    namespace = getattr(op.get_op(), "__globals__", {})
    if "wrapper_set_seed" in namespace:
        namespace["wrapper_set_seed"] = lambda function, *args, **kwargs: function(*args, **kwargs)
    return op.get_op()


def _has_drawn_numbers() -> bool:
    """Whether random numbers were drawn since `_run` seeded the generators."""

    def states() -> list[Any]:
        on_gpu = [torch.cuda.get_rng_state()] if torch.cuda.is_initialized() else []
        return [torch.get_rng_state(), *on_gpu]

    now = states()
    torch.manual_seed(0)
    return not all(map(torch.equal, now, states()))


def _outcome(dtype: str, eager: Parts, compiled: Parts, exact: Parts) -> Outcome:
    try:
        rule.require_close(eager, compiled, RULES[dtype], lambda: exact)
    except Failed as failure:
        return Outcome(WRONG, str(failure))
    has_gradients = any(name.startswith(outputs.GRADIENT) for name in eager)
    return Outcome(RIGHT, "with gradients" if has_gradients else "")


def _together(op: Any, samples: Mapping[str, Sample]) -> dict[str, Outcome]:
    """One graph for all the types, since each graph costs more than its kernels do."""
    operator, listed = _without_seeding(op), list(samples.values())

    def apply(calls: Sequence[Any]) -> list[Any]:
        return [operator(*arguments, **keywords) for arguments, keywords in calls]

    eager = _run(apply, listed)
    is_random = _has_drawn_numbers()
    torch._dynamo.reset()
    counters.clear()
    cures = cured.watch()
    with torch._inductor.config.patch(_SETTINGS):
        compiled = _run(torch.compile(apply, dynamic=False, fullgraph=True), listed)
    if not counters["stats"]["calls_captured"]:
        return dict.fromkeys(samples, Outcome(NOT_RUN, "Dynamo answers it without a graph"))
    outcomes = list(map(_outcome, samples, eager, compiled, eager))
    if is_random:  # float64 would draw other numbers, and so is no measure
        outcomes = [OTHER_DRAWS if each.status == WRONG else each for each in outcomes]
    elif any(each.status == WRONG for each in outcomes):  # eager may be the less exact one
        with contextlib.suppress(RuntimeError):  # it does not take float64
            outcomes = list(
                map(_outcome, samples, eager, compiled, _run(apply, listed, exact=True))
            )
    if found := cures():  # which of the types was at fault shows only if each is compiled alone
        if len(samples) > 1:
            raise Failed(found[0])
        outcomes = [Outcome(CURED, found[0]) if each.status == RIGHT else each for each in outcomes]
    return dict(zip(samples, outcomes))


def compare(name: str, device: str) -> dict[str, Outcome]:
    """The outcome for each type that it takes."""
    op, outcomes = _op_db()[name], {}
    dtypes = _dtypes(op, device)
    for group in (dtypes, *([each] for each in dtypes if len(dtypes) > 1)):
        try:
            samples = {each: _sample(op, device, getattr(torch, each)) for each in group}
            outcomes.update(_together(op, samples))
        # If the types were compiled together, the later rounds try each one alone.
        except Exception as error:
            outcomes.update(dict.fromkeys(group, Outcome(NOT_RUN, first_line(error))))
        else:
            if group is dtypes:
                break
    return outcomes
