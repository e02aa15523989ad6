"""Finished extensions, by what they were built from. Unlike a build folder, one serves any user.

built/KEY/ holds one library for each set of headers that was seen, and a list of those headers.
KEY stands for ninja's commands and the sources' text, wherever the build and the job's folder lie.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import re
import shutil
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..image import layout
from ..util.files import sha256_of, staged
from . import extension_sources, integrity

# Compilers read these, and build.ninja does not show them.
_VARIABLES = re.compile(r"CPATH|\w+_INCLUDE_PATH|LIBRARY_PATH|LD_RUN_PATH|NVCC_\w+")
_FOR_THIS_GPU = re.compile(r"-(arch|-gpu-architecture)[= ]native")


def can_be_kept(script: str, libraries: Sequence[str]) -> bool:
    """Whether the library that this build.ninja makes may serve later builds.

    It may not if it links anything from outside the folders `libraries`, which could change unseen,
    or if it is built only for this machine's GPU.
    """
    words = " ".join(re.findall(r"(?m)^\w*(?:ldflags|dlink_post_cflags) = (.*)", script)).split()
    paths = [word.removeprefix("-L") for word in words if word[:2] == "-L" or word[0] != "-"]
    paths += re.findall(r"[^\s,]+\.[ao]\b", " ".join(w for w in words if w.startswith("-Wl,")))
    is_ours = all(path.startswith(tuple(libraries)) for path in paths)
    return is_ours and not _FOR_THIS_GPU.search(script)


class Build:
    """One build of an extension, and its place among the finished ones.

    Raises OSError if the folder's build.ninja or one of its sources can't be read.
    """

    def __init__(self, folder: str, live: str, torch: str) -> None:
        self._folder, self._torch = os.path.abspath(folder), torch
        self._started = time.time_ns()
        self._places = {"<build>/": f"{self._folder}/", "<work>/": f"{os.getcwd()}/"}
        script = Path(folder, "build.ninja").read_text(errors="replace")
        named = re.findall(r"(?m)^build .*?[^$]: \w*compile (.*)$", script)
        self._sources = [re.sub(r"\$(.)", r"\1", each) for each in named]
        hashes = [sha256_of(os.path.join(folder, source)) for source in self._sources]
        # Any other path, as in -D or an rpath, ends up in the library, and so stays in the key.
        commands = re.sub(r"(?m)^build .*|-I\S+", lambda m: self._anywhere(f"{m[0]}/"), script)
        variables = sorted(each for each in os.environ.items() if _VARIABLES.fullmatch(each[0]))
        self.key = hashlib.sha256(repr((commands, hashes, variables)).encode()).hexdigest()[:32]
        self._kept = Path(live, "built", self.key)
        default = re.search(r"(?m)^default (\S+\.so)$", script)
        ours = (torch, f"{sys.base_prefix}/", "/usr/local/cuda", "/usr/lib", layout.KILN)
        is_kept = default and can_be_kept(f"{script}{variables}", ours)
        self._library = Path(folder, default[1]) if default and is_kept else None

    def _anywhere(self, text: str) -> str:
        """The text with placeholders for the build folder and the working folder."""
        for name, path in self._places.items():
            text = text.replace(path, name) if path != "//" else text
        return text

    def _here(self, path: str) -> str:
        """The reverse of `_anywhere`, for one path."""
        for name, place in self._places.items():
            path = path.replace(name, place)
        return os.path.join(self._folder, path)

    def _fits(self, headers: Mapping[str, str]) -> bool:
        return all(sha256_of(self._here(path)) == known for path, known in headers.items())

    def take(self) -> bool:
        """Put a library that was built from these very files into the build folder."""
        for listing in self._kept.glob("*.json") if self._library else ():
            with contextlib.suppress(OSError, ValueError):
                kept = listing.with_suffix(".so")
                if self._fits(json.loads(listing.read_text())) and not integrity.is_damaged(
                    str(kept)
                ):
                    self._put(kept)
                    return True
        return False

    def _put(self, kept: Path) -> None:
        assert self._library
        if not (self._library.exists() and sha256_of(self._library) == sha256_of(kept)):
            with staged(self._library) as new:
                shutil.copyfile(kept, new)
                new.chmod(0o755)
                os.utime(new, (1, 1))  # ninja's own objects may be of other sources: it links anew

    def keep(self) -> None:
        """Keep the library that was just built.

        It is not kept if a source's headers are unknown, or if a file was edited during the build.
        """
        objects = extension_sources.of_objects(self._folder, self._torch)
        files = {self._anywhere(p): h for each in objects.values() for p, h in each.items()}
        changed = (os.stat(self._here(path)).st_ctime_ns for path in files)
        is_known = len(objects) >= len(self._sources) and max(changed, default=0) < self._started
        if self._library and is_known:
            listing = json.dumps(files, sort_keys=True)
            stem = self._kept / hashlib.sha256(listing.encode()).hexdigest()[:16]
            with staged(stem.with_suffix(".so")) as new:
                shutil.copyfile(self._library, new)
            with staged(stem.with_suffix(".json")) as new:
                new.write_text(listing)
