"""Find code from outside torch that would shape a graph after its cache key has been taken.

torch's keys name an operator, and do not hold its Python body. That is sound for torch's own code,
which the key covers as a whole. What other code does can depend on any file, global or closure, so
no hash of it could be trusted.
"""

from __future__ import annotations

import functools
import sys
import types
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ..util.graphs import nodes_of

# torch, and what it builds its functions from. A key has einops's version: see keys.py.
_TRUSTED = {"torch", "triton", "einops", "sympy", "typing_extensions"}
_TRUSTED |= {"builtins", "functools", "contextlib", "operator", "_operator", "math", "typing"}
# The namespaces of the operators that torch itself defines. Anyone can add to them from Python.
_DEFINED_IN_CPP = {
    *("aten", "prim", "profiler", "c10d", "mkl", "mkldnn", "onednn", "sparse"),
    *("quantized", "_quantized"),
}
_DEFINED_IN_PYTHON = {
    *("prims", "rngprims", "debugprims", "inductor", "export", "fsdp", "symm_mem", "streams"),
    *("c10d_functional", "_c10d_functional", "_c10d_functional_autograd", "_dtensor"),
    *("flex_lib", "quantized_decomposed"),
}
# A kernel under any other dispatch key is not traced, but called when the graph runs.
_TRACED_KEYS = ("Autograd", "Autocast", "Composite", "Functionalize", "ADInplaceOrView")
_HOLD_PATTERNS = ("pre_grad", "joint_graph", "post_grad", "split_cat")
_DEEPEST_WRAPPER = 4
_known: dict[int, tuple[object, str | None]] = {}  # by id; holding the object keeps its id unique


def _is_trusted(module: object) -> bool:
    return str(module).partition(".")[0] in _TRUSTED


def _wrapped_by(function: Any) -> list[Any]:
    if isinstance(function, functools.partial):
        return [function.func, *function.args, *function.keywords.values()]
    if isinstance(function, types.MethodType):
        return [function.__func__]
    inner = []
    for cell in getattr(function, "__closure__", None) or ():
        try:
            inner.append(cell.cell_contents)
        except ValueError:  # it is empty
            continue
    return inner


def _search(thing: Any, depth: int) -> str | None:
    if isinstance(thing, types.FunctionType):
        module = thing.__globals__.get("__name__")  # `functools.wraps` does not change this one
        if module is None and thing.__code__.co_varnames[:1] == ("self",):
            return None  # Inductor makes its handlers' methods with `exec`
    elif isinstance(thing, (type, types.BuiltinFunctionType)):
        module = thing.__module__ or "builtins"
    elif callable(thing):
        module = type(thing).__module__
    else:
        return None
    if not _is_trusted(module):
        return f"{module}.{getattr(thing, '__name__', type(thing).__name__)}"
    if not (depth and isinstance(thing, (types.FunctionType, types.MethodType, functools.partial))):
        return None
    return next(filter(None, (_search(each, depth - 1) for each in _wrapped_by(thing))), None)


def _foreign_among(things: Iterable[Any]) -> str | None:
    """The name of the first function or class that is not torch's, or that wraps such a one."""
    for thing in things:
        if id(thing) not in _known:
            _known[id(thing)] = thing, _search(thing, _DEEPEST_WRAPPER)
        if name := _known[id(thing)][1]:
            return name
    return None


def is_custom_operator(target: Any) -> bool:
    torch = sys.modules["torch"]
    if isinstance(target, torch._ops.OpOverload):
        target = target.overloadpacket
    if not isinstance(target, torch._ops.OpOverloadPacket):
        return False
    namespace = (name := target._qualified_op_name).partition("::")[0]
    if namespace in _DEFINED_IN_CPP:
        return name in getattr(torch.library, "_defs", ())
    definition = getattr(sys.modules.get("torch._library.custom_ops"), "OPDEFS", {}).get(name)
    body = getattr(definition, "_init_fn", None)
    return namespace not in _DEFINED_IN_PYTHON or bool(_foreign_among([body]))


def _in_table(table: Mapping[Any, Any], used: set[Any]) -> Iterator[Any]:
    """The entries for torch's operators, and for those others that the graph uses."""
    for operator, entry in list(table.items()):
        is_torchs = _known.get(id(entry), (None, True))[1] is None
        if not is_torchs and (operator in used or not is_custom_operator(operator)):
            yield entry


def _patterns(used: set[Any]) -> Iterator[Any]:
    for name in _HOLD_PATTERNS:
        module = sys.modules.get(f"torch._inductor.fx_passes.{name}")
        for value in list(vars(module).values()) if module else ():
            several = value.values() if isinstance(value, dict) else value
            for each in several if isinstance(value, (dict, list)) else [value]:
                if type(each).__name__ == "PatternMatcherPass":
                    yield from _handlers_of(each.patterns, used)


def _handlers_of(patterns: Mapping[Any, Any], used: set[Any]) -> Iterator[Any]:
    for key, entries in list(patterns.items()):
        operator = key[1] if isinstance(key, tuple) else key
        if operator in used or not is_custom_operator(operator):
            yield from (getattr(each, "handler", each.extra_check) for each in entries)


def _callbacks_in(config: Any) -> Iterator[Any]:
    """A pass that has a `uuid` is in the key: its author has said when it changes."""
    for name, entry in getattr(config, "_config", {}).items():
        # Reading a deprecated setting prints a warning.
        value = None if getattr(entry, "deprecated", False) else getattr(config, name, None)
        if callable(value) and not hasattr(value, "uuid"):
            yield value


def _fields_of(record: Any) -> Iterable[Any]:
    return record if isinstance(record, tuple) else vars(record).values()


def in_inductor(graph: Any) -> str | None:
    """What foreign code would run while Inductor compiles this graph, if any."""
    used = {node.target for node in nodes_of(graph)}
    lowerings = getattr(sys.modules.get("torch._inductor.lowering"), "lowerings", {})
    back_ends = getattr(sys.modules.get("torch._inductor.codegen.common"), "device_codegens", {})
    places = {
        "lowering": _in_table(lowerings, used),
        "pattern": _patterns(used),
        "pass": _callbacks_in(sys.modules["torch._inductor.config"]),
        "code generator": (part for each in back_ends.values() for part in _fields_of(each)),
    }
    for kind, functions in places.items():
        if name := _foreign_among(functions):
            return f"Inductor was given the {kind} {name}"
    return None


def _tensor_classes(value: Any) -> Iterator[type]:
    """The subclasses that dispatch operators themselves, down to those inside a wrapper."""
    if isinstance(value, sys.modules["torch"].Tensor) and hasattr(value, "__tensor_flatten__"):
        yield type(value)
        for name in value.__tensor_flatten__()[0]:
            yield from _tensor_classes(getattr(value, name))


def _called_by(graph: Any) -> Iterator[Any]:
    for module in graph.modules():
        yield from (*module._forward_pre_hooks.values(), *module._forward_hooks.values())
        if not hasattr(module, "graph"):
            yield type(module)
        elif not hasattr(policy := (module.meta or {}).get("_checkpoint_context_fn"), "cache_hash"):
            yield policy
    for node in nodes_of(graph):
        yield from _tensor_classes(node.meta.get("example_value"))
        if node.op == "call_function" and not node.meta.get("user_cache_hash"):
            yield node.target


def _replaced_functions() -> Iterator[Any]:
    """Whatever stands in place of torch's operators. torch's own Python code calls them there."""
    torch = sys.modules["torch"]
    yield from (each for each in vars(torch.nn.functional).values() if not isinstance(each, type))
    for owner, original in (
        (torch, torch._C._VariableFunctions),
        (torch.Tensor, torch._C.TensorBase),
    ):
        yield from (each for name, each in vars(owner).items() if hasattr(original, name))


def _python_kernels() -> Iterator[Any]:
    aten = sys.modules["torch"].ops.aten
    for packet in list(vars(aten).values()):
        for name in vars(packet).get("_dir", ()) if hasattr(packet, "__dict__") else ():
            yield from getattr(packet, name).py_kernels.values()


def _overridden_operator() -> str | None:
    for each in list(getattr(sys.modules["torch"].library, "_impls", ())):
        namespace, _, rest = each.partition("/")
        name, _, key = rest.rpartition("/")
        if namespace == "aten" and (not key or key.startswith(_TRACED_KEYS)):
            return f"aten::{name}"
    return None


def in_autograd(graph: Any, inputs: Iterable[Any], decompositions: Any) -> str | None:
    """What foreign code would run while AOTAutograd traces this graph, if any."""
    for node in nodes_of(graph):
        if is_custom_operator(node.target):
            return f"the graph calls the custom operator {node.target}"
    if name := _overridden_operator():
        return f"the operator {name} was overridden"
    tables = [
        decompositions or {},
        *sys.modules["torch._decomp"].global_decomposition_table.values(),
    ]
    places = {
        "the graph calls": _called_by(graph),
        "an input is a": (each for value in inputs for each in _tensor_classes(value)),
        "an operator of torch's was replaced by": _replaced_functions(),
        "an operator of torch's has the kernel": _python_kernels(),
        "torch was given the decomposition": (f for each in tables for f in _in_table(each, set())),
        "torch was given the pass": _callbacks_in(sys.modules["torch._functorch.config"]),
    }
    for what, functions in places.items():
        if name := _foreign_among(functions):
            return f"{what} {name}"
    return None
