"""The matrix's variants in order of merit, by their certificates."""

from torchkiln.certificate import certified, stored
from torchkiln.matrix import Matrix
from torchkiln.matrix.machine import describe_machine
from torchkiln.matrix.pick import CertificateSummary, rank_variants
from torchkiln_core.util.errors import KilnError
from torchkiln_core.util.versions import numbers


def records_of(matrix: Matrix) -> dict[str, CertificateSummary]:
    others = stored.nearby(*(matrix.certificate_path(n).parent for n in matrix.variants))
    return {
        name: CertificateSummary(
            certified=certified.objection(each, others) is None,
            miscompiles=each.miscompile_statuses,
            torchkiln=each.torchkiln,
            has_current_locks=stored.has_current_locks(each, matrix.variant(name)),
        )
        for name, each in stored.beside(matrix).items()
    }


def for_a_project(matrix: Matrix) -> dict[str, str]:
    """Each name with the reason to choose it. On a machine with a GPU, the order is `pick`'s."""
    records = records_of(matrix)

    def merit(name: str) -> tuple[object, ...]:
        return records.get(name, CertificateSummary()).standing, numbers(
            matrix.variant(name).stack.torch
        )

    try:
        machine = describe_machine(None, [], matrix.platform)
    except KilnError:  # there is no GPU here
        names, subject = sorted(matrix.variants, key=merit, reverse=True), "the project"
    else:
        verdicts = rank_variants(matrix.variants.values(), machine, records)
        names, subject = [each.variant for each in verdicts], "the project and this GPU"
    return {name: f"{name} is the best variant that fits {subject}" for name in names}
