"""The user's name, and HOME."""

from __future__ import annotations

import os
import pwd
import re
from collections.abc import Mapping

from ...cache import roots
from ...host import folders, launcher
from ...host.mounts import Mount
from ...image import layout
from ..job import Job

_RUNTIMES_OWN = {".dockerenv", ".singularity.d", ".exec", ".run", ".shell", ".test"}
_JOB_IDS = ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "JOB_ID")
# Patterns for the host's folder behind a mount. An anonymous volume's name is 64 hex digits.
_TEMPORARY_VOLUMES = {
    r"/[0-9a-f]{64}/_data(/|$)": "an anonymous volume, which `--rm` deletes with the container",
    r"/kubernetes\.io~empty-dir/": "an emptyDir, which is deleted with the pod",
    r"/containers/[0-9a-f]{64}/volumes/": "a volume that is deleted with the container",
}


def _passwd_entry() -> pwd.struct_passwd | None:
    try:
        return pwd.getpwuid(os.getuid())
    except KeyError:
        return None


def name_the_user(job: Job) -> None:
    """Sets USER if no variable gives a name, and the uid has no passwd entry."""
    named = any(job.env.get(name) for name in ("LOGNAME", "USER", "LNAME", "USERNAME"))
    if not named and not _passwd_entry():
        why = "this uid has no passwd entry, and torch asks for its name"
        job.settings.change("USER", f"uid{os.getuid()}", why, loud=False)


def home_of(job: Job) -> str:
    entry = None if "HOME" in job.env else _passwd_entry()
    return entry.pw_dir if entry else job.env.get("HOME", "")


def why_it_will_not_last(
    path: str, mount: Mount, env: Mapping[str, str], *, in_docker: bool
) -> str | None:
    """What `path` is in, if that ends with the container or the job. It lies on `mount`."""
    if mount.kind in ("tmpfs", "ramfs"):
        return f"memory ({mount.kind})"
    if mount.point == "/" and (in_docker or "overlay" in mount.kind):
        return "the container's own layer, which is deleted with the container"
    for pattern, what in _TEMPORARY_VOLUMES.items():
        if re.search(pattern, mount.root):
            return what
    scratch = [env.get(name, "") for name in roots.SCRATCH_VARIABLES if name != "TMPDIR"]
    if any(env.get(name) for name in _JOB_IDS):
        scratch += [env.get("TMPDIR", ""), "/tmp", "/var/tmp"]
    if any(os.path.isabs(folder) and folders.is_inside(path, folder) for folder in scratch):
        return "the job's scratch, which is cleared after the job"
    return None


def warn_unless_lasting(job: Job, name: str, stand_in: str) -> None:
    engine = launcher.engine()
    in_docker = engine in ("docker", "podman")
    mount = folders.mount_of(os.path.realpath(stand_in))
    if why := why_it_will_not_last(stand_in, mount, job.env, in_docker=in_docker):
        flags = f"-v DIR:/kept -e {name}=/kept"
        if engine == "apptainer":
            flags = "--home DIR" if name == "HOME" else f"--bind DIR --env {name}=DIR"
        fix = f"mount a folder that you can write: `{flags}`"
        if not (engine or job.packages.tools.is_an_images):
            fix = f"set {name} to a folder that you can write"
        lost = f"files saved under {name} will be lost: {stand_in} is in {why}"
        job.warn(f"{lost}. To keep them, {fix}")


def _was_put_there(entry: os.DirEntry[str]) -> bool:
    """Whether this entry of `/` shows that someone uses `/` as a home.

    What this user wrote into the image's own open folders, as pip and uv do, does not count.
    """
    if entry.path in layout.OPEN_FOLDERS and entry.is_dir() and not os.path.ismount(entry):
        inside = os.scandir(entry)
        return any(os.path.ismount(each) or each.stat().st_uid != os.geteuid() for each in inside)
    return entry.name[0] == "." and entry.name not in _RUNTIMES_OWN


def provide_home(job: Job) -> None:
    """Gives a folder beside the cache to a job whose HOME is missing, or is an unwritable `/`.
    A HOME that exists is never moved, since checkpoints and credentials live there.
    """
    home = home_of(job)
    # `/` is what runtimes give an unknown uid. It is a home only if something was put there.
    bare = home == "/" and not any(map(_was_put_there, os.scandir("/")))
    if os.path.isdir(home) and not bare:
        if "HOME" not in job.env:
            job.settings.change("HOME", home, "Triton 2.0 needs the variable", loud=False)
    elif job.cache.private and (not home or folders.write_problem(home)):
        stand_in = job.cache.make_folder(f"{job.cache.private.path}/home")
        why = f"HOME={home} {'is no home folder' if bare else 'does not exist'}"
        if bare and "PYTHONUSERBASE" not in job.env and os.access("/.local", os.W_OK):
            job.settings.change("PYTHONUSERBASE", "/.local", "pip installs there", loud=False)
        job.settings.change("HOME", stand_in, why if home else "HOME is not set")
        warn_unless_lasting(job, "HOME", stand_in)
