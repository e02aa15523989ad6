"""Run the repairs when a library is about to be imported, and say what they did."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Collection
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any, Callable, cast

from ..cache.guards import GUARDS
from ..cache.keys import KEYS
from ..patching import Patches
from ..shortcuts import SHORTCUTS
from . import TRIGGERS, Hook, foreign_entries, mode
from .messages import report
from .repairs import REPAIRS, shadows
from .session import Session
from .suspects import distribution_of

_one_thread = threading.RLock()
_stages_done: set[str] = set()
# By their names in TORCHKILN_SKIP.
_PATCHES = {"cache-guards": GUARDS, "cache-keys": KEYS, "shortcuts": SHORTCUTS}


@functools.cache
def _session() -> Session:
    return Session(os.environ, act=mode() == "on")


def run_repairs(
    session: Session, stages: Collection[str], fault: Callable[[Exception], None]
) -> None:
    for repair in REPAIRS:
        if repair.stage in stages and repair.name not in session.skipped:
            session.repair = repair.name
            try:
                repair.run(session)
            except Exception as error:
                fault(error)


def drop_standard_libraries(entries: list[str]) -> None:
    session = _session()
    if "python-path" not in session.skipped:
        shadows.drop_standard_libraries(session, entries)
        report(session)


class _ThenPatch:
    """A module's own loader, which patches the module once it has run."""

    def __init__(self, loader: Any, hook: Hook) -> None:
        self._loader, self._hook = loader, hook

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__spec__.loader = module.__loader__ = self._loader
        with contextlib.ExitStack() as stack:
            for each in _wanted():
                if setting := each.settings.get(module.__name__):
                    stack.enter_context(setting())
            self._loader.exec_module(module)
        for each in _wanted():
            try:
                if patch := each.patches.get(module.__name__):
                    patch(module)
            except Exception as error:
                self._hook.fault(error)


def _wanted() -> list[Patches]:
    session = _session()
    return [each for name, each in _PATCHES.items() if session.act and name not in session.skipped]


def _patched(hook: Hook, name: str, path: Any) -> ModuleSpec | None:
    for finder in sys.meta_path:
        if (
            finder is not hook
            and hasattr(finder, "find_spec")
            and (spec := finder.find_spec(name, path))
        ):
            spec.loader = cast(Any, _ThenPatch(spec.loader, hook))
            return spec
    return None


def before_import(hook: Hook, name: str, path: object) -> ModuleSpec | None:
    """A spec for `name`, or None to let the usual finders make it."""
    if name not in TRIGGERS and any(name in each.modules for each in _PATCHES.values()):
        return _patched(hook, name, path)
    with _one_thread:
        session = _session()
        stages = {"base", *TRIGGERS[name]} - _stages_done if name in TRIGGERS else set()
        _stages_done.update(stages)
        run_repairs(session, stages, hook.fault)
        if "stack" in stages:
            hook.watched.update(*(each.modules for each in _wanted()))
        hidden = "python-path" not in session.skipped and shadows.is_hidden(session, name)
        report(session)
    if not hidden:
        is_patched = any(name in each.modules for each in _wanted())
        return _patched(hook, name, path) if is_patched else None
    hook.hidden[distribution_of(name)] = session.stack.site
    foreign = foreign_entries()
    return PathFinder.find_spec(name, [entry for entry in sys.path if entry not in foreign])
