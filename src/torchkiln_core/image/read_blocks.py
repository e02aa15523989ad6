"""Read the blocks that some lists name, so that the job finds them in memory.

Usage: read_blocks.py THREADS LIST... It is a program of its own, since a job's threads would
wait for its interpreter's lock after every read. It imports next to nothing. It ends early if its
standard input is closed.
"""

from __future__ import annotations

import _thread
import os
import stat
import sys

BLOCK = 128 << 10
MOST_BLOCKS = 2  # in one read, so that the job's own reads never wait long behind ours


def pieces(text: str) -> list[tuple[str, int, int]]:
    """Each with its file, first block and count. A file that is only looked up has a count of 0."""
    found = []
    for line in text.split("\n"):
        path, _, ranges = line.partition("\t")
        if path.startswith(("/opt/", "/usr/", sys.base_prefix)) and "/../" not in path:
            if not ranges:
                found.append((path, 0, 0))
            for first, _, last in (each.partition("-") for each in ranges.split()):
                if first.isdecimal() and last.isdecimal() and int(last) < 1 << 16:
                    starts = range(int(first), int(last) + 1, MOST_BLOCKS)
                    found += [(path, s, min(MOST_BLOCKS, int(last) + 1 - s)) for s in starts]
    return found


def _read(path: str, first: int, count: int) -> None:
    if stat.S_ISREG(os.stat(path).st_mode) and count:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.pread(descriptor, count * BLOCK, first * BLOCK)
        finally:
            os.close(descriptor)


def _end_with_the_job() -> None:
    os.read(0, 1)
    os._exit(0)


def main(threads: int, lists: list[str]) -> None:
    _thread.start_new_thread(_end_with_the_job, ())
    todo: dict[tuple[str, int, int], None] = {}
    for name in lists:
        with open(name, errors="replace") as file:
            todo.update(dict.fromkeys(pieces(file.read())))
    queue = iter(list(todo))

    def work(running: _thread.LockType) -> None:
        for piece in queue:
            try:
                _read(*piece)
            except (OSError, ValueError):  # a list may be of another image
                continue
        running.release()

    locks = [_thread.allocate_lock() for _ in range(threads)]
    for lock in locks:
        lock.acquire()
        _thread.start_new_thread(work, (lock,))
    for lock in locks:
        lock.acquire()


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])
