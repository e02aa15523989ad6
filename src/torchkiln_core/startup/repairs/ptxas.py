"""Give Triton a ptxas that works, and that is not known to be wrong on this job's GPUs."""

from __future__ import annotations

import contextlib
from functools import partial

from ...compat import ptxas, releases
from ...host import probes
from ...image.stack import assemblers_of_triton
from ...util.versions import Version, dotted, release
from ..job import Job


def _triton(job: Job) -> Version:
    return release(job.packages.version_of("triton"))


def _candidates(job: Job) -> list[probes.Ptxas]:
    """The image's, where a Triton of another release puts its own in the place of our Triton's."""
    stack = job.packages.stack
    if _triton(job) == stack.triton:
        return stack.assemblers
    candidates = [each for each in stack.assemblers if not each.default_for]
    with contextlib.suppress(probes.TooSlow):
        candidates += assemblers_of_triton(job.packages.folder_of("triton"), _triton(job))
    return candidates


def _present(job: Job, served: range) -> list[int]:
    """A GPU that is too old for the image's torch has no say, if there is a newer one."""
    present = [gpu for gpu in job.gpus.architectures if gpu in served]
    supported = [gpu for gpu in present if gpu >= min(job.packages.stack.architectures)]
    return supported or present


def _claimed(job: Job, served: range) -> list[int]:
    return [gpu for gpu in job.packages.stack.architectures if gpu in served]


def _best(job: Job, candidates: list[probes.Ptxas], served: range) -> str | None:
    if not (claimed := _claimed(job, served)):
        return None
    cuda = job.gpus.driver.cuda if job.gpus.are_visible and job.gpus.driver else None
    choose = partial(ptxas.choose, candidates, driver=cuda, triton=_triton(job))
    # Asking for the GPU is slow, and needless if every architecture would get the same.
    depends = len({each and each.path for each in (choose([gpu]) for gpu in claimed)}) > 1
    if chosen := choose((depends and _present(job, served)) or claimed):
        return chosen.path
    return candidates[0].path if candidates and job.packages.are_the_images else None


def choose(job: Job) -> None:
    """Gives Triton a ptxas that suits the GPU and the driver, and has no known fault there.

    It sets only the variables that the user has not, and looks at no path of theirs.
    """
    candidates = _candidates(job)
    for name, served in ptxas.variables(_triton(job)).items():
        if job.settings.users(name) is not None:
            continue
        if path := _best(job, candidates, served):
            why = (
                "Triton's own, unless that can't serve this GPU and driver, or is known to be wrong"
            )
            job.settings.supply(name, path, why)
        else:
            job.settings.withdraw(name, "no ptxas of the image suits this Triton")


def _miscompiles(assembler: probes.Ptxas, gpu: int) -> str:
    return (
        f"{assembler.path} is CUDA {dotted(assembler.version)}, which on sm_{gpu} can "
        f"compute the maximum or minimum of three integers wrongly ({ptxas.INTEGER_MAX})"
    )


def _problem_of(job: Job, served: range, path: str) -> str | None:
    def attempt() -> str | None:
        if not (theirs := probes.examine_ptxas(path)):
            return "is not a ptxas that runs"
        cuda = job.gpus.driver and job.gpus.driver.cuda
        gpus = _present(job, served)
        if fault := ptxas.fault_among(theirs, gpus, _claimed(job, served), cuda, _triton(job)):
            return fault.text
        if wrong := [gpu for gpu in gpus if ptxas.miscompiles(theirs.version, gpu)]:
            job.warn(f"{_miscompiles(theirs, wrong[0])}. It stays, since you chose it")
        return None

    return job.probe([path, str(served)], attempt)


def check_users_choice(job: Job) -> None:
    """Keeps a ptxas that you named if it works, and warns if it is known to be wrong here."""
    for name, served in ptxas.variables(_triton(job)).items():
        if job.settings.users(name) is not None and (path := _best(job, _candidates(job), served)):
            job.settings.settle(name, path, "", partial(_problem_of, job, served))


def check_gpus(job: Job) -> None:
    """Warns if no ptxas in the image works for this GPU, or none is free of the known fault.

    This is slow, so it waits for Triton's import.
    """
    if not (job.gpus.are_visible and (found := job.gpus.driver)):
        return
    if job.packages.are_the_images and found.cuda[0] < release(job.packages.stack.cuda)[0]:
        return  # the repair `libcuda` has said so

    remedy = "`torchkiln pick` says what would avoid that"
    if not (job.packages.tools.is_an_images or job.packages.tools.added_ptxas):
        remedy = "`torchkiln enable`, on a machine with a network, may find a sound one"

    def attempt() -> str | None:
        candidates, triton = _candidates(job), _triton(job)
        for gpu in job.gpus.architectures if candidates else ():
            if not ptxas.choose(candidates, [gpu], found.cuda, triton):
                reason = ptxas.objection(candidates[0], gpu, found.cuda, triton)
                advice = releases.advice([gpu], found.cuda)
                return f"no ptxas here works for sm_{gpu}: the toolkit's {reason}. {advice}"
            variable = ptxas.variable_for(gpu, triton)
            for each in candidates:
                is_our_choice = job.env.get(variable) == each.path
                is_our_choice &= job.settings.users(variable) is None
                if is_our_choice and ptxas.miscompiles(each.version, gpu):
                    return f"{_miscompiles(each, gpu)}. {remedy}"
        return None

    if problem := job.probe(["the GPUs", job.packages.folder_of("triton")], attempt):
        job.warn(problem)
