"""The decision: which variants work on a machine, and which of those is best."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from torchkiln.matrix import Variant
from torchkiln.pick.machine import Machine
from torchkiln_core import compat, ptxas
from torchkiln_core.compat import dotted, release
from torchkiln_core.driver import numbers


class Verdict(NamedTuple):
    variant: str
    works: bool
    reason: str


def objection(variant: Variant, machine: Machine) -> str | None:
    stack = variant.stack
    cuda, triton = release(stack.cuda), release(stack.triton)
    if machine.gpus[0] < compat.OLDEST_GPU:
        return f"torch.compile needs sm_{compat.OLDEST_GPU} or later"
    if missing := [gpu for gpu in machine.gpus if gpu not in stack.gpus]:
        return f"is not built for sm_{missing[0]}, only for {' '.join(stack.architectures)}"
    if cuda[0] > machine.cuda[0]:
        return f"needs driver {variant.minimum_driver or f'for CUDA {cuda[0]}'} or later"
    assemblers = compat.assemblers(cuda, triton)
    if not ptxas.choose(assemblers, machine.gpus, machine.cuda, triton):
        gpu = machine.gpus[-1]
        reasons = (f"{a.path} {ptxas.objection(a, gpu, machine.cuda, triton)}" for a in assemblers)
        return f"has no ptxas for sm_{gpu} on this driver: {'; '.join(reasons)}"
    return None


def _merits(variant: Variant, machine: Machine, certified: bool) -> str:
    stack = variant.stack
    notes = [f"torch {stack.torch}, CUDA {stack.cuda}"]
    notes.append("certified on a GPU" if certified else "not yet certified on a GPU")
    if release(stack.cuda) > machine.cuda:
        notes.append("newer than the driver, so only code built for this GPU loads, and no PTX")
    return "; ".join(notes)


def judge_all(
    variants: Iterable[Variant], machine: Machine, certified: Collection[str]
) -> list[Verdict]:
    """Best first: those that work, then those with a `gpu` certificate, then the newest torch."""

    def rank(variant: Variant) -> tuple[object, ...]:
        works = objection(variant, machine) is None
        versions = numbers(variant.stack.torch), release(variant.stack.cuda)
        return works, works and variant.name in certified, versions

    return [
        Verdict(each.name, False, reason)
        if (reason := objection(each, machine))
        else Verdict(each.name, True, _merits(each, machine, each.name in certified))
        for each in sorted(variants, key=rank, reverse=True)
    ]


def render(verdicts: Sequence[Verdict], machine: Machine) -> str:
    gpus = " and ".join(f"sm_{gpu}" for gpu in machine.gpus)
    subject = f"{gpus} with a driver for CUDA {dotted(machine.cuda)}"
    best = verdicts[0]
    lines = [f"{best.variant} is best for {subject}" if best.works else f"none suits {subject}", ""]
    width = max(len(verdict.variant) for verdict in verdicts)
    for verdict in verdicts:
        word = "won't do" if not verdict.works else "best" if verdict is best else "works"
        lines.append(f"{verdict.variant:<{width}}  {word:<8}  {verdict.reason}")
    return "\n".join(lines)
