"""Run the repairs when a library is about to be imported, and say what they did."""

from __future__ import annotations

import functools
import importlib.util
import os
import sys
from collections.abc import Collection, Mapping
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any, Callable, cast

from ..cache.guards import GUARDS
from . import TRIGGERS, Hook, foreign_entries, mode, tell
from .repairs import REPAIRS, shadows
from .session import STATE, Session
from .suspects import distribution_of

LOCAL_RANK = ("LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID")
_stages_done: set[str] = set()


@functools.cache
def _session() -> Session:
    return Session(os.environ, act=mode() == "on")


def speaks_for_node(env: Mapping[str, str]) -> bool:
    return next((env[name] for name in LOCAL_RANK if env.get(name)), "0") == "0"


def _report(session: Session) -> None:
    """Each line once a node: from its first rank, and not again from that one's children."""
    for change in session.changes:
        shown = change.value if len(change.value) < 100 else change.value.split(":")[0] + ":..."
        action = f"; {'using' if session.act else 'would use'} {change.name}={shown}"
        text = change.why + (action if change.name else "")
        fact = ("said", os.uname().nodename, text)
        if change.loud and not session.knows(*fact):
            session.remember(*fact)
            if speaks_for_node(session.env):
                tell(text)
    session.changes.clear()
    if STATE in session.env:
        os.environ[STATE] = session.env[STATE]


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
        _report(session)


class _ThenGuard:
    """A module's own loader, which calls a guard once the module has run."""

    def __init__(self, loader: Any, guard: Callable[[Any], None], hook: Hook) -> None:
        self._loader, self._guard, self._hook = loader, guard, hook

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__spec__.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        try:
            self._guard(module)
        except Exception as error:
            self._hook.fault(error)


def before_import(hook: Hook, name: str) -> ModuleSpec | None:
    """A spec for `name`, or None to let the usual finders make it."""
    if name in GUARDS:
        spec = None if name in sys.modules else importlib.util.find_spec(name)
        if spec and spec.loader:
            spec.loader = cast(Any, _ThenGuard(spec.loader, GUARDS[name], hook))
        return spec
    session = _session()
    if name in TRIGGERS and TRIGGERS[name] not in _stages_done:
        stages = {"base", TRIGGERS[name]} - _stages_done
        _stages_done.update(stages)
        run_repairs(session, stages, hook.fault)
        if session.act and "cache-guards" not in session.skipped:
            hook.watched |= set(GUARDS)
    hidden = "python-path" not in session.skipped and shadows.is_hidden(session, name)
    _report(session)
    if hidden:
        hook.hidden[distribution_of(name)] = session.stack.site
        foreign = foreign_entries()
        return PathFinder.find_spec(name, [entry for entry in sys.path if entry not in foreign])
    return None
