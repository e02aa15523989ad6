"""Operators whose compiled result need not be eager's, each with the reason."""

from __future__ import annotations

_UNINITIALIZED = "it returns memory that nothing has written"

# By an operator's name; with ` TYPE` after it, for that type alone.
EXCEPTIONS: dict[str, str] = {
    **dict.fromkeys(("empty", "empty_like", "empty_permuted", "empty_strided"), _UNINITIALIZED),
    **dict.fromkeys(("new_empty", "new_empty_strided"), _UNINITIALIZED),
    **dict.fromkeys(("resize_", "resize_as_"), _UNINITIALIZED),
    "bernoulli": "Inductor draws its random numbers in another way than eager",
    "torch.ops.aten._efficient_attention_forward": "without dropout, its seed is never written",
}


def reason(operator: str, dtype: str) -> str | None:
    return EXCEPTIONS.get(f"{operator} {dtype}") or EXCEPTIONS.get(operator)
