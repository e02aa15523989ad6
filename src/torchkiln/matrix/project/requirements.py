"""Requirements files, as people save them. uv reads their meaning; we need their lines."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from torchkiln_core.util.errors import KilnError
from torchkiln_core.util.files import real

_INCLUDE = re.compile(r"\s*(?:-[rc]\s*|--(?:requirement|constraint)[=\s]+)(.+?)(?:\s+#.*)?\s*")


def read_text(path: Path) -> str:
    """PowerShell's `pip freeze >` writes UTF-16, which pip and uv accept."""
    return path.read_text(json.detect_encoding(path.read_bytes()), errors="replace")


@dataclass(frozen=True)
class Line:
    path: Path
    number: int
    text: str  # without its comment, hashes and continuation


@dataclass(frozen=True)
class RequirementsFile:
    path: Path
    lines: Sequence[str]
    included: dict[int, "RequirementsFile"]  # by the index of the line that names it

    def files(self) -> Iterator["RequirementsFile"]:
        yield self
        for each in self.included.values():
            yield from each.files()

    def statements(self) -> Iterator[Line]:
        """Of this file, and of those that it includes."""
        for file in self.files():
            for index, line in enumerate(file.lines):
                text = re.sub(r"(^|\s)(#.*|--hash[=\s]\S+|\\$)", "", line).strip()
                if text and index not in file.included:
                    yield Line(file.path, index + 1, text)

    def flattened(self) -> str:
        parts = (
            self.included[index].flattened() if index in self.included else f"{line}\n"
            for index, line in enumerate(self.lines)
        )
        return "".join(parts)


def read_requirements(path: Path, parents: Sequence[Path] = ()) -> RequirementsFile:
    if real(path) in parents:
        raise KilnError(f"{path} includes itself", "Remove that `-r` line.")
    lines, included = read_text(path).removesuffix("\n").split("\n"), {}
    for index, line in enumerate(lines):
        if (found := _INCLUDE.fullmatch(line)) and "://" not in found[1]:
            if not (named := path.parent / found[1].strip("'\"")).exists():
                raise KilnError(f"{path}:{index + 1}: {named} does not exist", "Correct that line.")
            included[index] = read_requirements(named, [*parents, real(path)])
    return RequirementsFile(path, lines, included)
