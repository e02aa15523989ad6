"""TMPDIR, and every variable that says where compiled code goes."""

from __future__ import annotations

import atexit
import os
import tempfile
from functools import partial
from pathlib import Path

from ...cache import folder_requirements, known, pruning, roots, shared
from ...cache.known import FOR_GRAPHS, Cache
from ...cache.location import NETWORK_RISK, PRECOMPILE, flag_to_add
from ...cache.saving import Journal
from ...host import folders, probes
from ...host.folders import MB
from ...util.files import remove_at_exit
from ..job import Job
from .paths import link_if_unusable


def _other_tmpdir(job: Job, free: int) -> str | None:
    """A folder with more room than `free`."""
    ours = [f"{job.cache.private.path}/tmp"] if job.cache.private else []
    plain = [path for path in ours if not folder_requirements.path_problem("TMPDIR", path)]
    usual = ("/tmp", *plain, "/var/tmp", "/dev/shm", *ours)
    found = (folders.examine(path) for path in usual if path in ours or os.path.isdir(path))
    fit = [f for f in found if not f.problem_for(roots.LEAST, ["sockets"]) and f.free > free]
    roomy = [folder for folder in fit if not folder.problem_for(roots.ENOUGH, [])]
    return job.cache.make_folder((roomy or fit)[0].path) if fit else None


def provide_tmpdir(job: Job) -> None:
    """Replaces a TMPDIR that compilers can't use, or a /tmp with less than 256 MB free. One whose
    path is too long for a socket is reached through a link.
    """
    theirs = job.env.get("TMPDIR")
    path = theirs or "/tmp"
    folder, room = folders.examine(path), roots.LEAST if theirs else roots.ENOUGH
    problem = folder.problem_for(room, ["sockets"]) if os.path.isdir(path) else "does not exist"
    is_only_small = os.path.isdir(path) and not folder.problem_for(roots.LEAST, ["sockets"])
    if problem and (other := _other_tmpdir(job, folder.free if is_only_small else 0)):
        job.settings.change("TMPDIR", other, f"{'TMPDIR=' if theirs else ''}{path} {problem}")
    link_if_unusable(job, "TMPDIR")
    # Python remembers the folder that it has once chosen.
    if job.act and job.env.get("TMPDIR") != theirs and tempfile.tempdir == os.path.abspath(path):
        tempfile.tempdir = job.env["TMPDIR"]


def _folder_problem(job: Job, name: str, path: str) -> str | None:
    folder = folders.examine(path)
    if problem := folder.problem_for(roots.LEAST, folder_requirements.of_folder(name)):
        return problem.text
    if folder.is_network:
        job.warn(f"{name}={path} is on {folder.kind}: {NETWORK_RISK}")
    elif os.path.isdir(path) and os.stat(path).st_mode & 0o002:
        job.warn(f"{name}={path} can be written by any user, whose code this job would run")
    job.cache.make_folder(path)  # DeepSpeed runs `df` on it before it makes it
    return None


def _users_triton_folder(job: Job) -> str | None:
    """Where Triton would put its cache, given the user's TORCHINDUCTOR_CACHE_DIR or TRITON_HOME."""
    for name, below in (("TORCHINDUCTOR_CACHE_DIR", "triton"), ("TRITON_HOME", ".triton/cache")):
        if parent := job.settings.users(name):
            folder = os.path.abspath(os.path.join(parent, below))
            if not folders.examine(folder).problem_for(roots.LEAST, needs=()):
                return folder
    return None


def cap_of(job: Job) -> int | None:
    """The cache's cap in bytes, or None if TORCHKILN_CACHE_SIZE can't be read.

    Nothing is then pruned, since the default may be less than the user meant.
    """
    try:
        return job.cache.cap()
    except ValueError as error:
        job.warn(f"TORCHKILN_CACHE_SIZE: {error}; until it is corrected, nothing is pruned")
        return None


def journal_of(job: Job) -> Journal | None:
    """Where a job that shares notes what it has compiled."""
    if not (job.cache.live and job.env.get(shared.OFFER_TO)) or "shared-cache" in job.skipped:
        return None
    shared.begin_job(job.env)
    return Journal(Path(job.cache.live), job.env[shared.JOB])


def _folder_for_extensions(job: Job, live: str) -> str:
    """An empty one, as in a fresh container: torch tells extensions apart by name alone.

    The ranks that torchrun starts share their launcher's, so that one can build for all.
    """
    inherited = job.env.get("TORCH_EXTENSIONS_DIR", "")
    if "LOCAL_RANK" in job.env and inherited.startswith(f"{live}/{pruning.JOBS}/"):
        return inherited
    folder = f"{live}/{pruning.JOBS}/{os.urandom(8).hex()}"
    remove_at_exit(folder)
    return folder


def _would_lose_extensions(job: Job) -> bool:
    """Whether an environment lacks ccache, so that torch's own folder must go on keeping them."""
    has_ccache = job.packages.tools.is_an_images or probes.which("ccache", job.env)
    return not has_ccache and "TORCH_EXTENSIONS_DIR" not in job.env


def _folder_for(job: Job, cache: Cache, live: str) -> tuple[str, str]:
    """The folder that this cache's variable is to name, and why."""
    name = cache.variable
    if name == "TORCH_EXTENSIONS_DIR":  # torch makes it if it builds one
        return _folder_for_extensions(job, live), "this job's alone; ccache keeps the objects"
    if name == "TRITON_CACHE_DIR" and (theirs := _users_triton_folder(job)):
        return job.cache.make_folder(theirs), "it follows the folder that you set"
    if cache.is_unseen and (journal := journal_of(job)):
        folder = job.cache.make_folder(f"{journal.folder}/{cache.folder}")
        return folder, "this job's alone, so that it shares no other job's code"
    folder = job.cache.make_folder(f"{live}/{cache.folder}")
    return folder, "local, private, and for this toolchain and CPU alone"


def place(job: Job, cache: Cache, live: str) -> None:
    name = cache.variable
    job.settings.settle(name, *_folder_for(job, cache, live), partial(_folder_problem, job, name))
    link_if_unusable(job, name)


def place_caches(job: Job) -> None:
    """Points the variables for compiled code into the cache. A folder that you named stays if files
    can be written, locked and run in it. If its path would break a compiler's command, it is
    reached through a link.
    """
    private, live = job.cache.private, job.cache.live
    if private is None or live is None:
        if any(folders.write_problem(job.env.get(name) or "/") for name in FOR_GRAPHS):
            job.warn(
                f"there is no local folder to write, so nothing can be compiled. {flag_to_add()}"
            )
        return
    if private.free < roots.ENOUGH:
        job.warn(
            f"the cache, {private.path}, has only {private.free // MB} MB free. {flag_to_add()}"
        )
        if job.settings.users(PRECOMPILE) is None:
            job.settings.supply(PRECOMPILE, "0", "a precompiled header of 120 MB would not fit")
    if not private.path.endswith(f"-{os.geteuid()}"):
        job.warn(
            f"{private.path.rpartition('.')[0]} is not private to this user; the cache is "
            f"{private.path}. In Kubernetes, set fsGroupChangePolicy: OnRootMismatch"
        )
    cap = cap_of(job)
    # Compile workers leave it to the process that started them.
    if job.act and not job.inherited.knows("holds", live, str(os.getppid())):
        if cap is None:
            pruning.hold(job.cache.make_folder(live))
        else:
            pruning.prune_if_overdue(job.cache.make_folder(live), cap)
            atexit.register(pruning.release_and_prune, pruning.hold(live), live, cap, os.getpid())
        job.inherited.remember("holds", live, str(os.getpid()))
    for cache in known.OF_EVERY_JOB:
        if cache.variable != "TORCH_EXTENSIONS_DIR" or not _would_lose_extensions(job):
            place(job, cache, live)
    job.compiled.live = Path(live)
    if journal := journal_of(job):
        job.compiled.own_folder = journal.folder
