"""The caches of compiled code that torchkiln places, and what each needs.

A cache belongs here only if its own key makes reuse safe. TileLang's and TVM-FFI's keys leave out
the headers that a kernel includes, so those two stay where their libraries put them.
"""

from __future__ import annotations

from typing import NamedTuple

_SPLIT_BY_INDUCTOR = r"""\s'"\\"""  # it joins a command into one string, and splits that again
_SPECIAL_TO_NINJA = "$:|"
_SPECIAL_TO_A_SHELL = r"""\s'"\\$`&;|<>()*?"""


class Cache(NamedTuple):
    variable: str  # which says where it is
    folder: str  # in the live cache
    travels: str = ""  # a pattern for the folders whose files go into snapshots
    is_pruned_by_folder: bool = False  # or else file by file
    # No patch sees its look-ups or its writes. So it is unpacked whole before it is used, and a
    # job that shares gets one of its own, in order to share no other job's code.
    is_unseen: bool = False
    needs_locks: bool = True
    bad_characters: str = ""  # in its path
    # A glob for the folders that the library takes for finished as soon as they exist, and globs
    # for the files that each must then have.
    entries: str = ""
    entry_has: tuple[str, ...] = ()
    # Where the user has set one of these, the library chooses the folder by that.
    yields_to: tuple[str, ...] = ()


OF_EVERY_JOB = (
    # Not AOTInductor's packages, which hold weights, nor precompiled headers, which are large.
    Cache(
        "TORCHINDUCTOR_CACHE_DIR",
        "inductor",
        travels=r"inductor/(\w\w|fxgraph|aotautograd|cache|dynamo|verdicts)",
        bad_characters=_SPLIT_BY_INDUCTOR,
    ),
    # DeepSpeed's autotune tables go here too.
    Cache(
        "TRITON_CACHE_DIR",
        "triton",
        travels=r"triton/[\w-]{20,}",
        is_pruned_by_folder=True,
        needs_locks=False,
    ),
    # What cuDNN and NVRTC compile at run time.
    Cache("CUDA_CACHE_PATH", "driver", travels="driver", is_unseen=True, needs_locks=False),
    Cache(
        "PYTORCH_KERNEL_CACHE_PATH",
        "jiterator",
        travels="jiterator",
        is_unseen=True,
        needs_locks=False,
    ),
    Cache(
        "VLLM_CACHE_ROOT",
        "vllm",
        travels="vllm/torch_compile_cache",
        is_pruned_by_folder=True,
        bad_characters=_SPLIT_BY_INDUCTOR,
    ),
    # These two go by the times and paths of files. What travels is ccache's copy of their objects.
    Cache(
        "TORCH_EXTENSIONS_DIR",
        "extensions",
        is_pruned_by_folder=True,
        bad_characters=_SPECIAL_TO_NINJA,
    ),
    Cache(
        "FLASHINFER_WORKSPACE_BASE",
        "flashinfer",
        is_pruned_by_folder=True,
        bad_characters=_SPECIAL_TO_NINJA,
    ),
)

# Its key has the kernel's source, the headers that it includes, nvcc's release and the flags.
_DEEP_GEMM = Cache(
    "DG_JIT_CACHE_DIR",
    "deep_gemm",
    travels="deep_gemm/cache",
    is_pruned_by_folder=True,
    is_unseen=True,
    bad_characters=_SPECIAL_TO_A_SHELL,
    entries="cache/*",
    entry_has=("kernel.cu", "kernel.cubin"),
    yields_to=("VLLM_CACHE_ROOT",),
)
# These are placed only when a server's library is imported, so that no other job pays for them.
OF_SERVERS = (
    _DEEP_GEMM,
    # SGLang overwrites DeepGEMM's variable with this one.
    _DEEP_GEMM._replace(variable="SGLANG_DG_CACHE_DIR", yields_to=("SGLANG_CACHE_DIR",)),
    # Its key has the build's commands, the compilers, and every file that they read.
    Cache(
        "SGLANG_JIT_CACHE_DIR",
        "sglang",
        travels="sglang",
        is_pruned_by_folder=True,
        is_unseen=True,
        bad_characters=_SPECIAL_TO_NINJA,
        entries="*/*/build-*/deps-*",
        entry_has=("sgl_deps.json", "*.so"),
    ),
)
CACHES = {cache.variable: cache for cache in (*OF_EVERY_JOB, *OF_SERVERS)}
VARIABLES = {cache.variable: cache.folder for cache in OF_EVERY_JOB}
FOR_GRAPHS = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")
