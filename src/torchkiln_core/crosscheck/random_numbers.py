"""Give an eager run the random numbers that Inductor's code draws, so that dropout can be checked.

Inductor takes one seed from torch's generator for each random operator, all at once, and computes
each value from its seed and its position, with the generator Philox-4x32-10. Nothing relies on this
copy of that scheme being true of every release: see `Reference.confirms`.
"""

from __future__ import annotations

import contextlib
import math
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, Callable

import torch
from torch.utils import _python_dispatch

from ..util.versions import release

aten = torch.ops.aten
_LOW_BITS = 0xFFFFFFFF
_TO_UNIT_RANGE = 4.6566127342e-10  # from 31 bits, and never as far as 1
_PIECE = {"cpu": 1 << 16, "cuda": 1 << 23}  # each takes about 100 bytes a value
_SEEDS_UNLESS_KNOWN = 4096
_ROUNDS_THRESHOLDS = (2, 16)  # to the type of the tensor that they are compared with
State = list[Any]


def state_of(gpus: list[Any]) -> State:
    return [torch.get_rng_state(), *map(torch.cuda.get_rng_state, gpus)]


def restore(gpus: list[Any], state: State) -> None:
    torch.set_rng_state(state[0])
    for gpu, each in zip(gpus, state[1:]):
        torch.cuda.set_rng_state(each, gpu)


def is_same(one: State, other: State) -> bool:
    return all(map(torch.equal, one, other))


@contextlib.contextmanager
def pushed(mode: Any) -> Iterator[None]:
    """`with mode` would also set a flag that makes other threads leave their code uncompiled."""
    _python_dispatch._push_mode(mode)
    try:
        yield
    finally:
        _python_dispatch._pop_mode()


def _philox(seed: int, positions: Any) -> tuple[Any, Any]:
    """The first two of the four words for each position. On a CPU, Inductor uses half the seed."""
    low_key, high_key = seed & _LOW_BITS, (seed >> 32) & _LOW_BITS if positions.is_cuda else 0
    zeros = torch.zeros_like(positions)
    first, second, third, fourth = positions & _LOW_BITS, zeros, zeros, zeros
    for _ in range(10):
        from_first, from_third = first * 0xD2511F53, third * 0xCD9E8D57
        first = ((from_third >> 32) ^ second ^ low_key) & _LOW_BITS
        third = ((from_first >> 32) ^ fourth ^ high_key) & _LOW_BITS
        second, fourth = from_third, from_first  # only their low bits will count
        low_key, high_key = low_key + 0x9E3779B9, high_key + 0xBB67AE85
    return first, second & _LOW_BITS


def _uniform(word: Any, _second: Any = None) -> Any:
    if word.is_cuda:
        word = torch.where(word > 0x7FFFFFFF, ~word, word)
    return (word & 0x7FFFFFFF).float() * _TO_UNIT_RANGE


def _normal(first: Any, second: Any) -> Any:
    if first.is_cuda:
        radial, angular = _uniform(first).clamp(min=1e-7), _uniform(second)
    else:
        radial, angular = 1 - _uniform(first), 1 - _uniform(second)
    return (-2 * radial.log()).sqrt() * (2 * math.pi * angular).cos()


def _integers(low: int, high: int) -> Callable[[Any, Any], Any]:
    span = high - low
    return lambda first, second: (second % span * ((1 << 32) % span) + first) % span + low


def _threshold(tensor: Any, probability: float) -> float:
    if release(torch.__version__) < _ROUNDS_THRESHOLDS:
        return probability
    with torch._C._DisableTorchDispatch():
        return float(torch.tensor(probability, dtype=tensor.dtype, device="cpu"))


class AsInductor(_python_dispatch.TorchDispatchMode):  # type: ignore[misc]
    """`counts` says how many seeds each device needs. `used` has that once a run has ended."""

    supports_higher_order_operators = True

    def __init__(self, counts: Mapping[str, int]) -> None:
        super().__init__()
        self.used: Counter[str] = Counter()
        self._counts = counts
        self._seeds: dict[str, list[int]] = {}

    def rewound(self) -> AsInductor:
        """One that will draw what this one draws from here on, for a checkpoint's second pass."""
        other = AsInductor(self._counts)
        other.used, other._seeds = self.used.copy(), dict(self._seeds)
        return other

    def _next_seed(self, device: Any) -> int:
        # Inductor takes `cuda` and `cuda:0` for two devices, each with seeds of its own.
        kind = device.type if device.index is None else f"numbered {device.type}"
        if kind not in self._seeds:
            count, limits = self._counts.get(kind, _SEEDS_UNLESS_KNOWN), torch.iinfo(torch.int64)
            seeds = torch.randint(limits.min, limits.max, (count,), device=device)
            self._seeds[kind] = seeds.tolist()
        self.used[kind] += 1
        return self._seeds[kind][self.used[kind] - 1]

    def _draw(self, convert: Callable[[Any, Any], Any], size: Any, options: Any) -> Any:
        with torch._C._DisableTorchDispatch():
            result = torch.empty(size, dtype=options.get("dtype"), device=options.get("device"))
            device, start = result.device, 0
            seed = self._next_seed(torch.device(options.get("device") or device))
            for piece in result.view(-1).split(_PIECE[device.type]):
                positions = torch.arange(start, start + len(piece), device=device)
                piece.copy_(convert(*_philox(seed, positions)))
                start += len(piece)
        return result

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        from torch._inductor.decomposition import fast_random_decomps

        kwargs = kwargs or {}
        is_random = torch.Tag.nondeterministic_seeded in getattr(func, "tags", ())
        if not is_random or kwargs.get("generator") is not None:
            return func(*args, **kwargs)
        if func is aten.rand.default:
            return self._draw(_uniform, args[0], kwargs)
        if func is aten.randn.default:
            return self._draw(_normal, args[0], kwargs)
        if func is aten.randint.low:
            return self._draw(_integers(*args[:2]), args[2], {"dtype": torch.int64, **kwargs})
        with pushed(self):
            if func is aten.native_dropout.default and args[2] and 0 < args[1] < 1:
                # Inductor's kernels do not round the numbers to half precision first.
                is_kept = torch.rand_like(args[0], dtype=torch.float32) > _threshold(*args[:2])
                return args[0] * is_kept * (1 / (1 - args[1])), is_kept
            decompose = fast_random_decomps().get(func)
            result = decompose(*args, **kwargs) if decompose else NotImplemented
        return func(*args, **kwargs) if result is NotImplemented else result


@contextlib.contextmanager
def drawing_as(mode: AsInductor, *, on_gpu: bool) -> Iterator[None]:
    """On a CPU, only torch's Python dispatcher turns dropout into the operator that is compiled."""
    dispatcher = contextlib.nullcontext() if on_gpu else torch._C._EnablePythonDispatcher()
    with dispatcher, pushed(mode):
        yield


def checkpoint(body: Any, *inputs: Any, **_options: Any) -> Any:
    """Stands in for Dynamo's checkpoint, which saves no memory in a graph that is run eagerly."""
    modes = _python_dispatch._get_current_dispatch_mode_stack()
    second_pass: Any = contextlib.nullcontext()
    if drawing := [each for each in modes if isinstance(each, AsInductor)]:
        on_gpu = any(getattr(each, "is_cuda", False) for each in inputs)
        second_pass = drawing_as(drawing[-1].rewound(), on_gpu=on_gpu)
    contexts = contextlib.nullcontext(), second_pass
    return torch.utils.checkpoint.checkpoint(
        body.forward, *inputs, use_reentrant=False, context_fn=lambda: contexts
    )
