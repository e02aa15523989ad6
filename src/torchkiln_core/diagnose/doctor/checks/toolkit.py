"""The ptxas that Triton takes; and nvcc and ninja, which only extensions need."""

from __future__ import annotations

import glob
import os
from collections.abc import Sequence
from functools import partial
from itertools import islice
from pathlib import Path

from ....compat import arch_list, ptxas
from ....failures.match import in_text
from ....host import probes
from ....util.errors import Problem
from ....util.process import Result, last_error
from ....util.versions import dotted, release
from ..culprits import blame_variable
from ..declare import doctor_check
from ..finding import Edit, Finding, Passed, Reports, Skipped
from ..subject import Subject
from .compilers import others_on_this_machine

_UNUSABLE = "ptxas-missing-or-unusable"


def _tools_named(subject: Subject, name: str) -> list[str]:
    """Every program of this name in the places where this machine may have one."""
    triton, torch = (glob.escape(subject.package(n) or "/-") for n in ("triton", "torch"))
    folders = [subject.facts["scripts"], *subject.env.get("PATH", "").split(":")]
    patterns = [
        *(f"{triton}/*/*/bin/{name}*", f"{torch}/bin/{name}", f"{torch}/../nvidia/*/bin/{name}"),
        *(f"{glob.escape(folder)}/{name}" for folder in folders if folder),
    ]
    usual = sorted(glob.glob(f"/usr/local/cuda*/bin/{name}"))
    found = [os.path.normpath(p) for pattern in patterns for p in sorted(glob.glob(pattern))]
    return list(dict.fromkeys([*usual, *found] if name == "nvcc" else [*found, *usual]))


def _assembles(subject: Subject, found: probes.Ptxas, gpu: int) -> Result:
    source = Path(subject.folder(), "probe.ptx")
    version, target = dotted(ptxas.ptx_version(found.version)), ptxas.target(gpu)
    source.write_text(
        f".version {version}\n.target {target}\n.address_size 64\n.entry k(){{ret;}}\n"
    )
    command = [found.path, f"--gpu-name={target}", str(source), "-o", f"{source}.cubin"]
    return probes.run(command, subject.isolated())


def _fault(
    subject: Subject, path: str, served: Sequence[int], all_of_them: bool = False
) -> Problem | None:
    if not (found := probes.examine_ptxas(path)):
        return Problem(_UNUSABLE, "is not a ptxas that runs")
    driver, triton = subject.driver and subject.driver.cuda, subject.release_of("triton") or (99, 0)
    if driver and driver < ((subject.release_of("cuda") or (0, 0))[0], 0):
        # An earlier check has reported that this driver is too old for torch itself.
        driver = None
    present = list(served) if all_of_them else [gpu for gpu in subject.gpus if gpu in served]
    if fault := ptxas.fault_among(found, present, served, driver or None, triton):
        return fault
    gpu = next(g for g in present or served if ptxas.target(g) in found.targets)
    if subject.scratch and not (result := _assembles(subject, found, gpu)).ok:
        return Problem(_UNUSABLE, f"fails: {result.first_error}")
    return None


def _wrong_results(subject: Subject, variable: str, taken: str, served: Sequence[int]) -> Reports:
    def miscompiles(path: str) -> list[int]:
        found = probes.examine_ptxas(path)
        return [gpu for gpu in served if found and ptxas.miscompiles(found.version, gpu)]

    if subject.gpus and (gpus := miscompiles(taken)):
        # The newest, since an earlier one lacks instructions that this Triton may emit.
        others = [
            each for each in map(probes.examine_ptxas, _tools_named(subject, "ptxas")) if each
        ]
        paths = [each.path for each in sorted(others, key=lambda each: each.version, reverse=True)]
        right = (p for p in paths if not miscompiles(p) and not _fault(subject, p, served, True))
        edits = tuple(Edit("set", variable, path) for path in islice(right, 1))
        evidence = f"{taken} has the fault {ptxas.INTEGER_MAX} on sm_{gpus[0]}"
        yield Finding("ptxas-miscompiles", evidence, edits, fatal=False)


@doctor_check("ptxas", "after")
def assembler(subject: Subject) -> Reports:
    """Triton's ptxas assembles a kernel, and has no known fault on this GPU."""
    chosen, error = subject.stack.get("ptxas"), subject.stack.get("ptxas_error")
    if not (chosen or error) or not subject.release_of("cuda"):
        yield Skipped("there is no Triton to ask")
        return
    used = []
    for number, (name, span) in enumerate(
        ptxas.variables(subject.release_of("triton") or (99, 0)).items()
    ):
        served = [gpu for gpu in subject.gpus or subject.possible_gpus if gpu in span]
        named = subject.env.get(name)
        if not served or (number and not subject.gpus and not named):
            continue  # the second is for GPUs that this user may never meet
        taken = (chosen or {}).get(str(served[0])) or named
        if taken:
            fault = _fault(subject, taken, served)
        else:
            fault = None if number else Problem(_UNUSABLE, f"fails: {last_error(error or '')}")
        if fault:
            others = [p for p in _tools_named(subject, "ptxas") if p != taken]
            best_first = ((p, strict) for strict in (True, False) for p in others)
            other = next(
                (p for p, each in best_first if not _fault(subject, p, served, each)), None
            )
            subject_of = (
                f"{name}={named}" if named and named == taken else taken or "Triton's ptxas"
            )
            edits = (Edit("set", name, other),) if other else ()
            yield Finding(fault.id, f"{subject_of} {fault.text}", edits)
        elif named and os.path.realpath(named) != os.path.realpath(taken or ""):
            evidence = f"{name}={named} is no ptxas, so Triton silently takes {taken}"
            yield Finding(_UNUSABLE, evidence, (Edit("unset", name),), fatal=False)
        elif taken:
            yield from _wrong_results(subject, name, taken, served)
        used += [taken] if taken else []
    yield Passed(f"{', '.join(dict.fromkeys(used))} assembles a kernel")


def _builds_extensions(subject: Subject) -> bool:
    """Whether a package is installed that builds CUDA code as it runs."""
    return any(subject.package(name) for name in ("deepspeed", "flashinfer"))


def _to_a_toolkit(subject: Subject, kind: str, evidence: str) -> Finding:
    cuda = subject.versions["cuda"]
    fatal = _builds_extensions(subject)
    for path in _tools_named(subject, "nvcc"):
        home = os.path.dirname(os.path.dirname(path))
        links = glob.glob(f"{glob.escape(home)}/lib*/libcudart.so")  # NVIDIA's wheels have none
        whole = links and os.path.exists(f"{home}/include/cuda_runtime.h")
        is_other = whole and home != probes.cuda_home(subject.env)
        if is_other and probes.nvcc_release(path, subject.isolated()).stdout == cuda:
            return Finding(kind, evidence, (Edit("set", "CUDA_HOME", home),), fatal=fatal)
    advice = f"Load or install the CUDA {cuda} toolkit, and set CUDA_HOME to it."
    return Finding(kind, evidence, advice=advice, fatal=fatal)


def _try_nvcc(
    subject: Subject, path: str, gpu: int, compiler: str | None, edits: Sequence[Edit] = ()
) -> Result:
    # A toolkit that the user has named should be whole. One that came with Triton need not be.
    whole = _builds_extensions(subject) or "CUDA_HOME" in subject.env
    headers = ["cuda/std/cstdint", *(["cublas_v2.h"] if whole else [])]
    flags = [*([f"-ccbin={compiler}"] if compiler else []), "-cudart=none"]
    env = subject.isolated(edits)
    return probes.build_cuda(path, subject.folder(), env, gpu, *flags, headers=headers)


@doctor_check("nvcc", "tools")
def nvcc(subject: Subject) -> Reports:
    """nvcc builds a file. Only extensions need it.

    The system's own nvcc, which nobody has asked for, need not suit every venv on it.
    """
    named = subject.env.get("CUDA_HOME") or subject.env.get("CUDA_PATH")
    is_the_systems = probes.cuda_home(subject.env) in ("/usr", "/usr/local", "/usr/local/cuda")
    for report in _nvcc(subject):
        if isinstance(report, Finding) and not (named or report.fatal) and is_the_systems:
            yield Skipped(f"only CUDA extensions need it, and would fail: {report.evidence}")
            return
        yield report


def _nvcc(subject: Subject) -> Reports:
    cuda, home = subject.release_of("cuda"), probes.cuda_home(subject.env)
    path = f"{home}/bin/nvcc"
    if not cuda or "CXX" not in subject.compilers:
        yield Skipped("there is no C++ compiler for it" if cuda else "this torch has no CUDA")
        return
    if not (result := probes.nvcc_release(path, subject.isolated())).ok:
        if _builds_extensions(subject) or subject.env.get("CUDA_HOME") or os.path.lexists(path):
            yield _to_a_toolkit(
                subject, "cuda-home-or-nvcc-missing", f"{path}: {result.first_error}"
            )
        yield Skipped("there is none; only CUDA extensions need it")
        return
    found, mismatch = release(result.stdout), "nvcc-torch-version-mismatch"
    evidence = f"{path} is CUDA {result.stdout}, and torch's is {dotted(cuda)}"
    # DeepSpeed allows another minor release, except in CUDA 13.
    if found[0] != cuda[0] or (found != cuda and cuda[0] >= 13 and subject.package("deepspeed")):
        yield _to_a_toolkit(subject, mismatch, evidence)
        return
    listed = arch_list.gpus(theirs := subject.env.get(arch_list.VARIABLE, ""))
    known = probes.gpus_of_nvcc(path, subject.isolated()) if listed else []
    if set(listed) - set(known) and (rest := arch_list.only(theirs, known)) and known:
        evidence = f"{arch_list.VARIABLE}={theirs} holds a GPU that {path} does not build for"
        edits = (Edit("set", arch_list.VARIABLE, rest),)
        yield Finding("nvcc-too-old-for-gpu", evidence, edits, fatal=_builds_extensions(subject))
        listed = arch_list.gpus(rest)
    gpu = max(listed or subject.gpus or [80])
    attempt = partial(_try_nvcc, subject, path, gpu, subject.env.get("CC"))
    if not (built := attempt()).ok:
        match = in_text(built.complaint)
        kind = match.kind.id if match else "nvcc-fails"
        finding = Finding(kind, f"{path}: {built.first_error}", fatal=_builds_extensions(subject))
        if blamed := blame_variable(subject, finding.evidence, lambda edits: attempt(edits).ok):
            finding = blamed._replace(fatal=finding.fatal)
        elif kind == "gcc-too-new-for-nvcc":  # torch hands CC to nvcc
            others = others_on_this_machine(subject, "gcc")[:4]
            older = next((p for p in others if _try_nvcc(subject, path, gpu, p).ok), None)
            finding = finding._replace(edits=(Edit("set", "CC", older),) if older else ())
        elif (other := _to_a_toolkit(subject, kind, finding.evidence)).edits:
            its_nvcc = f"{other.edits[0].value}/bin/nvcc"
            if _try_nvcc(subject, its_nvcc, gpu, subject.env.get("CC"), other.edits).ok:
                finding = other
        yield finding
    blind = (
        "" if listed or subject.gpus else "; without a GPU, extensions need TORCH_CUDA_ARCH_LIST"
    )
    yield Passed(f"{path} (CUDA {result.stdout}) builds for sm_{gpu}{blind}")


def _ninja_builds(subject: Subject) -> Reports:
    def attempt(edits: Sequence[Edit] = ()) -> Result:
        return probes.build_with_ninja("ninja", subject.folder(), subject.isolated(edits))

    if not (result := attempt()).ok:
        blamed = blame_variable(subject, f"ninja: {result.first_error}", lambda e: attempt(e).ok)
        yield from [blamed._replace(fatal=False)] if blamed else []


@doctor_check("ninja", "tools")
def ninja(subject: Subject) -> Reports:
    """ninja runs. Only extensions need it."""
    if (result := probes.run(["ninja", "--version"], subject.isolated())).ok:
        yield from _ninja_builds(subject) if subject.scratch else ()
        yield Passed(f"version {result.stdout.strip()}")
        return
    scripts = subject.facts["scripts"]
    own = (Edit("append", "PATH", scripts),)
    if probes.run(["ninja", "--version"], subject.isolated(own)).ok:
        evidence = f"ninja is in {scripts}, which is not on PATH"
        yield Finding("ninja-not-on-path", evidence, own, fatal=False)
    elif _builds_extensions(subject) or subject.package("ninja") or subject.which("ninja"):
        advice = subject.install("ninja", again=True)
        yield Finding(
            "ninja-not-on-path", f"ninja: {result.first_error}", advice=advice, fatal=False
        )
    yield Skipped("there is none; only extensions need it")


@doctor_check("libaio", "tools")
def libaio(subject: Subject) -> Reports:
    """If DeepSpeed is installed, libaio links."""
    if not subject.package("deepspeed") or "CC" not in subject.compilers:
        yield Skipped("only DeepSpeed needs it")
        return
    flags = [f"-I{subject.facts['include']}", "-include", "libaio.h", "-laio"]
    result = probes.build_c(subject.compilers["CC"], subject.folder(), subject.isolated(), *flags)
    yield (
        Passed("it links")
        if result.ok
        else Finding("libaio-missing", result.first_error, fatal=False)
    )
