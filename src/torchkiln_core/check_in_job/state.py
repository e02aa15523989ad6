"""All that a call can reach, saved so that the call can be made again from the same start."""

from __future__ import annotations

import collections
import contextlib
import copy
import functools
import random
import sys
import types
from collections.abc import Iterator, Mapping
from typing import Any, Callable

import torch

from ..crosscheck import memory, random_numbers
from ..crosscheck.graph import is_plain, storage_id
from ..crosscheck.safety import Unchecked
from ..util.relaunch import PACKAGE

_MOST_OBJECTS = 2_000_000
_COPIES_AT_ONCE = 4  # the saved tensors, and the results of several runs
_SEQUENCES = (list, collections.deque)
_PLAIN = (type(None), bool, int, float, str, bytes, type, types.ModuleType)
_HOLD_SETTINGS = ("SimpleNamespace", "Namespace")
Member = tuple[str, Any]


def _is_from_a_library(name: object) -> bool:
    file = getattr(sys.modules.get(str(name)), "__file__", None)
    is_installed = (
        not file or file.startswith((sys.base_prefix, sys.prefix)) or "-packages/" in file
    )
    return name != "__main__" and is_installed


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _names_in(inner)


def _globals_of(function: types.FunctionType) -> dict[str, Any]:
    if _is_from_a_library(function.__globals__.get("__name__")):
        return {}
    names = (name for name in _names_in(function.__code__) if name in function.__globals__)
    return {name: function.__globals__[name] for name in names}


def _plain_kind(holder: dict[Any, Any]) -> Any:
    """A subclass's own methods may make or change values."""
    return collections.OrderedDict if isinstance(holder, collections.OrderedDict) else dict


def _items(holder: dict[Any, Any]) -> list[tuple[Any, Any]]:
    return [(key, dict.__getitem__(holder, key)) for key in _plain_kind(holder).keys(holder)]


def _members(name: str, value: Any) -> Iterator[Member]:
    if isinstance(value, torch.Tensor):
        if value.is_leaf:
            yield f"{name}.grad", value.grad
    elif isinstance(value, dict):
        # Tensors are keys in an optimizer's state. torch keeps a module's members in three dicts.
        is_an_objects = name.endswith(("._modules", "._parameters", "._buffers", ".__dict__"))
        for number, (key, each) in enumerate(_items(value)):
            label = repr(key) if isinstance(key, str) else number
            yield f"{name.rpartition('.')[0]}.{key}" if is_an_objects else f"{name}[{label}]", each
    elif isinstance(value, (*_SEQUENCES, tuple, set)):
        yield from ((f"{name}[{number}]", each) for number, each in enumerate(value))
    elif isinstance(value, types.FunctionType):
        yield from zip(value.__code__.co_freevars, value.__closure__ or ())
        yield from _globals_of(value).items()
        yield f"the defaults of {name}", (value.__defaults__, value.__kwdefaults__)
    elif isinstance(value, types.CellType):
        with contextlib.suppress(ValueError):  # it is empty
            yield name, value.cell_contents
    elif isinstance(value, types.MethodType):
        yield from (("self", value.__self__), (name, value.__func__))
    elif isinstance(value, functools.partial):
        yield name, (value.func, value.args, value.keywords)
    else:
        yield from _attributes(name, value)


def _attributes(name: str, value: Any) -> Iterator[Member]:
    package = type(value).__module__.partition(".")[0]
    is_the_standard_librarys = package in getattr(sys, "stdlib_module_names", ("logging",))
    if is_the_standard_librarys and type(value).__name__ not in _HOLD_SETTINGS:
        return
    is_machinery = type(value).__module__.startswith((PACKAGE, "torch._dynamo"))
    if is_machinery and not isinstance(value, torch.nn.Module):
        return
    if isinstance(getattr(value, "__dict__", None), dict):
        yield f"{name}.__dict__", value.__dict__
    for kind in type(value).__mro__:
        if not _is_from_a_library(kind.__module__):
            yield from ((f"{name}.{key}", each) for key, each in vars(kind).items())


def reachable(roots: Mapping[str, Any]) -> Iterator[Member]:
    """Each object once, by the shortest name that leads to it."""
    waiting, seen = collections.deque(roots.items()), {}
    while waiting:
        name, value = waiting.popleft()
        if not isinstance(value, _PLAIN) and id(value) not in seen:
            seen[id(value)] = value
            if len(seen) > _MOST_OBJECTS:
                raise Unchecked(f"it can reach more than {_MOST_OBJECTS:,} objects")
            yield name, value
            waiting.extend(_members(name, value))


def _are_same(one: Any, other: Any) -> bool:
    return len(one) == len(other) and all(a is b for a, b in zip(one, other))


def _refill(holder: Any, saved: list[Any]) -> None:
    """One that has not changed is left alone, since Dynamo's guards may watch it."""
    if not _are_same(holder, saved):
        holder.clear()
        (holder.extend if isinstance(holder, _SEQUENCES) else holder.update)(saved)


def _refill_dict(holder: dict[Any, Any], saved: list[tuple[Any, Any]]) -> None:
    now = _items(holder)
    if len(now) != len(saved) or not all(map(_are_same, now, saved)):
        _plain_kind(holder).clear(holder)
        for key, each in saved:
            _plain_kind(holder).__setitem__(holder, key, each)


def _restorer(value: Any) -> Callable[[], object] | None:
    if isinstance(value, dict):
        return functools.partial(_refill_dict, value, _items(value))
    if isinstance(value, (*_SEQUENCES, set)):
        return functools.partial(_refill, value, list(value))
    if isinstance(value, types.FunctionType):
        return functools.partial(value.__globals__.update, _globals_of(value))
    if isinstance(value, types.CellType):
        with contextlib.suppress(ValueError):
            return functools.partial(setattr, value, "cell_contents", value.cell_contents)
    if isinstance(value, torch.Generator):
        return functools.partial(value.set_state, value.get_state())
    if isinstance(value, random.Random):
        return functools.partial(value.setstate, value.getstate())
    if type(value).__name__ == "ndarray" and value.flags.writeable:
        return functools.partial(value.__setitem__, ..., copy.copy(value))
    return None


class State:
    def __init__(self, roots: Mapping[str, Any]) -> None:
        self.roots = roots
        found = list(reachable(roots))
        self.tensors = {name: each for name, each in found if isinstance(each, torch.Tensor)}
        self.optimizers = [each for _, each in found if isinstance(each, torch.optim.Optimizer)]
        if odd := [name for name, each in self.tensors.items() if not is_plain(each)]:
            raise Unchecked(f"{odd[0]} is a kind of tensor that can't be saved and put back")
        self.gpus = list({each.device for each in self.tensors.values() if each.is_cuda})
        if torch.cuda.is_initialized() and not self.gpus:
            self.gpus = [torch.device("cuda", torch.cuda.current_device())]
        self._restorers = list(filter(None, (_restorer(each) for _, each in found)))
        self._restorers.append(functools.partial(random.setstate, random.getstate()))
        if numpy := sys.modules.get("numpy.random"):
            self._restorers.append(functools.partial(numpy.set_state, numpy.get_state()))
        self.random_state = random_numbers.state_of(self.gpus)
        self._before = [
            (each, each.detach(), each.grad if each.is_leaf else None)
            for each in self.tensors.values()
        ]
        storages = {storage_id(each): each.untyped_storage() for each in self.tensors.values()}
        memory.require_room(self.gpus, _COPIES_AT_ONCE * sum(map(len, storages.values())))
        self._copies = {key: (each, each.clone()) for key, each in storages.items()}

    def restore(self) -> None:
        for storage, saved in self._copies.values():
            storage.copy_(saved)
        for tensor, data, _ in self._before:
            if not tensor.is_set_to(data):
                tensor.data = data
        for tensor, _, gradient in self._before:
            if tensor.is_leaf:
                tensor.grad = gradient
        for restore in self._restorers:
            restore()
        random_numbers.restore(self.gpus, self.random_state)

    def _has_changed(self, tensor: Any) -> bool:
        if not (known := self._copies.get(storage_id(tensor))):
            return True
        saved = tensor.new_empty(0).set_(
            known[1], tensor.storage_offset(), tensor.shape, tensor.stride()
        )
        return not tensor.equal(saved)

    def changed_tensors(self) -> dict[str, Any]:
        """Copies of those that are new, or have other values."""
        tensors = ((name, each) for name, each in reachable(self.roots) if is_plain(each))
        return {name: each.detach().clone() for name, each in tensors if self._has_changed(each)}
