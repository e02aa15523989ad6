"""Inductor's cache, after a killed job or a full disk has cut its files short."""

from __future__ import annotations

import contextlib
import importlib
import os
import sys
from typing import Any

from ..cache import integrity
from ..cache.locks import locked
from .declare import GUARDS, Patch, Target

CODECACHE = "torch._inductor.codecache"
AUTOGRAD_CACHE = "torch._functorch._aot_autograd.autograd_cache"
VEC_ISA = "torch._inductor.cpu_vec_isa"
_GRAPHS = "torch._inductor.output_code"
AUTOTUNE = "torch._inductor.runtime.autotune_cache"
_HEURISTICS = "torch._inductor.triton_heuristics"
_BUNDLER = "torch._inductor.triton_bundler"
_FOLDERS = "torch._inductor.runtime.cache_dir_utils"


def codecache() -> Any:
    return importlib.import_module(CODECACHE)


def _write(original: Any, content: Any, *args: Any, **kwargs: Any) -> Any:
    key, path = original(content, *args, **kwargs)
    if integrity.is_cut_short(path, content):
        codecache().write_atomic(path, content)
    return key, path


def _load_graph(original: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
    path = codecache().get_path(self.cache_key, "py")[2]
    if integrity.is_cut_short(path, self.source_code):
        integrity.set_aside(path)
    return original(self, *args, **kwargs)


def _write_before_build(original: Any, *args: Any, **kwargs: Any) -> Any:
    """Set a damaged library aside as its source is written.

    Up to torch 2.3 the library is built right after this, in place and under this lock.
    """
    key, path = original(*args, **kwargs)
    if path.endswith(".cpp"):
        with locked(os.path.join(codecache().get_lock_dir(), f"{key}.lock")):
            integrity.set_aside_if_damaged(path.removesuffix("cpp") + "so")
    return key, path


def _build(original: Any, lock: str, builders: Any, *args: Any, **kwargs: Any) -> Any:
    each = builders if isinstance(builders, (tuple, list)) else [builders]
    outputs = [builder.get_target_file_path() for builder in each]
    # The compiler writes in place, so only the holder of a lock can tell unfinished from cut.
    with locked(lock + ".guard"):
        for output in outputs:
            integrity.set_aside_if_damaged(output)
        result = original(lock, builders, *args, **kwargs)
        for output in outputs:
            integrity.note_built(output)
    return result


def _build_probe(original: Any, self: Any, code: str) -> Any:
    """Set aside a probe of the CPU that was cut short.

    Inductor would take it for a failure, and silently give up vector instructions for good.
    """
    with contextlib.ExitStack() as locks:
        # Releases differ in which of the two names the probe's files.
        for flags in sorted({self._arch_flags, self.build_arch_flags()}):
            extra = sys.modules[VEC_ISA]._get_isa_dry_compile_fingerprint(flags)
            stem = os.path.splitext(codecache().write(code, "cpp", extra=extra)[1])[0]
            locks.enter_context(locked(stem + ".guard"))
            integrity.set_aside_if_damaged(stem + ".so")
        return original(self, code)


def _read_timings(original: Any, self: Any) -> Any:
    try:
        return original(self)
    except ValueError:
        return {}


def _read_best_config(original: Any, self: Any, key: str) -> Any:
    integrity.set_aside_if_damaged(key)
    return original(self, key)


def _load_best_config(original: Any, path: str, *args: Any, **kwargs: Any) -> Any:
    integrity.set_aside_if_damaged(path)
    return original(path, *args, **kwargs)


def _unpack_kernels(original: Any, bundle: Any) -> Any:
    bundler = sys.modules[_BUNDLER]
    for kernel in bundle.kernel_artifacts:
        folder = os.path.join(bundler.triton_cache_dir(kernel.device), kernel.kernel_hash)
        for artifact in kernel.artifacts:
            path, payload = os.path.join(folder, artifact.filename), artifact.payload
            if integrity.is_damaged(path):
                if path.endswith(".json"):  # a bundle has a placeholder for the folder
                    placeholder = bundler.TritonBundler._REPLACE_BYTES
                    payload = payload.replace(placeholder, os.fsencode(folder))
                codecache().write_atomic(path, payload)
    return original(bundle)


def _default_folder(original: Any) -> Any:
    folder = os.environ.get("TORCHINDUCTOR_CACHE_DIR")  # now: `fresh_cache` changes it for a while
    return (lambda: folder) if folder else original


PATCHES = [
    Patch(
        "inductor-sources",
        GUARDS,
        changes="A generated source file that was cut short is written again.",
        why="Inductor takes any file that exists for a finished one.",
        upstream=None,
        targets=[
            Target(CODECACHE, "write", _write),
            Target(_GRAPHS, "CompiledFxGraph.after_deserialization", _load_graph, since=(2, 6)),
        ],
    ),
    Patch(
        "inductor-libraries",
        GUARDS,
        changes="A C++ kernel, probe or precompiled header that was cut short is built again.",
        why="The compiler writes in place, so a killed build leaves a file that fails every job.",
        upstream=None,
        targets=[
            Target(CODECACHE, "write", _write_before_build, before=(2, 4)),
            Target(CODECACHE, "_worker_compile_cpp", _build, since=(2, 4)),
            Target(VEC_ISA, "VecISA.check_build", _build_probe, since=(2, 5)),
        ],
    ),
    Patch(
        "autotune-results",
        GUARDS,
        changes="A damaged result of autotuning is a miss.",
        why="Inductor raises JSONDecodeError in every job that reads it.",
        upstream="https://github.com/pytorch/pytorch/issues/119698",
        targets=[
            Target(CODECACHE, "CacheBase.get_local_cache", _read_timings),
            Target(_HEURISTICS, "load_cached_autotuning", _load_best_config, before=(2, 3)),
            Target(AUTOTUNE, "_LocalAutotuneCacheBackend.get", _read_best_config, (2, 5), (2, 6)),
            Target(AUTOTUNE, "_LocalAutotuneCacheBackend._get", _read_best_config, (2, 6), (2, 16)),
        ],
    ),
    Patch(
        "bundled-kernels",
        GUARDS,
        changes="A cached graph's Triton kernels are unpacked again over files that were cut.",
        why="Inductor unpacks only into empty folders, and launches what is there without Triton.",
        upstream=None,
        targets=[Target(_BUNDLER, "TritonBundler.read_and_emit", _unpack_kernels, since=(2, 8))],
    ),
    Patch(
        "header-folder",
        GUARDS,
        changes="Precompiled headers go into TORCHINDUCTOR_CACHE_DIR.",
        why="They ignore it, and would put 120 MB each under /tmp, which may be small or shared.",
        upstream=None,
        targets=[
            Target(_FOLDERS, "default_cache_dir", _default_folder, since=(2, 8), replaces=True)
        ],
    ),
]
