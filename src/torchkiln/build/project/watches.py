"""What the image is to check before it imports a module that was built from the user's folders."""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

from torchkiln.build.project.selection import Selection
from torchkiln.build.project.sources import Sources
from torchkiln_core.image import layout
from torchkiln_core.image.build_inputs import (
    Build,
    Inputs,
    Watch,
    digest,
    is_below,
    is_description,
    locate,
)


def modules_of(tree: Selection) -> set[str]:
    """The top-level modules that a package's folder may offer."""
    names = set()
    for name in tree.files:
        first, *rest = name.removeprefix("src/").removeprefix("python/").split("/")
        if name.endswith(".py"):
            names.add(first if rest else first.removesuffix(".py"))
    return names - {"setup", "conftest", "tests", "test", "docs", "examples", "scripts"}


def can_run_live(build: Build) -> bool:
    """Whether `run` may put the user's folder in place of the image's copy of an outside package.

    That hides what its build made there, and only modules are then still found.
    """
    return build.editable and all(re.search(r"(\.py|\.cpython-.*\.so)$", p) for p in build.made)


def _differing_lines(original: str, copy: str) -> list[int]:
    pairs = zip(*(Path(file).read_bytes().split(b"\n") for file in (original, copy)), strict=False)
    return [number for number, (one, other) in enumerate(pairs) if one != other]


def _watch(
    build: Build, sources: Sources, copies: Mapping[str, str], blanked: Collection[str]
) -> Watch:
    originals = {top: str(tree.root) for top, tree in sources.trees.items()}
    present = {f"{top}/{name}" for top, tree in sources.trees.items() for name in tree.files}
    read, imports = set(build.read), set(build.imports)
    tree = sources.neighbours.get(build.name)
    if tree and not can_run_live(build):  # its Python code is the image's copy too
        imports |= modules_of(tree)
        read |= {p for p in present if is_below(p, build.folder) and p.endswith(".py")}
    inputs = Inputs(build.folder, read, originals)
    # A file that it only looked for counts too, so that deleting one is noticed.
    looked_for = {p for p in present - read if is_below(p, build.folder) and inputs.may_look_for(p)}
    read = {path for path in read if not is_description(path)}
    skipped = {
        path: _differing_lines(locate(path, originals), locate(path, copies))
        for path in sorted(read.intersection(blanked))
    }
    digests = {path: digest(locate(path, copies), skipped.get(path, ())) for path in sorted(read)}
    known = sorted(present.union(inputs.new_files(present)))
    needed = sorted(looked_for - set(build.made))
    return Watch(build.name, build.folder, sorted(imports), digests, skipped, needed, known)


def write(
    builds: Sequence[Build], sources: Sources, copies: Mapping[str, str], blanked: Collection[str]
) -> None:
    """Add the record to the copy of the code."""
    watched = [each for each in builds if each.imports or each.name in sources.neighbours]
    if not watched:
        return
    made = sorted(path for each in builds for path in each.made)
    record = {
        "watches": [asdict(_watch(each, sources, copies, blanked)) for each in watched],
        "made": made,
        "neighbours": sorted(sources.neighbours),
    }
    path = Path(locate(layout.WATCHED, copies))
    path.write_text(json.dumps(record))
    path.chmod(0o644)
