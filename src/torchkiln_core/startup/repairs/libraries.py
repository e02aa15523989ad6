"""Libraries on LD_LIBRARY_PATH, or in ~/.local's NVIDIA wheels, that shadow the image's.

No entry is removed, so MPI and fabric libraries beside them stay.
"""

from __future__ import annotations

import contextlib
import ctypes
import glob
import os
import sys

from ...host import cpu, elf, probes
from ..foreign_packages import foreign_entries
from ..job import Job

LIBSTDCXX = "libstdc++.so.6"
NCCL = "libnccl.so.2"
# Parts that a library opens later, by name, and that work only with their own release.
OPENED_LATER = ("libcudnn_", "libnvrtc-builtins")
_LOAD_THE_STACK = "import torch, triton"


def preload(job: Job, path: str) -> None:
    """Load the library now, so that later requests for its name get this file.

    Changing LD_LIBRARY_PATH would not do that, since the loader read it when the process started.
    """
    if job.act:
        ctypes.CDLL(path)


def _search_path(job: Job) -> list[str]:
    return job.env.get("LD_LIBRARY_PATH", "").split(":")


def _usual_libstdcxx() -> str | None:
    """The one that torch would load. conda's Python looks in its own folder first."""
    folders = (f"{sys.base_prefix}/lib", cpu.SYSTEM_LIBRARIES, "/usr/lib64", "/usr/lib")
    return next(filter(os.path.exists, (f"{folder}/{LIBSTDCXX}" for folder in folders)), None)


def prefer_our_libstdcxx(job: Job) -> None:
    """Puts the image's libstdc++ before one on LD_LIBRARY_PATH that is too old for its g++."""
    stack, tools = job.packages.stack, job.packages.tools
    named = probes.other_builds(stack.libraries, _search_path(job)).get(LIBSTDCXX)
    theirs = named or (tools.libstdcxx and _usual_libstdcxx())
    if theirs and not elf.mentions(theirs, stack.newest_glibcxx):
        preload(job, stack.libraries[LIBSTDCXX])
        why = f"{theirs} lacks {stack.newest_glibcxx}, which the {tools.place}'s g++ compiles for"
        if named:
            job.settings.prepend("LD_LIBRARY_PATH", f"{tools.first}/libstdc++", why)


def _preload_all(job: Job, names: list[str]) -> None:
    """One of ours may need another, which must not be taken from the shadowing folder."""
    paths = [job.packages.stack.libraries[name] for name in names]
    needed_first = ("libnvJitLink", "libcudart", "libcublasLt", "libcudnn_graph", "libcudnn_ops")
    for path in sorted(paths, key=lambda path: not os.path.basename(path).startswith(needed_first)):
        with contextlib.suppress(OSError):
            preload(job, path)


def prefer_our_cuda(job: Job) -> None:
    """Loads the image's CUDA libraries first if those on LD_LIBRARY_PATH would break torch. Another
    NCCL that works stays, with a warning. No entry is removed.
    """
    # torch looks for its CUDA libraries along sys.path, too.
    wheels = [
        path for e in foreign_entries() for path in glob.glob(f"{glob.escape(e)}/nvidia/*/lib")
    ]
    shadows = probes.other_builds(job.packages.stack.libraries, [*_search_path(job), *wheels])
    shadows.pop(LIBSTDCXX, None)
    if not shadows or not job.packages.are_the_images:
        return

    def take_ours(names: list[str], problem: str) -> None:
        _preload_all(job, names)
        action = "loading" if job.act else "would load"
        job.warn(
            f"{problem}; {action} the {job.packages.tools.place}'s own {', '.join(names)} first"
        )

    def attempt() -> str | None:
        skip = ",".join([*job.skipped, "libraries"])
        env = {**job.env, "TORCHKILN_SKIP": skip}
        result = probes.run([sys.executable, "-c", _LOAD_THE_STACK], env)
        return None if result.ok else result.first_error

    if parts := [name for name in shadows if name.startswith(OPENED_LATER)]:
        take_ours(parts, f"{shadows[parts[0]]} is part of another release")
    rest = {name: path for name, path in shadows.items() if name not in parts}
    if rest and (problem := job.probe(sorted(rest.values()), attempt)):
        # A site's NCCL is there for its network: it goes only if it is the one at fault.
        names = [name for name in rest if name != NCCL or "nccl" in problem.lower()]
        if names:
            take_ours(names, f"torch fails with the libraries beside {rest[names[0]]} ({problem})")
    elif NCCL in rest and job.packages.tools.is_an_images:
        job.warn(f"{rest[NCCL]} is not the NCCL that this image was certified with")
