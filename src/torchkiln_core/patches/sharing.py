"""Take compiled code from stores as it is looked up, and note what this job compiles itself."""

from __future__ import annotations

import functools
import os
import re
import sys
from typing import Any

from ..cache import reports
from ..cache.job_cache import JobCache
from ..util.versions import release
from . import extension_objects
from .declare import SHARING, Patch, Target
from .extensions import BUILDER
from .inductor_cache import AUTOGRAD_CACHE, AUTOTUNE, CODECACHE, codecache

_KERNELS = "triton.runtime.cache"
# In torch 2.16 this function spells out a key only if the logger says that it is wanted.
_ASKS_BEFORE_DETAILS = "_get_debug_lines_for_cache_key"
_KEEPS_SOURCES = (2, 4)  # before this release, a graph's entry has only the path of its source
_seen_by_the_cache = functools.partial(Target, takes_cache=True)


def _fetch_file(cache: JobCache, path: str) -> None:
    """A file beside Inductor's sources, which this job goes on to make unless a store has it."""
    if cache.holds(path) and not os.path.exists(path):
        cache.fetch(os.path.basename(path).partition(".")[0])
        if not os.path.exists(path):
            cache.note_compiled(path)


def _look_up_graph(cache: JobCache, original: Any, key: str, *args: Any, **kwargs: Any) -> Any:
    cache.fetch_graph(key)
    return original(key, *args, **kwargs)


def _graph_folder(cache: JobCache, original: Any, *args: Any) -> Any:
    cache.fetch_graph(args[-1])  # the key; in some releases the class comes before it
    return original(*args)


def _write_source(cache: JobCache, original: Any, *args: Any, **kwargs: Any) -> Any:
    key, path = original(*args, **kwargs)
    if path.endswith(".cpp"):
        _fetch_file(cache, path.removesuffix("cpp") + "so")
    elif path.endswith(".py") and release(sys.modules["torch"].__version__) < (2, 5):
        _fetch_file(cache, path.removesuffix("py") + "best_config")
    return key, path


def _write_file(cache: JobCache, original: Any, path: str, *args: Any, **kwargs: Any) -> None:
    original(path, *args, **kwargs)
    # A job that finds a graph writes its sources out again, so they are not worth sharing.
    is_a_source = str(path).endswith((".py", ".cpp")) and "/vllm/" not in str(path)
    if not is_a_source or release(sys.modules["torch"].__version__) < _KEEPS_SOURCES:
        cache.note_compiled(str(path))


def _look_up_tuning(cache: JobCache, original: Any, *args: Any, **kwargs: Any) -> Any:
    tuning = original(*args, **kwargs)
    if tuning and tuning.local_cache:
        _fetch_file(cache, tuning.local_cache[1])
    return tuning


def _look_up_kernel(
    cache: JobCache, original: Any, self: Any, key: str, *args: Any, **kwargs: Any
) -> None:
    cache.fetch(key)
    original(self, key, *args, **kwargs)


def _write_kernel(cache: JobCache, original: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
    path = original(self, *args, **kwargs)
    cache.note_compiled(self.cache_dir)
    return path


def _in_this_cache(path: str) -> str:
    """A kernel's file is CACHE/xx/NAME, in whichever cache the kernel was compiled."""
    if not (found := re.search(r"/\w\w/\w{50,}\.(py|best_config)$", path)):
        return path
    return str(codecache().cache_dir()) + found[0]


def _find_source(cache: JobCache, original: Any, *args: Any, **kwargs: Any) -> Any:
    if not (graph := original(*args, **kwargs)):
        return None
    cache.fetch(graph.cache_key)
    graph.artifact_path = _in_this_cache(graph.artifact_path)
    return graph if os.path.exists(graph.artifact_path) else None


def _find_tuning(original: Any, meta: Any, filename: str, *args: Any, **kwargs: Any) -> Any:
    return original(meta, _in_this_cache(filename), *args, **kwargs)


def _unpickle_tuning(original: Any, self: Any, state: dict[str, Any]) -> None:
    original(self, state)
    if self.local_cache:
        self.local_cache = (self.local_cache[0], _in_this_cache(self.local_cache[1]))


class _Overheard:
    """Stands in a module for its logger, and passes every call on.

    It hears a report even after `logging.disable`, which a handler or a filter would not.
    """

    def __init__(self, which: str, cache: JobCache, logger: Any) -> None:
        self._which, self._cache, self._logger = which, cache, logger

    def __getattr__(self, name: str) -> Any:
        method = getattr(self._logger, name)
        is_a_level = name in ("debug", "info", "warning")
        return functools.partial(self._log, method) if is_a_level else method

    def _log(self, method: Any, msg: object, *args: object, **kwargs: Any) -> None:
        if report := reports.parse(self._which, msg, args):
            self._cache.hear(report)
        kwargs["stacklevel"] = kwargs.get("stacklevel", 1) + 1
        method(msg, *args, **kwargs)

    def isEnabledFor(self, level: int) -> bool:
        is_asked_for_details = sys._getframe(1).f_code.co_name == _ASKS_BEFORE_DETAILS
        return is_asked_for_details or bool(self._logger.isEnabledFor(level))


PATCHES = [
    Patch(
        "shared-graphs",
        SHARING,
        changes="Before Inductor looks up a graph or a C++ kernel, it is unpacked from a snapshot. "
        "What Inductor writes is noted as this job's.",
        why="Its own remote cache needs a Redis server, and holds no C++ kernels.",
        upstream=None,
        targets=[
            _seen_by_the_cache(CODECACHE, "FxGraphCache._get_tmp_dir_for_key", _graph_folder),
            _seen_by_the_cache(
                CODECACHE, "FxGraphCache._lookup_graph", _find_source, before=_KEEPS_SOURCES
            ),
            _seen_by_the_cache(CODECACHE, "write", _write_source),
            _seen_by_the_cache(CODECACHE, "write_atomic", _write_file),
            _seen_by_the_cache(AUTOGRAD_CACHE, "AOTAutogradCache._lookup", _look_up_graph, (2, 5)),
        ],
        in_any_release=True,
    ),
    Patch(
        "shared-kernels",
        SHARING,
        changes="Before Triton looks up a kernel, it is unpacked from a snapshot. "
        "What Triton writes is noted as this job's.",
        why="Its setting for another cache would pass to child Pythons that can't import ours.",
        upstream=None,
        targets=[
            _seen_by_the_cache(_KERNELS, "FileCacheManager.__init__", _look_up_kernel),
            _seen_by_the_cache(_KERNELS, "FileCacheManager.put", _write_kernel),
        ],
        in_any_release=True,
    ),
    Patch(
        "shared-tuning",
        SHARING,
        changes="Before Inductor looks up a result of autotuning, it is unpacked from a snapshot.",
        why="Each kernel would be tuned again on every new node.",
        upstream=None,
        targets=[_seen_by_the_cache(AUTOTUNE, "AutotuneCache.create", _look_up_tuning, (2, 5))],
        in_any_release=True,
    ),
    Patch(
        "moved-tuning",
        SHARING,
        changes="A cached graph's kernels keep their results of autotuning in this job's cache.",
        why="They name the folder that they were compiled in, so elsewhere each is tuned again.",
        upstream=None,
        targets=[
            Target(AUTOTUNE, "AutotuneCache.create", _find_tuning, since=(2, 8)),
            Target(AUTOTUNE, "AutotuneCache.__setstate__", _unpickle_tuning, since=(2, 8)),
        ],
    ),
    Patch(
        "built-extensions",
        SHARING,
        changes="An extension's sources are compiled through ccache.",
        why="Each job builds in an empty folder, and would otherwise compile them all again.",
        upstream=None,
        targets=[_seen_by_the_cache(BUILDER, "_run_ninja_build", extension_objects.build)],
        in_any_release=True,
    ),
    Patch(
        "graph-reports",
        SHARING,
        changes="What Dynamo and the graph caches tell their loggers is also recorded for `why`.",
        why="Only there does torch say what a key is made of, whether the graph was found, and "
        "that it has stopped recompiling a function.",
        upstream=None,
        targets=[
            _seen_by_the_cache(
                module, "log", functools.partial(_Overheard, which), since, replaces=True
            )
            for module, which, since in (
                (CODECACHE, "inductor", (0, 0)),
                (AUTOGRAD_CACHE, "autograd", (2, 5)),
                ("torch._dynamo.convert_frame", "dynamo", (0, 0)),
            )
        ],
        in_any_release=True,
    ),
]
