"""A summary as one self-contained HTML page, or as Markdown."""

import re
from collections.abc import Mapping
from typing import Any

import jinja2


def _as_markdown_text(value: object) -> str:
    return re.sub(
        r"([\\`*\[\]<>|&~$@]|(?<!\w)_|(?<=\w):(?=//))", r"\\\1", " ".join(str(value).split())
    )


def render(summary: Mapping[str, Any], *, html: bool) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("torchkiln.report", "."),
        autoescape=html,
        finalize=None if html else _as_markdown_text,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    return environment.get_template("page.html.j2" if html else "page.md.j2").render(summary)
