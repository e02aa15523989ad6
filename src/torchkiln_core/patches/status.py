"""Whether a patch is on: only in the very code that it was tested on. Nothing here imports torch.

tested.json holds, for each tested release, a hash of each module that a patch touches.
scripts/test-patches.py writes it.
"""

from __future__ import annotations

import functools
import hashlib
import json
import os
import pkgutil
import re
from collections.abc import Mapping
from typing import NamedTuple

from ..util import switches
from ..util.versions import release
from .declare import Patch

ON, OFF, NOT_NEEDED, UNTESTED = "on", "off", "not-needed", "untested"


class Status(NamedTuple):
    status: str
    detail: str
    differs: bool = False  # the release was tested, but with other code


@functools.cache
def _tested() -> Mapping[str, Mapping[str, Mapping[str, str]]]:
    return dict(json.loads(pkgutil.get_data(__package__, "tested.json") or b"{}"))


def _source(folder: str, module: str) -> bytes:
    stem = os.path.join(folder, *module.split(".")[1:])
    try:
        with open(f"{stem}/__init__.py" if os.path.isdir(stem) else f"{stem}.py", "rb") as file:
            return file.read()
    except OSError:
        return b""


@functools.cache
def hash_of(folder: str, module: str) -> str:
    return hashlib.sha256(_source(folder, module)).hexdigest()[:16]


@functools.cache
def version_of(package: str, folder: str) -> str:
    """Without the local part, such as +cu130: those builds have the same Python code."""
    source = _source(folder, "torch.version" if package == "torch" else package)
    found = re.search(rb"""(?m)^__version__ *= *['"]([^'"+]+)""", source)
    return found[1].decode() if found else ""


def is_switched_off(patch: Patch) -> bool:
    return switches.mode() != "on" or bool({patch.id, patch.group} & switches.skipped())


def in_code(patch: Patch, folder: str | None) -> Status:
    """The patch's status in this copy of its package, whatever the user has switched off."""
    if not (folder and (version := version_of(patch.package, folder))):
        return Status(UNTESTED, f"no release of {patch.package} was found")
    name = f"{patch.package} {version}"
    if not (targets := patch.targets_in(release(version))):
        return Status(NOT_NEEDED, f"{name} does not need it")
    if not (hashes := _tested().get(patch.package, {}).get(version)):
        return Status(UNTESTED, f"it was not tested on {name}")
    for module in (target.module for target in targets):
        if hashes.get(module) != hash_of(folder, module):
            return Status(UNTESTED, f"{module} differs from the {name} that was tested", True)
    return Status(ON, f"it was tested on this {name}")


def of(patch: Patch, folder: str | None) -> Status:
    if is_switched_off(patch):
        return Status(OFF, "TORCHKILN or TORCHKILN_SKIP switches it off")
    return in_code(patch, folder)
