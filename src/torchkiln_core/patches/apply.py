"""Apply the patches as their modules are imported. This is all that the start-up hook calls."""

from __future__ import annotations

import functools
import inspect
import signal
import sys
import traceback
from typing import Any, Callable

from ..cache.job_cache import JobCache
from ..util.notices import tell
from ..util.versions import release
from . import status
from .catalog import PATCHES
from .declare import IMPORT, Patch, Target

applied: set[tuple[str, str]] = set()  # a patch's id, and a module that has it
_warned: set[str] = set()


def switch_names() -> list[str]:
    """What TORCHKILN_SKIP accepts for patches."""
    return [*dict.fromkeys(patch.group for patch in PATCHES.values()), *PATCHES]


def _warn(patch: Patch, fault: Exception) -> None:
    if patch.id not in _warned:
        _warned.add(patch.id)
        outcome = (
            patch.otherwise() if patch.otherwise else f"{patch.package}'s own code ran instead"
        )
        tell(
            f"the patch {patch.id} failed, so {outcome}: {fault!r}. "
            f"Please report this. TORCHKILN_SKIP={patch.id} switches it off"
        )


def _is_from_a_signal_handler(error: Exception) -> bool:
    """A job's own timeout is raised in whatever code is running, which may be ours."""
    handlers = map(signal.getsignal, signal.valid_signals())
    codes = {getattr(getattr(each, "func", each), "__code__", None) for each in handlers}
    return any(frame.f_code in codes for frame, _ in traceback.walk_tb(error.__traceback__))


def wrapped(patch: Patch, original: Any, function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` around `original`. If our own code fails, the caller gets what it would have."""

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        results: list[Any] = []
        errors: list[Exception] = []

        def call_original(*args: Any, **kwargs: Any) -> Any:
            try:
                results.append(original(*args, **kwargs))
            except Exception as error:
                errors.append(error)
                raise
            return results[-1]

        try:
            return function(call_original, *args, **kwargs)
        except Exception as error:
            if any(error is theirs for theirs in errors) or _is_from_a_signal_handler(error):
                raise
            fault = error
        # Outside the `except` block, so that our fault is not chained to the original's error.
        if errors:
            raise errors[-1]
        result = results[-1] if results else original(*args, **kwargs)
        _warn(patch, fault)
        return result

    return wrapper


def _new_value(patch: Patch, target: Target, module: Any) -> tuple[Any, str, Any]:
    *path, name = target.attribute.split(".")
    owner = functools.reduce(getattr, path, module)
    original = getattr(owner, name)
    if target.replaces:
        return owner, name, target.function(original)
    if isinstance(method := inspect.getattr_static(owner, name), (staticmethod, classmethod)):
        return owner, name, type(method)(wrapped(patch, method.__func__, target.function))
    return owner, name, wrapped(patch, original, target.function)


def install(patch: Patch, targets: list[Target], module: Any) -> None:
    """Change all of these targets in the module or, if one is missing, none."""
    try:
        values = [_new_value(patch, each, module) for each in targets if each.attribute != IMPORT]
        for owner, name, value in values:
            setattr(owner, name, value)
        applied.add((patch.id, module.__name__))
    except Exception as fault:
        _warn(patch, fault)


def _targets_to_change(patch: Patch, module: str) -> list[Target]:
    if not any(target.module == module for target in patch.targets):
        return []
    try:
        folder = sys.modules[patch.package].__path__[0]
        if status.of(patch, folder).status != status.ON:
            return []
        targets = patch.targets_in(release(status.version_of(patch.package, folder)))
    except Exception as fault:
        _warn(patch, fault)
        return []
    return [target for target in targets if target.module == module]


class Patcher:
    def __init__(self, cache: JobCache) -> None:
        self._cache = cache

    def modules(self) -> set[str]:
        """The modules whose import must go through `execute`."""
        wanted = (patch for patch in PATCHES.values() if not status.is_switched_off(patch))
        return {target.module for patch in wanted for target in patch.targets}

    def _given_the_cache(self, target: Target) -> Target:
        if not target.takes_cache:
            return target
        return target._replace(function=functools.partial(target.function, self._cache))

    def execute(self, module: Any, run: Callable[[Any], None]) -> None:
        """Run a module that is being imported, and patch it."""
        chosen = [
            (patch, list(map(self._given_the_cache, _targets_to_change(patch, module.__name__))))
            for patch in PATCHES.values()
        ]
        for patch, targets in chosen:
            for target in targets:
                if target.attribute == IMPORT:
                    run = wrapped(patch, run, target.function)
        run(module)
        for patch, targets in chosen:
            if targets:
                install(patch, targets, module)
