"""Libraries on LD_LIBRARY_PATH, or in ~/.local's NVIDIA wheels, that shadow the image's.

No entry is removed, so MPI and fabric libraries beside them stay.
"""

from __future__ import annotations

import contextlib
import glob
import os
import sys

from ... import elf, layout, probes
from .. import foreign_entries
from ..session import Session

LIBSTDCXX = "libstdc++.so.6"
NCCL = "libnccl.so.2"
# Parts that a library opens later, by name, and that work only with their own release.
OPENED_LATER = ("libcudnn_", "libnvrtc-builtins")
_LOAD_THE_STACK = "import torch, triton"


def _search_path(session: Session) -> list[str]:
    return session.env.get("LD_LIBRARY_PATH", "").split(":")


def prefer_our_libstdcxx(session: Session) -> None:
    theirs = probes.other_builds(session.stack.libraries, _search_path(session)).get(LIBSTDCXX)
    needed = session.stack.newest_glibcxx
    if theirs and not elf.mentions(theirs, needed):
        session.preload(session.stack.libraries[LIBSTDCXX])
        why = f"{theirs} lacks {needed}, which the image's g++ compiles for"
        session.prepend("LD_LIBRARY_PATH", f"{layout.FIRST}/libstdc++", why)


def _preload_all(session: Session, names: list[str]) -> None:
    """One of ours may need another, which must not be taken from the shadowing folder."""
    paths = [session.stack.libraries[name] for name in names]
    needed_first = ("libnvJitLink", "libcudart", "libcublasLt", "libcudnn_graph", "libcudnn_ops")
    for path in sorted(paths, key=lambda path: not os.path.basename(path).startswith(needed_first)):
        with contextlib.suppress(OSError):
            session.preload(path)


def prefer_our_cuda(session: Session) -> None:
    # torch looks for its CUDA libraries along sys.path, too.
    wheels = [
        path for e in foreign_entries() for path in glob.glob(f"{glob.escape(e)}/nvidia/*/lib")
    ]
    shadows = probes.other_builds(session.stack.libraries, [*_search_path(session), *wheels])
    shadows.pop(LIBSTDCXX, None)
    if not shadows or not session.stack_is_ours:
        return

    def take_ours(names: list[str], problem: str) -> None:
        _preload_all(session, names)
        action = "loading" if session.act else "would load"
        session.warn(f"{problem}; {action} the image's own {', '.join(names)} first")

    def attempt() -> str | None:
        skip = ",".join([*session.skipped, "libraries"])
        ok, said = session.run([sys.executable, "-c", _LOAD_THE_STACK], TORCHKILN_SKIP=skip)
        return None if ok else said

    if parts := [name for name in shadows if name.startswith(OPENED_LATER)]:
        take_ours(parts, f"{shadows[parts[0]]} is part of another release")
    rest = {name: path for name, path in shadows.items() if name not in parts}
    if rest and (problem := session.probe(sorted(rest.values()), attempt)):
        # A site's NCCL is there for its network: it goes only if it is the one at fault.
        names = [name for name in rest if name != NCCL or "nccl" in problem.lower()]
        if names:
            take_ours(names, f"torch fails with the libraries beside {rest[names[0]]} ({problem})")
    elif NCCL in rest:
        session.warn(f"{rest[NCCL]} is not the NCCL that this image was certified with")
