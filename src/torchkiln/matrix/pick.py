"""The decision: which variants work on a machine, and which of those is best."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from torchkiln.matrix import Variant
from torchkiln.matrix.machine import Machine
from torchkiln_core.compat import ptxas, releases
from torchkiln_core.host import probes
from torchkiln_core.util.versions import dotted, numbers, release


class CertificateSummary(NamedTuple):
    """What a variant's certificate shows."""

    certified: bool = False
    miscompiles: Mapping[str, str] = {}  # each one's status, by its id
    torchkiln: str = ""  # the version that wrote it
    has_current_locks: bool = True

    @property
    def standing(self) -> tuple[bool, bool]:
        """Certified with today's locks is best, and certified with other locks comes next."""
        return self.certified, self.certified and self.has_current_locks

    def describe(self) -> str:
        if not self.certified:
            return "not yet certified on a GPU"
        if self.has_current_locks:
            return f"certified on a GPU by torchkiln {self.torchkiln}"
        return (
            f"passed on a GPU under torchkiln {self.torchkiln}, not yet certified with these locks"
        )

    def having(self, *statuses: str) -> list[str]:
        # The faults of ptxas are left out: they depend on the user's GPU, not on the certificate's.
        found = (name for name, status in self.miscompiles.items() if status in statuses)
        return [name for name in found if not name.startswith(ptxas.INTEGER_MAX)]

    def outdoes(self, other: "CertificateSummary") -> bool:
        """Whether it is right wherever the other is, and somewhere that the other is wrong.

        Counts would mislead: the list leans to recent reports, and so flatters an old torch.
        """
        right, theirs = (set(each.having("absent", "avoided")) for each in (self, other))
        return theirs <= right and not right.isdisjoint(other.having("present"))


class Suitability(NamedTuple):
    variant: str
    works: bool
    reason: str
    miscompiles: Sequence[str] = ()  # the ids of those to expect on this machine


def _assemblers(variant: Variant, machine: Machine) -> dict[int, probes.Ptxas | None]:
    stack = variant.stack
    return ptxas.chosen_for_each(
        stack.assemblers, machine.gpus, machine.cuda, release(stack.triton)
    )


def _has_faulty_ptxas(variant: Variant, machine: Machine) -> bool:
    chosen = _assemblers(variant, machine).items()
    return any(each and ptxas.miscompiles(each.version, gpu) for gpu, each in chosen)


def objection(variant: Variant, machine: Machine) -> str | None:
    stack = variant.stack
    cuda, triton = release(stack.cuda), release(stack.triton)
    if machine.gpus[0] < releases.OLDEST_GPU:
        return f"torch.compile needs sm_{releases.OLDEST_GPU} or later"
    if variant.why_not_on_platform:
        return variant.why_not_on_platform
    if missing := [gpu for gpu in machine.gpus if gpu not in variant.gpus]:
        return f"is not built for sm_{missing[0]}, only for {' '.join(variant.architectures)}"
    if cuda[0] > machine.cuda[0]:
        return f"needs driver {variant.minimum_driver or f'for CUDA {cuda[0]}'} or later"
    if unserved := [gpu for gpu, each in _assemblers(variant, machine).items() if not each]:
        gpu = unserved[-1]
        why = {a.path: ptxas.objection(a, gpu, machine.cuda, triton) for a in stack.assemblers}
        reasons = (f"{name} {reason or 'lacks another GPU here'}" for name, reason in why.items())
        return f"has no ptxas for sm_{gpu} on this driver: {'; '.join(reasons)}"
    return None


def _unsupported(variant: Variant, machine: Machine) -> list[int]:
    oldest = releases.oldest_supported_gpu(release(variant.stack.triton))
    return [gpu for gpu in machine.gpus if gpu < oldest]


def _merits(variant: Variant, machine: Machine, record: CertificateSummary) -> Suitability:
    stack, expected = variant.stack, []
    notes = [f"torch {stack.torch}, CUDA {stack.cuda}"]
    notes.append(record.describe())
    if old := _unsupported(variant, machine):
        risk = "its matrix products there use no tensor cores, and some kernels may fail"
        notes.append(f"Triton {stack.triton} no longer supports sm_{old[0]}: {risk}")
    if release(stack.cuda) > machine.cuda:
        notes.append("newer than the driver, so only code built for this GPU loads, and no PTX")
    if _has_faulty_ptxas(variant, machine):
        expected.append(ptxas.INTEGER_MAX)
        notes.append(f"its ptxas can get integer maxima wrong here ({ptxas.INTEGER_MAX})")
        newest = max(releases.DRIVERS)
        if not _has_faulty_ptxas(variant, machine._replace(cuda=newest)):
            notes[-1] += f", and would not with driver {releases.minimum_driver(newest)}"
    of_nvcc = ptxas.for_nvcc(stack.assemblers)
    if any(ptxas.miscompiles(of_nvcc.version, gpu) for gpu in machine.gpus):
        expected.append(f"{ptxas.INTEGER_MAX}-nvcc")
        notes.append(f"CUDA C++ that its nvcc builds can get integer maxima wrong ({expected[-1]})")
    if tried := record.having("present", "absent", "avoided"):
        present = record.having("present")
        notes.append(f"has {len(present)} of the {len(tried)} other known miscompiles tried")
        expected += present
    return Suitability(variant.name, True, "; ".join(notes), expected)


def rank_variants(
    variants: Iterable[Variant], machine: Machine, records: Mapping[str, CertificateSummary]
) -> list[Suitability]:
    """The best comes first."""
    variants = list(variants)
    sound = [v for v in variants if not objection(v, machine) and not _has_faulty_ptxas(v, machine)]
    rivals = [records[each.name] for each in sound if each.name in records]

    def rank(variant: Variant) -> tuple[object, ...]:
        versions = numbers(variant.stack.torch), release(variant.stack.cuda)
        if objection(variant, machine):
            return False, versions
        record = records.get(variant.name, CertificateSummary())
        is_outdone = any(each.outdoes(record) for each in rivals)
        is_supported = not _unsupported(variant, machine)
        shown = record.standing, variant.name in records
        return True, variant in sound, is_supported, shown, not is_outdone, versions

    return [
        Suitability(each.name, False, reason)
        if (reason := objection(each, machine))
        else _merits(each, machine, records.get(each.name, CertificateSummary()))
        for each in sorted(variants, key=rank, reverse=True)
    ]


def render(verdicts: Sequence[Suitability], machine: Machine) -> str:
    gpus = " and ".join(f"sm_{gpu}" for gpu in machine.gpus)
    subject = f"{gpus} with a driver for CUDA {dotted(machine.cuda)}"
    if not machine.platform.goes_without_saying:
        subject += f", on {machine.platform}"
    best = verdicts[0]
    lines = [f"{best.variant} is best for {subject}" if best.works else f"none suits {subject}", ""]
    if best.works and machine.platform.suffix:
        lines.insert(1, f"Build it with `--platform {machine.platform}`, or on such a host.")
    width = max(len(verdict.variant) for verdict in verdicts)
    for verdict in verdicts:
        word = "won't do" if not verdict.works else "best" if verdict is best else "works"
        lines.append(f"{verdict.variant:<{width}}  {word:<8}  {verdict.reason}")
    return "\n".join(lines)
