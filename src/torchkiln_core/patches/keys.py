"""What shapes a compiled graph, and is missing from torch's key for it.

Upstream's /tmp cache is gone with the job. Ours lasts, so one job's code would serve every later
one. No setting can say these things: a script may change any of them after it has imported torch.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import sys
import traceback
import weakref
from collections.abc import Iterator
from typing import Any, Callable

from ..cache.location import assemblers_named_in
from ..util.graphs import nodes_of
from . import foreign_code, graph_state
from .declare import KEYS, Patch, Target
from .inductor_cache import AUTOGRAD_CACHE, CODECACHE, codecache

# With one of these, torch fails unless a graph's entry is saved.
_NEED_AN_ENTRY = ("strict_autograd_cache", "bundled_autograd_cache", "force_autograd_cache")
_shape_environments: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()


def _values(graph: Any, inputs: Any) -> Iterator[Any]:
    yield from inputs
    for node in nodes_of(graph):
        yield node.meta.get("val", node.meta.get("example_value"))


def _computes_on_cpu(graph: Any, inputs: Any) -> bool:
    """Single numbers do not count: many graphs for the GPU keep a few on the CPU."""
    tensor = sys.modules["torch"].Tensor
    values = _values(graph, inputs)
    return any(isinstance(v, tensor) and v.device.type == "cpu" and v.dim() for v in values)


def _system(original: Any) -> Any:
    """Add the ptxas in use to torch's record of the system, which vLLM's key uses too."""
    return {**original(), "ptxas": assemblers_named_in(os.environ)}


def _details(original: Any, self: Any, gm: Any, example_inputs: Any, *a: Any, **k: Any) -> None:
    original(self, gm, example_inputs, *a, **k)
    settings = codecache().config.cpp
    is_fixed = settings.threads < 1 and not settings.dynamic_threads
    if is_fixed and _computes_on_cpu(gm, example_inputs):
        self.cpu_threads = sys.modules["torch"].get_num_threads()


def _needs_an_entry() -> bool:
    """vLLM and torch's exporters take the entry that a compile saves, and keep it themselves."""
    config = sys.modules["torch._functorch.config"]
    callers = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(None))
    return (
        any(getattr(config, name, False) for name in _NEED_AN_ENTRY)
        or any(each.endswith("/standalone_compile.py") or "/vllm/" in each for each in callers)
        or not hasattr(codecache(), "BypassFxGraphCache")
    )


def _refusing(find_reason: Callable[..., str | None], original: Any) -> Callable[..., None]:
    """The `__init__` of a key's parts, changed so that no cache serves a graph with a reason."""

    @functools.wraps(original)
    def init(self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        try:
            reason = find_reason(self, *args)
        except Exception as fault:  # in doubt, compile again
            reason = f"torchkiln could not examine it ({fault!r})"
        if reason and _needs_an_entry():
            self.never_found_again = os.urandom(16).hex()
        elif reason:
            raise codecache().BypassFxGraphCache(f"{reason}, whose code the key would not cover")

    return init


def _foreign_in_inductor(_self: Any, gm: Any, *_: Any) -> str | None:
    return foreign_code.in_inductor(gm)


def _foreign_in_autograd(_self: Any, gm: Any, inputs: Any, config: Any, *_: Any) -> str | None:
    return foreign_code.in_autograd(gm, inputs, config.decompositions)


def _note_shape_environment(original: Any, key: str, *args: Any, **kwargs: Any) -> Any:
    if (environment := codecache().FxGraphCache._get_shape_env()) is not None:
        _shape_environments[key] = environment
    return original(key, *args, **kwargs)


def _has_fixed_a_float(environment: Any) -> bool:
    symbols = set(environment.replacements)
    for guard in environment.guards:
        symbols |= guard.expr.free_symbols
    return any(symbol.name.startswith("zf") for symbol in symbols)  # torch names floats so


def _save_unless_a_float_is_fixed(original: Any, key: str, *args: Any, **kwargs: Any) -> None:
    environment = _shape_environments.get(key)
    if environment is None or not _has_fixed_a_float(environment):
        original(key, *args, **kwargs)


def _switch_graph_caches_off() -> str:
    for module, settings in {
        "torch._inductor.config": ("fx_graph_cache", "fx_graph_remote_cache"),
        "torch._functorch.config": ("enable_autograd_cache", "enable_remote_autograd_cache"),
    }.items():
        for name in settings:
            with contextlib.suppress(ImportError, AttributeError):
                setattr(importlib.import_module(module), name, False)
    return "this job caches kernels, but no graphs"


_DETAILS, _AUTOGRADS_DETAILS = "FxGraphHashDetails.__init__", "AOTAutogradCacheDetails.__init__"
_WITH_AUTOGRADS_CACHE = (2, 5)

PATCHES = [
    Patch(
        "ptxas-key",
        KEYS,
        changes="A graph's key names the ptxas in use.",
        why="A cached graph holds its finished kernels, which would outlive a faulty ptxas.",
        upstream=None,
        targets=[Target(CODECACHE, "CacheBase.get_system", _system)],
        in_any_release=True,
        otherwise=_switch_graph_caches_off,
    ),
    Patch(
        "thread-key",
        KEYS,
        changes="The key of a graph that computes on the CPU holds the number of threads.",
        why="C++ kernels have it written in, so one job with one thread would slow all later ones.",
        upstream="https://github.com/pytorch/pytorch/pull/185049",
        targets=[Target(CODECACHE, _DETAILS, _details, before=(2, 16))],
    ),
    Patch(
        "state-key",
        KEYS,
        changes="A graph's key holds autocast's dtype, the other settings that tracing reads, "
        "which inputs share memory, what each custom operator returns, and which operators were "
        "made to fall back.",
        why="Each shapes the graph, so a job would get the graph of one that had another.",
        upstream="https://github.com/pytorch/pytorch/pull/181564",
        targets=[
            Target(
                "torch._inductor.lowering", "lowerings", graph_state.remember_table, replaces=True
            ),
            Target(
                "torch._inductor.decomposition",
                "decompositions",
                graph_state.remember_table,
                replaces=True,
            ),
            Target(CODECACHE, _DETAILS, graph_state.add_inductors_state),
            Target(
                AUTOGRAD_CACHE,
                _AUTOGRADS_DETAILS,
                graph_state.add_autograds_state,
                _WITH_AUTOGRADS_CACHE,
            ),
        ],
        in_any_release=True,
        otherwise=_switch_graph_caches_off,
    ),
    Patch(
        "traced-code",
        KEYS,
        changes="A graph is traced afresh if code from outside torch shapes it after its key is "
        "taken.",
        why="The key has an operator's name and not its body, so a mended formula would keep its "
        "old value.",
        upstream=None,
        targets=[
            Target(
                CODECACHE,
                _DETAILS,
                functools.partial(_refusing, _foreign_in_inductor),
                replaces=True,
            ),
            Target(
                AUTOGRAD_CACHE,
                _AUTOGRADS_DETAILS,
                functools.partial(_refusing, _foreign_in_autograd),
                since=_WITH_AUTOGRADS_CACHE,
                replaces=True,
            ),
        ],
        in_any_release=True,
        otherwise=_switch_graph_caches_off,
    ),
    Patch(
        "float-arguments",
        KEYS,
        changes="A graph is not saved in AOTAutograd's cache if tracing fixed a float's value.",
        why="An entry keeps no guard on a float, so it would serve every later value.",
        upstream="https://github.com/pytorch/pytorch/issues/194976",
        targets=[
            Target(AUTOGRAD_CACHE, f"AOTAutogradCache.{name}", function, _WITH_AUTOGRADS_CACHE)
            for name, function in (
                ("_lookup", _note_shape_environment),
                ("save", _save_unless_a_float_is_fixed),
            )
        ],
        in_any_release=True,
        otherwise=_switch_graph_caches_off,
    ),
]
