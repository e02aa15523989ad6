"""Which ptxas can work, given the GPU, the driver and this Triton, and which is right."""

from __future__ import annotations

from collections.abc import Sequence

from ..host.probes import Ptxas
from ..util.errors import Problem
from ..util.versions import Version

BLACKWELL = 100
# The miscompile `integer-max`. These releases fuse two integer maxima or minima into an instruction
# that only these GPUs have, and drop a negation as they do so. It shows in the machine code.
INTEGER_MAX = "integer-max"
_FIRST_WRONG, _FIRST_MENDED = (12, 6), (13, 4)
WITH_THREE_WAY_MAXIMUM = (90, 100, 103)


def variables(triton: Version) -> dict[str, range]:
    """Each variable that this Triton reads, and the architectures for which it does."""
    if triton == (3, 3):
        second = "TRITON_PTXAS-BLACKWELL_PATH"
    elif triton >= (3, 6):
        second = "TRITON_PTXAS_BLACKWELL_PATH"
    else:
        return {"TRITON_PTXAS_PATH": range(1000)}
    first = 90 if triton >= (3, 9) else BLACKWELL
    return {"TRITON_PTXAS_PATH": range(first), second: range(first, 1000)}


def variable_for(gpu: int, triton: Version) -> str:
    return next(name for name, served in variables(triton).items() if gpu in served)


def target(gpu: int) -> str:
    """What Triton asks ptxas for."""
    return f"sm_{gpu}a" if gpu >= 90 else f"sm_{gpu}"


def ptx_version(cuda: Version) -> Version:
    """The version of the PTX language that this CUDA release reads, from CUDA 11 on."""
    major, minor = cuda
    return major - 4, minor - 1 if major == 12 and minor >= 6 else minor


def newest_accepted(triton: Version) -> Version:
    """The newest ptxas that this Triton can use.

    Triton maps a CUDA release to a PTX version. For a later release it gets that wrong, or raises.
    """
    for last_triton, cuda in (((3, 1), (12, 5)), ((3, 2), (12, 6)), ((3, 4), (12, 99))):
        if triton <= last_triton:
            return cuda
    return (99, 0)


def _fault(ptxas: Ptxas, gpu: int, driver: Version | None, triton: Version) -> Problem | None:
    it = "is CUDA {}.{}".format(*ptxas.version)
    if ptxas.version < (11, 4):
        return Problem("ptxas-missing-or-unusable", f"{it}, and Triton needs 11.4 or later")
    if ptxas.version > newest_accepted(triton):
        return Problem(
            "ptxas-too-new-for-triton", "{}, too new for Triton {}.{}".format(it, *triton)
        )
    if driver and ptxas.version[0] > driver[0]:
        text = f"{it}, whose code a CUDA {driver[0]} driver can't load"
        return Problem("ptxas-newer-than-driver", text)
    if target(gpu) not in ptxas.targets:
        return Problem("ptxas-too-old-for-gpu", f"{it}, which does not know {target(gpu)}")
    return None


def objection(ptxas: Ptxas, gpu: int, driver: Version | None, triton: Version) -> str | None:
    fault = _fault(ptxas, gpu, driver, triton)
    return fault.text if fault else None


def fault_among(
    ptxas: Ptxas,
    present: Sequence[int],
    possible: Sequence[int],
    driver: Version | None,
    triton: Version,
) -> Problem | None:
    """Why this ptxas can't be used, if it can't.

    It must serve each GPU that is present. If none is, it is enough to serve one of the possible.
    """
    faults = [_fault(ptxas, gpu, driver, triton) for gpu in present or possible]
    return next(filter(None, faults), None) if present or all(faults) else None


def miscompiles(release: Version, gpu: int) -> bool:
    """Whether this ptxas has the fault `integer-max` on this GPU."""
    return _FIRST_WRONG <= release < _FIRST_MENDED and gpu in WITH_THREE_WAY_MAXIMUM


def for_nvcc(candidates: Sequence[Ptxas]) -> Ptxas:
    """The one that nvcc gets for the GPUs that have `integer-max`. The toolkit's is the first.

    An earlier release can't read nvcc's PTX, and the code of a later major needs a later driver.
    """
    toolkits = candidates[0]
    later = (each for each in candidates if each.version >= toolkits.version)
    sound = (each for each in later if not miscompiles(each.version, WITH_THREE_WAY_MAXIMUM[0]))
    return next((each for each in sound if each.version[0] == toolkits.version[0]), toolkits)


def choose(
    candidates: Sequence[Ptxas], gpus: Sequence[int], driver: Version | None, triton: Version
) -> Ptxas | None:
    """Triton's own, unless it can't work, or is known to be wrong and a later one is not.

    The GPUs are some that one variable serves. An earlier release never stands in for a faulty
    one, since it lacks instructions that this Triton may emit.
    """
    usable = [p for p in candidates if not any(objection(p, gpu, driver, triton) for gpu in gpus)]
    usable.sort(key=lambda each: each.default_for != variable_for(max(gpus), triton))
    right = (
        each
        for each in usable
        if each.version >= usable[0].version and not any(miscompiles(each.version, g) for g in gpus)
    )
    return next(right, usable[0]) if usable else None


def chosen_for_each(
    candidates: Sequence[Ptxas], gpus: Sequence[int], driver: Version | None, triton: Version
) -> dict[int, Ptxas | None]:
    """Each GPU's ptxas on a machine that has them all. Triton takes one for each variable."""
    groups = ([gpu for gpu in gpus if gpu in served] for served in variables(triton).values())
    return {gpu: choose(candidates, group, driver, triton) for group in groups for gpu in group}
