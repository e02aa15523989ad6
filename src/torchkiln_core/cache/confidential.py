"""What must not be in a snapshot: the values of variables, and a model's parameters.

The patches keep both out of the cache. Every file is searched all the same as it is packed, since
an earlier release, an unpatched torch or another library may have written it.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from typing import IO

_SECRETS_NAME = re.compile(
    r"SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIAL|(TOKEN|KEY|_PASS|_PIN|AUTH|_PAT)$", re.IGNORECASE
)
# Code holds such a value by chance, as with CACHE_KEY=inductor. Or it only names a file.
_NOT_SEARCHED_FOR = re.compile(r".{0,11}|[a-z_.]{0,24}|/.*", re.DOTALL)
_SETTINGS_NAME = re.compile(
    r"(TORCHINDUCTOR|TORCHDYNAMO|TORCH_COMPILE|TORCH_ALLOW|TRITON|NVIDIA_TF32)_\w+"
    r"|(OMP|MKL)_NUM_THREADS"
)
_SWITCH_OR_COUNT = re.compile(r"\d{0,3}|true|false|on|off", re.IGNORECASE)
_NAME_A_TOOL = ("CC", "CXX", "ATEN_CPU_CAPABILITY")
# The image and its repairs set these, to paths, versions and checksums.
_OURS = re.compile(
    r"TORCHKILN(_CACHE|_CACHE_SIZE|_SNAPSHOTS|_STATE|_SKIP|_SHARE_TO|_SHARED_CACHE|_JOB)?"
    r"|(TORCHINDUCTOR|TRITON)_CACHE_DIR|(TORCH|TRITON)_HOME|TORCH_EXTENSIONS_DIR|PYTORCH_VERSION"
    r"|PYTORCH_KERNEL_CACHE_PATH|TORCH_CUDA_ARCH_LIST|TRITON_PTXAS.BLACKWELL_PATH"
    r"|TORCH_NO_COMPILER_WRAPPER"
)
# torch keeps a script for reproducing each graph, which sets the job's variables like this.
_ASSIGNMENT = re.compile(rb"os\.environ\['([^'\n]{1,200})'\] = '(?:(\w{0,5})'\n)?")
# How pickle refers to a tensor's values.
_TENSOR = b"_load_from_bytes"
# A graph's entry has this attribute if its only tensors are literals from the model's code.
ONLY_LITERALS = "torchkiln_saw_only_literals"
_PIECE, _OVERLAP = 1 << 20, 1 << 13
_LARGEST_KEY_RECORD = 64 << 20


def is_plain_setting(name: str, value: str) -> bool:
    """Whether this variable may be recorded: it is one of torch's, and can't hold a secret."""
    if name in _NAME_A_TOOL:
        return True
    is_a_setting = _SETTINGS_NAME.fullmatch(name) and not _SECRETS_NAME.search(name)
    return bool(is_a_setting and _SWITCH_OR_COUNT.fullmatch(value))


def secrets_in(env: Mapping[str, str]) -> list[bytes]:
    """The values of the variables that are named like secrets."""
    return [
        value.encode(errors="surrogateescape")[: _OVERLAP // 2]
        for name, value in env.items()
        if _SECRETS_NAME.search(name) and not _NOT_SEARCHED_FOR.fullmatch(value)
    ]


def pieces_of(file: IO[bytes]) -> Iterator[bytes]:
    """They overlap, so that whatever is searched for lies whole in one of them."""
    end = b""
    while piece := file.read(_PIECE):
        yield end + piece
        end = piece[-_OVERLAP:]


def _sets_a_foreign_variable(piece: bytes) -> bool:
    for found in _ASSIGNMENT.finditer(piece):
        name, short_value = found[1].decode(errors="replace"), found[2]
        is_plain = short_value is not None and is_plain_setting(name, short_value.decode())
        if not (is_plain or name in _NAME_A_TOOL or _OURS.fullmatch(name)):
            return True
    return False


def _records_a_foreign_variable(text: bytes) -> bool:
    try:
        variables = json.loads(text).get("variables", {})
        return not all(is_plain_setting(name, value) for name, value in variables.items())
    except (ValueError, AttributeError, TypeError):
        return True


def is_in(name: str, file: IO[bytes], secrets: list[bytes]) -> bool:
    """Whether this file of a cache holds something confidential."""
    if name.startswith("graphs/"):
        text = file.read(_LARGEST_KEY_RECORD)
        return _records_a_foreign_variable(text) or any(each in text for each in secrets)
    has_tensors = has_only_literals = False
    for piece in pieces_of(file):
        if any(each in piece for each in secrets) or _sets_a_foreign_variable(piece):
            return True
        has_tensors |= _TENSOR in piece
        has_only_literals |= ONLY_LITERALS.encode() in piece
    return has_tensors and not has_only_literals
