"""A cleaner may empty the cache while a job compiles. The step that lost its files runs again."""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
import sys
import tempfile
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Callable

from ..cache import integrity
from ..cache.known import FOR_GRAPHS, VARIABLES
from ..util.files import remove_at_exit
from ..util.notices import tell
from .declare import GUARDS, Patch, Target
from .extensions import BUILDER
from .inductor_cache import CODECACHE, codecache

_UPSTREAM = "https://github.com/sgl-project/sglang/pull/34231"
_written: set[str] = set()  # the sources that Inductor takes to be in its cache
_last_written = threading.local()
_tell_once = functools.cache(tell)


def compile_in(folder: str, variables: Iterable[str]) -> None:
    """Point these variables below the folder, for the rest of the job."""
    for name in variables:
        os.environ[name] = f"{folder}/{VARIABLES[name]}"
    if inductor := sys.modules.get(CODECACHE):
        _forget_answers_of(inductor.cache_dir)


def _leave_the_cache() -> None:
    """A cleaner that comes more often than a compile takes would never let one finish there."""
    folder = tempfile.mkdtemp(prefix="torchkiln-job-")
    remove_at_exit(folder)
    compile_in(folder, (*FOR_GRAPHS, "TORCH_EXTENSIONS_DIR"))
    if inductor := sys.modules.get(CODECACHE):
        vars(inductor).update(_HEADER_DIR=f"{folder}/headers", _HEADER_LOCK_DIR=f"{folder}/headers")
    tell(f"the cache was emptied again, so this job now compiles in {folder}, which is not kept")


def _outlast(step: Callable[[], Any], has_lost_files: Callable[[Exception], bool]) -> Any:
    """Run the step. If it loses files, run it again: first in the cache, then outside it."""
    for is_first in (True, False):
        try:
            return step()
        except Exception as error:
            if not has_lost_files(error):
                raise
        os.makedirs(tempfile.gettempdir(), 0o700, exist_ok=True)  # it may lie beside the cache
        if is_first:
            _tell_once("files of the cache were deleted while in use, so they are compiled again")
        else:
            _leave_the_cache()
    return step()


def _forget_answers_of(function: Any) -> None:
    cached = inspect.unwrap(function, stop=lambda each: hasattr(each, "cache_clear"))
    if hasattr(cached, "cache_clear"):
        cached.cache_clear()


def _forget_kernels_of(kind: Any) -> None:
    """Inductor keeps the outcome of each build, and so a failure too."""
    kind.cache.clear()
    for each in kind.__subclasses__():
        _forget_kernels_of(each)


def _write(original: Any, content: Any, *args: Any, **kwargs: Any) -> Any:
    step = functools.partial(original, content, *args, **kwargs)
    key, path = _outlast(step, lambda error: isinstance(error, FileNotFoundError))
    _written.add(path)
    _last_written.file = path, content
    return key, path


def _forget_lost_files(module: str) -> bool:
    """If files of Inductor's have gone, clear what it remembers of them, and return True."""
    inductor = codecache()
    ours = [path for path in list(_written) if path.startswith(inductor.cache_dir())]
    if all(map(os.path.exists, [module, *ours])):
        return False
    _written.clear()
    _forget_kernels_of(inductor.CppCodeCache)
    _forget_answers_of(getattr(inductor, "cpp_prefix_path", None))
    _forget_answers_of(getattr(inductor, "_precompile_header", None))
    workers = sys.modules.get("torch._inductor.async_compile")
    if kernels := getattr(workers, "CompiledTritonKernels", None):
        kernels.cache_clear()
    return True


def _load_module(original: Any, cls: Any, key: str, path: str, *args: Any, **kwargs: Any) -> Any:
    """Load a graph's module, and write its source again if that is deleted meanwhile.

    Running the module compiles all of its kernels, and afterwards torch reads its file again.
    """
    last_path, source = getattr(_last_written, "file", ("", ""))
    if last_path != path:
        try:
            source = Path(path).read_text()
        except OSError:
            return original(cls, key, path, *args, **kwargs)

    def restore() -> None:
        if not os.path.exists(path):
            with contextlib.suppress(FileNotFoundError):
                os.makedirs(os.path.dirname(path), exist_ok=True)
                codecache().write_atomic(path, source)

    def step() -> Any:
        restore()
        module = original(cls, key, path, *args, **kwargs)
        restore()
        return module

    return _outlast(step, lambda _: _forget_lost_files(path))


def _precompile_header(original: Any, *args: Any, **kwargs: Any) -> Any:
    if (path := original(*args, **kwargs)) and not os.path.exists(path):
        _forget_answers_of(codecache()._precompile_header)
        return original(*args, **kwargs)
    return path


def _build_extension(function: str, original: Any, *args: Any, **kwargs: Any) -> Any:
    builder = sys.modules[BUILDER]
    try:
        given = inspect.signature(getattr(builder, function)).bind(*args, **kwargs).arguments
    except TypeError:
        return original(*args, **kwargs)
    name, versions = given["name"], builder.JIT_EXTENSION_VERSIONER.entries
    earlier_version = versions.get(name)
    witnesses: list[Path] = []  # for each attempt, a file that only a cleaner would remove

    def step() -> Any:
        with contextlib.suppress(OSError):  # torch reports a folder that it can't use
            folder = given.get("build_directory") or builder._get_build_directory(name, False)
            (witness := Path(folder, f".building-{os.urandom(4).hex()}")).touch()
            witnesses.append(witness)
        # load_inline adds to the lists that it is given.
        return original(**{k: list(v) if isinstance(v, list) else v for k, v in given.items()})

    def has_lost_files(_: Exception) -> bool:
        if not witnesses or witnesses[-1].exists():
            return False
        versions[name] = earlier_version  # or torch would take the build for done
        os.makedirs(witnesses[-1].parent, exist_ok=True)
        return True

    try:
        return _outlast(step, has_lost_files)
    finally:
        for each in witnesses:
            integrity.discard(str(each))


def _compile_kernel(original: Any, *args: Any, **kwargs: Any) -> Any:
    def has_lost_files(error: Exception) -> bool:
        folder = os.environ.get("TRITON_CACHE_DIR")
        missing = str(error.filename) if isinstance(error, FileNotFoundError) else ""
        return bool(folder and missing.startswith(folder))

    return _outlast(functools.partial(original, *args, **kwargs), has_lost_files)


PATCHES = [
    Patch(
        "cleaned-graphs",
        GUARDS,
        changes="A graph whose files are deleted while it compiles is compiled again.",
        why="Inductor remembers the files that it wrote, and fails for good once they are gone.",
        upstream=_UPSTREAM,
        targets=[
            Target(CODECACHE, "write", _write),
            Target(CODECACHE, "PyCodeCache.load_by_key_path", _load_module),
            Target(CODECACHE, "_precompile_header", _precompile_header, since=(2, 8)),
        ],
    ),
    Patch(
        "cleaned-extensions",
        GUARDS,
        changes="An extension whose build folder is emptied during the build is built again.",
        why="The job would end, though nothing is wrong with its sources.",
        upstream=None,
        targets=[
            Target(BUILDER, name, functools.partial(_build_extension, name))
            for name in ("load", "load_inline")
        ],
    ),
    Patch(
        "cleaned-kernels",
        GUARDS,
        changes="A Triton kernel whose files are deleted while it compiles is compiled again.",
        why="Triton writes each stage to its cache, and reads them all back at the end.",
        upstream=None,
        targets=[Target("triton.compiler.compiler", "compile", _compile_kernel)],
    ),
]
