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
from . import foreign_code
from .declare import KEYS, Patch, Target
from .inductor_cache import AUTOGRAD_CACHE, CODECACHE, codecache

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
# With one of these, torch fails unless a graph's entry is saved.
_NEED_AN_ENTRY = ("strict_autograd_cache", "bundled_autograd_cache", "force_autograd_cache")
_shape_environments: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
_tables: list[tuple[dict[Any, Any], dict[Any, Any]]] = []  # each, and a copy from its import


def _values(graph: Any, inputs: Any) -> Iterator[Any]:
    yield from inputs
    for node in foreign_code.nodes_of(graph):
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
    for node in foreign_code.nodes_of(graph):
        if foreign_code.is_custom_operator(operator := node.target):
            declared = f"{getattr(operator, '_schema', '')} {getattr(operator, 'tags', '')}"
            yield f"{declared} {_layout(node.meta.get('val'))}"


def _remember_table(table: dict[Any, Any]) -> dict[Any, Any]:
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
    for node in foreign_code.nodes_of(graph):
        if "kernel_idx" in node.kwargs:
            kernels = sys.modules["torch._higher_order_ops.triton_kernel_wrap"].kernel_side_table
            kernel = kernels.get_kernel(node.kwargs["kernel_idx"])
            names = ("reset_to_zero", "restore_value", "reset_idx", "restore_idx")
            yield str([getattr(kernel, name, None) for name in names])


def _add_inductors_state(original: Any, self: Any, gm: Any, *args: Any, **kwargs: Any) -> None:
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


def _add_autograds_state(original: Any, self: Any, gm: Any, inputs: Any, *a: Any, **k: Any) -> None:
    original(self, gm, inputs, *a, **k)
    torch = sys.modules["torch"]
    self.state = {**vars(self).get("state", {}), **_settings(_READ_BY_AUTOGRAD)}
    for device in ("cpu", "cuda"):
        dtype = torch.get_autocast_dtype(device)
        self.state[f"autocast on {device}"] = f"{torch.is_autocast_enabled(device)}, {dtype}"
    targets = (node.target for node in foreign_code.nodes_of(gm))
    if any(str(getattr(each, "__module__", "")).startswith("einops") for each in targets):
        self.state["einops"] = sys.modules["einops"].__version__
    self.shared_memory = "; ".join(_shared_memory(inputs))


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
            Target("torch._inductor.lowering", "lowerings", _remember_table, replaces=True),
            Target(
                "torch._inductor.decomposition", "decompositions", _remember_table, replaces=True
            ),
            Target(CODECACHE, _DETAILS, _add_inductors_state),
            Target(AUTOGRAD_CACHE, _AUTOGRADS_DETAILS, _add_autograds_state, _WITH_AUTOGRADS_CACHE),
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
