"""Importing torch and Triton, and what shadows their packages and libraries."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterable, Iterator, Sequence

from ....compat import releases
from ....failures.match import in_text
from ....host import probes
from ....startup.foreign_packages import NEEDED, PINNED
from ....startup.repairs.libraries import LIBSTDCXX, OPENED_LATER
from ....util.process import last_error
from ....util.versions import dotted, release
from ..culprits import blame_variable
from ..declare import doctor_check
from ..finding import Edit, Finding, Passed, Reports, Skipped
from ..subject import Answer, Subject
from .compilers import libstdcxx_candidates

_ERRORS = ("torch_error", "dynamo_error", "triton_error")


def _entries(subject: Subject, name: str) -> list[str]:
    return [os.path.abspath(entry) for entry in subject.env.get(name, "").split(":") if entry]


def _holds(entry: str, names: Iterable[str] = (*PINNED, *NEEDED)) -> list[str]:
    return [n for n in names if any(os.path.exists(f"{entry}/{n}{end}") for end in ("/", ".py"))]


def _own_site(subject: Subject) -> str | None:
    """Where the environment's own torch is, whatever comes before it."""
    foreign = {*_entries(subject, "PYTHONPATH"), subject.facts["user_site"]}
    own = (entry for entry in subject.facts["path"] if entry not in foreign)
    return next((entry for entry in own if _holds(entry, ["torch"])), None)


def _shadowing_packages(subject: Subject) -> Iterator[tuple[list[str], Finding]]:
    """The packages that each foreign folder brings, and how to pass them over."""
    if not (site := _own_site(subject)):
        return
    for entry in _entries(subject, "PYTHONPATH"):
        if entry == site:
            break
        if names := _holds(entry):
            kind = (
                "torch-triton-version-skew" if names == ["triton"] else "host-pythonpath-leaks-in"
            )
            evidence = f"{entry}, on PYTHONPATH, brings its own {', '.join(names)}"
            yield names, Finding(kind, evidence, (Edit("prepend", "PYTHONPATH", site),))
            break
    user_site = subject.facts["user_site"]
    if user_site and (names := _holds(user_site)):
        evidence = f"{user_site} brings its own {', '.join(names)}"
        advice = "That hides all of ~/.local. To keep the rest, uninstall just these from there."
        edits = (Edit("set", "PYTHONNOUSERSITE", "1"),)
        yield names, Finding("user-site-shadows-image", evidence, edits, advice)


def _other_cuda(subject: Subject) -> tuple[dict[str, str], Finding]:
    """Other builds of the wheels' libraries. The fix leaves their neighbours, such as MPI."""
    site = glob.escape(os.path.dirname(subject.package("torch") or ""))
    paths = [p for part in ("nvidia/*", "torch") for p in glob.glob(f"{site}/{part}/lib/lib*.so*")]
    ours = {os.path.basename(path): path for path in sorted(paths)}
    theirs = probes.other_builds(ours, _entries(subject, "LD_LIBRARY_PATH"))
    first = ":".join(dict.fromkeys(os.path.dirname(ours[name]) for name in theirs))
    evidence = f"{', '.join(list(theirs.values())[:3])}, on LD_LIBRARY_PATH, is not torch's own"
    edits = (Edit("prepend", "LD_LIBRARY_PATH", first),)
    return theirs, Finding("host-ld-library-path-shadows-wheels", evidence, edits)


def _suspects(subject: Subject) -> list[Finding]:
    found = [finding for _, finding in _shadowing_packages(subject)]
    theirs, finding = _other_cuda(subject)
    found += [finding] if theirs else []
    for entry in subject.env.get("LD_LIBRARY_PATH", "").split(":"):
        if entry and os.path.exists(f"{entry}/{LIBSTDCXX}"):
            evidence = f"{entry}/{LIBSTDCXX}, on LD_LIBRARY_PATH, is too old"
            edits = (Edit("remove", "LD_LIBRARY_PATH", entry),)
            found.append(Finding("libstdcxx-older-than-compiler", evidence, edits))
    # A wheel may load the system's before a package of conda's asks for its own, or the reverse.
    for library in libstdcxx_candidates(subject)[:1]:
        edits = (Edit("prepend", "LD_PRELOAD", library),)
        found.append(Finding("libstdcxx-older-than-compiler", f"{library} is newer", edits))
    return found


def _blame_variable(subject: Subject) -> tuple[list[Finding], Answer] | None:
    """The last resort, when no single file is suspect."""
    kinds = dict.fromkeys(("LD_LIBRARY_PATH", "LD_PRELOAD"), "host-ld-library-path-shadows-wheels")

    def works(edits: Sequence[Edit]) -> bool:
        return _error(_attempt(subject, [Finding("", "", tuple(edits))])) is None

    found = blame_variable(subject, "", works, kinds | {"PYTHONPATH": "host-pythonpath-leaks-in"})
    return ([found], _attempt(subject, [found])) if found else None


def _attempt(subject: Subject, fixes: Sequence[Finding] = ()) -> Answer:
    gpus, edits = map(str, subject.possible_gpus), [e for each in fixes for e in each.edits]
    return subject.ask("stack", str(subject.timeout), *gpus, edits=edits)


def _error(answer: Answer) -> str | None:
    if errors := [
        answer.fields[name] for name in (*_ERRORS, "numpy_error") if name in answer.fields
    ]:
        return str(errors[0])
    return None if "done" in answer.fields else answer.result.stderr


def _proven(subject: Subject, suspects: list[Finding]) -> tuple[list[Finding], Answer] | None:
    """The fewest of these fixes with which the import works."""
    if not suspects or _error(answer := _attempt(subject, suspects)) is not None:
        return None
    for suspect in list(suspects):
        fewer = [each for each in suspects if each is not suspect]
        if fewer and _error(other := _attempt(subject, fewer)) is None:
            suspects, answer = fewer, other
    return suspects, answer


def _unexplained(subject: Subject, answer: Answer, error: str) -> Finding:
    frame = re.search(r'File "(?!<)([^"]+)", line (\d+) in (\S+)', answer.result.stderr)
    where = f", in {frame[1]}:{frame[2]}" if frame else ""
    if answer.timed_out:
        return Finding("torch-import-hangs", f"no answer within {subject.timeout:g} s{where}")
    evidence = last_error(error) if answer.result.status == 0 else answer.result.ending + where
    if match := in_text(error):
        return Finding(match.kind.id, evidence, advice=_pip_line(subject, match.kind.id))
    if "triton_error" in answer.fields:
        kind = "torch-triton-version-skew"
        return Finding(kind, f"Triton does not import: {evidence}", advice=_pip_line(subject, kind))
    return Finding("torch-import-fails", evidence)


@doctor_check("torch", "import")
def stack(subject: Subject) -> Reports:
    """torch imports. If not, it is tried without each package or library that shadows its own."""
    answer = _attempt(subject)
    if (error := _error(answer)) is not None:
        failure, proof = _unexplained(subject, answer, error), None
        if "imported" not in answer.fields or "done" in answer.fields:
            proof = _proven(subject, _suspects(subject))
            if not proof and not answer.timed_out:
                proof = _blame_variable(subject)
        if proof:
            culprits, answer = proof
            for each in culprits:
                yield each._replace(evidence=f"{each.evidence} ({failure.evidence})")
            subject.facts = subject.ask("layout").fields or subject.facts
        elif error != answer.fields.get("numpy_error"):  # torch.compile can do without it
            yield failure
    subject.stack = answer.fields
    theirs, finding = _other_cuda(subject)
    if any(name.startswith(OPENED_LATER) for name in theirs) and not subject.is_repaired(
        "libraries"
    ):
        yield finding._replace(fatal=False)
    for names, each in _shadowing_packages(subject):
        own = _own_site(subject)
        moved = [n for n in ("torch", "triton") if (p := subject.package(n)) and p != f"{own}/{n}"]
        if set(moved) & set(names):
            yield each._replace(fatal=False)
    yield Passed("torch {torch} imports".format(**subject.versions))


def _pinned_triton(subject: Subject) -> str | None:
    """Such as triton==3.6.0, from torch's own metadata."""
    pins = (re.match(r"([\w-]*triton) ?\(?([=~]=[\w.+]+)", r) for r in subject.facts["requires"])
    return next((pin[1] + pin[2] for pin in pins if pin), None)


def _pip_line(subject: Subject, kind: str) -> str:
    if kind == "setuptools-missing":
        return subject.install("setuptools")
    known = releases.TORCH.get(subject.torch)
    pin = _pinned_triton(subject) or (known and f"triton=={dotted(known.triton)}.*")
    wanted = pin and kind in ("triton-missing", "torch-triton-version-skew")
    return subject.install(str(pin), again=True) if wanted else ""


@doctor_check("triton", "import")
def pair(subject: Subject) -> Reports:
    """Triton imports, and is the release that torch requires."""
    versions, skew = subject.versions, "torch-triton-version-skew"
    if not versions["cuda"] or any(name in subject.stack for name in _ERRORS):
        yield Skipped("this torch has no CUDA" if not versions["cuda"] else "it does not import")
        return
    if not subject.package("triton"):
        advice = _pip_line(subject, "triton-missing")
        yield Finding("triton-missing", "Triton is not installed", advice=advice)
        return
    pin, known = _pinned_triton(subject), releases.TORCH.get(subject.torch)
    # A nightly or a vendor's build goes with a Triton of its own.
    is_release = re.fullmatch(r"[\d.]+(\+cu\d+|\.post\d+)?", versions["torch"] or "")
    wanted = release(pin) if pin else known.triton if known and is_release else None
    if wanted and subject.release_of("triton") not in (wanted, None):
        evidence = "torch {torch} is made for Triton {}, not {triton}".format(
            dotted(wanted), **versions
        )
        shadows = [each for names, each in _shadowing_packages(subject) if "triton" in names]
        edits = [edit for each in shadows for edit in each.edits]
        advice = "" if edits else _pip_line(subject, skew)
        yield Finding(skew, evidence, tuple(edits), advice, fatal=bool(pin), is_guessed=not edits)
    elif len({name.split()[0] for name in subject.facts["tritons"]}) > 1:
        evidence = f"{' and '.join(subject.facts['tritons'])} share one folder"
        both = sorted({name.split()[0] for name in subject.facts["tritons"]})
        unwanted = [name for name in both if not subject.conda_package(name)]
        advice = _pip_line(subject, skew)
        if unwanted:
            advice = f"{subject.pip('uninstall', *unwanted)} && {advice}"
        yield Finding(skew, evidence, advice=advice, fatal=False)
    yield Passed("torch {torch} with Triton {triton}".format(**versions))
