"""Is a compiled result right? The rule of PyTorch's own benchmarks, without its exceptions."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .declare import Failed


@dataclass(frozen=True)
class Rule:
    tolerance: float
    multiplier: float


FULL = Rule(tolerance=1e-4, multiplier=2.0)
HALF = Rule(tolerance=1e-3, multiplier=3.0)


@dataclass(frozen=True)
class Comparison:
    finite: bool
    close: bool  # allclose to eager
    eager_error: float  # root mean square, against float64
    compiled_error: float


def objection(comparison: Comparison, rule: Rule) -> str | None:
    eager, compiled = comparison.eager_error, comparison.compiled_error
    if not (comparison.finite and math.isfinite(eager) and math.isfinite(compiled)):
        return "holds NaN or infinity"
    if comparison.close or compiled <= rule.multiplier * eager + rule.tolerance / 10:
        return None
    return (
        f"is wrong: its error against float64 is {compiled:.3g}, "
        f"over {rule.multiplier:g}x eager's {eager:.3g}"
    )


def _rms(tensor: Any) -> float:
    return float(tensor.square().mean().sqrt())


def judge(
    eager: Mapping[str, Any], compiled: Mapping[str, Any], exact: Mapping[str, Any], rule: Rule
) -> float:
    """Raise Failed for a wrong tensor. Return the worst ratio of errors where allclose failed."""
    import torch

    if not eager or eager.keys() != compiled.keys():
        raise Failed(f"results are missing: {sorted(eager.keys() ^ compiled.keys()) or 'all'}")
    # Gradients of a mean are so small that the absolute tolerance would pass zeros. So they are
    # judged in units of the median gradient.
    sizes = sorted(_rms(tensor) for name, tensor in exact.items() if name.startswith("gradient"))
    unit = min(1.0, sizes[len(sizes) // 2] or 1.0) if sizes else 1.0
    worst = 0.0
    for name, theirs in eager.items():
        ours = compiled[name]
        if (ours.shape, ours.dtype, ours.device) != (theirs.shape, theirs.dtype, theirs.device):
            raise Failed(
                f"{name} is {ours.dtype} {tuple(ours.shape)} on {ours.device}, "
                f"and eager's {theirs.dtype} {tuple(theirs.shape)} on {theirs.device}"
            )
        scale = unit if name.startswith("gradient") else 1.0
        ours, theirs, truth = (tensor.double() / scale for tensor in (ours, theirs, exact[name]))
        comparison = Comparison(
            finite=bool(ours.isfinite().all()),
            close=torch.allclose(ours, theirs, rtol=rule.tolerance, atol=rule.tolerance),
            eager_error=_rms(theirs - truth),
            compiled_error=_rms(ours - truth),
        )
        if reason := objection(comparison, rule):
            raise Failed(f"{name} {reason}")
        if not comparison.close and comparison.eager_error:
            worst = max(worst, comparison.compiled_error / comparison.eager_error)
    return worst
