"""Sort the files into the folders of /layers, each of which becomes one layer of the image.

Usage: split_layers.py BEFORE, a file that lists the paths which were there before the stack.
Every file gets one fixed time, so that the same packages give the same layer on any machine.
"""

import os
import re
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from precompile import EPOCH

LAYERS = "/layers"
# The first pattern that is found in a path names its layer. The Dockerfile gives their order.
# Each has a wheel's folder, and then the names of conda-forge's libraries.
PATTERNS = {
    "cudnn": r"/site-packages/nvidia/(cudnn|nccl|nvshmem)/|^/opt/python/lib/lib(cudnn|nccl)",
    "cublas": r"/site-packages/((nvidia/)?cusparselt/|nvidia/.*blas)|^/opt/python/lib/libcublas",
    "cuda": r"/site-packages/nvidia/|^/opt/python/lib/lib(cu(dart|fft|rand|solver|sparse)|nv)",
    "torch": r"/site-packages/(torch|torchgen|functorch)/|^/opt/python/lib/lib(torch|c10)",
    "triton": r"/site-packages/triton/",
    "python": "",
}
# ldconfig's files hold inode numbers, which differ in each build. The last step runs it again.
LDCONFIG = {"/etc/ld.so.cache", "/var/cache/ldconfig"}
NOT_OURS = {LAYERS, "/dev", "/proc", "/run", "/sys", "/tmp", *LDCONFIG}


def layer_of(path: str) -> str:
    return next(name for name, pattern in PATTERNS.items() if re.search(pattern, path))


def leaves(folder: str) -> Iterator[str]:
    """Files, links and empty folders."""
    entries = list(os.scandir(folder))
    if not entries:
        yield folder
    for entry in entries:
        if entry.path not in NOT_OURS:
            yield from leaves(entry.path) if entry.is_dir(follow_symlinks=False) else [entry.path]


def main(listing: Path) -> None:
    before, began = set(listing.read_text().splitlines()), listing.stat().st_mtime_ns

    def is_ours(path: str) -> bool:
        """A user's own base may have had a file of that name, such as /usr/local/bin/python."""
        is_replaced = not os.path.isdir(path) and os.lstat(path).st_ctime_ns > began
        return path not in before or is_replaced

    for name in PATTERNS:
        os.mkdir(f"{LAYERS}/{name}")
    for path in list(filter(is_ours, leaves("/"))):
        new = f"{LAYERS}/{layer_of(path)}{path}"
        os.makedirs(os.path.dirname(new), exist_ok=True)
        shutil.move(path, new)
    for folder, folders, files in os.walk(LAYERS):
        for name in (*folders, *files):
            os.utime(f"{folder}/{name}", (EPOCH, EPOCH), follow_symlinks=False)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
