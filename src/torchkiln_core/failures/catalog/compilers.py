"""The host's C and C++ compilers."""

from __future__ import annotations

from ..declare import (
    COMPILING,
    Kind,
    Sign,
    any_of,
    no_header,
    perhaps,
)

_SYSTEM_GCC = "export CC=/usr/bin/gcc CXX=/usr/bin/g++"

KINDS = (
    Kind(
        "host-cc-is-not-gcc",
        "CC or CXX is a compiler that rejects gcc's flags, such as NVHPC's.",
        "export CC=gcc CXX=g++",
        (
            Sign("-Error-Unknown switch"),
            *perhaps(
                "returned non-zero exit status",
                line=r"Command '\['(\S{0,200}/)?(nvc|nvc\+\+|icc|pgcc)'",
            ),
        ),
    ),
    Kind(
        "host-cc-path-leaks-in",
        "CC or CXX names a compiler that is not here, usually the host's.",
        "export CC=gcc CXX=g++   # under Apptainer: --env CC=gcc,CXX=g++",
        (
            Sign(
                "No such file or directory: '",
                r"'(/|\w{1,12} )([^']{0,200}[/-])?(g?cc|[gc]\+\+|clang|ic[cx]|nvc)'",
            ),
        ),
    ),
    Kind(
        "no-c-compiler",
        "There is no C compiler. Triton builds a C helper on first use, so even a GPU-only "
        "compile needs one.",
        "apt-get install build-essential   # or: conda install -c conda-forge gcc gxx",
        (
            Sign("Failed to find C compiler"),
            Sign("No such file or directory: 'gcc'"),
            *any_of(
                "not found",
                "No such file or directory",
                line=r"(?<![\w+.-])((x86_64|aarch64)-linux-gnu-)?g?cc'?( failed)?: "
                r"(command not found|not found|No such file)",
            ),
            *any_of("No CMAKE_C_COMPILER could be found", "no acceptable C compiler found"),
        ),
    ),
    Kind(
        "no-cxx-compiler",
        "Inductor needs a C++ compiler, and CXX or g++ does not run.",
        "apt-get install g++   # or: conda install -c conda-forge gxx; or correct CXX",
        (
            *any_of("No working C++ compiler found", "InvalidCxxCompiler:"),
            *any_of(
                "not found",
                "No such file or directory",
                line=r"[gc]\+\+'?( failed)?: (command not found|not found|No such file)|"
                r"directory: '[gc]\+\+'",
            ),
            Sign("cc1plus", r"(cannot execute|trying to exec) \Wcc1plus"),
            Sign("returned non-zero exit status", r"\['which', '[gc]\+\+'\]"),
            Sign("No CMAKE_CXX_COMPILER could be found"),
        ),
    ),
    Kind(
        "python-h-missing",
        "Compiled code is built as a Python extension, and this Python has no headers.",
        "Install python3.X-dev (Debian) or python3.X-devel (Red Hat) for this very Python.",
        (
            *no_header(r"Python\.h|\S{0,80}pyconfig\.h"),
            *perhaps(
                "returned non-zero exit status",
                line=r"(main|cuda_utils|__triton_launcher)\.c'",
                then="libcuda-dev-symlink-missing libc-headers-missing",
            ),
        ),
        check="The compiler says `Python.h: No such file`, above the traceback.",
    ),
    Kind(
        "libc-headers-missing",
        "The compiler is there, but not the C library's headers or start-up files.",
        f"Install libc6-dev or glibc-devel on the compute nodes, or try: {_SYSTEM_GCC}",
        (
            *no_header(
                r"(stdlib|stdio|stddef|stdint|string|limits|assert|errno|features|crypt|math|wchar|"
                r"unistd|inttypes|time|(bits|sys|linux|gnu)/[\w-]{1,40})\.h"
            ),
            Sign("cannot find ", r"cannot find \S{0,200}crt[1in]\.o"),
            Sign("no include path in which to search for "),
        ),
        check="`echo '#include <stdlib.h>' | gcc -E -` fails.",
    ),
    Kind(
        "omp-h-missing",
        "Inductor's CPU kernels need OpenMP, which this compiler lacks.",
        "export CXX=g++   # or, for clang: apt-get install libomp-dev",
        (
            *no_header(r"omp\.h"),
            Sign("unsupported option '-fopenmp'"),
            Sign("cannot find -l", r"-l(g|i)?omp5?\b"),
        ),
    ),
    Kind(
        "gcc-too-old",
        "This gcc is too old for the code. torch needs gcc 9 or later, and from 2.13 gcc 10.",
        "Load a newer gcc's module, then: export CC=gcc CXX=g++",
        (
            *any_of(
                "too old version of GCC",
                "torch needs a later GCC",
                "is less than the minimum required version by CU",
            ),
            Sign("unrecognized command", r"line option \W{1,3}-std=(c|gnu)\+\+(14|17|20)"),
            *no_header("filesystem|optional|variant|string_view|span|concepts|charconv"),
            *perhaps("unrecognized command", line=r"line option \W{1,3}-m(avx|amx|arch)"),
            *perhaps("bad value", line="-march="),
            *perhaps("invalid static_cast", line=r"torch/nn/cloneable\.h"),
            *perhaps(
                "Error: no such instruction",
                "may be ABI-incompatible with PyTorch",
                "ISO C99 or C11 mode",
                "only allowed in C99 mode",
            ),
            *perhaps(
                "C++1",
                "C++2",
                line=r"(#error|static assertion failed|error:).{0,200}(requires?|earlier than|"
                r"at least|needs?) (a )?C\+\+(14|17|20)",
                unless="PyTorch|ATen",
            ),
            *no_header(r"stdatomic\.h"),
        ),
        check="`g++ --version` is older than the project asks for.",
    ),
    Kind(
        "torch-headers-stripped",
        "Inductor's C++ includes torch's headers, and this install lacks some.",
        "Reinstall torch, and keep torch/include when you slim an image.",
        (
            *no_header(r"torch/csrc/inductor/\S{1,80}"),
            *no_header(r"(torch|ATen|c10)/\S{1,80}", near="(?i)inductor|CppCompileError"),
            Sign(
                "cpp_prefix.h",
                r"cpp_prefix\.h\W{1,4}(is missing|No such)|No such file.{0,300}cpp_prefix",
            ),
        ),
        check="torch/include lacks a file that the same release's wheel has.",
    ),
    Kind(
        "openssl-cli-missing",
        "Inductor runs the openssl program to hash its precompiled header.",
        "apt-get install openssl   # or: conda install -c conda-forge openssl",
        (Sign("No such file or directory: 'openssl'"),),
    ),
    Kind(
        "compile-workers-exceed-cgroup",
        "A compiler was killed, most likely for memory. Each rank starts a compile worker or a "
        "build job for every CPU that it sees, whatever its quota.",
        "export TORCHINDUCTOR_COMPILE_THREADS=2 MAX_JOBS=2",
        (
            *any_of(
                "Killed signal terminated program c",
                "Killed (program cc1",
                "cc1plus: out of memory",
                "virtual memory exhausted",
                "died due to signal 9",
                "ld terminated with signal 9",
                "catastrophic error: out of memory",
            ),
            Sign(
                "Killed",
                r"(^|\s)Killed\s{0,40}($|\S{0,9}(cicc|ptxas|nvcc))",
                r"FAILED: |nvcc |cicc",
            ),
            *perhaps("terminated abruptly while the future was running", near=COMPILING),
            *perhaps("A compilation subprocess exited unexpectedly"),
            *perhaps(
                "code=137",
                "exit status 137",
                "exit code 137",
                "Error 137",
                "error code -9",
                "SIGKILL",
                line=r"FAILED|ninja|nvcc|ptxas|make|g\+\+|gcc",
            ),
        ),
        check="`dmesg` or the scheduler reports an out-of-memory kill, and it works with one job.",
    ),
)
