"""The few pieces of Markdown that the pages are made of."""

import re
import textwrap
from collections.abc import Iterable, Sequence

WIDTH = 100
_CODE = re.compile(r"(`[^`]*`)")


def code(*names: str) -> str:
    return ", ".join(f"`{name}`" for name in names)


def plain(text: str) -> str:
    """Text that was written for a terminal: flags and variables become code, the rest literal."""

    def marked(part: str) -> str:
        escaped = re.sub(r"[~*<$]", r"\\\g<0>", part)
        return re.sub(r"(?<![\w$-])(--[a-z][\w=-]*|[A-Z]+_[A-Z_]+\b)", r"`\1`", escaped)

    return "".join(part if _CODE.fullmatch(part) else marked(part) for part in _CODE.split(text))


def paragraph(text: str) -> str:
    return textwrap.fill(
        " ".join(text.split()), WIDTH, break_long_words=False, break_on_hyphens=False
    )


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(cells: Sequence[str]) -> str:
        return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"

    return "\n".join([line(header), "|---" * len(header) + "|", *map(line, rows)])


def document(title: str, source: str, *blocks: str) -> str:
    notice = f"<!-- Do not edit. `nox -s docs` writes this page from {source}. -->"
    return "\n\n".join([f"# {title}", notice, *filter(None, blocks)]) + "\n"
