"""Paths on a mount that does not answer. Whatever looks at one hangs."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Sequence

from ...cache import roots, shared
from ...host import folders
from ...image import layout
from ...util import deadline
from ...util.background import Background
from ..job import Job
from .paths import FOR_TOOLS

PATIENCE = 12.0  # seconds; an automounter can take ten
# Compilers search these, or we do, so a dead entry must go.
_LISTS = re.compile(
    rf"C?PATH|(LD_)?LIBRARY_PATH|\w+_INCLUDE_PATH|COMPILER_PATH|{shared.READ_FROM}|{shared.OFFER_TO}"
)
# These hold models and settings. The job may never look there, so they stay as they are.
_FOR_DATA = re.compile(
    r"(XDG|HF|HUGGINGFACE)_\w+|(TORCH|TRITON)_HOME|VLLM_CONFIG_ROOT|MPLCONFIGDIR|\w+_CACHE_DIR"
)


def _look_at(paths: Sequence[str]) -> Background:
    """Look up a random name in each folder, in a thread.

    No cache knows such a name, so a network file system must ask its server.
    """
    names = [f"{path}/.torchkiln-{os.urandom(4).hex()}" for path in paths]
    thread = Background(lambda: list(map(os.path.exists, names)))
    thread.start()
    return thread


def _silent(paths: Sequence[str]) -> list[str]:
    end = time.monotonic() + min(PATIENCE, deadline.seconds_left())
    if _look_at(paths).has_ended(patience=0.5):
        return []
    silent = []
    for path, thread in {path: _look_at([path]) for path in paths}.items():
        with deadline.waiting_for(f"the folder {path}"):
            if not thread.has_ended(patience=end - time.monotonic()):
                silent.append(path)
    return silent


def pass_over(job: Job) -> None:
    """Removes folders that do not answer in 12 s from the variables for tools and caches. A folder
    for models or settings stays, with a warning.
    """
    named = {name: value.split(":") for name, value in job.env.items() if _LISTS.fullmatch(name)}
    for name, value in job.env.items():
        if name in (*FOR_TOOLS, *roots.SCRATCH_VARIABLES) or _FOR_DATA.fullmatch(name):
            named[name] = [value]
    paths = {layout.CACHE_VOLUME, *(p for each in named.values() for p in each if p[:1] == "/")}
    known = {path for path in paths if job.inherited.knows("dead", path)}
    dead = known.union(_silent(sorted(paths - known)))
    folders.keep_away_from(dead)
    for path in dead:
        job.inherited.remember("dead", path)
    if layout.CACHE_VOLUME in dead:
        job.warn(f"{layout.CACHE_VOLUME} does not answer, so the cache goes elsewhere")
    for name, entries in named.items():
        if gone := [entry for entry in entries if entry in dead]:
            why = f"{', '.join(gone)}, in {name}, does not answer"
            if rest := [entry for entry in entries if entry not in dead]:
                job.settings.change(name, ":".join(rest), why)
            elif name in FOR_TOOLS or _LISTS.fullmatch(name):
                job.settings.unset(name, f"{why}; it is unset")
            else:
                job.warn(f"{why}: if this job hangs, it is waiting for that mount")
