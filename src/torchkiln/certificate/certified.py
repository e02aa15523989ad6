"""Whether a certificate certifies its image. Every command asks `objection`."""

from collections.abc import Iterable

from torchkiln.certificate.suites import SUITES, number_of
from torchkiln_core.certify.certificate import Certificate
from torchkiln_core.certify.workloads.catalog import WORKLOADS
from torchkiln_core.certify.workloads.declare import suits


def _gap(certificate: Certificate) -> str | None:
    """What the certificate lacks, by our list of its suite's checks.

    Its `scope` and `required` fields are not relied on, since they could say anything.
    """
    number = number_of(certificate)
    if number is None:
        return "lacks the number of its suite"
    if number not in SUITES:
        return f"is of suite {number}, which only a later torchkiln can judge"
    suite = SUITES[number]
    statuses = {check.id: check.status for check in certificate.checks}
    if missing := [name for name in suite.checks if name not in statuses]:
        more = f" and {len(missing) - 3} more" if len(missing) > 3 else ""
        return f"lacks the checks {', '.join(missing[:3])}{more}"
    if "miscompiles" in suite.checks and not certificate.miscompiles:
        return "lacks the list of miscompiles"
    if "torch" not in certificate.versions:
        return "names no torch"
    machine = {"versions": certificate.versions, "gpus": certificate.gpus}
    must_pass = list(suite.required)
    must_pass += [name for name in suite.workloads if suits(WORKLOADS[name], machine)]
    # An image without our start-up hook has no patches, and skips both of their checks.
    if certificate.patches is not None or statuses.get("patches") == "passed":
        must_pass.append("unpatched")
    if skipped := [name for name in must_pass if statuses.get(name) == "skipped"]:
        return f"skipped {', '.join(skipped)}, which an idle machine of its kind would run"
    return None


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
    if gap := _gap(certificate):
        return gap
    for other in others:
        is_same_image = other.content_digest == certificate.content_digest
        if is_same_image and not other.passed and other.time >= certificate.time:
            return f"is older than a certificate of the same image that failed ({other.created})"
    if certificate.level != "gpu" and not allow_no_gpu:
        return "has the level no-gpu"
    return None
