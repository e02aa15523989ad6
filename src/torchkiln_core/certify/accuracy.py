"""Is a compiled result right? Each tensor is held against eager's, and against float64's."""

from __future__ import annotations

import math
import statistics
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from .outputs import GRADIENT
from .workloads.declare import Failed


@dataclass(frozen=True)
class Rule:
    tolerance: float  # as a share of the tensor's own size
    multiplier: float  # of eager's error
    shared_nan: bool = False  # whether NaN is right where eager has it too


FULL = Rule(tolerance=1e-4, multiplier=2.0)
HALF = Rule(tolerance=1e-3, multiplier=3.0)
# A single value may be off by this many times eager's largest error. Averages alone would hide a
# few wrong values.
OUTLIER = 10.0
_MASK = 100.0  # a mask, such as -1e9, is at least this large, and this many times the other values
_FEW = 16  # in a tensor of so few values, eager's error can be unusually small by chance


@dataclass(frozen=True)
class Comparison:
    """Of the finite values. The errors are against float64."""

    close: bool  # every value is within the tolerance of eager's
    size: float  # this and the next two are root mean squares
    eager_error: float
    compiled_error: float
    eager_worst: float = 0.0  # of a single value
    compiled_worst: float = 0.0


def objection(comparison: Comparison, rule: Rule) -> str | None:
    if comparison.close:
        return None
    eager, compiled, size = comparison.eager_error, comparison.compiled_error, comparison.size
    # Where terms cancel out, eager has rounding noise alone, and two noises differ widely.
    multiplier = OUTLIER if eager >= OUTLIER * size else rule.multiplier
    if not compiled <= multiplier * eager + rule.tolerance * size / 10:
        return (
            f"is wrong: its error against float64 is {compiled:.3g}, "
            f"over {multiplier:g}x eager's {eager:.3g}"
        )
    if not comparison.compiled_worst <= OUTLIER * comparison.eager_worst + rule.tolerance * size:
        return (
            f"is wrong: one value is off by {comparison.compiled_worst:.3g}, "
            f"and eager's by at most {comparison.eager_worst:.3g}"
        )
    return None


def widened(tensor: Any) -> Any:
    """In float64, if it is of a floating type."""
    if tensor.is_complex():
        return tensor.cdouble()
    return tensor.double() if tensor.is_floating_point() else tensor


def _reals(tensor: Any) -> Any:
    import torch

    return (torch.view_as_real(tensor) if tensor.is_complex() else tensor).double().flatten()


def _rms(values: Any) -> float:
    largest = float(values.abs().max()) if values.numel() else 0.0
    # Scaled first, since the squares of very large or small values leave float64's range.
    return largest and largest * float((values / largest).square().mean().sqrt())


def _finite_groups(name: str, ours: Any, theirs: Any, truth: Any, rule: Rule) -> list[Any]:
    """Check the values that are not finite, and return selections of the others.

    Huge values that serve as masks, such as -1e9, get a selection of their own, so that their size
    does not hide errors in the rest.
    """
    same = (ours == theirs) | (ours.isnan() & theirs.isnan() & rule.shared_nan)
    # Eager may overflow in half precision where compiled code, which computes in float32, does not.
    nearly = (ours - truth).abs() <= 10 * rule.tolerance * truth.abs().nan_to_num(0, 0, 0)
    finite = ours.isfinite() & theirs.isfinite()
    if count := int((~(finite | same | (nearly & theirs.isinf()))).sum()):
        what = "NaN or infinity where eager does not, or the reverse"
        if not rule.shared_nan and (ours.isnan() | theirs.isnan()).any():
            what = "NaN"
        raise Failed(f"{name} is wrong: it holds {what}, in {count} of {ours.numel()} values")
    sizes = truth.abs()
    if not finite.any() or sizes[finite].max() < _MASK:
        return [finite] if finite.any() else []
    rising = sizes[finite & (sizes > 0)].sort().values
    steps = rising[1:][(rising[1:] >= _MASK) & (rising[1:] / _MASK >= rising[:-1])].tolist()
    return [finite & (sizes >= a) & (sizes < b) for a, b in zip([0, *steps], [*steps, math.inf])]


def _check_floats(name: str, tensors: list[Any], rule: Rule, usual_size: float) -> float:
    import torch

    all_ours, all_theirs, all_truth = map(_reals, tensors)
    limits = torch.finfo(tensors[1].dtype)
    # A mask of finfo(x.dtype).min is another number in float64, and no more true than eager's.
    all_truth = all_truth.where(
        (all_truth.abs() <= limits.max) | ~all_theirs.isfinite(), all_theirs
    )
    worst = 0.0
    for group in _finite_groups(name, all_ours, all_theirs, all_truth, rule):
        ours, theirs, truth = all_ours[group], all_theirs[group], all_truth[group]
        size = _rms(truth)
        # A gradient that is zero in theory, such as a bias's before a norm, has no size of its own.
        size = usual_size if size < 1e-9 * usual_size else size
        errors = theirs - truth, ours - truth
        # A ReLU or a maximum that rounds the other way moves single gradients a long way.
        singles = [] if name.startswith(GRADIENT) else [float(e.abs().max()) for e in errors]
        close = bool(((ours - theirs).abs() <= rule.tolerance * (theirs.abs() + size)).all())
        comparison = Comparison(close, size, *map(_rms, errors), *singles)
        if len(truth) <= _FEW:
            least = limits.eps * size / 2
            comparison = replace(
                comparison,
                eager_error=max(comparison.eager_error, least),
                eager_worst=max(comparison.eager_worst, least),
            )
        if reason := objection(comparison, rule):
            raise Failed(f"{name} {reason}")
        if not comparison.close and comparison.eager_error:
            worst = max(worst, comparison.compiled_error / comparison.eager_error)
    return worst


def _check_integers(name: str, ours: Any, theirs: Any, truth: Any, rule: Rule) -> None:
    """Equal, except that an index can move with rounding, about as often as eager's does."""
    differing = int((ours != theirs).sum())
    if differing and (ours != truth).sum() > rule.multiplier * (theirs != truth).sum():
        raise Failed(f"{name} is wrong: {differing} of {ours.numel()} values differ from eager's")


def _described(value: Any) -> str:
    if not hasattr(value, "is_floating_point") or not hasattr(value, "shape"):
        return repr(value)
    return f"{value.dtype} {tuple(value.shape)} on {value.device}"


def require_close(
    eager: Mapping[str, Any], compiled: Mapping[str, Any], exact: Mapping[str, Any], rule: Rule
) -> float:
    """Raise Failed for a wrong part. Return the worst ratio of errors among those not close.

    Each argument is from `outputs.read`. Where `exact` has no such part, eager's stands in.
    """
    import torch

    if not eager or eager.keys() != compiled.keys():
        raise Failed(f"results are missing: {sorted(eager.keys() ^ compiled.keys()) or 'all'}")
    sizes = [_rms(_reals(each)) for name, each in exact.items() if name.startswith(GRADIENT)]
    usual_gradient = statistics.median_high(list(filter(math.isfinite, sizes)) or [0.0])
    worst = 0.0
    for name, theirs in eager.items():
        ours, truth = compiled[name], exact.get(name)
        if _described(ours) != _described(theirs):
            raise Failed(f"{name} is {_described(ours)}, and eager's {_described(theirs)}")
        if not isinstance(theirs, torch.Tensor):
            continue
        if not isinstance(truth, torch.Tensor) or _reals(truth).shape != _reals(theirs).shape:
            truth = theirs
        if theirs.is_floating_point() or theirs.is_complex():
            usual = usual_gradient if name.startswith(GRADIENT) else 0.0
            worst = max(worst, _check_floats(name, [ours, theirs, truth], rule, usual))
        else:
            _check_integers(name, ours, theirs, truth.reshape(theirs.shape), rule)
    return worst
