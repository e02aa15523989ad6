"""The C and C++ compilers that Triton and Inductor would take, and what those builds need."""

from __future__ import annotations

import contextlib
import glob
import os
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from ....cache.location import PRECOMPILE
from ....failures.match import in_text
from ....host import cpu, probes
from ....startup.repairs.libraries import LIBSTDCXX
from ....util.process import Result
from ....util.versions import numbers
from ..culprits import blame_variable
from ..declare import doctor_check
from ..finding import Edit, Finding, Passed, Reports, Skipped
from ..subject import Subject

# Each variable, the programs that are looked for without it, and the kind of having none.
_DEFAULTS = {"CC": (("gcc", "clang"), "no-c-compiler"), "CXX": (("g++",), "no-cxx-compiler")}
_MOST_TRIES = 4


def _build(subject: Subject, variable: str, path: str, edits: Sequence[Edit] = ()) -> Result:
    folder, env = subject.folder(), subject.isolated(edits)
    if variable == "CC":
        result = probes.build_c(path, folder, env, f"-I{subject.facts['include']}")
    else:
        result = probes.build_cxx(path, folder, env, subject.torch)
    if result.ok:
        subject.compilers[variable] = path
        subject.built.append(f"{folder}/probe.so")
    return result


def _builds(subject: Subject, variable: str, path: str, edits: Sequence[Edit]) -> bool:
    return _build(subject, variable, path, edits).ok


def others_on_this_machine(subject: Subject, name: str) -> list[str]:
    folders = ["/usr/bin", *subject.env.get("PATH", "").split(":"), subject.facts["scripts"]]
    patterns = (name, f"{name}-[0-9]*", f"*-conda-linux-gnu-{name}")
    paths = [
        path
        for pattern in patterns
        for folder in filter(None, folders)
        for path in sorted(glob.glob(f"{glob.escape(folder)}/{pattern}"), reverse=True)
    ]
    return list({os.path.realpath(path): path for path in reversed(paths)}.values())[::-1]


def _fixes(subject: Subject, variable: str, failed: str | None) -> Iterator[tuple[str, list[Edit]]]:
    # gcc finds `as` and `ld` through PATH.
    tools = [] if subject.which("as") else [Edit("append", "PATH", "/usr/bin")]
    for path in others_on_this_machine(subject, _DEFAULTS[variable][0][0])[:_MOST_TRIES]:
        if tools or not failed or os.path.realpath(path) != os.path.realpath(failed):
            by_path = variable not in subject.env and subject.which(os.path.basename(path), tools)
            found_so = by_path == path and os.path.basename(path) in _DEFAULTS[variable][0]
            edits = tools if found_so else [*tools, Edit("set", variable, path)]
            # nvcc takes CC, or else the gcc beside the g++ that has just failed.
            partner = "gcc".join(path.rsplit("g++", 1))
            if failed and variable == "CXX" and "CC" not in subject.env and subject.which(partner):
                edits = [*edits, Edit("set", "CC", partner)]
            yield path, edits


def _packages_for(subject: Subject, kind: str) -> str:
    python = "python{}.{}".format(*subject.facts["python"])
    if kind == "python-h-missing":
        return f"apt-get install {python}-dev   # or: dnf install {python}-devel"
    if kind == "libc-headers-missing":
        return "apt-get install libc6-dev   # or: dnf install glibc-devel"
    return ""


def _compiler(subject: Subject, variable: str) -> Reports:
    if not subject.scratch:
        yield Skipped("there is no folder to build in")
        return
    names, absent = _DEFAULTS[variable]
    named = subject.env.get(variable)
    wanted = names if named is None else [named]
    path = next(filter(None, map(subject.which, wanted)), None)
    if path and (result := _build(subject, variable, path)).ok:
        yield Passed(f"{path} builds a library")
        return
    if path:
        failure = f"{path}: {result.first_error}"
        works = partial(_builds, subject, variable, path)
        if finding := blame_variable(subject, failure, works, keep=[variable]):
            yield finding
            return
        match = in_text(result.complaint)
        kind = match.kind.id if match else "host-cc-is-not-gcc" if named else absent
        evidence = failure
    elif named is None:
        kind, evidence = absent, f"there is no {names[0]} on PATH, and {variable} is not set"
    else:
        looks_real = any(word in os.path.basename(named) for word in ("cc", "++", "clang", "ic"))
        kind = "host-cc-path-leaks-in" if looks_real else absent
        evidence = f"{variable}={named} is not a program here"
    for other, edits in _fixes(subject, variable, path):
        if _builds(subject, variable, other, edits):
            yield Finding(kind, evidence, tuple(edits))
            return
    yield Finding(kind, evidence, advice=_packages_for(subject, kind))


@doctor_check("C compiler", "tools")
def c(subject: Subject) -> Reports:
    """A library builds with Triton's flags.

    Inductor's C++ needs Python.h too, so this is tried for a torch without Triton as well.
    """
    for report in _compiler(subject, "CC"):
        is_its_own = isinstance(report, Finding) and report.id != "python-h-missing"
        if is_its_own and not subject.package("triton"):
            yield Skipped("without Triton, none is needed")
        else:
            yield report


@doctor_check("C++ compiler", "tools")
def cxx(subject: Subject) -> Reports:
    """A library builds with Inductor's flags."""
    yield from _compiler(subject, "CXX")


def libstdcxx_candidates(subject: Subject) -> list[str]:
    """The environment's own, the compiler's and the system's, the newest first."""
    paths = [f"{folder}/{LIBSTDCXX}" for folder in (f"{subject.facts['prefix']}/lib", "/usr/lib64")]
    paths.append(f"{cpu.SYSTEM_LIBRARIES}/{LIBSTDCXX}")
    if compiler := subject.compilers.get("CXX"):
        asked = [compiler, f"-print-file-name={LIBSTDCXX}"]
        paths.append(probes.run(asked, subject.isolated()).stdout.strip())
    found = {os.path.realpath(path) for path in paths if os.path.isfile(path)}
    return sorted(found, key=lambda path: numbers(os.path.basename(path)), reverse=True)


@doctor_check("loading", "after")
def loading(subject: Subject) -> Reports:
    """Those libraries load in a process that has torch.

    They are loaded after torch's own library, which picks the process's libstdc++.
    """
    if not subject.built or "imported" not in subject.stack:
        yield Skipped("nothing was built" if not subject.built else "torch does not import")
        return
    libraries = [f"{subject.package('torch')}/lib/libc10.so"]
    libraries = [*filter(os.path.exists, libraries), *subject.built]
    if (answer := subject.ask("load", *libraries)).result.ok:
        yield Passed("what the compilers built loads beside torch")
        return
    match = in_text(answer.result.stderr)
    finding = Finding(match.kind.id if match else "compile-fails", answer.result.ending)
    for library in libstdcxx_candidates(subject):
        edits = (Edit("prepend", "LD_PRELOAD", library),)
        if subject.ask("load", *libraries, edits=edits).result.ok:
            finding = Finding("libstdcxx-older-than-compiler", answer.result.ending, edits)
            break
    yield finding


def torch_mentions(subject: Subject, module: str, text: str) -> bool:
    with contextlib.suppress(OSError):
        return text in Path(f"{subject.package('torch')}/{module}").read_text(errors="replace")
    return False


@doctor_check("inductor", "after")
def inductor_needs(subject: Subject) -> Reports:
    """torch's headers are there, and `openssl` runs if this torch calls it."""
    torch = subject.package("torch")
    needed = ["include/ATen/ATen.h", "include/c10/util/BFloat16.h"]
    if torch_mentions(subject, "_inductor/codecache.py", "torch/csrc/inductor/cpp_prefix.h"):
        needed.append("include/torch/csrc/inductor/cpp_prefix.h")
    # conda-forge's torch has its headers with the environment's others.
    tops = [torch, subject.facts["prefix"]] if subject.conda_package("torch") else [torch]
    missing = [n for n in needed if not any(os.path.exists(f"{top}/{n}") for top in tops)]
    if missing and "imported" in subject.stack:
        advice = subject.install(f"torch=={subject.versions['torch']}", again=True)
        evidence = f"{torch}/{missing[0]} is missing"
        yield Finding("torch-headers-stripped", evidence, advice=advice, is_guessed=True)
    hashes = torch_mentions(subject, "_inductor/codecache.py", '"openssl"')
    can_do_without = torch_mentions(subject, "_inductor/config.py", PRECOMPILE)
    hashes = hashes and not (can_do_without and subject.env.get(PRECOMPILE) == "0")
    if hashes and not (result := probes.run(["openssl", "version"], subject.isolated())).ok:
        edits = (Edit("set", PRECOMPILE, "0"),) if can_do_without else ()
        yield Finding("openssl-cli-missing", f"openssl: {result.first_error}", edits)
    yield Passed("torch's headers" + (", and openssl" if hashes else ""))
