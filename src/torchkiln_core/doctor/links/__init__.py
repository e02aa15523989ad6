"""The chain. Within a stage, links run in the order of these modules, and of their lines."""

from __future__ import annotations

from ..declare import DECLARED
from . import compilers, compiling, driver, folders, imports, python, results, state, toolkit

_ROOTS_FIRST = (python, folders, imports, compilers, driver, toolkit, state, results, compiling)
CHAIN = [link for each in _ROOTS_FIRST for link in DECLARED if link.run.__module__ == each.__name__]
