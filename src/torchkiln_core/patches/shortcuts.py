"""Work that torch and Triton repeat in every process, and whose outcome the image knows.

They change no compiled code. Recorded answers serve only the image's own, unedited packages.
"""

from __future__ import annotations

import contextlib
import functools
import glob
import os
import shutil
import signal
import sys
import threading
from typing import Any

from ..cache.location import PRECOMPILE
from ..image import stack, tools, triton_key
from ..util import process
from .declare import SHORTCUTS, Patch, Target
from .inductor_cache import CODECACHE, VEC_ISA, codecache

_POOL = "torch._inductor.compile_worker.subproc_pool"
_GXX = "/usr/bin/g++"
# Inductor's probes, and the flag with which each one builds. Any other is really compiled.
ISA_PROBES = {
    "_avx_code": "-mfma",
    "_avx512_bf16_code": "-mavx512bf16",
    "_avx512_vnni_code": "-mavx512vnni",
    "_amx_code": "-mamx-tile",
    "_amx_fp16_code": "-mamx-fp16",
}
_stack = functools.cache(stack.load)
_last_written = threading.local()
_missing_kernels: set[str] = set()


def _is_the_images(package: str) -> bool:
    is_its_own = sys.modules[package].__path__[0] == f"{_stack().site}/{package}"
    return bool(is_its_own and tools.current().is_an_images)


@functools.cache
def _recorded_key() -> str | None:
    ours = _stack()
    return triton_key.recorded(ours.site, ours.triton_files) if _is_the_images("triton") else None


def _triton_key(compute: Any) -> Any:
    return _recorded_key() or compute()


def _is_ours(compiler: str) -> bool:
    return os.path.realpath(shutil.which(compiler) or "") == os.path.realpath(_GXX)


def _one_name_for_our_compiler(setting: Any) -> Any:
    named = os.environ.get("CXX", "")
    is_ours = setting == (None, named) and _is_ours(named) and _is_ours("g++")
    return (None, "g++") if is_ours else setting


@functools.cache
def _accepts(flags: str) -> bool:
    return process.run([_GXX, *flags.split(), "-fsyntax-only", "-xc++", os.devnull]).ok


def _check_build(original: Any, self: Any, code: str) -> Any:
    """Answer a known probe by asking the image's g++ whether it knows the flags.

    If it does, it can build the probe, and what it builds loads.
    """
    from torch._inductor.cpp_builder import get_cpp_compiler

    flags = self.build_arch_flags()
    needed = (flag for name, flag in ISA_PROBES.items() if getattr(self, name, None) == code)
    is_known = next(needed, None) in flags.split()
    if is_known and _is_the_images("torch") and _is_ours(get_cpp_compiler()):
        return _accepts(flags)
    return original(self, code)


def _note_kernel(original: Any, content: Any, extension: str, *args: Any, **kwargs: Any) -> Any:
    key, path = original(content, extension, *args, **kwargs)
    if extension.endswith("cpp") and extension != "optimized.cpp":
        _last_written.kernel = path if extension == "main.cpp" else None
    return key, path


def _precompile_header(original: Any, *args: Any, **kwargs: Any) -> Any:
    if kernel := getattr(_last_written, "kernel", None):
        if os.path.exists(kernel.removesuffix("cpp") + "so"):
            return None
        if os.environ.get(PRECOMPILE) == "0":  # which torch itself reads only in later releases
            return None
        _missing_kernels.add(kernel)
        has_one = glob.glob(f"{glob.escape(codecache()._HEADER_DIR)}/*.gch")
        if not has_one and len(_missing_kernels) <= max(2, codecache().config.compile_threads or 0):
            return None
    return original(*args, **kwargs)


def _stop_idle_workers(shutdown: Any, pool: Any) -> Any:
    """Where torch would wait for its pool's process to end, end it, unless a task is running."""
    wait = pool.process.wait

    def kill_and_wait(*args: Any, **kwargs: Any) -> Any:
        with contextlib.suppress(OSError):  # not every kernel lists a process's children
            with open(f"/proc/{pool.process.pid}/task/{pool.process.pid}/children") as listing:
                workers = listing.read().split()
            if not (workers and pool.pending_futures):
                for pid in (pool.process.pid, *map(int, workers)):
                    os.kill(pid, signal.SIGKILL)
        return wait(*args, **kwargs)

    if pool.process.poll() is None:
        pool.process.wait = kill_and_wait
    return shutdown(pool)


PATCHES = [
    Patch(
        "triton-key",
        SHORTCUTS,
        changes="Triton's hash of itself is the one that it gave when the image was built.",
        why="Every process that compiles would read and hash Triton's library.",
        upstream="https://github.com/triton-lang/triton/issues/2008",
        targets=[
            Target("triton.compiler.compiler", "triton_key", _triton_key, (3, 0), (3, 5)),
            Target("triton.runtime.cache", "triton_key", _triton_key, since=(3, 5)),
        ],
    ),
    Patch(
        "isa-probes",
        SHORTCUTS,
        changes="The image's g++ is only asked whether it knows an instruction set's flags.",
        why="For each set of the CPU, Inductor would build a probe and start a Python to load it.",
        upstream="https://github.com/pytorch/pytorch/issues/140970",
        targets=[Target(VEC_ISA, "VecISA.check_build", _check_build, since=(2, 5))],
    ),
    Patch(
        "lazy-header",
        SHORTCUTS,
        changes="A header is precompiled only when the missing kernels outnumber the workers.",
        why="Inductor prepares it even if every kernel is cached, and it costs as much as two.",
        upstream=None,
        targets=[
            Target(CODECACHE, "write", _note_kernel, since=(2, 8)),
            Target(CODECACHE, "_precompile_header", _precompile_header, since=(2, 8)),
        ],
    ),
    Patch(
        "compiler-name",
        SHORTCUTS,
        changes="Inductor's setting `cpp.cxx` is `g++` whenever CXX names the image's g++.",
        why="CXX's text is in every graph's key, so a host's CXX would make baked code miss.",
        upstream=None,
        targets=[
            Target("torch._inductor.config", "cpp.cxx", _one_name_for_our_compiler, replaces=True)
        ],
    ),
    Patch(
        "idle-workers",
        SHORTCUTS,
        changes="At exit, Inductor's compile workers are killed if none of them has a task.",
        why="A warm job would wait until they have imported torch, only to tell them to stop.",
        upstream=None,
        targets=[Target(_POOL, "SubprocPool.shutdown", _stop_idle_workers, since=(2, 5))],
        in_any_release=True,
    ),
]
