"""Whether what was built from a project's folder is still what a new build would give.

A build is watched, so the files that it read are known. The files that it looked for and did not
find are not known, so a file that comes or goes is judged by `Inputs.may_look_for`.

Files are named by their paths in the image. `tops` says where each of the image's folders of code
really is: in a build's context, in the user's own folder, or at that very path.
"""

from __future__ import annotations

import hashlib
import itertools
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

MOST_NEW_FILES = 2000  # that are looked at in a new folder, which may well hold a data set
_DIRECTIVE = re.compile(rb"^[ \t]*#[ \t]*(define \w|include[ _]|pragma |ifn?def )", re.MULTILINE)
_NEVER_READ = re.compile(r"\..*|.*~|__pycache__|.*\.egg-info")


@dataclass(frozen=True)
class Build:
    """One package's build from a folder."""

    name: str
    folder: str
    editable: bool
    read: dict[str, str]  # each file's digest
    present: list[str]  # all the files that it could have read
    made: list[str]  # the files that it wrote among them
    imports: list[str]  # the top-level modules that hold what it made or installed


def is_below(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder + "/")


def locate(path: str, tops: Mapping[str, str]) -> str:
    for top, place in tops.items():
        if is_below(path, top):
            return place + path[len(top) :]
    return path


def _content(file: str, most: int = -1) -> bytes:
    if not os.path.isfile(file):  # opening a pipe would wait for ever
        return b""
    try:
        with open(file, "rb") as opened:
            return opened.read(most)
    except OSError:
        return b""


def digest(file: str, skipped_lines: Collection[int] = ()) -> str:
    """`skipped_lines` held a secret, so that the image's copy differs there from the original."""
    if os.path.islink(file):
        return "-> " + os.readlink(file)
    if not os.path.isfile(file):
        return "missing"
    content = _content(file)
    if skipped_lines:
        lines = enumerate(content.split(b"\n"))
        content = b"\n".join(line for number, line in lines if number not in skipped_lines)
    return hashlib.sha256(content).hexdigest()[:32]


def files_below(folder: str) -> Iterator[str]:
    """Links count as files."""
    for here, folders, names in os.walk(folder):
        links = [name for name in folders if os.path.islink(f"{here}/{name}")]
        yield from (f"{here}/{name}" for name in (*names, *links))


def files_in(tops: Mapping[str, str]) -> set[str]:
    return {top + file[len(place) :] for top, place in tops.items() for file in files_below(place)}


def is_description(path: str) -> bool:
    """A build reads these for the package's metadata, and not for its code."""
    return os.path.basename(path).upper().startswith(("README", "LICENSE", "LICENCE", "NOTICE"))


class Inputs:
    """The files that a build in `folder` read, as they are now."""

    def __init__(self, folder: str, read: Iterable[str], tops: Mapping[str, str]) -> None:
        self._folder, self._tops = folder, tops
        self._read = [path for path in read if not is_description(path)]

    @cached_property
    def _text(self) -> bytes:
        return b"\n".join(_content(locate(path, self._tops)) for path in self._read)

    @cached_property
    def _scripts(self) -> bytes:
        """pyproject.toml is left out, since linters' settings there name Python files."""
        names = (".py", ".pyx", ".txt", ".cmake", "meson.build", "Makefile", ".sh")
        paths = [path for path in self._read if path.endswith(names)]
        return b"\n".join(_content(locate(path, self._tops)) for path in paths)

    @cached_property
    def _source_folders(self) -> set[str]:
        """The subfolders from which it read something other than Python."""
        folders = {os.path.dirname(path) for path in self._read if not path.endswith(".py")}
        return folders - {self._folder, *self._tops}

    def _in_sources(self, path: str) -> bool:
        """A package's folder with a C file in it does not make its subfolders count."""
        return any(
            os.path.dirname(path) == folder
            or (is_below(path, folder) and not self._is_package(folder))
            for folder in self._source_folders
        )

    def _is_package(self, folder: str) -> bool:
        return os.path.exists(locate(f"{folder}/__init__.py", self._tops))

    def may_look_for(self, path: str) -> bool:
        """Whether a build could notice that this file has come or gone."""
        name = os.fsencode(os.path.basename(path))
        stem, suffix = os.path.splitext(name)
        patterns = [b"*" + suffix, b'"%s"' % suffix, b"'%s'" % suffix] if suffix else []
        if suffix == b".py":
            beside = os.path.dirname(path)
            is_among_read = any(os.path.dirname(each) == beside for each in self._read)
            if is_among_read and beside != self._folder and any(p in self._text for p in patterns):
                return True
            if name == b"__init__.py":
                return False
            named = rb"\b(import [\w, ]*|from +)\b%s\b|\b%s\b" % (re.escape(stem), re.escape(name))
            return name == b"setup.py" or bool(re.search(named, self._scripts))
        if self._in_sources(path) or self._is_named(name) or name == b"setup.cfg":
            return True
        # A job's results are often .txt files, and so are CMakeLists.txt and requirements.txt.
        suffixes = {os.fsencode(os.path.splitext(each)[1]) for each in self._read} - {b".txt"}
        if suffix in suffixes and any(pattern in self._scripts for pattern in patterns):
            return True
        # A header of any name may take the place of one of the system's.
        return bool(self._read and _DIRECTIVE.search(_content(locate(path, self._tops), 1 << 14)))

    def new_files(self, present: Collection[str]) -> Iterator[str]:
        """Those that a build may look for. Folders of data and results are not searched."""
        folders = {os.path.dirname(path) for path in present}
        for folder in list(folders):
            while folder not in self._tops and folder != "/":
                folders.add(folder := os.path.dirname(folder))
        for folder in sorted(folders):
            if is_below(folder, self._folder) or self._in_sources(f"{folder}/"):
                found = self._unknown_in(folder, folders)
                yield from (p for p in found if p not in present and self.may_look_for(p))

    def _unknown_in(self, folder: str, known: Collection[str]) -> Iterator[str]:
        place = locate(folder, self._tops)
        for name in sorted(os.listdir(place)) if os.access(place, os.R_OK | os.X_OK) else ():
            path, file = f"{folder}/{name}", f"{place}/{name}"
            if _NEVER_READ.fullmatch(name) or path in known:
                continue
            if os.path.islink(file) or not os.path.isdir(file):
                yield path
            elif name in ("build", "dist"):  # builds write there
                continue
            elif self._in_sources(path) or self._is_named(os.fsencode(name)):
                below = itertools.islice(files_below(file), MOST_NEW_FILES)
                yield from (path + each[len(file) :] for each in below if "__pycache__" not in each)

    def _is_named(self, name: bytes) -> bool:
        """Whether what was read has it as a path. Without a suffix it may be an ordinary word."""
        if name not in self._text:
            return False
        word = re.escape(name)
        if b"." in name:
            return bool(re.search(rb"(?<![\w.-])%s(?![\w.-])" % word, self._text))
        in_cmake = re.search(rb"[(\s]%s[)/]" % word, self._scripts)
        return bool(in_cmake or re.search(rb"""(["'</]|-I)%s["'>/\s]""" % word, self._text))


def is_current(build: Build, tops: Mapping[str, str]) -> bool:
    """Whether building again from these copies of the code would give the same. In doubt, no."""
    if any(digest(locate(path, tops)) != was for path, was in build.read.items()):
        return False
    inputs = Inputs(build.folder, build.read, tops)
    used = [top for top in tops if any(is_below(p, top) for p in (build.folder, *build.read))]
    for path in files_in(tops).symmetric_difference(build.present):
        if not any(is_below(path, top) for top in used):
            continue
        is_own = is_below(path, build.folder)
        if is_own and (not build.editable or _may_be_a_new_package(path, build.folder)):
            return False
        if (build.imports and not path.endswith(".py")) or inputs.may_look_for(path):
            return False
    return True


def _may_be_a_new_package(path: str, folder: str) -> bool:
    parts = path[len(folder) + 1 :].split("/")
    return parts[-1] == "__init__.py" and len(parts) <= 3


@dataclass(frozen=True)
class Watch:
    """What must hold in the user's own folders for a package's built modules to be right."""

    name: str
    folder: str
    imports: list[str]
    digests: dict[str, str]
    skipped_lines: dict[str, list[int]]
    needed: list[str]  # files that it did not read, but may have looked for
    present: list[str]  # with the files that a build may look for, but that the image leaves out

    def first_change(self, tops: Mapping[str, str], made: Sequence[str] = ()) -> str | None:
        """`made` are the files that a build wrote: the image has its own in their place."""
        for path, was in self.digests.items():
            file = locate(path, tops)
            is_the_images = path in made and os.path.islink(file)
            if not is_the_images and digest(file, self.skipped_lines.get(path, ())) != was:
                return path
        for path in self.needed:
            if not os.path.lexists(locate(path, tops)):
                return path
        inputs = Inputs(self.folder, self.digests, tops)
        return next(inputs.new_files({*self.present, *made}), None)
