"""What libraries keep under HOME and our cache does not take, where that can't be written."""

from __future__ import annotations

import contextlib
import os
import shutil

from ...cache import roots
from ...host import folders
from ..inherited import checksum
from ..job import Job
from .home import home_of, warn_unless_lasting


def mirror(source: str, destination: str, depth: int) -> None:
    """Show `source`'s files in a writable tree, as links. What is there already stays."""
    with contextlib.suppress(OSError):
        os.makedirs(destination, exist_ok=True)
        for entry in os.scandir(source):
            ours = os.path.join(destination, entry.name)
            if entry.name.endswith((".locks", ".lock", ".incomplete")):
                continue
            if entry.is_dir() and depth > 1:
                mirror(entry.path, ours, depth - 1)
            elif "/refs/" in entry.path:  # Hugging Face rewrites these in place
                if not os.path.exists(ours) or os.path.getmtime(ours) < entry.stat().st_mtime:
                    os.rename(shutil.copyfile(entry.path, f"{ours}.{os.getpid()}"), ours)
            else:
                with contextlib.suppress(FileExistsError):
                    os.symlink(entry.path, ours)


def _redirect(job: Job, name: str, usual: str, depth: int = 0, loud: bool = False) -> None:
    """Where a library's folder can't be written, give it one that shows the same files."""
    theirs = job.env.get(name)
    folder = os.path.abspath(os.path.expanduser(theirs or usual))
    problem = folders.write_problem(folder)
    if name == "TRITON_HOME" and not problem:  # Triton 2.2 dumps there on every compile
        problem = folders.examine(folder).problem_for(roots.LEAST, needs=())
    if not problem or not folders.answers(folder) or not job.cache.private:
        return
    stand_in = job.cache.make_folder(
        f"{job.cache.private.path}/home/{name.lower()}-{checksum(folder)}"
    )
    why = f"{name + '=' if theirs else ''}{folder} {problem}"
    if depth and os.path.isdir(folder):
        why += ", but its files stay in use"
        if job.act:
            mirror(folder, stand_in, depth)
    job.settings.supply(name, stand_in, why, loud=loud or bool(theirs))
    if depth and theirs:  # the user chose a place for models or data, so expects them to stay
        warn_unless_lasting(job, name, stand_in)


def _xdg(job: Job, kind: str) -> str:
    return job.env.get(f"XDG_{kind.upper()}_HOME") or f"{home_of(job)}/.{kind}"


def redirect_hugging_face(job: Job) -> None:
    """If Hugging Face's caches are read-only, gives it writable ones that link to the same files.

    HF_HOME stays, since the token is there.
    """
    home = job.env.get("HF_HOME") or f"{_xdg(job, 'cache')}/huggingface"
    hub = job.env.get("HUGGINGFACE_HUB_CACHE") or f"{home}/hub"
    _redirect(job, "HF_HUB_CACHE", hub, depth=12, loud=True)
    _redirect(job, "HF_DATASETS_CACHE", f"{home}/datasets", depth=12)
    _redirect(job, "HF_MODULES_CACHE", f"{home}/modules", depth=12)
    _redirect(job, "HF_ASSETS_CACHE", f"{home}/assets", depth=3)
    _redirect(job, "HF_XET_CACHE", f"{home}/xet")


def redirect_other_files(job: Job) -> None:
    """Replaces folders that can't be written for torch's hub, Triton, vLLM, CuPy, Numba and
    Matplotlib. Models and settings in the old folder stay in use, through links.
    """
    _redirect(job, "TORCH_HOME", f"{_xdg(job, 'cache')}/torch", depth=3)
    _redirect(job, "TRITON_HOME", home_of(job) or "/")  # for dumps and overrides
    _redirect(job, "VLLM_CONFIG_ROOT", f"{_xdg(job, 'config')}/vllm", depth=1)
    _redirect(job, "MPLCONFIGDIR", f"{_xdg(job, 'config')}/matplotlib", depth=1)
    _redirect(job, "CUPY_CACHE_DIR", f"{home_of(job)}/.cupy/kernel_cache")
    _redirect(job, "NUMBA_CACHE_DIR", f"{_xdg(job, 'cache')}/numba")


def redirect_servers_files(job: Job) -> None:
    """It does the same for TVM-FFI, SGLang and TileLang."""
    _redirect(job, "TVM_FFI_CACHE_DIR", f"{home_of(job)}/.cache/tvm-ffi")
    _redirect(job, "SGLANG_CACHE_DIR", f"{home_of(job)}/.cache/sglang")
    if job.settings.users("SGLANG_CACHE_DIR") is None:  # SGLang puts it below its own folder
        _redirect(job, "TILELANG_CACHE_DIR", f"{home_of(job)}/.tilelang/cache")
