"""Which Python and which torch a project gets, and whether a variant already has them."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from torchkiln.matrix import derive, rules
from torchkiln.matrix.model import Entry, Stack, Variant
from torchkiln.matrix.project import conflicts
from torchkiln.matrix.project.packages import Package, Unusable
from torchkiln.matrix.project.resolve import Resolver
from torchkiln.util import uv
from torchkiln.util.process import ProgramFailed
from torchkiln.util.tokens import MASK
from torchkiln_core.util.errors import KilnError

# What the stack's own layer holds. Other packages, NumPy among them, are replaced on top of it.
_HELD = re.compile(
    r"torch|torchvision|triton|cuda-toolkit"
    r"|nvidia-(cuda-\w+|cu(blas|dnn|fft|file|rand|solver|sparse|sparselt)|nccl|nv(jitlink|shmem|tx|vm))"
    r"(-cu\d+)?"
)
MOST_PYTHONS = 4  # that are tried for wheels, once one of them works


class Known(NamedTuple):
    variant: Variant
    versions: Mapping[str, str]  # of its wheels
    why: str  # the reason to give, if a project gets this variant's torch

    @property
    def pins(self) -> str:
        return "\n".join(map("==".join, self.versions.items()))


class Choice(NamedTuple):
    stack: Stack
    held: tuple[str, ...]
    known: Variant | None  # the variant that has this very stack
    packages: list[Package]
    reasons: list[str]


def is_held(name: str) -> bool:
    return bool(_HELD.fullmatch(name))


def pins_of(known: Known, *names: str) -> list[str]:
    held = {name: v for name, v in known.versions.items() if is_held(name)}
    return [f"{name}=={v}" for name, v in held.items() if name in (names or held)]


def fits(known: Known, python: str, packages: Sequence[Package]) -> bool:
    """A variant may hold more than the project asks for, but nothing in another version."""
    held = [each for each in packages if is_held(each.name)]
    return (
        known.variant.stack.python == python
        and not any(each.git or each.path for each in held)
        and all(known.versions.get(each.name, each.version) == each.version for each in held)
    )


def _builds(packages: Sequence[Package]) -> int:
    return sum(each.from_source for each in packages)


def _torch(packages: Sequence[Package]) -> Package | None:
    return next((each for each in packages if each.name == "torch"), None)


def _each_python(resolver: Resolver) -> Iterator[tuple[str, list[Package]]]:
    """Each Python with which the project resolves. With none, raises why the first failed."""
    project, found = resolver.project, 0
    errors: list[tuple[str, KilnError]] = []
    for python in project.pythons[0]:
        try:
            packages = resolver.packages(python)
        except Unusable as error:
            errors.append((python, error))
            continue
        except ProgramFailed as failure:
            if not (uv.is_conflict(failure) or found):
                raise
            errors.append((python, failure))
            continue
        torch = _torch(packages)
        if torch and torch.version and not derive.compiles_on(torch.version, python):
            cause = f"torch {torch.version} can't compile on Python {python}"
            errors.append((python, KilnError(cause, "Allow another Python, or another torch.")))
        elif (found := found + 1) <= MOST_PYTHONS:
            yield python, packages
    if not found:
        python, first = errors[0]
        if isinstance(first, ProgramFailed):
            raise conflicts.explained(first, project, python)
        raise first


def _python_with_most_wheels(resolver: Resolver) -> tuple[str, list[Package]]:
    """Old pins often have wheels only for an old Python, and don't build on a new one."""
    tried = []
    for python, packages in _each_python(resolver):
        tried.append((python, packages))
        if not _builds(packages) or len(tried) == MOST_PYTHONS:
            break
    return min(tried, key=lambda each: _builds(each[1]))


def _with_a_known_torch(
    resolver: Resolver, python: str, free: list[Package], ranked: Sequence[Known]
) -> tuple[list[Package], Known | None]:
    """The best variant's torch that the project accepts, without more builds from source."""
    torch = _torch(free)
    if resolver.project.lock or (torch and "+" in (torch.version or "+")):
        return free, None
    for known in ranked:
        if derive.compiles_on(known.variant.stack.torch, python):
            try:
                packages = resolver.packages(
                    python, pins_of(known, "torch", "torchvision"), known.pins
                )
            except ProgramFailed as failure:
                if not (uv.is_conflict(failure) or uv.unbuilt(failure)):
                    raise
                continue
            if _builds(packages) <= _builds(free):
                return packages, known
    return free, None


def _own_stack(python: str, packages: Sequence[Package]) -> tuple[Stack, tuple[str, ...]]:
    held = {each.name: each for each in packages if is_held(each.name)}
    if local := [name for name, each in held.items() if each.git or each.path]:
        cause = f"the project takes {local[0]} from {held[local[0]].git or held[local[0]].path}"
        raise KilnError(cause, "Take it from an index or a URL: the stack is built from those.")
    for name, each in held.items():
        if each.url and (MASK in each.url or "${" in each.url):
            # The installer would write the whole address into the stack's layer.
            cause = f"the project takes {name} from {each.url}, an address with a token"
            raise KilnError(cause, "Take it from an index, or put the login in ~/.netrc.")
    versions = {name: each.version or "" for name, each in held.items()}
    entry = Entry(
        torch=derive.three_numbers(versions["torch"]), torch_from=held["torch"].index or "pypi"
    )
    stack = derive.stack_for(versions, python, entry)
    # The project's pins win over our tables. Only a toolchain that can't be had is an error.
    for where, cause, _ in rules.objections(stack):
        if where[0] in ("nvcc", "gcc"):
            raise KilnError(cause, "Use a torch for CUDA 11.8, or for 12.1 or later.")
    return stack, tuple(each.pin for each in held.values())


def _why_this_torch(resolver: Resolver, torch: Package, known: Known | None) -> str:
    project = resolver.project
    asked = [str(w.specifier) for w in project.plain_requirements().values() if w.name == "torch"]
    if project.lock:
        why = f"{project.lock.name} has it"
    elif any(re.fullmatch(r"===?[^,*]+", each) for each in asked):
        why = "the project pins it"
    elif known:
        why = known.why
    else:
        why = "the newest that fits the project"
    return f"torch {torch.version}{f', from {torch.index}' if torch.index else ''}: {why}"


def _choose(resolver: Resolver, ranked: Sequence[Known]) -> Choice:
    python, free = _python_with_most_wheels(resolver)
    packages, preferred = _with_a_known_torch(resolver, python, free, ranked)
    allowed, limit = resolver.project.pythons
    why_python = "its pins have the most wheels for it" if python != allowed[0] else limit
    if torch := _torch(packages):
        known = next((each.variant for each in ranked if fits(each, python, packages)), None)
        stack, held = (known.stack, ()) if known else _own_stack(python, packages)
        why_torch = _why_this_torch(resolver, torch, preferred)
    else:  # a lock without torch
        best = next((k for k in ranked if derive.compiles_on(k.variant.stack.torch, python)), None)
        if best is None:
            raise KilnError(
                f"no variant's torch compiles on Python {python}", "Add torch to the lock."
            )
        known = best.variant if best.variant.stack.python == python else None
        stack, held = best.variant.stack.model_copy(update={"python": python}), ()
        why_torch = f"torch {stack.torch}: the lock has none, and {best.why}"
    reasons = [why_torch, f"Python {python}: {why_python}", *derive.reasons(stack)]
    return Choice(stack, held, known, packages, reasons)


def despite_builds(resolver: Resolver, attempt: Callable[[], Choice]) -> Choice:
    """Repeat the attempt, each time without one more package that can't be built here.

    If `resolver.unbuildable` is set afterwards, the packages must be resolved again in the image.
    """
    while True:
        try:
            return attempt()
        except ProgramFailed as failure:
            if not resolver.without_builds(failure):
                raise


def choose(resolver: Resolver, ranked: Sequence[Known]) -> Choice:
    return despite_builds(resolver, lambda: _choose(resolver, ranked))


def on_variant(resolver: Resolver, known: Known, constraints: Sequence[str]) -> Choice:
    """The choice for a variant that the user named. Its pins win over the project's."""
    stack = known.variant.stack

    def attempt() -> Choice:
        try:
            packages = resolver.packages(stack.python, constraints, known.pins)
        except ProgramFailed as failure:
            if not uv.is_conflict(failure):
                raise
            fixed = pins_of(known, "torch", "torchvision", "triton")
            raise conflicts.explained(failure, resolver.project, stack.python, fixed) from None
        if resolver.project.lock and not fits(known, stack.python, packages):
            cause = f"{resolver.project.lock} has another torch than {stack.torch}"
            raise KilnError(cause, "Leave --torch out, or change the lock.")
        return Choice(stack, (), known.variant, packages, [])

    return despite_builds(resolver, attempt)
