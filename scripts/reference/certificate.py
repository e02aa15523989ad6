"""Every field of a certificate, read from its JSON schema."""

import json
from collections.abc import Iterator
from typing import Any

from torchkiln.util import paths
from torchkiln_core.util.errors import KilnError

from .markdown import code, document, paragraph, table

SCHEMA_FILE = "certificate.schema.json"
# These objects have a section of their own. The others' fields follow their parent's row.
SECTIONS = {"checks[]": "A check", "checks[].figures": "Figures", "miscompiles[]": "A miscompile"}
Schema = dict[str, Any]


def _resolved(node: Any, definitions: Schema) -> Any:
    """With each `$ref` replaced by what it names."""
    if not isinstance(node, dict):
        return node
    named = definitions[node["$ref"].rpartition("/")[2]] if "$ref" in node else {}
    return {key: _resolved(value, definitions) for key, value in (named | node).items()}


def _type(field: Schema) -> str:
    if values := field.get("enum") or ([field["const"]] if "const" in field else []):
        return code(*map(str, values))
    kind = field.get("type", "")
    if kind == "array":
        return f"list of {field['items']['type']}s"
    return " or ".join(kind) if isinstance(kind, list) else str(kind)


def _children(node: Schema, path: str) -> Iterator[tuple[str, Schema, bool, str, Schema]]:
    """Each field's path, schema and whether it is required; then those of the object in it."""
    for name, field in node.get("properties", {}).items():
        own = f"{path}.{name}".removeprefix(".")
        inner = (f"{own}[]", field["items"]) if "items" in field else (own, field)
        yield own, field, name in node.get("required", ()), *inner


def _rows(node: Schema, path: str, section: str) -> Iterator[tuple[str, ...]]:
    for own, field, is_required, inner_path, inner in _children(node, path):
        if not (text := field.get("description")):
            raise KilnError(f"the field {own} has no description", f"Add one to {SCHEMA_FILE}.")
        if title := SECTIONS.get(inner_path):
            text += f" See [{title.lower()}](#{title.lower().replace(' ', '-')})."
        name = own.removeprefix(f"{section}.")
        yield code(name), _type(field), "yes" if is_required else "", text
        if not title:
            yield from _rows(inner, inner_path, section)


def _objects(node: Schema, path: str) -> Iterator[tuple[str, Schema]]:
    yield path, node
    for *_, inner_path, inner in _children(node, path):
        yield from _objects(inner, inner_path)


def page() -> str:
    schema = json.loads((paths.CORE / SCHEMA_FILE).read_text())
    objects = dict(_objects(_resolved(schema, schema["$defs"]), ""))
    blocks = []
    for path, title in {"": "The top level", **SECTIONS}.items():
        rows = _rows(objects[path], path, path)
        blocks += [
            f"## {title}",
            f"These are the fields of `{path}`." if path else "",
            table(("field", "type", "required", "meaning"), rows),
        ]
    return document(
        "Certificate fields",
        SCHEMA_FILE,
        paragraph(
            f"""A certificate is the JSON file that `torchkiln certify` writes.
            [Certification](../certification.md) explains its checks and terms, and
            [`{SCHEMA_FILE}`](../../src/torchkiln_core/{SCHEMA_FILE}) is its JSON schema. Later
            releases may add fields, and will keep these."""
        ),
        paragraph(
            """`NAME[]` stands for each entry of the list `NAME`. A required field is always there
            if the object that holds it is. Where no type is given, the schema demands none."""
        ),
        *blocks,
    )
