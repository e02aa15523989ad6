"""Which packages on PYTHONPATH or in ~/.local may shadow the image's. Loaded at start-up."""

import os
import sys

# A matched set, by module and distribution: another version of one breaks the others.
PINNED = {name: name for name in ("torch", "triton", "torchvision")}
PINNED |= {"torchgen": "torch", "functorch": "torch"}
# What torch imports, by module: its distribution, and a name that any usable version has.
NEEDED = {
    "numpy": ("numpy", "ndarray"),
    "sympy": ("sympy", "Symbol"),
    "mpmath": ("mpmath", "mpf"),
    "typing_extensions": ("typing_extensions", "deprecated"),
    "jinja2": ("jinja2", "Environment"),
    "markupsafe": ("markupsafe", "Markup"),
    "networkx": ("networkx", "DiGraph"),
    "filelock": ("filelock", "FileLock"),
    "fsspec": ("fsspec", "open"),
    "setuptools": ("setuptools", "Extension"),
    "packaging": ("packaging", "__version__"),
    "PIL": ("pillow", "__version__"),
}


def distribution_of(module: str) -> str:
    return PINNED.get(module) or NEEDED[module][0]


def is_standard_library(entry: str) -> bool:
    return all(os.path.exists(f"{entry}/{name}") for name in ("os.py", "encodings"))


def foreign_entries() -> "list[str]":
    """What PYTHONPATH and ~/.local put before the image's packages. A venv's don't count."""
    named = [] if sys.flags.ignore_environment else os.environ.get("PYTHONPATH", "").split(":")
    entries = {os.path.abspath(entry) for entry in named if entry}
    if users_site := getattr(sys.modules.get("site"), "USER_SITE", None):
        entries.add(users_site)
    ours = tuple(prefix.rstrip("/") + "/" for prefix in (sys.prefix, sys.base_prefix))
    return [entry for entry in sys.path if entry in entries and not entry.startswith(ours)]
