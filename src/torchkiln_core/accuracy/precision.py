"""The eager runs that show what rounding explains: in higher precision, and with shaken inputs."""

from __future__ import annotations

from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from .outputs import tensors_in

HALVES = (torch.float16, torch.bfloat16)
_WIDENED = (*HALVES, torch.float32)
# A seed and a direction for each shaken run. What tips over one way is then seen to do so.
SHAKES = ((0, 1), (0, -1), (1, 1), (1, -1))
_STEPS_IN_FULL_PRECISION = 16  # since a long sum gathers many rounding errors
_TF32_STEP = 2.0**-10


def widened(tensor: Any, dtype: Any = torch.float64) -> Any:
    """In this type, if it is of a narrower floating one."""
    if tensor.is_complex() and dtype == torch.float64:
        return tensor.cdouble()
    return tensor.to(dtype) if tensor.dtype in _WIDENED else tensor


def _multiplies_in_tf32() -> bool:
    try:
        return bool(torch.get_float32_matmul_precision() != "highest")
    except RuntimeError:  # the job has used torch's newer, finer settings
        return True


class Types(TorchDispatchMode):  # type: ignore[misc]
    """Notes the types that some code computes in."""

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()
        self.seen: set[Any] = set()
        self._uses_tf32 = _multiplies_in_tf32()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        # TF32 is cuDNN's default and Triton's. A graph within the graph is not seen here.
        is_cudnns = any(word in str(func) for word in ("convolution", "cudnn"))
        may_use_tf32 = is_cudnns or not hasattr(func, "_schema")
        for tensor in tensors_in((args, result)):
            self.seen.add(tensor.dtype)
            self._uses_tf32 |= may_use_tf32 and tensor.is_cuda
        return result

    @property
    def has_halves(self) -> bool:
        return not self.seen.isdisjoint(HALVES)

    @property
    def rounding_step(self) -> float:
        return rounding_step(self.seen, uses_tf32=self._uses_tf32)


def rounding_step(dtypes: set[Any], *, uses_tf32: bool) -> float:
    """How far to shake the inputs of code that computes in these types, as a share of each."""
    steps = [torch.finfo(each).eps for each in HALVES if each in dtypes]
    if uses_tf32:
        steps.append(_TF32_STEP)
    return float(max(steps, default=_STEPS_IN_FULL_PRECISION * torch.finfo(torch.float32).eps))


def is_coarse(step: float) -> bool:
    return step >= _TF32_STEP


def shaken(tensor: Any, step: float, generator: Any, direction: int) -> Any:
    """A copy in which each value has moved by up to `step` of itself. The generator is a CPU's."""
    if not (tensor.dtype in (*_WIDENED, torch.float64) or tensor.is_complex()):
        return tensor.clone()
    seed = int(torch.randint(1 << 62, (), generator=generator, device="cpu"))
    own = torch.Generator(tensor.device).manual_seed(seed)
    noise = torch.rand(tensor.shape, generator=own, device=tensor.device)
    moved = (tensor * (1 + direction * step * (2 * noise - 1))).to(tensor.dtype)
    return moved.where(moved.isfinite(), tensor)  # a mask may be the lowest value of its type


class Wider(TorchDispatchMode):  # type: ignore[misc]
    """Keeps code whose inputs were widened in that type, whatever it casts to."""

    supports_higher_order_operators = True

    def __init__(self, dtype: Any) -> None:
        super().__init__()
        self._dtype = dtype

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        if kwargs.get("dtype") in _WIDENED:
            kwargs["dtype"] = self._dtype
        # Either order of equal keys is right, and compiled code may choose the stable one.
        if func in (torch.ops.aten.sort.default, torch.ops.aten.sort.stable):
            names = dict(zip(("dim", "descending"), args[1:]))
            return torch.sort(args[0], **{**names, **kwargs, "stable": True})[:]
        result = func(*args, **kwargs)
        if not hasattr(func, "_schema") or func._schema.is_mutable or func.is_view:
            return result
        return tree_map_only(torch.Tensor, lambda each: widened(each, self._dtype), result)
