"""Which results the accuracy rule must refuse, and which it must accept."""

import collections
import dataclasses

import numpy
import torch

from torchkiln_core.accuracy.outputs import read
from torchkiln_core.accuracy.precision import widened
from torchkiln_core.accuracy.rule import FULL, HALF, require_close
from torchkiln_core.util.check import Failed

torch.manual_seed(0)
x = torch.randn(1000)
wide = torch.randn(1_000_000).double()
Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass
class Data:
    scores: object


class Slotted:
    __slots__ = ("scores",)

    def __init__(self, scores):
        self.scores = scores


class Annotated(dict):
    def __init__(self, scores):
        self.scores = scores


class Circular:
    def __init__(self, scores):
        self.scores, self.itself = scores, self


class Forgetful(Data):
    def __getstate__(self):
        return {}


def attached(scores):
    holder = x.clone()
    holder.scores = scores
    return holder


def with_one(tensor, value):
    return tensor.index_fill(0, torch.tensor([3]), value)


def passes(eager, compiled, exact=None, rule=FULL, gradient=False, shaken=()):
    def parts(value):
        return read(x, {"w": value, "v": x}) if gradient else read(value)

    if exact is None:
        exact = widened(eager) if isinstance(eager, torch.Tensor) else eager
    try:
        require_close(
            parts(eager), parts(compiled), rule, lambda: parts(exact), lambda: [*map(parts, shaken)]
        )
    except Failed:
        return False
    return True


for scale in (1e-30, 1e-6, 1, 1e6, 1e30):
    for gradient in (False, True)[: 1 + (scale > 1e-9)]:
        assert passes(x * scale, x * scale * (1 + 1e-6), gradient=gradient), scale
        for wrong in (x * scale * 1.01, x.flip(0) * scale, x * 0):
            assert not passes(x * scale, wrong, gradient=gradient), scale

for mask in (-torch.inf, torch.inf, -5e3, -1e4, -1e9, torch.finfo().min):
    masked = x.masked_fill(x < 0, mask)
    assert passes(masked, masked.clone()), mask
    assert not passes(masked, (x * 1.01).masked_fill(x < 0, mask)), mask
    assert not passes(masked, x.masked_fill(x < 0, -mask)), mask
    assert not passes(masked, x), mask
    assert not passes(x, masked), mask
lowest = [x.to(t).masked_fill(x < 0, torch.finfo(t).min) for t in (torch.float32, torch.float64)]
assert passes(lowest[0], lowest[0].clone(), lowest[1])
assert not passes(lowest[0], x, lowest[1])
assert not passes((5000 * x).masked_fill(x < 0, -1e9), (0 * x).masked_fill(x < 0, -1e9))
assert not passes(x, with_one(x, torch.nan))
assert not passes(with_one(x, torch.nan), with_one(x, torch.nan))

# One wrong value, which an average over a million in half precision would hide.
assert not passes(wide.bfloat16(), with_one(wide, 3.0).bfloat16(), wide, HALF)
# The same in a gradient, unless shaking the inputs moves a value as far, as a ReLU near zero does.
rounded, one_wrong = wide.bfloat16(), with_one(wide, 3.0).bfloat16()
assert not passes(rounded, one_wrong, wide, HALF, gradient=True, shaken=[rounded])
assert passes(rounded, one_wrong, wide, HALF, gradient=True, shaken=[one_wrong])
# One in the last piece of a tensor that is judged in several.
large = torch.ones(5_000_000)
assert not passes(large, torch.cat([large[:-1], large[:1] * 2]))
# A loss in half precision may be one step from eager's, and no more than a few.
loss, exact = torch.tensor(2.5).bfloat16(), torch.tensor(2.503).double()
assert passes(loss, loss + 2**-6, exact, HALF)
assert not passes(loss, loss + 2**-4, exact, HALF)
# A gradient that is zero in theory holds noise, of any size.
assert passes(x * 1e-9, x.flip(0) * 1e-7, x.double() * 1e-17, gradient=True)

assert not passes(torch.tensor([2**60]), torch.tensor([2**60 + 1]))
assert not passes(torch.complex(x, x), torch.complex(x, -x))
assert not passes((x, 3), (x, 4))
assert not passes((x, "a"), (x, "b"))
assert not passes((x, None), (x, x))
assert not passes((x, x), (x,))
assert not passes(x, x.double())

for holder in (
    *(
        Data,
        Slotted,
        Annotated,
        Circular,
        Forgetful,
        attached,
        torch.Tensor.to_sparse,
        torch.Tensor.numpy,
    ),
    lambda t: {"a": [Data(t)]},
    lambda t: Pair(x, t),
    lambda t: collections.deque([t]),
    lambda t: {t},
    lambda t: torch.nested.nested_tensor([t, t[:5]]),
    lambda t: torch.distributions.Normal(t, 1.0),
    lambda t: float(t[0]),
    lambda t: numpy.float32(t[0]),
):
    assert passes((x, holder(x)), (x, holder(x.clone()))), holder
    assert not passes((x, holder(x)), (x, holder(x + 1))), holder
for unreadable in (lambda: x, (each for each in [x])):
    assert not passes((x, unreadable), (x, unreadable))
print("each was judged rightly")
