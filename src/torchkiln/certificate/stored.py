"""Reading certificates that users name, or that lie in the usual places."""

import contextlib
import json
from collections.abc import Mapping
from pathlib import Path

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match

from torchkiln.build.lockfile import recipe_digest
from torchkiln.matrix import Matrix, Variant
from torchkiln.util import paths
from torchkiln_core.certify.certificate import SCHEMA, Certificate
from torchkiln_core.certify.certificate_files import FAILED_FILE, FILE, PREVIOUS_FILE, QUICK_FILE
from torchkiln_core.util.errors import KilnError
from torchkiln_core.util.versions import numbers, release

_FIX = "Name a certificate.json as `torchkiln certify` wrote it."


def parse(raw: bytes, origin: object) -> Certificate:
    try:
        body = json.loads(raw)
    except (ValueError, RecursionError) as error:
        raise KilnError(f"{origin} is not JSON: {error}", _FIX) from None
    version = body.get("schema") if isinstance(body, dict) else None
    if isinstance(version, int) and version > SCHEMA:
        raise KilnError(f"{origin} has schema {version}", "Upgrade torchkiln.")
    schema = json.loads((paths.CORE / "certificate.schema.json").read_text())
    if fault := best_match(Draft202012Validator(schema).iter_errors(body)):
        cause = f"{fault.json_path}: {fault.message:.200}"
        raise KilnError(f"{origin} is no certificate: {cause}", _FIX)
    certificate = Certificate.from_json(body)
    try:
        _ = certificate.time
    except ValueError:
        raise KilnError(f"{origin} is no certificate: `created` is no date", _FIX) from None
    report = certificate.report
    if (certificate.passed, certificate.level) != (report.passed(), report.level()):
        raise KilnError(f"{origin} has a verdict that its checks don't bear out", _FIX)
    return certificate


def read_bytes(path: Path) -> bytes:
    with (path / FILE if path.is_dir() else path).open("rb") as file:
        return file.read(16 << 20)


def read(path: Path) -> Certificate:
    return parse(read_bytes(path), path)


def folder_of(path: Path) -> Path:
    """A user may name a certificate by its file, or by its folder."""
    return path if path.is_dir() else path.parent


def files_in(folder: Path) -> list[Path]:
    names = FILE, PREVIOUS_FILE, QUICK_FILE, FAILED_FILE
    return [path for name in names if (path := folder / name).is_file()]


def nearby(*folders: Path) -> list[Certificate]:
    """All that can be read in these folders, and in those of dist/: any may tell of a failure."""
    found = []
    for folder in dict.fromkeys((*folders, paths.DIST, *paths.DIST.glob("*/"))):
        for path in files_in(folder):
            with contextlib.suppress(KilnError, OSError):
                found.append(read(path))
    return found


def _has_same_assemblers(used: Mapping[str, str], variant: Variant) -> bool:
    """`used` has the version of the ptxas that a certification used for each architecture."""
    stack, releases = variant.stack, {release(version) for version in used.values()}
    if stack.ptxas and release(stack.ptxas) not in releases:
        return False
    available = {each.version for each in stack.assemblers}
    return set(used) == set(variant.architectures) and releases <= available


def is_about(certificate: Certificate, variant: Variant) -> bool:
    """Whether its image had the versions and the GPUs of this entry of the matrix."""
    stack, versions = variant.stack, certificate.versions
    figures = {check.id: check.figures for check in certificate.checks}
    # NVIDIA's wheels number the toolkit apart from the nvcc in it.
    nvcc = stack.cuda if stack.nvcc.source == "wheels" else stack.nvcc.version
    wanted = stack.model_dump(
        include={"python", "torch", "triton", "torchvision", "cuda", "gcc"}, exclude_none=True
    )
    for name, version in (wanted | {"nvcc": nvcc}).items():
        if numbers(versions.get(name, ""))[: len(numbers(version))] != numbers(version):
            return False
    used = figures.get("triton-cubins", {}).get("ptxas")
    if used and not (
        has_current_locks(certificate, variant) or _has_same_assemblers(used, variant)
    ):
        return False
    return (
        certificate.variant == variant.name
        and certificate.platform == str(variant.platform)
        and "derived_from" not in figures.get("content", {})
    )


def has_current_locks(certificate: Certificate, variant: Variant) -> bool:
    """Whether its image was built from the locks that the variant has now."""
    try:
        return certificate.recipe == recipe_digest(variant)
    except KilnError:  # the matrix has changed since it was locked
        return False


def beside(matrix: Matrix) -> dict[str, Certificate]:
    """Each variant's own, if it is about the versions that the matrix has now."""
    files = {name: matrix.certificate_path(name) for name in matrix.variants}
    found = {name: read(path) for name, path in files.items() if path.exists()}
    return {name: each for name, each in found.items() if is_about(each, matrix.variant(name))}
