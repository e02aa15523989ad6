"""Which certificate, if any, lets an image be published."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from torchkiln.certificate import certified, stored
from torchkiln.util.platforms import Platform
from torchkiln_core.certify.certificate import Certificate
from torchkiln_core.util.errors import CheckFailed


@dataclass(frozen=True)
class PublishRequest:
    name: str  # of the image or project, as the user typed it
    platform: Platform
    certificates: Sequence[Path]  # the best of those that fit is used
    sif: Path | None
    allow_no_gpu: bool
    others: Sequence[Certificate] = ()  # any of which may show that the image has failed since


def objection(
    certificate: Certificate,
    digest: str | None,
    allow_no_gpu: bool,
    others: Sequence[Certificate] = (),
) -> str | None:
    if reason := certified.objection(certificate, others, allow_no_gpu=True):
        return reason
    if digest and certificate.content_digest != digest:
        return f"is for {certificate.content_digest:.19}, and this image is {digest:.19}"
    reason = certified.objection(certificate, allow_no_gpu=allow_no_gpu)
    return reason and f"{reason} (--allow-no-gpu publishes it, marked as such)"


def choose(request: PublishRequest, digest: str | None) -> tuple[Path, bytes]:
    """The best certificate's file and content, which may hold fields that we don't know."""
    raw = {path: stored.read_bytes(path) for path in request.certificates}
    found = {path: stored.parse(raw[path], path) for path in raw}
    others = [*found.values(), *request.others]
    reasons = {p: objection(c, digest, request.allow_no_gpu, others) for p, c in found.items()}
    if fit := [path for path, reason in reasons.items() if not reason]:
        path = max(fit, key=lambda path: found[path].level == "gpu")
        return path, raw[path]
    cause = "; ".join(f"{path} {reason}" for path, reason in reasons.items())
    certify = f"torchkiln certify {shlex.quote(request.name)} --require-gpu"
    where = f" on a host for {request.platform}" if request.platform.suffix else ""
    raise CheckFailed(
        f"{request.name} is not published: {cause or 'it has no certificate'}",
        f"Run `{certify}`{where}, or name a certificate with --certificate.",
    )
