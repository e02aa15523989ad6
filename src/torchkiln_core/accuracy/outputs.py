"""Take a result apart into named tensors and plain values, leaving nothing out."""

from __future__ import annotations

import enum
import numbers
from collections.abc import Iterator, Mapping
from typing import Any

from ..util.check import Failed

GRADIENT = "gradient of "
_DEEPEST = 50


def _dense(tensor: Any) -> Any:
    """A copy, since the next step may write over the original."""
    import torch

    tensor = tensor.detach()
    tensor = tensor.dequantize() if tensor.is_quantized else tensor
    if tensor.layout != torch.strided:
        tensor = tensor.to_dense()
    return tensor.resolve_conj().resolve_neg().clone()


def _members(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """What a container or an object holds. Of an object: its attributes, and what pickle saves."""
    if isinstance(value, Mapping):
        yield from ((f"{name}[{key!r}]", each) for key, each in value.items())
    elif isinstance(value, (list, tuple)):
        yield from ((f"{name}[{index}]", each) for index, each in enumerate(value))
    else:
        try:
            _, arguments, *rest = value.__reduce_ex__(4)
        except Exception:
            raise Failed(
                f"{name} is a {type(value).__name__}, which can't be read, and so not checked. "
                "Return its tensors instead"
            ) from None
        state, items, pairs = (*rest, None, None, None)[:3]
        if isinstance(state, dict):  # usually its attributes, which come below
            state = {k: v for k, v in state.items() if k not in getattr(value, "__dict__", {})}
        yield f"{name} (its state)", [arguments, state, list(items or ()), dict(pairs or ())]
    yield from ((f"{name}.{key}", each) for key, each in getattr(value, "__dict__", {}).items())


def _leaves(name: str, value: Any, parents: tuple[int, ...]) -> Iterator[tuple[str, Any]]:
    import torch

    plain = (type(None), str, bytes, type, enum.Enum, torch.dtype, torch.device, torch.layout)
    if isinstance(value, torch.Tensor) and value.is_nested:
        yield from _leaves(name, value.unbind(), parents)
    elif isinstance(value, torch.Tensor):
        yield name, _dense(value)
        for key, each in vars(value).items():
            if not key.startswith("_") and id(value) not in parents:  # torch keeps notes there
                yield from _leaves(f"{name}.{key}", each, (*parents, id(value)))
    elif isinstance(value, (*plain, numbers.Integral)):
        yield name, value
    elif isinstance(value, (float, complex)):
        yield name, torch.tensor(value, dtype=torch.cdouble if value.imag else torch.double)
    elif type(value).__module__ == "numpy" and getattr(value, "dtype", None) is not None:
        is_number = value.dtype.kind in "biufc"
        yield from _leaves(name, torch.tensor(value.copy()) if is_number else value.tolist(), ())
    elif len(parents) > _DEEPEST:
        raise Failed(f"{name} is nested too deeply to be read. Return its tensors instead")
    elif id(value) not in parents:  # one that points back at its holder has been read
        members = list(_members(name, value))
        if not members:
            yield name, "empty"
        for inner, each in members:
            yield from _leaves(inner, each, (*parents, id(value)))


def read(output: Any, gradients: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Each part by its name, such as `output 1.scores`. Raises Failed if one can't be read."""
    outputs = output if type(output) in (list, tuple) else [output]
    named = {f"output {number}": each for number, each in enumerate(outputs)}
    named |= {GRADIENT + n: each for n, each in (gradients or {}).items() if each is not None}
    return dict(leaf for name, each in named.items() for leaf in _leaves(name, each, ()))


def tensors_in(nested: Any) -> list[Any]:
    import torch
    from torch.utils._pytree import tree_flatten

    return [leaf for leaf in tree_flatten(nested)[0] if isinstance(leaf, torch.Tensor)]
