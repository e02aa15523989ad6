"""The cross-check and the cures: without each, a program of the catalog goes wrong."""

import functools
import os
from pathlib import Path

import torch

from torchkiln_core.certify.miscompiles.attempt import try_one
from torchkiln_core.patches.catalog import PATCHES

from .common import TORCH, control, patch_torch_itself_again

WRONG = "is wrong|and eager's "


def _add(patch, miscompile, *, back_end="inductor", device="cpu", bites=True):
    """A fault before Inductor shows with `aot_eager` too, which is far quicker."""

    def program():
        import torch._inductor.config

        torch._inductor.config.cpp.vec_isa_ok = False
        torch.compile = functools.partial(torch.compile, backend=back_end)
        if patch != "cross-check":  # which would often hide that a cure is missing
            os.environ["TORCHKILN_SKIP"] += ",cross-check"
            patch_torch_itself_again()
        outcome = try_one(miscompile, device)
        assert outcome.status == "right", outcome.detail

    # A control is sent to its process by its name.
    program.__name__ = program.__qualname__ = miscompile.replace("-", "_")
    globals()[program.__name__] = program
    exists = bool(PATCHES[patch].targets_in(TORCH))
    control(patch, WRONG, exists=exists, bites=bites, needs_gpu=device == "cuda")(program)


_add("cross-check", "unfold-write-zeroes-gaps")
_add("hook-guards", "hook-added-later", back_end="aot_eager")
_add("default-guards", "stale-default-argument", back_end="aot_eager", bites=TORCH < (2, 16))
_add("backward-autocast", "amp-float32-head", back_end="aot_eager")
_add(
    "function-arguments", "function-same-tensor-twice", back_end="aot_eager", bites=TORCH >= (2, 11)
)
_add("function-arguments", "func-grad-ignores-backward", back_end="aot_eager")
_add("function-results", "function-updates-result", back_end="aot_eager")
_add("second-derivatives", "gradient-penalty-lost", back_end="aot_eager")
_add("explicit-rounding", "bfloat16-residual-lost")
# In torch 2.6 this fault lies in the cache's key alone, which `state-key` mends.
_add("overlapping-inputs", "overlap-not-noticed", bites=TORCH != (2, 6))
_add("self-copies", "shift-through-clone", bites=(2, 5) <= TORCH < (2, 16))
_add("outer-derivatives", "tangent-dropped")
for name in (
    *("stale-class-attribute", "class-list-unchanged", "stale-method-in-closure"),
    *("ordered-dict-not-reordered", "round-ignores-digits", "own-generator-repeats"),
):
    _add("python-state", name, back_end="eager")
_add("kept-outputs", "cudagraph-kept-outputs", device="cuda")
_add("host-waits", "async-copy-unsynced", device="cuda")


@control("check-command", "nothing was watched")
def what_torch_compile_returns_is_watched():
    Path("steps").write_text("9")
    os.environ["TORCHKILN_CHECK"] = os.getcwd()
    patch_torch_itself_again()
    torch.compile(lambda x: x.t())(torch.ones(2, 2))
    assert Path(f"{os.getpid()}.json").exists(), "nothing was watched"
