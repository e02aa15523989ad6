"""YAML as plain data with line numbers. Every scalar stays text, so that 3.10 is not 3.1."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import yaml

from torchkiln_core.util.errors import KilnError

MOST_BYTES = 1 << 20
MOST_NODES = 20_000
MOST_DEPTH = 20

Where = tuple[str | int, ...]


class _TextLoader(yaml.SafeLoader):
    def construct_object(self, node: yaml.Node, deep: bool = False) -> object:
        if isinstance(node, yaml.ScalarNode):
            return node.value
        return super().construct_object(node, deep)


def _error(path: Path, node: yaml.Node | None, cause: str, fix: str) -> KilnError:
    return KilnError(f"{path}:{node.start_mark.line + 1 if node else 1}: {cause}", fix)


@dataclass(frozen=True)
class Document:
    path: Path
    root: yaml.Node | None
    data: object
    reused_keys: set[str]  # the top-level keys that an alias elsewhere points at or into

    def error(self, where: Where, cause: str, fix: str) -> KilnError:
        """An error with the line of the last part of `where` that the file has."""
        node = named = self.root
        for part in where:
            # For each part that may come next: the node that names it, and its value.
            children: dict[str | int, tuple[yaml.Node, yaml.Node]] = {}
            if isinstance(node, yaml.MappingNode):
                children = {key.value: (key, value) for key, value in node.value}
            elif isinstance(node, yaml.SequenceNode):
                children = {index: (item, item) for index, item in enumerate(node.value)}
            if part not in children:
                break
            named, node = children[part]
        return _error(self.path, named, cause, fix)


def _expanded(path: Path, top: yaml.Node) -> list[yaml.Node]:
    """Every node, once for each use. PyYAML itself sets no limit on what aliases expand to."""
    found, waiting = [], [(top, 0)]
    while waiting:
        node, depth = waiting.pop()
        found.append(node)
        if len(found) > MOST_NODES or depth > MOST_DEPTH:
            raise _error(path, node, "its aliases expand too far", "Write the values out.")
        if isinstance(node, yaml.SequenceNode):
            waiting += [(item, depth + 1) for item in node.value]
        elif isinstance(node, yaml.MappingNode):
            _require_plain_keys(path, node)
            waiting += [(value, depth + 1) for _, value in node.value]
    return found


def _require_plain_keys(path: Path, mapping: yaml.MappingNode) -> None:
    """Of a key that is given twice, PyYAML would drop the first value without a word."""
    seen = set()
    for key, _ in mapping.value:
        if not isinstance(key, yaml.ScalarNode):
            raise _error(path, key, "a key must be a plain word", "Write `name: value`.")
        if key.value in seen and key.value != "<<":
            raise _error(path, key, f"{key.value!r} is given twice", "Remove or rename one.")
        seen.add(key.value)


def _document(path: Path, raw: bytes) -> Document:
    loader = _TextLoader(raw)
    root = loader.get_single_node()
    if root is None:
        return Document(path, None, {}, set())
    uses = Counter(_expanded(path, root))
    reused_keys = set()
    if isinstance(root, yaml.MappingNode):
        for key, value in root.value:
            own_uses = Counter(_expanded(path, value))
            if any(count < uses[node] for node, count in own_uses.items()):
                reused_keys.add(key.value)
    return Document(path, root, loader.construct_document(root), reused_keys)


def read_document(path: Path) -> Document:
    with path.open("rb") as file:
        raw = file.read(MOST_BYTES + 1)
    if len(raw) > MOST_BYTES:
        raise KilnError(f"{path} is over 1 MB", "That is no matrix: check the path.")
    try:
        return _document(path, raw)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise KilnError(
            f"{path}:{line}: not valid YAML: {error.problem}",
            "Check the indentation (spaces, not tabs), brackets and quotes.",
        ) from None
    except (yaml.YAMLError, RecursionError):
        raise KilnError(f"{path}:1: not YAML text", "Save it as UTF-8 YAML.") from None
