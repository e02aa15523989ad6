"""`torchkiln patches`: each patch, and its status in a job that is started as this command was."""

from __future__ import annotations

import json
import os
from typing import Any

from ..patches import status
from ..patches.catalog import PATCHES
from ..startup.job import Job
from ..startup.repairs import python_path
from ..util.errors import KilnError


def _folders() -> dict[str, str]:
    """Where a job's torch and Triton come from. The hook passes over one that does not work."""
    job = Job(dict(os.environ), act=True)
    try:
        if "python-path" not in job.skipped:
            python_path.choose_torch_and_triton(job)
        return {name: job.packages.folder_of(name) for name in ("torch", "triton")}
    except FileNotFoundError:
        raise KilnError("this is not a torchkiln image", "Run it in one.") from None


def listing() -> list[dict[str, Any]]:
    folders, entries = _folders(), []
    for patch in PATCHES.values():
        found = status.of(patch, folders[patch.package])
        entry = {"id": patch.id, "status": found.status, "detail": found.detail}
        fields = ("group", "package", "changes", "why", "upstream")
        entries.append(entry | {name: getattr(patch, name) for name in fields})
    return entries


def show(as_json: bool) -> int:
    entries = listing()
    if as_json:
        print(json.dumps(entries, indent=1))
        return 0
    for entry in entries:
        text = entry["changes" if entry["status"] == status.ON else "detail"]
        print(f"{entry['id']:<20}{entry['status']:<12}{text}")
    return 0
