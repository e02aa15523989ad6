"""From a matrix file to variants, or to an error with file, line, cause and fix."""

import contextlib
import difflib
from collections.abc import Callable
from pathlib import Path

from pydantic import ValidationError

from torchkiln.matrix import rules, stack_lock
from torchkiln.matrix.document import Document, read_document
from torchkiln.matrix.model import FORMS, Entry, Matrix, MatrixFile, Nvcc, Stack, Variant
from torchkiln.util import platforms
from torchkiln_core.util.errors import KilnError

_KEYS = [*MatrixFile.model_fields, *Stack.model_fields, *Nvcc.model_fields]
_SEE = "The manual's docs/reference/matrix.md gives each key."
_SHAPES = {
    **dict.fromkeys(("model_type", "dict_type"), "keys with values"),
    "tuple_type": "a list, such as [sm_80, sm_90]",
    "string_type": "one value",
    "too_short": "at least one entry",
}


def _explain(document: Document, invalid: ValidationError) -> KilnError:
    # A misspelt key is also a missing one: name the spelling.
    error = min(invalid.errors(), key=lambda each: each["type"] != "extra_forbidden")
    where, context = error["loc"], error.get("ctx", {})
    name = ".".join(str(part) for part in where if part != "[key]") or "the file"
    if error["type"] == "extra_forbidden":
        close = difflib.get_close_matches(str(where[-1]).lower(), _KEYS, 1)
        fix = f"Did you mean {close[0]!r}?" if close else _SEE
        return document.error(where, f"unknown key {where[-1]!r}", fix)
    if error["type"] == "missing":
        return document.error(where, f"{name} is missing", f"Add it. {_SEE}")
    form = FORMS.get(context.get("pattern", "")) or context.get("expected")
    form = form or _SHAPES.get(error["type"])
    fix = f"Use {form}." if form else _SEE
    if where[-1:] == ("[key]",):
        return document.error(where, f"{error['input']!r} can't be an image's tag", fix)
    if where == ("version",):
        fix = "This torchkiln reads version 1: correct it, or upgrade torchkiln."
    return document.error(where, f"{name} can't be {error['input']!r:.60}", fix)


def _without_templates(document: Document) -> object:
    """A top-level key may be there only to hold an anchor."""
    if not isinstance(document.data, dict):
        return document.data
    return {
        key: value
        for key, value in document.data.items()
        if key in MatrixFile.model_fields
        or not (key.startswith("x-") or key in document.reused_keys)
    }


def _variant(
    name: str, entry: Entry, recipe: Path, platform: platforms.Platform, *, afresh: bool
) -> Variant:
    with contextlib.suppress(ValidationError):
        return Variant(name, Stack.model_validate(entry.model_dump()), recipe, platform=platform)
    if afresh or not (stack := stack_lock.read(recipe, entry)):
        from torchkiln.matrix.derive import complete  # only now is uv needed

        stack = complete(name, entry)
    return Variant(name, stack, recipe, entry, platform=platform)


def load_matrix(
    path: Path,
    *,
    afresh: Callable[[str], bool] = lambda _: False,
    platform: platforms.Platform | None = None,
) -> Matrix:
    """`afresh` names the variants whose missing keys are worked out anew, even if locked."""
    document = read_document(path)
    try:
        file = MatrixFile.model_validate(_without_templates(document))
    except ValidationError as invalid:
        raise _explain(document, invalid) from None
    recipes, variants = path.absolute().parent / "recipes", {}
    built_for = platform or platforms.host()
    for name, entry in file.variants.items():
        try:
            variant = _variant(name, entry, recipes / name, built_for, afresh=afresh(name))
        except KilnError as error:
            raise document.error(("variants", name), f"{name}: {error.cause}", error.fix) from None
        for where, cause, fix in rules.objections(variant.stack):
            raise document.error(("variants", name, *where), f"{name}: {cause}", fix)
        variants[name] = variant
    return Matrix(path, variants, platform)
