"""Is a compiled result right? Each tensor is held against eager's.

Where the two are not close, two more kinds of eager run show how much rounding can explain:

- one in higher precision, against which both are measured;
- some with *shaken* inputs, each value moved by about a rounding error. They show what moves a long
  way for no good reason, such as the gradient behind a ReLU whose input is nearly zero.

Special cases:

- A tensor's size is its root mean square. A value may be off by the tolerance times the sum of that
  and its own magnitude. The error against float64 may exceed its limit by a tenth of the tolerance.
- An infinity is right where eager has the same one. NaN never passes for a workload. For an
  operator and in the cross-check, it is right where eager has it too.
- Mask values such as -1e9 are judged apart from the others, whose errors they would hide.
- A tensor that is zero in theory holds only rounding noise, so it may have ten times eager's error.
  Such a gradient takes the size of the median gradient. The cross-check does not judge one that is
  below 1e-4 of that, nor memory that nothing has written.
- In a tensor of up to 16 values, eager's error counts as at least half a rounding step.
- Integers must equal eager's, except where eager's own differ from float64's about as often, as
  those of an `argmax` can.
- An operator's tolerance in bfloat16 is 1/64. A random one is compared only if it draws eager's
  numbers. Your own workload is compiled once more to draw them, and is judged without float64.
- Every part of a dataclass, dictionary or other object is compared. One that can't be read fails.
"""

from __future__ import annotations

import contextlib
import functools
import math
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Callable

from ..util.check import Failed
from .outputs import GRADIENT

Parts = Mapping[str, Any]  # as `outputs.read` gives them


class Wrong(Failed):
    def __init__(self, part: str, how: str) -> None:
        super().__init__(f"{part} {how}")
        self.part = part


class WrongForm(Wrong):
    """Its type, shape or device is wrong, whatever its values."""


@dataclass(frozen=True)
class Rule:
    tolerance: float  # as a share of the tensor's own size
    multiplier: float  # of eager's error
    shared_nan: bool = False  # whether NaN is right where eager has it too
    negligible: float = 0.0  # a gradient below this share of the usual one is not judged
    least_error: float = 0.0  # of eager, as a share, where no run in higher precision can show it


FULL = Rule(tolerance=1e-4, multiplier=2.0)
HALF = Rule(tolerance=1e-3, multiplier=3.0)
# A single value may be off by this many times eager's largest error. Averages alone would hide a
# few wrong values.
OUTLIER = 10.0
_MASK = 128.0  # a mask, such as -1e9, is at least this large, and this many times the other values
_FEW = 16  # in a tensor of so few values, eager's error can be unusually small by chance
# Values that are judged at once. A tensor may nearly fill the GPU, and a CPU is quick in its cache.
_PIECE_ON_GPU, _PIECE_ON_CPU = 1 << 22, 1 << 17


@dataclass(frozen=True)
class Comparison:
    """Of the finite values. The errors are against the run in higher precision."""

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
            f"its values of about {size:.3g} are off by {compiled:.3g}, and eager's by {eager:.3g}"
        )
    if not comparison.compiled_worst <= OUTLIER * comparison.eager_worst + rule.tolerance * size:
        return (
            f"one value is off by {comparison.compiled_worst:.3g}, "
            f"and eager's by at most {comparison.eager_worst:.3g}"
        )
    return None


def _flat(tensor: Any) -> Any:
    import torch

    return (torch.view_as_real(tensor) if tensor.is_complex() else tensor).flatten()


def _split(tensor: Any) -> Any:
    return _flat(tensor).split(_PIECE_ON_GPU if tensor.is_cuda else _PIECE_ON_CPU)


def _in_pieces(*tensors: Any) -> Iterator[list[Any]]:
    for pieces in zip(*map(_split, tensors)):
        yield [each.double() for each in pieces]


def _largest(tensor: Any) -> float:
    """NaN if any value is."""
    lowest, highest = _flat(tensor).aminmax()
    return float(highest.maximum(-lowest))


@dataclass
class _Spread:
    """The size of values that come piece by piece."""

    norm: float = 0.0
    largest: float = 0.0

    def add(self, values: Any) -> None:
        if largest := _largest(values):
            # Scaled first, since the squares of very large or small values leave float64's range.
            norm = largest * float((values / largest).norm())
            self.norm, self.largest = math.hypot(self.norm, norm), max(self.largest, largest)


@dataclass
class _Band:
    """The finite values whose size is within two bounds, and their errors."""

    low: float
    high: float
    noises: list[_Spread]  # eager's error, and then how far each shaken run is from eager
    count: int = 0
    truth: _Spread = field(default_factory=_Spread)
    compiled: _Spread = field(default_factory=_Spread)
    beyond_eager: float = 0.0  # the most by which a value is outside its own tolerance
    beyond_truth: float = 0.0

    def add(self, pieces: list[Any], is_finite: Any, tolerance: float) -> None:
        """`is_finite` is None if all values are."""
        if is_finite is None and (self.low, self.high) == (0, math.inf):
            self.count += len(pieces[0])
        else:
            sizes = pieces[2].abs()
            belongs = (sizes >= self.low) & (sizes < self.high)
            belongs = belongs if is_finite is None else belongs & is_finite
            pieces = [each.where(belongs, 0) for each in pieces]
            self.count += int(belongs.sum())
        ours, theirs, truth, *shaken = pieces
        self.truth.add(truth)
        self.compiled.add(ours - truth)
        for noise, other in zip(self.noises, [truth, *shaken]):
            noise.add(theirs - other)
        beyond_eager, beyond_truth = (
            float(((ours - other).abs() - tolerance * other.abs()).max())
            for other in (theirs, truth)
        )
        self.beyond_eager = max(self.beyond_eager, beyond_eager)
        self.beyond_truth = max(self.beyond_truth, beyond_truth)

    def comparison(self, rule: Rule, step: float, usual_size: float) -> Comparison:
        root = math.sqrt(self.count)
        size, noise = self.truth.norm / root, max(each.norm for each in self.noises) / root
        # A gradient that is zero in theory, such as a bias's before a norm, has no size of its own.
        if size < 1e-9 * usual_size or size < min(2 * noise, usual_size):
            size = usual_size
        least = size * max(rule.least_error, step / 2 if self.count <= _FEW else 0.0)
        return Comparison(
            close=self.beyond_eager <= rule.tolerance * size,
            size=size,
            eager_error=max(noise, least),
            compiled_error=self.compiled.norm / root,
            eager_worst=max(least, *(each.largest for each in self.noises)),
            compiled_worst=self.beyond_truth,
        )


def _bounds(tensor: Any) -> list[float]:
    """Huge values that serve as masks are judged apart, so that they hide no error in the rest."""
    if tensor.element_size() > 1 and _largest(tensor) < _MASK:
        return [0.0, math.inf]
    powers: set[int] = set()
    for (piece,) in _in_pieces(tensor):
        sizes = piece.nan_to_num(0, 0, 0).abs()
        powers.update(sizes[sizes > 0].log2().floor().unique().tolist())
    rising = [2.0**power for power in sorted(powers)]
    steps = [b for a, b in zip(rising, rising[1:]) if b >= _MASK and b >= _MASK * a]
    return [0.0, *(step / 2 for step in steps), math.inf]


def _finite_in_all(pieces: list[Any], rule: Rule) -> tuple[Any, int]:
    """Which values are finite in every run, and how many of the others are wrong."""
    ours, theirs, truth, *shaken = pieces
    is_finite = ours.isfinite() & theirs.isfinite() & truth.isfinite()
    is_right = (ours == theirs) | (ours.isfinite() & theirs.isfinite())
    # Eager may overflow in half precision where compiled code, which computes in float32, does not.
    nearly = (ours - truth).abs() <= 10 * rule.tolerance * truth.abs().nan_to_num(0, 0, 0)
    is_right |= nearly & theirs.isinf()
    if rule.shared_nan:
        is_right |= ours.isnan() & theirs.isnan()
    for other in (truth, *shaken):
        is_finite &= other.isfinite()
        if rule.shared_nan:  # if eager runs disagree on whether it is a number, any value will do
            is_right |= other.isfinite() != theirs.isfinite()
    return is_finite, int((~is_right).sum())


def _judge_floats(name: str, tensors: list[Any], rule: Rule, usual_size: float) -> float:
    """`tensors` are the compiled one, eager's, the one in higher precision, and the shaken ones."""
    import torch

    limits, bounds = torch.finfo(tensors[1].dtype), _bounds(tensors[1])
    bands = [
        _Band(low, high, [_Spread() for _ in tensors[2:]]) for low, high in zip(bounds, bounds[1:])
    ]
    wrong = 0
    for pieces in _in_pieces(*tensors):
        is_finite = None
        if not all(_largest(each) <= limits.max for each in pieces):
            theirs, truth = pieces[1:3]
            # A mask of finfo(x.dtype).min is another number in float64, and no more true.
            pieces[2] = truth.where(~(truth.abs() > limits.max) | ~theirs.isfinite(), theirs)
            is_finite, count = _finite_in_all(pieces, rule)
            wrong += count
        for band in bands:
            band.add(pieces, is_finite, rule.tolerance)
    if wrong:
        what = "NaN or infinity where eager does not, or the reverse"
        if not rule.shared_nan and any(each.isnan().any() for each in tensors[:2]):
            what = "NaN"
        raise Wrong(name, f"is wrong: it holds {what}, in {wrong} of {tensors[0].numel()} values")
    ratio = 0.0
    for band in (each for each in bands if each.count):
        comparison = band.comparison(rule, limits.eps, usual_size)
        if reason := objection(comparison, rule):
            raise Wrong(name, f"is wrong: {reason}")
        if not comparison.close and comparison.eager_error:
            ratio = max(ratio, comparison.compiled_error / comparison.eager_error)
    return ratio


def _judge_integers(name: str, tensors: list[Any], rule: Rule) -> float:
    """Equal, except that an index can move with rounding, about as often as eager's does."""
    ours, theirs, truth, *shaken = tensors
    moved = max(int((theirs != other).sum()) for other in (truth, *shaken))
    if (ours != truth).sum() > rule.multiplier * moved:
        differing = int((ours != theirs).sum())
        raise Wrong(name, f"is wrong: {differing} of {ours.numel()} values differ from eager's")
    return 0.0


def _is_inexact(tensor: Any) -> bool:
    return bool(tensor.is_floating_point() or tensor.is_complex())


def _is_plainly_close(ours: Any, theirs: Any, rule: Rule) -> bool:
    """A quick test that most right results pass. It needs no further run."""
    if ours.equal(theirs):
        return True
    if not _is_inexact(ours) or ours.element_size() < 2:
        return False
    if not math.isfinite(largest := _largest(theirs)):
        return False
    norms = [each.float().norm().item() for each in _split(theirs)] if largest < _MASK else []
    size = math.hypot(*norms) / math.sqrt(_flat(theirs).numel())  # 0 if masks may dominate it
    for one, other in zip(_split(ours), _split(theirs)):
        if one.element_size() < 4:
            one, other = one.float(), other.float()
        beyond = (one - other).abs_().sub_(other.abs(), alpha=rule.tolerance)
        if not beyond.max() <= rule.tolerance * size:
            return False
    return True


def _described(value: Any) -> str:
    if not hasattr(value, "is_floating_point") or not hasattr(value, "shape"):
        return repr(value)
    return f"{value.dtype} {tuple(value.shape)} on {value.device}"


def _usual_gradient(eager: Parts) -> float:
    gradients = (each for name, each in eager.items() if name.startswith(GRADIENT))
    sizes = [float(each.abs().mean()) for each in gradients]
    return statistics.median_high(list(filter(math.isfinite, sizes)) or [0.0])


def require_close(
    eager: Parts,
    compiled: Parts,
    rule: Rule,
    exact: Callable[[], Parts] = dict,
    shaken: Callable[[], Sequence[Parts]] = tuple,
) -> float:
    """Raise Wrong for a wrong part. Return the worst ratio of errors among those not close.

    `exact` makes the run in higher precision, and `shaken` the others. Each is called only if it
    is needed. Where such a run lacks a part, eager's stands in.
    """
    import torch

    if not eager or eager.keys() != compiled.keys():
        raise Wrong("results", f"are missing: {sorted(eager.keys() ^ compiled.keys()) or 'all'}")
    exact, shaken = functools.cache(exact), functools.cache(shaken)
    usual_gradient = functools.cache(lambda: _usual_gradient(eager))

    def judge(name: str, runs: Sequence[Parts]) -> float:
        tensors = [compiled[name], eager[name]]
        for other in (run.get(name) for run in runs):
            fits = isinstance(other, torch.Tensor) and other.shape == eager[name].shape
            tensors.append(other if fits else eager[name])
        if not _is_inexact(eager[name]):
            return _judge_integers(name, tensors, rule)
        usual_size = usual_gradient() if name.startswith(GRADIENT) else 0.0
        return _judge_floats(name, tensors, rule, usual_size)

    def is_negligible(name: str) -> bool:
        """One that is zero in theory would otherwise call for the run in higher precision."""
        if not (rule.negligible and name.startswith(GRADIENT)):
            return False
        limit = rule.negligible * usual_gradient()
        return _largest(eager[name]) < limit and _largest(compiled[name]) < limit

    for name, theirs in eager.items():
        if _described(compiled[name]) != _described(theirs):
            raise WrongForm(
                name, f"is {_described(compiled[name])}, and eager's {_described(theirs)}"
            )
    worst = 0.0
    for name, theirs in eager.items():
        if not isinstance(theirs, torch.Tensor) or _is_plainly_close(compiled[name], theirs, rule):
            continue
        if not is_negligible(name):
            with contextlib.suppress(Wrong):
                worst = max(worst, judge(name, [exact()]))
                continue
            worst = max(worst, judge(name, [exact(), *shaken()]))
    return worst
