"""Reads the commands out of the manual's pages, and the output that a guide promises."""

import re
from typing import NamedTuple

_PARTS = re.compile(r"^ *```(\w*)\n(.*?)^ *```$|^#+ ([^\n]*)", re.MULTILINE | re.DOTALL)


class Block(NamedTuple):
    heading: str  # the last one above it
    commands: str
    promised: list[str]  # the lines of the `text` blocks between it and the next


def blocks_in(page):
    """The `sh` blocks of a page's text, in their order."""
    blocks, heading = [], ""
    for language, text, title in _PARTS.findall(page):
        heading = title or heading
        if language == "sh":
            blocks.append(Block(heading, text, []))
        elif language == "text" and blocks:
            blocks[-1].promised.extend(text.splitlines())
    return blocks


def missing_from(output, promised):
    """The promised lines that the output lacks. `…` is any text, and spaces count as one."""

    def pattern(line):
        return re.compile(".*".join(re.escape(part.strip()) for part in squeezed(line).split("…")))

    def squeezed(line):
        return " ".join(line.split())

    lines = list(map(squeezed, output.splitlines()))
    return [line for line in promised if not any(map(pattern(line).fullmatch, lines))]
