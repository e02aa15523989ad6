"""Operators that are known not to agree with eager, or not to compile, each with the reason."""

from __future__ import annotations

from ..trials import Outcome

# Of a random operator whose compiled result differs from eager's. Which do depends on the device.
OTHER_DRAWS = Outcome("random", "Inductor draws its random numbers in another way than eager")
CURED = "cured"  # the status of one that is right only because the cross-check replaced its graph
_UNINITIALIZED = "it returns memory that nothing has written"

# Their results say nothing, so they never count.
INCOMPARABLE: dict[str, str] = {
    **dict.fromkeys(("empty", "empty_like", "empty_permuted", "empty_strided"), _UNINITIALIZED),
    **dict.fromkeys(("new_empty", "new_empty_strided"), _UNINITIALIZED),
    **dict.fromkeys(("resize_", "resize_as_"), _UNINITIALIZED),
    **dict.fromkeys(
        ("torch.ops.aten._efficient_attention_forward", "torch.ops.aten._flash_attention_forward"),
        "without dropout, its seed is never written",
    ),
}

# These raise an error in torch 2.11. Under a torch in which they run, they are judged as any other.
RAISING: dict[str, str] = {
    **dict.fromkeys(
        ("allclose", "corrcoef", "cov", "equal", "nn.functional.gaussian_nll_loss"),
        "Dynamo can't trace it: it branches on its input's values",
    ),
    **dict.fromkeys(
        ("linalg.lstsq", "linalg.lstsq.grad_oriented", "nn.functional.ctc_loss"),
        "Dynamo can't trace it: its result's shape depends on its input's values",
    ),
    **dict.fromkeys(
        (
            *("jiterator_unary", "jiterator_binary", "jiterator_binary_return_by_ref"),
            *("jiterator_2inputs_2outputs", "jiterator_4inputs_with_extra_args"),
        ),
        "Dynamo does not trace kernels that the jiterator builds",
    ),
    **dict.fromkeys(
        ("sparse.sampled_addmm", "to_sparse"), "torch.compile does not take sparse tensors"
    ),
    "sparse.mm.reduce": "eager has no kernel for it on a GPU",
    "linalg.eig": "eager refuses the gradient of an eigenvector, whose phase is arbitrary",
    "index_fill": "its compiled backward pass fails an assertion about a size",
    "nn.functional.avg_pool2d": "Inductor fails an assertion on this sample's backward pass",
}
