"""Whether a cached file is whole, as far as its own format can tell."""

from __future__ import annotations

import contextlib
import json
import os
import re
from typing import Callable

from ..host import elf


def _is_json(path: str) -> bool:
    with open(path, "rb") as file:
        json.load(file)
    return True


def _is_header(path: str) -> bool:
    """gcc's precompiled header has no mark at its end, so its size is noted beside it."""
    with open(path + ".size") as file:
        return int(file.read()) == os.path.getsize(path)


def _is_not_empty(path: str) -> bool:
    return os.path.getsize(path) > 0 or path.endswith("__init__.py")


_CHECKS: dict[str, Callable[[str], bool]] = {
    **dict.fromkeys((".so", ".o", ".cubin"), elf.reads_whole),
    **dict.fromkeys((".json", ".best_config"), _is_json),
    **dict.fromkeys((".py", ".cpp", ".h", ".ptx", ".llir", ".ttir", ".ttgir"), _is_not_empty),
    ".gch": _is_header,
}


def is_damaged(path: str) -> bool:
    check = _CHECKS.get(os.path.splitext(path)[1])
    if check is None or not os.path.isfile(path):
        return False
    try:
        return not check(path)
    except (FileNotFoundError, ValueError):
        return True
    except OSError:  # a permission, a limit or the disk: the file itself may be sound
        return False


def note_built(path: str) -> None:
    if path.endswith(".gch") and os.path.exists(path):
        with open(path + ".size", "w") as file:
            file.write(str(os.path.getsize(path)))


def discard(path: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(path)


def is_in_our_cache(path: str) -> bool:
    """Whether `path` lies in a folder that torchkiln made for compiled code: see roots.py."""
    folder = os.path.realpath(os.path.dirname(path))
    return bool(re.search(r"/torchkiln-\d+(\.\d)?/v\d+-[^/]+/", folder + "/"))


def set_aside(path: str) -> None:
    """Get a damaged entry out of torch's way. In a folder of the user's, it is only renamed."""
    if is_in_our_cache(path):
        discard(path)
    else:
        with contextlib.suppress(OSError):
            os.rename(path, f"{path}.{os.urandom(4).hex()}.damaged")


def set_aside_if_damaged(path: str) -> None:
    if is_damaged(path):
        set_aside(path)


def is_cut_short(path: str, content: str | bytes) -> bool:
    """Whether the file holds only a beginning of `content`."""
    wanted = (content.encode() if isinstance(content, str) else content).strip()
    try:
        if os.path.getsize(path) >= len(content.encode() if isinstance(content, str) else content):
            return False
        with open(path, "rb") as file:
            found = file.read().strip()
    except OSError:
        return False
    return found != wanted and wanted.startswith(found)
