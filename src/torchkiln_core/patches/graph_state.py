"""The state of the process that tracing and lowering read, as parts of a graph's key."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from collections.abc import Iterator
from typing import Any

from ..util.graphs import nodes_of
from . import foreign_code

# Each is below `torch`, and is a setting or a function that returns one. A release may lack some.
_READ_BY_INDUCTOR = (
    "get_default_dtype",
    "get_float32_matmul_precision",
    "backends.cudnn.allow_tf32",
)
_READ_BY_AUTOGRAD = (
    *("is_inference_mode_enabled", "is_autocast_cache_enabled", "_C._get_sdp_priority_order"),
    *("backends.cuda.flash_sdp_enabled", "backends.cuda.mem_efficient_sdp_enabled"),
    *("backends.cuda.math_sdp_enabled", "backends.cuda.cudnn_sdp_enabled"),
    *("backends.cuda.fp16_bf16_reduction_math_sdp_allowed", "backends.cudnn.enabled"),
    *("backends.cudnn.deterministic", "backends.mkldnn.enabled", "backends.opt_einsum.enabled"),
    *("backends.opt_einsum.strategy", "nn.attention.current_flash_attention_impl"),
)
# Triton's own key has these, but a cached graph brings its finished kernels along.
_SHAPE_KERNELS = (
    *("TRITON_F32_DEFAULT", "TRITON_DEFAULT_FP_FUSION", "TRITON_DEBUG", "TRITON_INTERPRET"),
    *("TRITON_OVERRIDE_ARCH", "TRITON_KERNEL_OVERRIDE", "PTXAS_OPTIONS", "DISABLE_PTXAS_OPT"),
    *("DISABLE_LLVM_OPT", "DISABLE_MMA_V3", "DISABLE_MMA_V5", "ATEN_CPU_CAPABILITY"),
)
_tables: list[tuple[dict[Any, Any], dict[Any, Any]]] = []  # each, and a copy from its import


def _settings(names: tuple[str, ...]) -> dict[str, str]:
    found = {}
    for name in names:
        with contextlib.suppress(AttributeError, RuntimeError):
            value = functools.reduce(getattr, name.split("."), sys.modules["torch"])
            found[f"torch.{name}"] = str(value() if callable(value) else value)
    return found


def _layout(value: Any) -> str:
    if isinstance(value, (list, tuple)):
        return ", ".join(map(_layout, value))
    if isinstance(value, sys.modules["torch"].Tensor):
        is_strided = value.layout == sys.modules["torch"].strided
        return f"{value.dtype} {value.device} {value.shape} {is_strided and value.stride()}"
    return type(value).__name__


def _custom_operators(graph: Any) -> Iterator[str]:
    """Inductor's code relies on each one's schema and tags, and on what its fake kernel returns."""
    for node in nodes_of(graph):
        if foreign_code.is_custom_operator(operator := node.target):
            declared = f"{getattr(operator, '_schema', '')} {getattr(operator, 'tags', '')}"
            yield f"{declared} {_layout(node.meta.get('val'))}"


def remember_table(table: dict[Any, Any]) -> dict[Any, Any]:
    _tables.append((table, dict(table)))
    return table


def _changed_entries() -> list[str]:
    """The operators whose lowering or decomposition was taken away, as by `make_fallback`."""
    return sorted(
        f"{operator}: {getattr(table.get(operator), '__qualname__', None)}"
        for table, as_imported in _tables
        for operator, entry in as_imported.items()
        if table.get(operator) is not entry
    )


def _cleared_arguments(graph: Any) -> Iterator[str]:
    """What the autotuner of each of the user's own Triton kernels resets between its trials."""
    for node in nodes_of(graph):
        if "kernel_idx" in node.kwargs:
            kernels = sys.modules["torch._higher_order_ops.triton_kernel_wrap"].kernel_side_table
            kernel = kernels.get_kernel(node.kwargs["kernel_idx"])
            names = ("reset_to_zero", "restore_value", "reset_idx", "restore_idx")
            yield str([getattr(kernel, name, None) for name in names])


def add_inductors_state(original: Any, self: Any, gm: Any, *args: Any, **kwargs: Any) -> None:
    original(self, gm, *args, **kwargs)
    self.state = _settings(_READ_BY_INDUCTOR)
    self.state |= {name: os.environ[name] for name in _SHAPE_KERNELS if name in os.environ}
    self.custom_operators = list(_custom_operators(gm))
    self.changed_entries = _changed_entries()
    self.cleared_arguments = list(_cleared_arguments(gm))


def _shared_memory(inputs: Any) -> list[str]:
    """Which inputs lie in the memory of an earlier one. A graph that changes one depends on it."""
    torch, found = sys.modules["torch"], []
    first_in: dict[int, int] = {}
    for number, value in enumerate(inputs):
        is_a_wrapper = hasattr(value, "__tensor_flatten__")
        if isinstance(value, torch.Tensor) and value.layout == torch.strided and not is_a_wrapper:
            first = first_in.setdefault(value.untyped_storage()._cdata, number)
            if first != number:
                distance = value.storage_offset() - inputs[first].storage_offset()
                found.append(f"input {number} lies {distance} after input {first}")
    return found


def add_autograds_state(original: Any, self: Any, gm: Any, inputs: Any, *a: Any, **k: Any) -> None:
    original(self, gm, inputs, *a, **k)
    torch = sys.modules["torch"]
    self.state = {**vars(self).get("state", {}), **_settings(_READ_BY_AUTOGRAD)}
    for device in ("cpu", "cuda"):
        dtype = torch.get_autocast_dtype(device)
        self.state[f"autocast on {device}"] = f"{torch.is_autocast_enabled(device)}, {dtype}"
    targets = (node.target for node in nodes_of(gm))
    if any(str(getattr(each, "__module__", "")).startswith("einops") for each in targets):
        self.state["einops"] = sys.modules["einops"].__version__
    self.shared_memory = "; ".join(_shared_memory(inputs))
