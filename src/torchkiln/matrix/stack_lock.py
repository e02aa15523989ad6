"""stack.lock: what an entry's missing keys were worked out to be, so that they stay that way."""

import hashlib
from pathlib import Path

from pydantic import ValidationError

from torchkiln.matrix.model import Entry, Stack
from torchkiln_core.util.files import write_atomically

FILE = "stack.lock"


def _header(entry: Entry) -> str:
    # The index's URL is left out of the hash, since a lock holds for every mirror of it.
    origin = "index" if "://" in entry.torch_from else entry.torch_from
    given = entry.model_copy(update={"torch_from": origin}).model_dump_json(exclude_none=True)
    inputs = hashlib.sha256(given.encode()).hexdigest()[:16]
    return f"# Written by `torchkiln lock`; do not edit.\n# format: 1\n# inputs: {inputs}\n"


def write(recipe: Path, entry: Entry, stack: Stack) -> None:
    body = stack.model_dump_json(indent=1, exclude={"torch_from"})
    write_atomically(recipe / FILE, f"{_header(entry)}{body}\n")


def read(recipe: Path, entry: Entry) -> Stack | None:
    """None if there is none, or if the entry has changed since."""
    try:
        stack = Stack.model_validate_json((recipe / FILE).read_text().removeprefix(_header(entry)))
    except (FileNotFoundError, ValidationError):
        return None
    return stack.model_copy(update={"torch_from": entry.torch_from})
