"""PATH, CC and CXX: a compiler of the user's stays if it builds what Triton and Inductor build."""

from __future__ import annotations

import _ctypes
import ctypes
import os
import sysconfig
import tempfile
from functools import partial

from ... import layout
from ..session import Session

OUR_FOLDERS = (f"{layout.PYTHON}/bin", f"{layout.CUDA_HOME}/bin", "/usr/bin", "/sbin")
_C = '#include <Python.h>\n#include <stdlib.h>\nint probe(void) { return atoi("0"); }\n'
_CXX = """
#include <omp.h>
#include <string_view>
#if !defined(__clang__) && __GNUC__ < 9
#error torch needs GCC 9 or later
#endif
#include <string>
std::string probe(std::string_view text) { return std::string(text); }
"""
_LANGUAGES = {
    "c": (_C, ("-O3", "-Wno-psabi")),  # Triton's flags
    "cpp": (_CXX, ("-std=c++17", "-fopenmp")),
}
# In this order, since compilers use the first two. Each has a folder under layout.FIRST.
TOOLS = {
    **dict.fromkeys(("as", "ld", "ninja", "openssl", "nvcc"), ""),
    "gcc": "c",
    "cc": "c",
    "g++": "cpp",
    "c++": "cpp",
}


def _build_problem(session: Session, compiler: str, language: str) -> str | None:
    source, flags = _LANGUAGES[language]
    with tempfile.TemporaryDirectory(
        dir=session.env.get("TMPDIR") if session.act else None
    ) as folder:
        with open(f"{folder}/probe.{language}", "w") as file:
            file.write(source)
        include = sysconfig.get_paths()["include"]
        command = [compiler, file.name, *flags, "-shared", "-fPIC", f"-I{include}"]
        ok, said = session.run([*command, "-o", f"{folder}/probe.so"])
        if not ok:
            return f"can't compile ({said.replace(folder + '/', '')})"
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
    ok, said = session.run([path, "--version"])
    if not ok:
        return f"has no nvcc that runs ({said})"
    release = said.partition("release ")[2].partition(",")[0]
    if session.stack_is_ours and release.split(".")[0] != session.stack.cuda.split(".")[0]:
        return f"is CUDA {release or 'of no known release'}, and torch's is {session.stack.cuda}"
    if session.stack_is_ours and release != session.stack.cuda:
        session.warn(f"{path} is CUDA {release}, and torch's is {session.stack.cuda}")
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
