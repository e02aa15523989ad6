"""Whether a certificate certifies its image. Every command asks `objection`."""

from collections.abc import Iterable, Iterator

from torchkiln_core.certify.certificate import Certificate
from torchkiln_core.certify.miscompiles.known import MISCOMPILES
from torchkiln_core.certify.scenarios.catalog import SCENARIOS
from torchkiln_core.certify.suite import SURVEYS
from torchkiln_core.certify.toolchain.checks import PROBES
from torchkiln_core.certify.workloads.catalog import WORKLOADS
from torchkiln_core.certify.workloads.declare import suits


def _surveys(certificate: Certificate) -> list[str]:
    """The checks in SURVEYS that this certificate must have.

    Earlier releases had fewer, and a certificate's fields show which release wrote it.
    """
    if certificate.patches is not None:
        return list(SURVEYS)
    is_first_release = certificate.miscompiles is None and certificate.recipe is None
    return [] if is_first_release else ["miscompiles", "operators"]


def _gaps(certificate: Certificate) -> Iterator[str]:
    """What the certificate lacks, by our own list of checks.

    Its `scope` and `required` fields are not relied on, since they could say anything.
    """
    statuses = {check.id: check.status for check in certificate.checks}
    surveys = _surveys(certificate)
    expected = ["content", "gpu", *PROBES, *WORKLOADS, *surveys, *SCENARIOS]
    if missing := [name for name in expected if name not in statuses]:
        more = f" and {len(missing) - 3} more" if len(missing) > 3 else ""
        yield f"lacks the checks {', '.join(missing[:3])}{more}"
    if surveys and not MISCOMPILES.keys() & certificate.miscompile_statuses.keys():
        yield "lacks the list of miscompiles"
    # An image from the first release declares no patches, so that check may be skipped.
    must_pass = [*PROBES, *(name for name in surveys if name != "patches")]
    must_pass += [
        n for n, each in SCENARIOS.items() if each.founding and not each.may_lack_packages
    ]
    if "torch" not in certificate.versions:
        yield "names no torch"
        return
    machine = {"versions": certificate.versions, "gpus": certificate.gpus}
    must_pass += [n for n, each in WORKLOADS.items() if each.quick or suits(each, machine)]
    if skipped := [name for name in must_pass if statuses.get(name) == "skipped"]:
        yield f"skipped {', '.join(skipped)}, which an idle machine of its kind would run"


def objection(
    certificate: Certificate, others: Iterable[Certificate] = (), *, allow_no_gpu: bool = False
) -> str | None:
    """Why the certificate does not certify its image, in words that follow its name; or None.

    `others` are searched for a later failure of the same image. They may be of any images.
    """
    if not certificate.passed:
        return "did not pass"
    if certificate.scope != "full":
        return "is of a quick run, not a full one"
    if gap := next(_gaps(certificate), None):
        return gap
    for other in others:
        is_same_image = other.content_digest == certificate.content_digest
        if is_same_image and not other.passed and other.time >= certificate.time:
            return f"is older than a certificate of the same image that failed ({other.created})"
    if certificate.level != "gpu" and not allow_no_gpu:
        return "has the level no-gpu"
    return None
