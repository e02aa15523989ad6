"""PATH, CC and CXX: a compiler of the user's stays if it builds what Triton and Inductor build."""

from __future__ import annotations

import _ctypes
import ctypes
import os
import sysconfig
from functools import partial

from ... import layout, probes
from ...compat import release
from ..session import Session

OUR_FOLDERS = (f"{layout.PYTHON}/bin", f"{layout.CUDA_HOME}/bin", "/usr/bin", "/sbin")
# In this order, since each compiler uses those before it. Each has a folder under layout.FIRST.
TOOLS = {
    **dict.fromkeys(("as", "ld", "ninja", "openssl"), ""),
    "gcc": "c",
    "cc": "c",
    "g++": "cpp",
    "c++": "cpp",
    "nvcc": "",
}


def _build_problem(session: Session, compiler: str, language: str) -> str | None:
    with session.scratch() as folder:
        if language == "c":
            include = f"-I{sysconfig.get_paths()['include']}"
            said = probes.build_c(compiler, folder, session.env, include)
        else:
            torch = release(session.stack.versions["torch"])
            said = probes.build_cxx(compiler, folder, session.env, torch)
        if not said.ok:
            return f"can't compile ({said.gist})"
        try:
            if language == "c":  # C++ would pull in an OpenMP library before torch's own
                _ctypes.dlclose(ctypes.CDLL(f"{folder}/probe.so")._handle)
        except OSError:
            return "builds libraries that do not load"
    return None


def _is_ours(path: str) -> bool:
    return os.path.dirname(os.path.realpath(path)) in OUR_FOLDERS or path.startswith(layout.FIRST)


def _compiler_problem(session: Session, language: str, compiler: str) -> str | None:
    path = session.which(compiler)
    if path is None:
        return "is not a program in this container"  # Triton takes `ccache gcc` for one word, too
    if os.path.realpath(path) == os.path.realpath(
        "/usr/bin/gcc" if language == "c" else "/usr/bin/g++"
    ):
        return None
    return session.probe([path, language], partial(_build_problem, session, path, language))


def _tool_problem(session: Session, name: str, path: str) -> str | None:
    if TOOLS[name]:
        return _compiler_problem(session, TOOLS[name], path)
    if name == "nvcc":
        return nvcc_problem(session, path)
    ok, said = session.run([path, "version" if name == "openssl" else "--version"])
    return None if ok else f"does not run ({said})"


def nvcc_problem(session: Session, path: str) -> str | None:
    said, ours = probes.nvcc_release(path, session.env), session.stack.cuda
    if not said.ok:
        return f"has no nvcc that runs ({said.gist})"
    if not session.stack_is_ours or said.text == ours:
        return None
    if release(said.text)[0] != release(ours)[0]:
        return f"is CUDA {said.text}, and torch's is {ours}"
    # An earlier release of the same major may know neither the GPU nor our gcc.
    listed = probes.listed_gpus(session.users("TORCH_CUDA_ARCH_LIST") or "")
    gpu = max(listed or session.gpus or session.stack.architectures)
    with session.scratch() as folder:
        if not (built := probes.build_cuda(path, folder, session.env, gpu)).ok:
            return f"is CUDA {said.text}, and can't build for sm_{gpu} ({built.gist})"
    session.warn(f"{path} is CUDA {said.text}, and torch's is {ours}")
    return None


def mend_path(session: Session) -> None:
    entries = [entry for entry in session.env.get("PATH", "").split(":") if entry]
    if missing := [folder for folder in OUR_FOLDERS if folder not in entries]:
        why = "compilers, ninja and ldconfig are found through it"
        session.change("PATH", ":".join([*entries, *missing]), why, loud=False)
    for name in TOOLS:
        path = session.which(name)
        if path is None or _is_ours(path):
            continue
        if problem := session.probe([path], partial(_tool_problem, session, name, path)):
            # A folder with that one program, so that the site's others stay in front of ours.
            session.prepend("PATH", f"{layout.FIRST}/{name}", f"{path} on PATH {problem}")


def check_variables(session: Session) -> None:
    for name, language, ours in (("CC", "c", "/usr/bin/gcc"), ("CXX", "cpp", "/usr/bin/g++")):
        if name in session.env:
            session.settle(name, ours, "", partial(_compiler_problem, session, language))
