"""Build an extension's sources through ccache, whose entries travel in snapshots.

A job builds its extensions in an empty folder, and always links them itself. ccache only spares it
the compiling. Its entries for the extension NAME are in the live cache's ccache/NAME.
"""

from __future__ import annotations

import contextlib
import re
import shlex
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..cache import ccache_launcher
from ..cache.job_cache import JobCache
from ..cache.locks import locked

PATIENCE = 1800  # seconds for which a job waits for another that builds the same extension
_COMPILES = re.compile(r"(?m)^(rule (?:cuda_)?compile\n(?:  .*\n)*?  command = )(?=\$(cxx|nvcc) )")


def _with_launcher(script: str, launcher: list[str]) -> str:
    """The build.ninja in which each compile starts with these words."""
    words = shlex.join(launcher).replace("$", "$$")

    def insert(found: re.Match[str]) -> str:
        has_one = re.search(rf"(?m)^{found[2]} = \S*cache ", script)  # the user's ccache or sccache
        return found[1] if has_one else f"{found[1]}{words} "

    return _COMPILES.sub(insert, script)


@contextlib.contextmanager
def _after_the_first(lock: str) -> Iterator[None]:
    """Of the processes that come at once, one goes first, and the others then find its objects."""
    with locked(lock, patience=0) as is_first:
        if is_first:
            yield
            return
    with locked(lock, PATIENCE):
        pass
    yield


def build(cache: JobCache, original: Any, build_directory: str, *args: Any, **kwargs: Any) -> Any:
    """A build folder that the user named is theirs, and is left to ninja alone."""
    script, ccache = Path(build_directory, "build.ninja"), shutil.which("ccache")
    if not (ccache and cache.live and cache.holds(build_directory) and script.exists()):
        return original(build_directory, *args, **kwargs)
    text = script.read_text(errors="surrogateescape")
    library = re.search(r"(?m)^default (\w+?)(_v\d+)?(\.so)?$", text, re.ASCII)
    name = library[1] if library else "unnamed"
    cache.fetch(name)
    (kept := cache.live / "ccache" / name).mkdir(0o700, parents=True, exist_ok=True)
    launcher = ccache_launcher.words(ccache, str(cache.live), name)
    script.write_text(_with_launcher(text, launcher), errors="surrogateescape")
    with _after_the_first(f"{kept}.lock"):
        try:
            return original(build_directory, *args, **kwargs)
        finally:
            cache.save_soon()
