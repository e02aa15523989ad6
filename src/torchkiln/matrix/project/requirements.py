"""Requirements files, as people save them. uv reads their meaning; we need their lines."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from torchkiln_core.util.errors import KilnError
from torchkiln_core.util.files import real

_INCLUDE = re.compile(r"\s*(-[rc]\s*|--(?:requirement|constraint)[=\s]+)(.+?)(?:\s+#.*)?\s*")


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
    included: dict[int, tuple[str, "RequirementsFile"]]  # by a line's index: its option, and file

    def files(self) -> Iterator["RequirementsFile"]:
        yield self
        for _, each in self.included.values():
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
            self.included[index][1].flattened() if index in self.included else f"{line}\n"
            for index, line in enumerate(self.lines)
        )
        return "".join(parts)

    def copy_into(self, folder: Path, copies: dict[Path, Path]) -> Path:
        """Write it as plain UTF-8, line for line. `copies` gets the original of each new file."""
        copies[copy := folder / f"requirements-{len(copies)}.txt"] = self.path
        lines = list(self.lines)
        for index, (option, each) in self.included.items():
            lines[index] = f"{option} {each.copy_into(folder, copies)}"
        copy.write_text("\n".join(lines) + "\n", encoding="utf-8")
        return copy


def read_requirements(path: Path, parents: Sequence[Path] = ()) -> RequirementsFile:
    if real(path) in parents:
        raise KilnError(f"{path} includes itself", "Remove that `-r` line.")
    lines, included = read_text(path).removesuffix("\n").split("\n"), {}
    for index, line in enumerate(lines):
        if (found := _INCLUDE.fullmatch(line)) and "://" not in found[2]:
            if not (named := path.parent / found[2].strip("'\"")).exists():
                raise KilnError(f"{path}:{index + 1}: {named} does not exist", "Correct that line.")
            option = "-c" if found[1].lstrip("-").startswith("c") else "-r"
            included[index] = option, read_requirements(named, [*parents, real(path)])
    return RequirementsFile(path, lines, included)
