"""Walk one of torch's FX graphs, and wrap its compiled code. Nothing here imports torch."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Callable


def nodes_of(graph: Any) -> Iterator[Any]:
    """With those of its subgraphs, such as a checkpoint's."""
    for module in graph.modules() if graph is not None else ():
        yield from getattr(getattr(module, "graph", None), "nodes", ())


class Around:
    """Stands in for a compiled graph, and runs `call` in its place."""

    def __init__(self, compiled: Callable[..., Any], call: Callable[..., Any]) -> None:
        self._compiled, self._call = compiled, call

    def __call__(self, *args: Any) -> Any:
        return self._call(*args)

    def __getattr__(self, name: str) -> Any:
        """torch asks for such things as `serialize`. By a private name it would unwrap us."""
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._compiled, name)
