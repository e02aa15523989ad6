"""The driver and the GPUs against this torch, and the libcuda that Triton links."""

from __future__ import annotations

import json
import os
import shlex

from ....compat import releases
from ....failures.match import in_text
from ....host import driver, launcher, probes
from ....util.process import last_error
from ....util.relaunch import python_calling
from ....util.versions import dotted
from .. import python_probe
from ..declare import doctor_check
from ..finding import Edit, Finding, Passed, Reports, Skipped
from ..subject import Subject, call
from .folders import making


def observe() -> None:
    """Print what is found of the driver and the GPUs.

    This runs in a process of its own, since it needs the examined LD_LIBRARY_PATH and may crash.
    """
    bad_libcuda, found = driver.bad_libcuda(os.environ), driver.find(os.environ, keep=False)
    print(python_probe.MARK + json.dumps({"bad_libcuda": bad_libcuda, "driver": found}), flush=True)
    usable = found and not driver.gpus_hidden(os.environ)
    print(python_probe.MARK + json.dumps({"gpus": driver.architectures() if usable else []}))


@doctor_check("driver", "before")
def library(subject: Subject) -> Reports:
    """libcuda loads, and is new enough for torch."""
    if not (cuda := subject.release_of("cuda")):
        yield Skipped("this torch has no CUDA")
        return
    command = python_calling(__name__, "observe")
    answer = call([command[0], "-IBS", *command[1:]], subject.isolated(), subject.timeout)
    if answer.timed_out:
        yield Finding("torch-import-hangs", "the NVIDIA driver does not answer")
        return
    found = answer.fields.get("driver")
    if found:
        subject.driver = driver.Driver(found[0], (found[1][0], found[1][1]), found[2], ())
    subject.gpus = answer.fields.get("gpus", [])
    if bad_libcuda := answer.fields.get("bad_libcuda"):
        path, (why, problem) = bad_libcuda
        kind = "cuda-compat-shadows-driver" if why == "outdated" else "cuda-stub-on-loader-path"
        entries = subject.env["LD_LIBRARY_PATH"].split(":")
        entry = next(e for e in entries if e and os.path.abspath(e) == os.path.dirname(path))
        edits = (Edit("remove", "LD_LIBRARY_PATH", entry),)
        yield Finding(
            kind, f"{path}, first on LD_LIBRARY_PATH, {problem}", edits, fatal=bool(found)
        )
    if not subject.driver:
        yield Skipped("there is no NVIDIA driver here")
        return
    path, supports = subject.driver.path, subject.driver.cuda
    if not subject.driver.on_loader_path:
        edits = (Edit("append", "LD_LIBRARY_PATH", os.path.dirname(path)),)
        yield Finding("libcuda-not-in-ldcache", f"the loader does not find {path}", edits)
    if supports[0] < cuda[0]:
        evidence = f"the driver supports CUDA {dotted(supports)}, and torch needs {dotted(cuda)}"
        needed = releases.minimum_driver(cuda)
        advice = f"Install driver {needed} or later, or a torch for CUDA {supports[0]}. "
        advice += releases.advice(subject.gpus, supports) + "."
        yield Finding("driver-too-old-for-torch", evidence, advice=advice)
    yield Passed(f"{path} supports CUDA {dotted(supports)}")


def _flag_for_gpus(subject: Subject) -> tuple[tuple[Edit, ...], str]:
    if driver.gpus_hidden(subject.env):
        return (Edit("unset", "CUDA_VISIBLE_DEVICES"),), ""
    flags = {
        "apptainer": "Add `--nv` to apptainer.",
        "podman": "Add `--device nvidia.com/gpu=all` to podman.",
        "docker": "Add `--gpus all` to docker.",
    }
    return (), "" if subject.driver else flags.get(launcher.engine() or "", "")


@doctor_check("gpu", "import")
def gpus(subject: Subject) -> Reports:
    """CUDA starts, and torch was built for the GPU."""
    if "imported" not in subject.stack:
        yield Skipped("torch does not import")
        return
    host_has_one = os.path.isdir("/proc/driver/nvidia") and not driver.gpus_hidden(subject.env)
    wanted, present = subject.require_gpu, subject.stack.get("gpus") or []
    if not subject.release_of("cuda"):
        if wanted or host_has_one:
            evidence = f"torch {subject.versions['torch']} can't use a GPU"
            yield Finding("torch-without-cuda", evidence, fatal=wanted)
        yield Skipped("this torch has no CUDA")
        return
    if not present:
        error = subject.stack.get("gpus_error", "")
        match, (edits, advice) = in_text(error), _flag_for_gpus(subject)
        kind = match.kind.id if match else "no-gpu-visible"
        # Where an earlier check has failed, that is the likelier reason.
        if (wanted or host_has_one or subject.gpus) and not (subject.faulty and subject.driver):
            evidence = last_error(error).split(". ")[0] or "torch counts no GPU"
            fatal = wanted or kind != "no-gpu-visible"
            yield Finding(kind, evidence, edits, advice, fatal=fatal)
        yield Skipped("torch sees no GPU")
        return
    subject.gpus = sorted({gpu for _, gpu in present})
    built = subject.stack["torch"]["built_for"]
    for name, gpu in present:
        if gpu < releases.OLDEST_GPU:
            yield Finding("gpu-too-old", f"{name} is sm_{gpu}")
        elif not releases.kernels_for(gpu, [each.rstrip("af") for each in built]):
            evidence = f"{name} is sm_{gpu}, and torch is built for {' '.join(built)}"
            advice = releases.advice([gpu], subject.driver.cuda) + "." if subject.driver else ""
            yield Finding("torch-lacks-gpu-kernels", evidence, advice=advice)
    yield Passed(", ".join(dict.fromkeys(f"{name} (sm_{gpu})" for name, gpu in present)))


def _to_the_driver(subject: Subject, kind: str, evidence: str) -> Finding:
    """A finding whose fix leads Triton to the driver's library.

    A folder that has the library under both of its names suits every Triton from 2.2.
    """
    triton = subject.release_of("triton") or (0, 0)
    if triton < (2, 2):
        off_path = kind == "ldconfig-unavailable" and os.access("/sbin/ldconfig", os.X_OK)
        return Finding(kind, evidence, (Edit("append", "PATH", "/sbin"),) if off_path else ())
    if not subject.driver:
        unset = (Edit("unset", "TRITON_LIBCUDA_PATH"),)
        return Finding(kind, evidence, unset if kind == "bad-libcuda-linked-and-cached" else ())
    real, folder = subject.driver.path, os.path.dirname(subject.driver.path)
    prepare: tuple[str, ...] = ()
    if triton < (3, 6) and not os.path.exists(f"{folder}/libcuda.so"):
        if not (made := making(subject, "libcuda")):
            return Finding(kind, evidence)
        folder = made[0]
        links = (["ln", "-sf", real, f"{folder}/{name}"] for name in ("libcuda.so", driver.LIBCUDA))
        prepare = (*made[1], *map(shlex.join, links))
    return Finding(kind, evidence, (Edit("set", "TRITON_LIBCUDA_PATH", folder),), prepare=prepare)


@doctor_check("libcuda", "after")
def linking(subject: Subject) -> Reports:
    """A library links against the libcuda that Triton finds, with Triton's own flags."""
    error, found = subject.stack.get("libcuda_error", ""), subject.stack.get("libcuda")
    named = subject.env.get("TRITON_LIBCUDA_PATH")
    if not (error or found) or not subject.release_of("cuda"):
        yield Skipped("there is no Triton to ask")
    elif not subject.driver and not named and subject.is_repaired("libcuda"):
        yield Skipped("there is no NVIDIA driver to link against")
    elif subject.stack.get("libcuda_failed_program") == "ldconfig":
        yield _to_the_driver(subject, "ldconfig-unavailable", f"Triton: {last_error(error)}")
    elif named and found and found["folders"] == [named] and (why := probes.link_problem(named)):
        evidence = f"TRITON_LIBCUDA_PATH={named} {why}"
        yield _to_the_driver(subject, "bad-libcuda-linked-and-cached", evidence)
    elif not subject.driver:
        yield Skipped("there is no NVIDIA driver to link against")
    elif not found or not found["folders"]:
        evidence = f"Triton does not find {subject.driver.path}"
        yield _to_the_driver(subject, "libcuda-not-in-ldcache", evidence)
    elif why := probes.link_problem(folder := found["folders"][0]):
        yield _to_the_driver(subject, "bad-libcuda-linked-and-cached", f"{folder} {why}")
    elif "CC" not in subject.compilers:
        yield Skipped("there is no C compiler to link with")
    else:
        flags = [f"-I{subject.facts['include']}", *(f"-L{each}" for each in found["folders"])]
        compiler, env = subject.compilers["CC"], subject.isolated()
        if not (
            result := probes.build_c(compiler, subject.folder(), env, *flags, found["flag"])
        ).ok:
            evidence = f"linking against {folder}: {result.first_error}"
            yield _to_the_driver(subject, "libcuda-dev-symlink-missing", evidence)
        yield Passed(f"Triton links against {folder}")
