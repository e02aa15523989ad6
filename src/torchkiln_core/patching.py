"""In-memory patches of torch and Triton, whose files stay unmodified."""

from __future__ import annotations

import functools
from typing import Any, Callable

Patch = Callable[[Any], None]


class Patches(dict[str, Patch]):
    """By the name of the module after whose import each one runs."""

    def after(self, module: str) -> Callable[[Patch], None]:
        return functools.partial(self.__setitem__, module)


def wrap(owner: Any, name: str) -> Callable[[Callable[..., Any]], None]:
    """Replace `owner.name`. The replacement gets the original as its first argument."""

    def install(replacement: Callable[..., Any]) -> None:
        if original := getattr(owner, name, None):

            @functools.wraps(original)
            def wrapper(*args: Any, **kwargs: Any) -> Any:
                return replacement(original, *args, **kwargs)

            static = isinstance(vars(owner).get(name), staticmethod)
            setattr(owner, name, staticmethod(wrapper) if static else wrapper)

    return install
