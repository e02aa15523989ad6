"""Cures for Python values that Dynamo takes for constants, or whose changes it does not replay."""

from __future__ import annotations

import functools
import inspect
import sys
import types
from typing import Any, Callable

_SLOTS = (types.WrapperDescriptorType, types.MethodDescriptorType)
_OWN_GENERATOR = (
    "torchkiln: a `random.Random` from outside is not compiled, since draws would repeat"
)


def _dynamo(name: str) -> Any:
    return sys.modules[f"torch._dynamo.{name}"]


def guard_class_attribute(original: Any, self: Any, translator: Any, name: str) -> Any:
    variables, value = _dynamo("variables"), inspect.getattr_static(self.value, name, ...)
    is_torchs = self.value.__module__.partition(".")[0] in ("torch", "builtins")
    is_fixed = is_torchs or name.startswith("__") or self.source is None
    if is_fixed or not isinstance(value, (bool, int, float, str, list, tuple, type(None))):
        return original(self, translator, name)
    if not variables.ConstantVariable.is_literal(value):
        return original(self, translator, name)
    source = _dynamo("source").AttrSource(self.source, name)
    return variables.VariableTracker.build(translator, value, source)


def guard_native_method(original: Any, self: Any, value: Any) -> Any:
    """Such as `torch.Tensor.__add__` in a closure. As an attribute of its class it can't change."""
    is_passed_around = type(self.source).__name__ in ("LocalSource", "GlobalSource")
    if is_passed_around and isinstance(value, _SLOTS):
        self.install_guards(_dynamo("guards").GuardBuilder.ID_MATCH)
    return original(self, value)


def replay_the_order(original: Any, self: Any, translator: Any, name: str, *args: Any) -> Any:
    if name == "move_to_end":
        self.should_reconstruct_all = True
    return original(self, translator, name, *args)


def round_a_known_number(
    original: Any, self: Any, translator: Any, number: Any, *args: Any, **kwargs: Any
) -> Any:
    """A symbolic integer ignores the number of digits."""
    variables = _dynamo("variables")
    is_symbolic = isinstance(number, variables.SymNodeVariable) and number.python_type() is int
    if is_symbolic and (args or kwargs):
        number = variables.ConstantVariable.create(number.evaluate_expr())
    return original(self, translator, number, *args, **kwargs)


def leaving_generators_alone(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def call_method(self: Any, translator: Any, name: str, *args: Any) -> Any:
        if self.source is not None and name in self._supported_fn_names:
            raise _dynamo("exc").Unsupported(_OWN_GENERATOR)
        return original(self, translator, name, *args)

    return call_method
