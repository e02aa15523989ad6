"""Helpers that the unit and container tests share."""

import json
import os
import subprocess
import sys
from pathlib import Path

import jsonschema

ROOT = Path(__file__).parents[1]
TORCHKILN = [sys.executable, "-m", "torchkiln"]
SCHEMA = json.loads((ROOT / "src/torchkiln_core/certificate.schema.json").read_text())


def torchkiln(*arguments, env=None, cwd=None):
    done = subprocess.run(
        [*TORCHKILN, *map(str, arguments)],
        env=os.environ | (env or {}),
        cwd=cwd,
        capture_output=True,
        text=True,
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done


def read_certificate(folder):
    certificate = json.loads((folder / "certificate.json").read_text())
    jsonschema.validate(certificate, SCHEMA)
    return certificate


def checks_of(certificate):
    return {check["id"]: check for check in certificate["checks"]}
