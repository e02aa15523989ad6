"""Whether a patch is on in this torch or Triton. Nothing here imports them.

tested.json holds, for each tested release, a hash of each module that a patch touches.
scripts/test-patches.py writes it.
"""

from __future__ import annotations

import functools
import hashlib
import json
import os
import pkgutil
from collections.abc import Mapping
from typing import NamedTuple

from ..image.packages import version_in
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


version_of = functools.cache(version_in)


def is_switched_off(patch: Patch) -> bool:
    return switches.mode() != "on" or bool({patch.id, patch.group} & switches.skipped())


def in_code(patch: Patch, folder: str | None) -> Status:
    """The patch's status in this copy of its package, whatever the user has switched off."""
    if not (folder and (version := version_of(patch.package, folder))):
        return Status(UNTESTED, f"no release of {patch.package} was found")
    if not patch.targets_in(release(version)):
        return Status(NOT_NEEDED, f"{patch.package} {version} does not need it")
    found = _among_the_tested(patch, folder, version)
    if patch.in_any_release and found.status == UNTESTED:
        return Status(ON, f"it applies to any release, though {found.detail}")
    return found


def _among_the_tested(patch: Patch, folder: str, version: str) -> Status:
    name = f"{patch.package} {version}"
    if not (hashes := _tested().get(patch.package, {}).get(version)):
        return Status(UNTESTED, f"it was not tested on {name}")
    for module in patch.own_modules_in(release(version)):
        if hashes.get(module) != hash_of(folder, module):
            return Status(UNTESTED, f"{module} differs from the {name} that was tested", True)
    return Status(ON, f"it was tested on this {name}")


def of(patch: Patch, folder: str | None) -> Status:
    if is_switched_off(patch):
        return Status(OFF, "TORCHKILN or TORCHKILN_SKIP switches it off")
    return in_code(patch, folder)
