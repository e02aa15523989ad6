"""Remove what no user needs, and replace second copies of large files by links."""

import filecmp
import os
import shutil
import sys
import sysconfig
from pathlib import Path

PREFIX = Path(sys.prefix)
SITE = Path(sysconfig.get_paths()["purelib"])

UNUSED = (
    # conda's own linker, which setuptools would prefer: it can't find the system's libraries.
    (PREFIX, "compiler_compat/ld"),
    (PREFIX, "bin/*-conda*-ld"),
    (PREFIX, "*-conda*-linux-gnu"),
    (PREFIX, "share/man"),
    (PREFIX, "share/info"),
    (PREFIX, "man"),
    # Left over from building Triton's profiler, which loads the shared ones.
    (SITE, "triton/backends/nvidia/lib/cupti*/*.a"),
    # conda-forge's CUDA 11 is one package. Nothing of torch's loads these parts.
    (PREFIX, "lib/libnpp*"),
    (PREFIX, "lib/libcusolverMg*"),
    # MKL for clusters, which needs an MPI that is not here.
    (PREFIX, "lib/libmkl_blacs*"),
    (PREFIX, "lib/libmkl_scalapack*"),
)


def remove_unused() -> None:
    for root, pattern in UNUSED:
        for path in list(root.glob(pattern)):
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink()


def link_copies() -> None:
    """Wheels can't hold links, so some hold a file three times. nvidia/ sorts first, and stays."""
    kept: dict[int, list[Path]] = {}
    for path in sorted(SITE.rglob("*")):
        if path.is_symlink() or not path.is_file() or (size := path.stat().st_size) < 1 << 20:
            continue
        same = (other for other in kept.get(size, []) if filecmp.cmp(path, other, shallow=False))
        if original := next(same, None):
            path.unlink()
            path.symlink_to(os.path.relpath(original, path.parent))
        else:
            kept.setdefault(size, []).append(path)


if __name__ == "__main__":
    remove_unused()
    link_copies()
