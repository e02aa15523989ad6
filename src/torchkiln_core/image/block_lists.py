"""Which blocks of the image a job reads, so that the next one can have them read ahead.

A list has a line for each file: its path, a tab, and ranges of blocks such as `0-3 7-7`. The image
has one for importing torch. A job that compiles adds its own to its cache, and so to snapshots.
"""

from __future__ import annotations

import contextlib
import os
import sys
import zlib
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from ..util.files import write_atomically
from . import layout

BLOCK = 128 << 10  # squashfs unpacks this much for any read
FOLDER = "reads"
MOST_LISTS = 8  # one script may run several models; what lists have in common is read once
_ROUGH_BLOCKS = 100
Blocks = Mapping[str, Collection[int]]  # by file; one with none is only looked up


def _is_in_image(path: str) -> bool:
    return path.startswith((f"{sys.base_prefix}/", "/usr/lib/", "/usr/local/cuda", layout.KILN))


def text_of(blocks: Blocks) -> str:
    lines = []
    for path, numbers in blocks.items():
        ranges: list[list[int]] = []
        for number in sorted(set(numbers)):
            if ranges and ranges[-1][1] == number - 1:
                ranges[-1][1] = number
            else:
                ranges.append([number, number])
        lines.append(f"{path}\t{' '.join(f'{first}-{last}' for first, last in ranges)}\n")
    return "".join(lines)


def of_modules() -> dict[str, range]:
    """The blocks of the modules that are loaded, in the order of their import.

    Python reads a module's bytecode, but only looks up the time of its source.
    """
    blocks = {}
    for module in list(sys.modules.values()):
        with contextlib.suppress(AttributeError, KeyError, TypeError, OSError):
            names = object.__getattribute__(module, "__dict__")  # a lazy module stays lazy
            if _is_in_image(source := names["__file__"]) and (code := names["__cached__"]):
                blocks[source] = range(0)
                blocks[code] = range(os.path.getsize(code) // BLOCK + 1)
    return blocks


def mappings() -> Iterator[tuple[str, int, int, int]]:
    """Each mapped part of a file of the image: its path, start and end, and offset in the file."""
    for line in Path("/proc/self/maps").read_text(errors="replace").splitlines():
        addresses, _, offset, _, _, *path = line.split(maxsplit=5)
        if path and _is_in_image(path[0]):
            start, end = (int(each, 16) for each in addresses.split("-"))
            yield path[0], start, end, int(offset, 16)


def _of_libraries() -> dict[str, set[int]]:
    """The pages that this very process has touched. `mincore` would count every other's too.

    In the order of loading: Linux maps each new library below the earlier ones.
    """
    blocks: dict[str, set[int]] = {}
    page = os.sysconf("SC_PAGE_SIZE")
    with contextlib.suppress(OSError), open("/proc/self/pagemap", "rb", buffering=0) as table:
        for path, start, end, offset in reversed(list(mappings())):
            # Eight bytes a page, whose highest bit says that it is present.
            flags = os.pread(table.fileno(), (end - start) // page * 8, start // page * 8)[7::8]
            touched = ((offset + n * page) // BLOCK for n, flag in enumerate(flags) if flag >= 128)
            blocks.setdefault(path, set()).update(touched)
    return blocks


def key() -> str:
    """The name under which this job's list is kept. Jobs of one script read much the same."""
    script = os.path.basename(sys.argv[0]) if sys.argv else ""
    return f"script-{zlib.crc32(os.fsencode(script)):08x}"


def record(live: Path) -> str:
    """Keep this process's list in the live cache, and return its name there."""
    blocks: Blocks = {**of_modules(), **_of_libraries()}  # the GPU's libraries are needed last
    # Named by its rough size, so that like jobs do not add a list each. It counts blocks and not
    # files, since the first steps read more of the same libraries after a first list was kept.
    name = f"{FOLDER}/{key()}/{sum(map(len, blocks.values())) // _ROUGH_BLOCKS}.txt"
    if not (live / name).exists():
        write_atomically(live / name, text_of(blocks))
    return name


def lists_in(live: Path) -> list[Path]:
    """The newest lists of this script, or else those of any script.

    A script that warms the cache often has another name than the job that it prepares for.
    """
    found = list(live.glob(f"{FOLDER}/{key()}/*.txt")) or list(live.glob(f"{FOLDER}/*/*.txt"))
    return sorted(found, key=os.path.getmtime, reverse=True)[:MOST_LISTS]
