"""Write a certificate into its folder, without losing one that shows more."""

from __future__ import annotations

import json
from pathlib import Path
from typing import NamedTuple

from ..util.errors import say
from ..util.files import write_atomically
from .certificate import Certificate
from .table import render

FILE = "certificate.json"
QUICK_FILE = "certificate-quick.json"  # a run of fewer checks, beside a full one
PREVIOUS_FILE = "certificate-previous.json"  # a full one that a weaker full one has replaced
FAILED_FILE = "certificate-failed.json"  # a failure that no later run has outweighed


class _Strength(NamedTuple):
    """How much a certificate shows. These sort from the least to the most."""

    full: bool
    passed: bool
    gpu: bool


def _strength(certificate: Certificate) -> _Strength:
    return _Strength(certificate.scope == "full", certificate.passed, certificate.level == "gpu")


def _strength_of_file(path: Path) -> _Strength | None:
    try:
        body = json.loads(path.read_bytes()) if path.is_file() else {}
        return _strength(Certificate.from_json(body))
    except (OSError, ValueError, KeyError, TypeError):  # it is no certificate
        return None


def _make_room(new: _Strength, folder: Path) -> Path:
    """Where to write. A run that shows less destroys neither a full certificate nor a failure."""
    path = folder / FILE
    if (old := _strength_of_file(path)) and old.full and not new.full:
        say(f"{path} is of a full run, and stays as it is")
        path = folder / QUICK_FILE
        old = _strength_of_file(path)
    previous = _strength_of_file(folder / PREVIOUS_FILE)
    is_certified = new.full and new.passed and new.gpu
    if old and not old.passed and not is_certified:
        write_atomically(folder / FAILED_FILE, path.read_text(encoding="utf-8"))
    elif old and old.full and old > new and (previous is None or old >= previous):
        write_atomically(folder / PREVIOUS_FILE, path.read_text(encoding="utf-8"))
        say(f"the certificate that was there showed more, and is now {folder / PREVIOUS_FILE}")
    return path


def write_certificate(certificate: Certificate, folder: Path) -> bool:
    """Write it, print its table, and return whether it passed."""
    path = _make_room(_strength(certificate), folder)
    write_atomically(path, json.dumps(certificate.to_json(), indent=1) + "\n")
    print(render(certificate))
    say(f"wrote {path}")
    return certificate.passed
