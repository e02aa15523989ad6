"""The command that calls one of this package's functions in a new interpreter."""

from __future__ import annotations

import os
import sys

PACKAGE = __name__.rpartition(".")[0]
ROOT = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))


def python_calling(module: str, function: str) -> list[str]:
    """It works wherever the package lies: installed, mounted or zipped."""
    call = f"from {PACKAGE}.{module} import {function}; {function}()"
    return [sys.executable, "-c", f"import sys; sys.path.append({ROOT!r}); {call}"]
