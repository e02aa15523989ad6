"""The cross-check, and a cure for each miscompile that it can't see.

It can't see a fault in what Dynamo captures, since the eager graph has that too. Nor can it see
one that shows only on later calls, or when a CUDA graph is replayed.
"""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from .. import check_in_job
from ..cache.job_cache import JobCache
from . import (
    autograd_functions,
    cuda_graphs,
    eager_cures,
    graph_cures,
    python_state,
    second_derivatives,
)
from .declare import CHECKS, CURES, IMPORT, Patch, Target

_BACK_END = "_TorchCompileInductorWrapper.__call__"
_DYNAMO_SETTINGS = "torch._dynamo.config"
_HIGHER_ORDER = "torch._dynamo.variables.higher_order_ops"
_ISSUES = "https://github.com/pytorch/pytorch/issues"


def _cross_check(cache: JobCache, *args: Any, **kwargs: Any) -> Any:
    from ..crosscheck.backend import compile_checked

    return compile_checked(cache, *args, **kwargs)


def _watch_if_asked(cache: JobCache, run: Any, torch: Any) -> None:
    run(torch)
    if folder := os.environ.get(check_in_job.FOLDER):
        from ..check_in_job.session import Session

        Session(cache, Path(folder))


def _setting(module: str, name: str, value: object, since: tuple[int, int]) -> Target:
    """A new default for one of torch's settings. A script can still set it."""

    def run_with_new_default(run: Any, settings: Any) -> None:
        run(settings)
        if entry := settings._config.get(name):
            entry.default = value

    return Target(module, IMPORT, run_with_new_default, since)


def _in_dynamo(module: str, attribute: str, function: Any, *, replaces: bool = False) -> Target:
    """These classes change from release to release."""
    return Target(
        f"torch._dynamo.variables.{module}", attribute, function, (2, 11), (2, 12), replaces
    )


def _cure(name: str, changes: str, why: str, issue: int, *targets: Target) -> Patch:
    upstream = f"{_ISSUES}/{issue}"
    return Patch(name, CURES, changes, why, upstream, list(targets), in_any_release=True)


PATCHES = [
    Patch(
        "cross-check",
        CHECKS,
        changes="The first calls of a new graph are compared with eager, and a graph that is wrong "
        "is replaced.",
        why="Every release of torch has miscompiles, and most of them are not known.",
        upstream=None,
        targets=[Target("torch", _BACK_END, _cross_check, takes_cache=True)],
        in_any_release=True,
    ),
    Patch(
        "check-command",
        CHECKS,
        changes="Only under `torchkiln check`: what `torch.compile` returns is watched, and "
        "`torch.save` can't replace a file.",
        why="The script must stay unchanged, and a short run must not spoil a checkpoint.",
        upstream=None,
        targets=[Target("torch", IMPORT, _watch_if_asked, takes_cache=True)],
        in_any_release=True,
    ),
    _cure(
        "hook-guards",
        "`torch._dynamo.config.skip_nnmodule_hook_guards` is off by default.",
        "A hook that is added to a module after its first compiled call would never run.",
        117265,
        _setting(_DYNAMO_SETTINGS, "skip_nnmodule_hook_guards", False, (2, 6)),
    ),
    _cure(
        "default-guards",
        "`torch._dynamo.config.skip_guards_on_constant_func_defaults` is off by default.",
        "Functions that differ only in a default argument would all run with the first one's.",
        178365,
        _setting(_DYNAMO_SETTINGS, "skip_guards_on_constant_func_defaults", False, (2, 9)),
    ),
    _cure(
        "backward-autocast",
        "`torch._functorch.config.backward_pass_autocast` is `off` by default.",
        "The backward pass of code that turns autocast off would be in half precision.",
        153044,
        _setting("torch._functorch.config", "backward_pass_autocast", "off", (2, 9)),
    ),
    _cure(
        "function-arguments",
        "An `autograd.Function` that gets one tensor twice gets a view of it the second time. "
        "Under `torch.func.grad`, it is not compiled.",
        "Dynamo would drop one of its two gradients, or its whole backward.",
        183604,
        Target(
            "torch._dynamo.variables.misc",
            "AutogradFunctionVariable.call_apply",
            autograd_functions.applying,
            since=(2, 6),
            before=(2, 16),
            replaces=True,
        ),
    ),
    _cure(
        "function-results",
        "The graph of an `autograd.Function` returns each result only once.",
        "A result that was updated in place is returned twice, and its gradient gets lost.",
        180642,
        Target(
            _HIGHER_ORDER,
            "AutogradFunctionApplyVariable.handle_saved_tensors_wiring",
            autograd_functions.return_each_result_once,
            since=(2, 11),
            before=(2, 16),
        ),
    ),
    _cure(
        "second-derivatives",
        "Differentiating a compiled backward pass always raises torch's error.",
        "Where the weights are frozen, the second derivative would be taken for zero.",
        181581,
        Target(
            "torch._functorch._aot_autograd.runtime_wrappers",
            "AOTDispatchAutograd.post_compile",
            second_derivatives.refuse_to_be_differentiated,
            since=(2, 7),
        ),
    ),
    _cure(
        "kept-outputs",
        "Reading an output that a later CUDA graph may have overwritten always raises an error.",
        "torch raises it only while it warms up and records. After that, the values are wrong.",
        122192,
        *(
            Target("torch._inductor.cudagraph_trees", name, function, since=(2, 7))
            for name, function in (
                ("CUDAGraphTreeManager.try_end_curr_execution", cuda_graphs.note_kept_outputs),
                ("CUDAGraphTreeManager.run", cuda_graphs.invalidate_kept_outputs),
            )
        ),
    ),
    _cure(
        "explicit-rounding",
        "A cast to half precision does round, if it has no gradient and a wider type reads it.",
        "Inductor would drop the cast, and a compensated optimizer would lose its small updates.",
        179561,
        Target("torch", _BACK_END, graph_cures.keep_explicit_rounding, since=(2, 7)),
    ),
    _cure(
        "host-waits",
        "In a graph that waits for the GPU, copies block, and earlier work is waited for first.",
        "AOTAutograd drops the wait, so the host would read memory before a copy has arrived.",
        174695,
        Target("torch", _BACK_END, graph_cures.keep_waits),
    ),
    _cure(
        "outer-derivatives",
        "A graph runs eagerly under forward-mode AD, or on the inner tensors of `torch.func`.",
        "Compiled code would drop the derivative.",
        187284,
        Target("torch", _BACK_END, eager_cures.keep_derivatives, before=(2, 16), takes_cache=True),
    ),
    _cure(
        "python-state",
        "Dynamo guards a class's plain attributes and a native method in a variable, replays "
        "`move_to_end`, heeds `round`'s digits, and leaves your own `random.Random` uncompiled.",
        "Each would keep the value of the first call, or lose a change.",
        176851,
        _in_dynamo(
            "user_defined",
            "UserDefinedClassVariable.var_getattr",
            python_state.guard_class_attribute,
        ),
        _in_dynamo("builder", "VariableBuilder._wrap", python_state.guard_native_method),
        _in_dynamo("dicts", "ConstDictVariable.call_method", python_state.replay_the_order),
        _in_dynamo("builtin", "BuiltinVariable.call_round", python_state.round_a_known_number),
        _in_dynamo(
            "misc",
            "RandomVariable.call_method",
            python_state.leaving_generators_alone,
            replaces=True,
        ),
    ),
    _cure(
        "self-copies",
        "A graph runs eagerly if it writes a clone of an input's values straight back over them.",
        "Inductor drops the clone. On a GPU that is a race, which a check may happen to win.",
        198280,
        Target("torch", _BACK_END, eager_cures.keep_self_copies, takes_cache=True),
    ),
    _cure(
        "overlapping-inputs",
        "A graph that changes an input runs eagerly for a call in which that shares memory with "
        "another, unless it was compiled for such a call.",
        "Nothing guards against that, so the other input would miss the change.",
        139789,
        Target("torch", _BACK_END, eager_cures.notice_overlaps),
    ),
]
