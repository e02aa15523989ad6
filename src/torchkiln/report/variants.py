"""The table of variants, as the README has it."""

from torchkiln.certificate import certified, stored
from torchkiln.matrix import Matrix, Variant
from torchkiln_core.certify.certificate import Certificate
from torchkiln_core.compat import ptxas, releases
from torchkiln_core.util.versions import release

HEADER = (
    *("variant", "torch", "Triton", "CUDA", "Python", "GPUs", "driver", "size"),
    *("certificate", "by torchkiln", "ran on a GPU", "known miscompiles"),
)


def _driver(variant: Variant) -> str:
    """A GPU may need a ptxas of the next CUDA major, and so that major's driver."""
    cuda, triton = release(variant.stack.cuda), release(variant.stack.triton)
    assemblers = variant.stack.assemblers
    notes = [
        f" (sm_{gpu}: {releases.minimum_driver(chosen.version)}+)"
        for gpu in variant.stack.gpus
        if not ptxas.choose(assemblers, [gpu], cuda, triton)
        and (chosen := ptxas.choose(assemblers, [gpu], None, triton))
    ]
    return f"{variant.minimum_driver}+{''.join(notes)}" if variant.minimum_driver else "unknown"


def _size_and_level(matrix: Matrix, name: str, certificate: Certificate | None) -> tuple[str, str]:
    if certificate is None:
        return "", "no certificate"
    size = certificate.checks[0].figures.get("bytes")
    level = f"`{certificate.level}`" if certificate.passed else "failed"
    others = map(stored.read, stored.files_in(matrix.certificate_path(name).parent))
    if certificate.passed and certified.objection(certificate, others, allow_no_gpu=True):
        level += ", not certified" if certificate.scope == "full" else ", quick"
    link = f"[{level}](certificates/{name}/certificate.json)"
    return f"{size / 1e9:.1f} GB" if size else "", link


def _ran_on_a_gpu(matrix: Matrix, name: str, certificate: Certificate | None) -> str:
    if certificate and certificate.level == "gpu":
        return "the whole suite" if certificate.scope == "full" else "part of the suite"
    has_kernels = matrix.certificate_path(name).with_name("kernels.json").exists()
    return "only some kernels" if certificate and has_kernels else "nothing"


def _miscompiles(name: str, certificate: Certificate | None) -> str:
    if certificate is None or not certificate.miscompile_statuses:
        return "not tried"
    count = list(certificate.miscompile_statuses.values()).count("present")
    where = "" if certificate.level == "gpu" else " on the CPU"
    return f"[{count}{where}](docs/reference/miscompiles.md#{name})"


def markdown(matrix: Matrix) -> str:
    found = stored.beside(matrix)
    rows: list[tuple[str, ...]] = [HEADER, ("---",) * len(HEADER)]
    for name, variant in matrix.variants.items():
        stack = variant.stack
        versions = stack.torch, stack.triton, stack.cuda, stack.python
        gpus = "sm_" + ", ".join(map(str, stack.gpus))
        certificate = found.get(name)
        shown = (
            *_size_and_level(matrix, name, certificate),
            certificate.torchkiln if certificate else "",
            _ran_on_a_gpu(matrix, name, certificate),
            _miscompiles(name, certificate),
        )
        rows.append((f"`{name}`", *versions, gpus, _driver(variant), *shown))
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)
