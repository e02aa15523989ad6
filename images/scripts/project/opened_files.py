"""Which files a build opens, as the kernel reports it, whatever programs the build runs."""

from __future__ import annotations

import ctypes
import os
import select
import struct
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager

_IN_OPEN, _IN_Q_OVERFLOW = 0x20, 0x4000
_EVENT = struct.Struct("iIII")  # a watch, a mask, a cookie, and the length of the name after it


def _events(data: bytes) -> Iterator[tuple[int, int, str]]:
    while data:
        watch, mask, _, length = _EVENT.unpack_from(data)
        end = _EVENT.size + length
        yield watch, mask, os.fsdecode(data[_EVENT.size : end].rstrip(b"\0"))
        data = data[end:]


def _changed_at(file: str) -> int | None:
    return os.lstat(file).st_ctime_ns if os.path.lexists(file) else None


@contextmanager
def opened_among(files: Collection[str]) -> Iterator[set[str]]:
    """The set is complete after the block. Where the kernel can't tell, it holds all the files."""
    libc = ctypes.CDLL(None)
    queue = libc.inotify_init1(os.O_CLOEXEC)
    folders = {os.path.dirname(file) for file in files}
    watches = {libc.inotify_add_watch(queue, os.fsencode(f), _IN_OPEN): f for f in folders}
    if queue < 0 or -1 in watches:
        print("==> the build's files can't be watched here, so any edit needs a new build")
        yield set(files)
        return
    opened: set[str] = set()
    is_over = threading.Event()

    def collect() -> None:
        while True:
            was_over = is_over.is_set()
            if select.select([queue], [], [], 0.05)[0]:
                for watch, mask, name in _events(os.read(queue, 1 << 14)):
                    if mask & _IN_Q_OVERFLOW:
                        opened.update(files)
                    elif (file := f"{watches[watch]}/{name}") in files:
                        opened.add(file)
            elif was_over:
                return

    before = {file: _changed_at(file) for file in files}
    collector = threading.Thread(target=collect)
    collector.start()
    try:
        yield opened
    finally:
        is_over.set()
        collector.join()
        os.close(queue)
    # A file that was moved, or given a hard link, may have been opened under another name.
    opened.update(file for file in files if _changed_at(file) != before[file])
