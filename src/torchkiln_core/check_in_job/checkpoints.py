"""Stop the script before it replaces a checkpoint, which after a few steps would be a bad one."""

from __future__ import annotations

import functools
import os
import re
import sys
import time
from typing import Any, Callable

import torch

_CHECKPOINT = re.compile(
    r"\.(pt|pth|ckpt|safetensors|bin|pkl|pickle|npz|distcp|gguf|onnx|tar)$|checkpoint|ckpt",
    re.IGNORECASE,
)
_CACHES = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")
# Python's audit events that can destroy a file, and which of their arguments names it.
_DESTROYS = {"open": 0, "os.rename": 1, "os.remove": 0, "os.truncate": 0, "shutil.rmtree": 0}


class Guard:
    def __init__(self, stop: Callable[[str], object]) -> None:
        self._stop, self._started = stop, time.time()
        torch.save = self._guarding(torch.save, "f")
        sys.addaudithook(self._hear)

    def _look_at(self, path: object) -> None:
        if not isinstance(path, (str, bytes, os.PathLike)):
            return
        name = os.path.abspath(os.fsdecode(path))
        is_compiled_code = name.startswith(tuple(filter(None, map(os.environ.get, _CACHES))))
        if os.path.exists(name) and not is_compiled_code:
            found = os.stat(name)
            if found.st_size and found.st_mtime < self._started:
                self._stop(f"before it could replace {name}")

    def _hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _DESTROYS or (event == "open" and not arguments[2] & os.O_TRUNC):
            return
        if _CHECKPOINT.search(str(path := arguments[_DESTROYS[event]])):
            self._look_at(path)

    def _guarding(self, save: Callable[..., Any], keyword: str) -> Callable[..., Any]:
        @functools.wraps(save)
        def guarded(*args: Any, **kwargs: Any) -> Any:
            self._look_at(args[1] if len(args) > 1 else kwargs.get(keyword))
            return save(*args, **kwargs)

        return guarded

    def cover_safetensors(self) -> None:
        """It writes from native code, as torch does, so Python announces nothing."""
        module: Any = sys.modules.get("safetensors.torch")
        if (save := getattr(module, "serialize_file", None)) and not hasattr(save, "__wrapped__"):
            module.serialize_file = self._guarding(save, "filename")
