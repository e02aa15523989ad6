"""What an earlier job left in a cache."""

from __future__ import annotations

from ..declare import (
    COMPILING,
    Kind,
    Sign,
    any_of,
    perhaps,
)
from .shared import EMPTY_CACHES, TORCH_LIBRARY, TORCH_SYMBOL

_EXTENSIONS = '"${TORCH_EXTENSIONS_DIR:-$HOME/.cache/torch_extensions}"'

KINDS = (
    Kind(
        "stale-extension-lock",
        "A killed build left its lock file, and torch waits for it for ever.",
        f"find {_EXTENSIONS} -name lock -delete   # if no build is running",
        (
            Sign("file_baton.py", r"\bwait\b"),
            *perhaps(
                "/lock", line=r"(torch_extensions|cached_ops)/\S{1,200}/lock\b", unless="Errno"
            ),
        ),
        check="No compiler is running, and a file named lock is in the extension's build folder.",
    ),
    Kind(
        "stale-torch-extension",
        "A compiled extension does not match the torch that is loaded. Usually it was built for "
        "another torch release or C++ ABI; less often, another libtorch on LD_LIBRARY_PATH is "
        "loaded.",
        "Reinstall the package for this torch (`pip install --no-build-isolation --no-cache-dir "
        f"--force-reinstall --no-deps`), or, for a JIT build: rm -rf {_EXTENSIONS}",
        (
            Sign(
                "undefined symbol: ",
                rf"symbol: {TORCH_SYMBOL}",
                unless=rf"{TORCH_LIBRARY}|data_ptr|symbol: THP",
            ),
            *perhaps(
                "undefined symbol: THP", unless=TORCH_LIBRARY, then="torch-not-imported-first"
            ),
            *perhaps(
                "cannot open shared object file",
                line=r"lib(torch_cuda_(cpp|cu)|caffe2\w{0,9}|ATen)\.so[.\d]{0,3}: cannot",
                then="torch-without-cuda",
            ),
            Sign("were compiled with different CUDA", unless="(?i)torch(vision|audio)"),
            *perhaps("undefined symbol: _Z", line=rf"symbol: {TORCH_SYMBOL}", unless=TORCH_LIBRARY),
            Sign("Symbol not found: ", rf"found: _{TORCH_SYMBOL}"),
            *perhaps(
                "xFormers can't load C++/CUDA extensions",
                "'_OpNamespace' '_C' object has no attribute",
                "'_OpNamespace' '_moe_C' object has no attribute",
            ),
        ),
        check="If it works after `unset LD_LIBRARY_PATH`, the cause is foreign-libtorch instead.",
    ),
    Kind(
        "triton-cache-other-python",
        "Triton's cached helper was most likely built under another Python.",
        EMPTY_CACHES,
        (Sign("PY_SSIZE_T_CLEAN macro must be defined", near=COMPILING),),
    ),
    Kind(
        "corrupt-cache-entry",
        "A file in the cache is incomplete or garbled. Either several processes wrote it at once, "
        "or a killed job or a full disk left half of it.",
        f'{EMPTY_CACHES} "${{TORCHINDUCTOR_CACHE_DIR:-/tmp/torchinductor_$USER}}"',
        (Sign("JSONDecodeError", near=r"triton/(compiler|runtime)/|_inductor/|vllm/compilation"),),
        check="If it comes back with an empty cache, ranks are racing (shared-fs-cache-race): "
        "give each node or rank its own cache.",
    ),
    Kind(
        "cache-other-cpu",
        "Cached code was built with -march=native on a CPU that has instructions this one lacks.",
        'Keep one cache for each CPU type, or: export TORCHINDUCTOR_CACHE_DIR="$(mktemp -d)"',
        (
            *any_of(
                "Illegal instruction",
                "SIGILL",
                near="(?i)inductor|torch_extensions|cpu_adam",
                unless="CUDA|Warp",
            ),
        ),
        check="It works with an empty cache.",
    ),
    Kind(
        "cache-lost-or-relocated",
        "A file of the cache has gone. The cache was moved or cleaned while in use, or another "
        "process that shares it replaced the file.",
        "Mount the cache at the path at which it was made, or delete all of it. If several nodes "
        "share it, give each its own.",
        (
            Sign(
                "No such file or directory: '",
                r"(?i)(inductor|triton|compile_cache)[^']{0,300}\.(cubin|json|ptx|py|so|llir|"
                r"ttg?ir|hsaco|amdgcn|source|best_config)'",
                unless=r"tmp\.pid_|-packages/",
            ),
            Sign("No such file or directory", r"error: /\S{0,300}precompiled_headers/"),
            *perhaps(
                "No such file or directory: '",
                line=r"(?i)(torchinductor|\.triton/|(triton|inductor|compile)[_-]?cache|"
                r"torch_extensions|cached_ops)",
                unless=r"tmp\.pid_|-packages/",
                then="shared-fs-cache-race",
            ),
            *perhaps(
                "OSError: source code not available",
                "OSError: could not get source code",
                "@jit functions should be defined in a Python file",
                near="(?i)inductor",
            ),
        ),
        check="The folder was moved or cleaned, and it works with an empty cache.",
    ),
)
