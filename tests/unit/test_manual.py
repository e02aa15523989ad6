"""The manual's links lead somewhere."""

import os
import re
import subprocess
from collections import Counter
from urllib.parse import unquote

import pytest
from support import ROOT

FENCED = re.compile(r"^ *(`{3,}).*?^ *\1", re.MULTILINE | re.DOTALL)
CODE_SPAN = re.compile(r"`[^`]*`")
LINK = re.compile(r"\]\(<?([^\s)>]+)|^\[[^\]\n]+\]: +(\S+)", re.MULTILINE)


def tracked(*patterns):
    listing = subprocess.run(["git", "ls-files", "-z", *patterns], cwd=ROOT, capture_output=True)
    if listing.returncode:
        pytest.skip("this is no git checkout")
    paths = (ROOT / os.fsdecode(name) for name in listing.stdout.split(b"\0") if name)
    return [path for path in paths if path.is_file()]


def anchors(text):
    """As GitHub makes them from the headings."""
    seen, found = Counter(), set()
    for heading in re.findall(r"^#+ +(.*\S)", FENCED.sub("", text), re.MULTILINE):
        words = re.sub(r"\]\([^)]*\)", "", heading).lower()
        name = re.sub(r"[^\w -]", "", words).replace(" ", "-")
        found.add(f"{name}-{seen[name]}" if seen[name] else name)
        seen[name] += 1
    return found


def broken_links(page):
    prose = CODE_SPAN.sub("code", FENCED.sub("", page.read_text()))
    for link in (inline or defined for inline, defined in LINK.findall(prose)):
        if re.match(r"[a-z]+:", link):
            continue
        name, _, anchor = unquote(link).partition("#")
        target = page.parent / name if name else page
        has_headings = anchor and target.suffix == ".md"
        if not target.exists() or (has_headings and anchor not in anchors(target.read_text())):
            yield link


def test_every_relative_link_and_anchor_resolves():
    pages = tracked("*.md")
    assert ROOT / "README.md" in pages
    broken = [f"{page.relative_to(ROOT)}: {link}" for page in pages for link in broken_links(page)]
    assert not broken, "\n".join(broken)


def test_a_broken_link_is_found_and_code_is_passed_over(tmp_path):
    (tmp_path / "a.md").write_text("# A `b`'s c-d (e)\n## Twice\n## Twice\n```sh\n# comment\n```\n")
    (page := tmp_path / "page.md").write_text(
        "# Own\n[`a`](a.md#a-bs-c-d-e), [over two\nlines](a.md#twice-1), [own](#own),\n"
        "[folder](.), [far](https://example.org/x), `f[0](x)`\n```\ng[1](y)\n```\n"
        "[1](b.md) [2](a.md#comment) [3](#twice) ![4](c.png)\n\n[5]: d.md\n"
    )
    assert list(broken_links(page)) == ["b.md", "a.md#comment", "#twice", "c.png", "d.md"]
