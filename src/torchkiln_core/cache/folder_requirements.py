"""What each tool needs of the folder that a variable gives it, and of that folder's path."""

from __future__ import annotations

import os
import re

from ..util.errors import Problem

_SPLIT_BY_INDUCTOR = r"""\s'"\\"""  # it joins a command into one string, and splits that again
_SPECIAL_TO_NINJA = "$:|"
_SPECIAL_TO_NVCC = '"$`,'  # it runs its steps through a shell
_BAD_CHARACTERS = {
    "TORCHINDUCTOR_CACHE_DIR": _SPLIT_BY_INDUCTOR,
    "VLLM_CACHE_ROOT": _SPLIT_BY_INDUCTOR,
    "TORCH_EXTENSIONS_DIR": _SPECIAL_TO_NINJA,
    "FLASHINFER_WORKSPACE_BASE": _SPECIAL_TO_NINJA,
    "TMPDIR": _SPECIAL_TO_NVCC,
}
LONGEST_TMPDIR = 75  # multiprocessing adds 32 bytes, and a socket's path may have 107
_WITHOUT_LOCKS = ("TRITON_CACHE_DIR", "CUDA_CACHE_PATH", "PYTORCH_KERNEL_CACHE_PATH", "HOME")


def of_folder(variable: str) -> tuple[str, ...]:
    """What the tool needs of this variable's folder, as `Folder.problem_for` takes it."""
    return (
        ("sockets",) if variable == "TMPDIR" else () if variable in _WITHOUT_LOCKS else ("locks",)
    )


def path_problem(variable: str, path: str) -> Problem | None:
    """What is wrong with the way in which an absolute path is spelt."""
    if variable == "TMPDIR" and len(os.fsencode(path.rstrip("/"))) > LONGEST_TMPDIR:
        return Problem("sockets", "is too long for the sockets of worker processes")
    if variable in _BAD_CHARACTERS and (bad := re.search(f"[{_BAD_CHARACTERS[variable]}]", path)):
        return Problem("spelling", f"holds {bad[0]!r}, which would break a compiler's command")
    return None
