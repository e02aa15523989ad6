"""Which entry of the catalog a fault looks like, by its stage and the operators of its graph."""

from __future__ import annotations

import re
from collections.abc import Sequence

from ..accuracy.outputs import GRADIENT

# A pattern for what is wrong, and one for the graph's operators, in their order.
_OUTPUT, _INPUT, _ANY = "^output", f"^(?!output|{GRADIENT})", ""
_MATMUL = r"\b(matmul|bmm|einsum)\b"
_SIGNS = {
    "attention-permuted-keys": (_OUTPUT, rf"permute.*{_MATMUL}.*softmax.*{_MATMUL}"),
    "attention-scale-ignored": (_OUTPUT, rf"{_MATMUL}.*(div|mul).*add.*softmax.*{_MATMUL}"),
    "flex-mask-negative-index": (_ANY, r"flex_attention.*(floordiv|mod)"),
    "chunked-loss-ignored-rows": (_ANY, r"zeros.*triton_kernel.*setitem"),
    "average-pool-edge-gradient": (GRADIENT, r"\bavg_pool"),
    "slice-scatter-gradient": (GRADIENT, r"slice_scatter"),
    "modulated-norm-gradient": (GRADIENT, r"chunk.*_norm"),
    "embedding-gradient-one-thread": (GRADIENT, r"^embedding"),
    "dropout-mask-redrawn": (GRADIENT, r"dropout"),
    "function-updates-result": (GRADIENT, r"autograd_function_apply.*\bi(add|sub|mul)"),
    "function-same-tensor-twice": (GRADIENT, r"autograd_function_apply"),
    "func-grad-ignores-backward": (_ANY, r"_grad_increment_nesting"),
    "pooled-sum-wrong-stride": (_OUTPUT, r"adaptive_avg_pool.*sum"),
    "flip-after-repeat": (_OUTPUT, r"repeat_interleave.*flip"),
    "interpolate-one-short": ("and eager's torch", r"interpolate"),
    "cumsum-ignores-dtype": ("and eager's torch", r"cumsum"),
    "argmin-after-transpose": ("values differ", r"\b(t|transpose|permute)\b.*arg(min|max)"),
    "max-indices-mixed-layouts": ("values differ", r"\b(t|transpose|permute)\b.*\b(max|min)\b"),
    "minimum-of-bytes": ("values differ", r"\ba?min\b"),
    "arange-overflow": ("values differ", r"arange.*mul"),
    "integer-max": ("values differ", r"(neg|abs).*(maximum|minimum)"),
    "unmasked-atomic-add": (_OUTPUT, r"scatter_(reduce|add)"),
    "scatter-result-overwritten": (_OUTPUT, r"slice_scatter.*_\b"),
    "temperature-one-alias": ("shares memory", r"(truediv|div|mul)"),
    "unfold-write-zeroes-gaps": (_INPUT, r"unfold.*_\b"),
    "copy-sees-later-update": (_INPUT, r"(setitem|copy_).*_\b"),
    "view-of-overlapping-argument": (_OUTPUT, r"^\w+_ getitem$"),
    "shifted-labels": ("values differ", r"^((size|floordiv|getitem) )*getitem$"),
}


def entry_like(fault: str, operators: Sequence[str]) -> str | None:
    graph = " ".join(operators)
    for name, (wrong, computes) in _SIGNS.items():
        if re.search(wrong, fault) and re.search(computes, graph):
            return name
    return None
