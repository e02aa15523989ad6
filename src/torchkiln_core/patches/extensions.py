"""Building an extension after a killed build or a reinstall, and where torch is read-only."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from typing import Any

from ..cache import extension_locks, extension_sources
from ..cache.locks import locked
from ..host import folders
from ..util.notices import tell
from .declare import GUARDS, Patch, Target

PATIENCE = 5  # seconds
_BATON = "torch.utils.file_baton"
BUILDER = "torch.utils.cpp_extension"
_KERNEL_LOCKS = (2, 16)  # this torch uses a lock that the kernel frees


def _try_acquire(original: Any, self: Any) -> Any:
    path = os.path.abspath(self.lock_file_path)
    # On a network file system the file may be another node's, and our lock may not reach it.
    if not extension_locks.is_local(path):
        return original(self)
    if getattr(self, "_guard", None):
        return False
    with contextlib.ExitStack() as stack:
        holds_guard = False
        with contextlib.suppress(PermissionError):  # the guard's file is another user's
            holds_guard = stack.enter_context(locked(path + extension_locks.GUARD))
        self._can_take_over = holds_guard
        if not original(self):
            if not (holds_guard and extension_locks.is_abandoned(path, holds_guard=True)):
                return False
            # Taken over in place: were it removed, those who wait would load half a build.
            self.fd = os.open(path, os.O_RDONLY)
        if holds_guard:
            extension_locks.mark(path)
        self._guard = stack.pop_all()
    return True


def _wait(original: Any, self: Any) -> Any:
    path, remind_at = os.path.abspath(self.lock_file_path), time.monotonic() + PATIENCE
    while os.path.exists(path) and time.monotonic() < remind_at:
        time.sleep(0.1)
    if os.path.exists(path):
        tell(
            f"still waiting for {path}, which torch takes for another build's lock. "
            "If no job is building there, move that file away and start this job again"
        )
    watches = getattr(self, "_tries_again", False) and getattr(self, "_can_take_over", False)
    while watches and os.path.exists(path):
        if extension_locks.is_abandoned(path):
            return None
        time.sleep(0.5)
    return original(self)


def _release(original: Any, self: Any) -> None:
    with vars(self).pop("_guard", contextlib.nullcontext()):
        original(self)


def _trying_again(baton: Any) -> Any:
    """torch's lock, changed so that a process whose builder has died builds for itself.

    After waiting for the lock, torch only loads the result, and would find none.
    """

    class FileBaton(baton):  # type: ignore[misc]
        _tries_again = True

        def try_acquire(self) -> bool:
            while not super().try_acquire():
                self.wait()
                if not os.path.exists(self.lock_file_path):
                    return False
            return True

    return FileBaton


def _run_ninja(original: Any, build_directory: str, *args: Any, **kwargs: Any) -> Any:
    extension_locks.outdate_damaged_outputs(build_directory)
    return original(build_directory, *args, **kwargs)


def _check_sources(original: Any, build_directory: str, *args: Any, **kwargs: Any) -> Any:
    extension_sources.outdate_changed(build_directory)
    result = original(build_directory, *args, **kwargs)
    extension_sources.record(build_directory, sys.modules[BUILDER]._TORCH_PATH)
    return result


def _if_torch_is_writable(original: Any, *args: Any, **kwargs: Any) -> None:
    if not folders.write_problem(f"{sys.modules[BUILDER]._TORCH_PATH}/include/torch"):
        original(*args, **kwargs)


PATCHES = [
    Patch(
        "extension-locks",
        GUARDS,
        changes="A build takes over the lock of a builder that is known to be gone.",
        why="The lock is a plain file. A killed build leaves it, and the next one waits for ever.",
        upstream="https://github.com/pytorch/pytorch/issues/189245",
        targets=[
            Target(_BATON, "FileBaton.try_acquire", _try_acquire, before=_KERNEL_LOCKS),
            Target(_BATON, "FileBaton.wait", _wait, before=_KERNEL_LOCKS),
            Target(_BATON, "FileBaton.release", _release, before=_KERNEL_LOCKS),
            Target(BUILDER, "FileBaton", _trying_again, before=_KERNEL_LOCKS, replaces=True),
        ],
    ),
    Patch(
        "extension-outputs",
        GUARDS,
        changes="An extension's object or library that was cut short is built again.",
        why="ninja trusts any output that is newer than its sources.",
        upstream=None,
        targets=[Target(BUILDER, "_run_ninja_build", _run_ninja)],
    ),
    Patch(
        "extension-sources",
        GUARDS,
        changes="An extension is built again when a source or header changes, whatever its time.",
        why="ninja goes by times, so after a reinstall that keeps them a job runs the old code.",
        upstream="https://github.com/flashinfer-ai/flashinfer/issues/4489",
        targets=[Target(BUILDER, "_run_ninja_build", _check_sources)],
    ),
    Patch(
        "extension-header",
        GUARDS,
        changes="`use_pch=True` builds without the header where torch's folder is read-only.",
        why="torch precompiles it into its own folder, and fails the build if it can't.",
        upstream="https://github.com/nerfstudio-project/gsplat/issues/599",
        targets=[
            Target(
                BUILDER, "_check_and_build_extension_h_precompiler_headers", _if_torch_is_writable
            )
        ],
    ),
]
