"""What a cluster leaks into a container: broken compilers, old toolkits, poisoned homes.

Made inside the image, whose Python and gcc they must fit, and printed as a tar file in base64.
Old toolkits and compilers are scripts and small libraries that fail as the real ones do.
"""

from __future__ import annotations

import base64
import io
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from .. import layout, stack
from ..driver import numbers

OWN_CODE = "ANSWER = 42\n"


def _write(name: str, text: str = "", mode: int = 0o644) -> None:
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)
    Path(name).chmod(mode)


def _script(name: str, body: str) -> None:
    _write(name, f"#!/bin/sh\n{body}\n", 0o755)


def _library(name: str, source: str, *flags: str) -> None:
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    command = ["gcc", "-x", "c", "-", "-shared", "-fPIC", f"-Wl,-soname,{Path(name).name}", *flags]
    subprocess.run([*command, "-o", name], input=source, text=True, check=True)


def _package(site: str, name: str, version: str, tag: str, source: str = "") -> None:
    _write(f"{site}/{name}/__init__.py", source)
    _write(f"{site}/{name}-{version}.dist-info/WHEEL", f"Tag: {tag}\n")
    _write(f"{site}/{name}-{version}.dist-info/METADATA", f"Name: {name}\nVersion: {version}\n")


def _compilers() -> None:
    wrappers = {
        "gcc-headerless": "--sysroot=/nonexistent",
        "gcc-8": "-U__GNUC__ -D__GNUC__=8",
        "gcc-working": "",
    }
    for folder, flags in wrappers.items():
        for name in ("gcc", "cc", "g++", "c++"):
            _script(f"{folder}/{name}", f'exec /usr/bin/{name} {flags} "$@"')
    _script("nvhpc/nvc", 'echo "nvc-Error-Unknown switch: -Wno-psabi" >&2; exit 1')


def _toolkits() -> None:
    complaints = {
        "nvcc": "nvcc fatal   : Unsupported gpu architecture",
        "ptxas": "ptxas fatal   : Value 'sm' is not defined for option 'gpu-name'",
    }
    for release in ("11.0", "11.4"):
        _write(f"cuda-{release}/include/cuda_runtime.h")
        for tool, complaint in complaints.items():
            _script(
                f"cuda-{release}/bin/{tool}",
                f'case $1 in\n--version|-V) echo "Cuda compilation tools, release {release}, '
                f'V{release}.1";;\n--help) echo "\'sm_70\'";;\n'
                f'*) echo "{complaint}" >&2; exit 1;;\nesac',
            )


def _libraries(recorded: stack.Stack) -> None:
    _write("versions", "GLIBCXX_3.4 { global: *; };")
    _library("old-libstdc++/libstdc++.so.6", "int old;", "-Wl,--version-script=versions")
    for name in recorded.libraries:
        if name.startswith(("libnvJitLink", "libcudnn_graph", "libcudnn_ops")):
            _library(f"other-cuda-libraries/{name}", "int other_release;")
    _library("other-cuda-libraries/libmpi.so.40", "int answer(void) { return 42; }")
    stub = f"{layout.CUDA_HOME}/lib64/stubs/libcuda.so"
    os.mkdir("stubs")
    shutil.copy(stub, "stubs/libcuda.so.1")
    for name in ("libcuda.so", "libcuda.so.1"):
        _write(f"empty-libcuda/{name}")
    # For hosts without a GPU: a driver of the right version that finds no device (100).
    names = subprocess.check_output(["nm", "-Dj", "--defined-only", stub], text=True).split()
    major, minor = numbers(recorded.cuda)
    bodies = dict.fromkeys(names, "(void) { return 100; }")
    bodies["cuDriverGetVersion"] = f"(int* v) {{ *v = {1000 * major + 10 * minor}; return 0; }}"
    _library("driver/libcuda.so.1", "\n".join(f"int {n}{body}" for n, body in bodies.items()))


def _packages() -> None:
    _package("other-triton", "triton", "1.1.1", "py3-none-any")
    _package("other-python", "numpy", "1.21.0", "cp37-cp37m-linux_x86_64", "import numpy._umath")
    _write("other-python/users_own_code.py", OWN_CODE)
    user_site = "poisoned-home/.local/lib/python{}.{}/site-packages".format(*sys.version_info)
    _package(user_site, "typing_extensions", "3.7.4", "py3-none-any")
    _write(f"{user_site}/users_own_code.py", OWN_CODE)


def main() -> None:
    buffer = io.BytesIO()
    os.umask(0o022)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        _write("empty")
        _write("passwd", "daemon:x:1:1::/:/bin/false\n")
        _write("home/.profile")
        _compilers()
        _toolkits()
        _libraries(stack.load())
        _packages()
        with tarfile.open(fileobj=buffer, mode="w:gz") as tar:
            for name in os.listdir():
                tar.add(name)
    print(base64.b64encode(buffer.getvalue()).decode())


if __name__ == "__main__":
    main()
