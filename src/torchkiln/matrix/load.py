"""From a matrix file to variants, or to an error with file, line, cause and fix."""

import difflib
from pathlib import Path

from pydantic import ValidationError

from torchkiln.matrix.document import Document, read_document
from torchkiln.matrix.model import Matrix, MatrixFile, Nvcc, Stack, Variant
from torchkiln_core.errors import KilnError

_KEYS = [*MatrixFile.model_fields, *Stack.model_fields, *Nvcc.model_fields]
_SEE = "See docs/matrix.md for each key's form."


def _explain(document: Document, invalid: ValidationError) -> KilnError:
    # A misspelt key is also a missing one: name the spelling.
    error = min(invalid.errors(), key=lambda each: each["type"] != "extra_forbidden")
    where = error["loc"]
    name = ".".join(str(part) for part in where if part != "[key]") or "the file"
    if error["type"] == "extra_forbidden":
        close = difflib.get_close_matches(str(where[-1]).lower(), _KEYS, 1)
        fix = f"Did you mean {close[0]!r}?" if close else _SEE
        return document.error(where, f"unknown key {where[-1]!r}", fix)
    if error["type"] == "missing":
        return document.error(where, f"{name} is missing", f"Add it. {_SEE}")
    if where[-1:] == ("[key]",):
        fix = "Use lower-case letters, digits, '.', '_' and '-'."
        return document.error(where, f"{error['input']!r} can't be an image's tag", fix)
    return document.error(where, f"{name} can't be {error['input']!r:.60}: {error['msg']}", _SEE)


def load_matrix(path: Path) -> Matrix:
    document = read_document(path)
    try:
        file = MatrixFile.model_validate(document.data)
    except ValidationError as invalid:
        raise _explain(document, invalid) from None
    recipes = path.absolute().parent / "recipes"
    return Matrix(path, {n: Variant(n, stack, recipes / n) for n, stack in file.variants.items()})
