"""The text of a program that shows a fault, to report upstream."""

from __future__ import annotations

import sys
import textwrap
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from ..crosscheck.graph import is_plain, storage_id
from ..crosscheck.inputs import extent
from ..crosscheck.reference import Conditions

MARK = "compiled code differs from eager"
_HEAD = f'''\
"""With torch {torch.__version__}, this exits with 1 if {MARK}."""

import os

os.environ["TORCHKILN_SKIP"] = "checks,cures"  # only torchkiln's images heed this

import copy
import math
from math import inf, nan

import torch
from torch import device
from torch.utils._pytree import tree_leaves


def compare(compiled, eager):
    pairs = zip(tree_leaves(compiled), tree_leaves(eager))
    for ours, theirs in (pair for pair in pairs if isinstance(pair[1], torch.Tensor)):
        size = theirs.double().nan_to_num(0, 0, 0).abs().max() if theirs.numel() else 0
        allowed = 0.02 * float(size) if theirs.is_floating_point() else 0
        try:
            torch.testing.assert_close(ours, theirs, rtol=0, atol=allowed, equal_nan=True)
        except AssertionError as difference:
            print("{MARK}:", difference, flush=True)
            os._exit(1)

'''
_OF_A_GRAPH = """
{code}


def results(function):
    torch.manual_seed(0)
{inputs}
    with {conditions}:
        outputs = list(function(None, *inputs))
    tensors = [each for each in (*inputs, *outputs) if isinstance(each, torch.Tensor)]
    sharing = torch.tensor([a.data_ptr() == b.data_ptr() for a in tensors for b in tensors])
    leaves = [each for each in tensors if each.is_leaf and each.requires_grad]
    roots = [each for each in tensors if each.grad_fn is not None]
    if roots:
        weights = [torch.rand(each.shape).to(each) for each in roots]
        outputs += torch.autograd.grad(roots, leaves, weights, materialize_grads=True)
    return outputs, inputs, sharing


options = {options!r}
compare(results(torch.compile(forward, dynamic={dynamic}, options=options)), results(forward))
"""
_OF_A_SCRIPT = """
compile_with_torch = torch.compile


def compile_and_compare(function=None, **options):
    if function is None:
        return lambda function: compile_and_compare(function, **options)
    compiled = compile_with_torch(function, **options)

    def call(*args, **kwargs):
        expected = function(*copy.deepcopy(args), **copy.deepcopy(kwargs))
        result = compiled(*args, **kwargs)
        compare(result, expected)
        return result

    return call


torch.compile = compile_and_compare

# The script follows.
"""


def _like(tensors: Sequence[Any]) -> str:
    """Random values of about the same size, so that the program holds no weights and no data."""
    first, count = tensors[0], max(extent(each)[1] for each in tensors)
    values = torch.cat([each.detach().flatten() for each in tensors]).double().nan_to_num(0, 0, 0)
    if first.is_floating_point() or first.is_complex():
        spread, mean = (float(each) for each in torch.std_mean(values, unbiased=False))
        drawn = f"(torch.randn({count}) * {spread:.3g} + {mean:.3g})"
    else:
        drawn = f"torch.randint({int(values.min())}, {int(values.max()) + 1}, ({count},))"
    return f'{drawn}.to("{first.device.type}", {first.dtype})'


def _inputs(args: Sequence[Any]) -> str:
    by_storage = defaultdict(list)
    for each in filter(is_plain, args):
        by_storage[storage_id(each)].append(each)
    names = {key: f"memory{number}" for number, key in enumerate(by_storage)}
    lines = [f"{names[key]} = {_like(tensors)}" for key, tensors in by_storage.items()]
    lines.append("inputs = [")
    for each in args:
        text = repr(each)
        if is_plain(each):
            layout = f"{tuple(each.shape)}, {each.stride()}, {each.storage_offset()}"
            text = f"{names[storage_id(each)]}.as_strided({layout})"
            text += ".detach().requires_grad_()" if each.requires_grad else ""
        lines.append(f"    {text},")
    return textwrap.indent("\n".join([*lines, "]"]), "    ")


def of_graph(code: str, args: Sequence[Any], options: Any, *, is_dynamic: bool) -> str:
    """Call it where the graph is called, since it notes autocast and the mode of gradients."""
    now = Conditions.now()
    conditions = [f"torch.set_grad_enabled({now.records_gradients})"]
    conditions += [f'torch.autocast("{kind}", {dtype})' for kind, dtype in now.autocast.items()]
    return _HEAD + _OF_A_GRAPH.format(
        code=code.strip(),
        inputs=_inputs(args),
        conditions=", ".join(conditions),
        options=options,
        dynamic=is_dynamic,
    )


def of_script() -> str | None:
    """For a fault that no single graph shows."""
    try:
        source = Path(sys.modules["__main__"].__file__ or "").read_text()
    except (AttributeError, OSError, ValueError):
        return None
    return f"{_HEAD}{_OF_A_SCRIPT}{source}".replace("from __future__ import annotations\n", "")
