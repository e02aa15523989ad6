"""Reading certificates that users name, or that lie beside a matrix."""

import json
from importlib import resources
from pathlib import Path
from typing import Any

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match

from torchkiln.matrix import Matrix
from torchkiln_core.certificate import SCHEMA, Check, Report
from torchkiln_core.errors import KilnError

Certificate = dict[str, Any]
_FIX = "Name a certificate.json as `torchkiln certify` wrote it."


def checks_of(certificate: Certificate) -> list[Check]:
    """A later release may add fields."""
    known = Check.__dataclass_fields__
    return [Check(**{k: v for k, v in c.items() if k in known}) for c in certificate["checks"]]


def parse(raw: bytes, origin: object) -> Certificate:
    try:
        certificate = json.loads(raw)
    except (ValueError, RecursionError) as error:
        raise KilnError(f"{origin} is not JSON: {error}", _FIX) from None
    version = certificate.get("schema") if isinstance(certificate, dict) else None
    if isinstance(version, int) and version > SCHEMA:
        raise KilnError(f"{origin} has schema {version}", "Upgrade torchkiln.")
    schema = resources.files("torchkiln_core").joinpath("certificate.schema.json").read_text()
    if fault := best_match(Draft202012Validator(json.loads(schema)).iter_errors(certificate)):
        raise KilnError(
            f"{origin} is no certificate: {fault.json_path}: {fault.message:.200}", _FIX
        )
    report = Report(certificate, checks_of(certificate))
    if (certificate["passed"], certificate["level"]) != (report.passed(), report.level()):
        raise KilnError(f"{origin} has a verdict that its checks don't bear out", _FIX)
    return dict(certificate)


def read(path: Path) -> Certificate:
    path = path / "certificate.json" if path.is_dir() else path
    with path.open("rb") as file:
        return parse(file.read(16 << 20), path)


def beside(matrix: Matrix) -> dict[str, Certificate]:
    """Each variant's own, if it is still of the torch and Triton that the matrix names."""
    found = {}
    for name, variant in matrix.variants.items():
        if (path := matrix.certificate_path(name)).exists():
            certificate = read(path)
            versions = (certificate["versions"].get(each, "") for each in ("torch", "triton"))
            if all(map(str.startswith, versions, (variant.stack.torch, variant.stack.triton))):
                found[name] = certificate
    return found


def is_certified(certificate: Certificate) -> bool:
    verdict = certificate["passed"], certificate["level"], certificate["scope"]
    return verdict == (True, "gpu", "full")
