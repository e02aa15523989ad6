"""Libraries that are found, but can't be loaded here or together."""

from __future__ import annotations

from ..declare import (
    Hint,
    Kind,
    Sign,
    any_of,
    perhaps,
)
from .shared import LIBSTDCXX_SYMBOL, TORCH_LIBRARY, TORCH_SYMBOL

KINDS = (
    Kind(
        "foreign-libtorch",
        "torch's own libraries do not match what is loaded with them. A libtorch from elsewhere "
        "is on the loader's path, or two installs of torch are mixed.",
        "Take the other libtorch off LD_LIBRARY_PATH and out of /usr/local/lib. If there is none, "
        "uninstall torch until none is left, and install it again.",
        (
            Sign("undefined symbol: ", TORCH_LIBRARY, unless=rf"symbol: (?!{TORCH_SYMBOL})"),
            Sign("undefined symbol: ", r"libtorch/lib/libtorch_python\.so: undefined"),
            *perhaps(
                "undefined symbol: ",
                line=TORCH_LIBRARY,
                unless=rf"symbol: {LIBSTDCXX_SYMBOL}",
                then="library-symbol-mismatch",
            ),
        ),
        check="`ldd` on torch/lib/libtorch_python.so shows a libtorch or libc10 outside that "
        "folder.",
    ),
    Kind(
        "mkl-mismatch",
        "This torch does not match the MKL that is loaded. MKL 2024.1 dropped symbols that "
        "conda's older builds of torch need.",
        "conda install 'mkl<2024.1'   # or install torch's wheel, which holds its own MKL",
        (Sign("undefined symbol: ", r"symbol: (iJIT_|mkl_)"), Sign("MKL FATAL ERROR: Cannot load")),
    ),
    Kind(
        "glibc-too-old",
        "A binary was built for a newer glibc than this system has.",
        "Use a build for an older system, build it here, or run in a container with a newer base. "
        "If the file is in a cache that another system shares, delete it.",
        (
            Sign("GLIBC_", r"GLIBC_(ABI_\w{1,12}|[\d.]{1,9})\W{1,3} not (found|defined)"),
            *perhaps("undefined reference to", line="@{1,2}GLIBC_"),
            *perhaps("GLIBC_PRIVATE", line="undefined|not defined|not found"),
        ),
        check="Compare `ldd --version` with the version in the message. A conda linker sees its "
        "own, older glibc.",
    ),
    Kind(
        "musl-system",
        "A binary for glibc is loaded on a system with musl, such as Alpine.",
        "Use an image with glibc, such as Debian or Ubuntu. torch has no wheels for musl.",
        (
            Sign("Error loading shared library ld-linux"),
            Sign("Error relocating ", "symbol not found"),
        ),
    ),
    Kind(
        "executable-stack-refused",
        "A library asks for an executable stack, which glibc 2.41 and later, SELinux and WSL 1 "
        "refuse.",
        "Use a later build of it, or run `patchelf --clear-execstack` on the library.",
        (Sign("cannot enable executable stack"),),
    ),
    Kind(
        "static-tls-exhausted",
        "A library, usually libgomp, is loaded too late to get thread-local storage.",
        "Import torch first, or name that library in LD_PRELOAD.",
        any_of(
            "cannot allocate memory in static TLS block",
            "cannot load any more object with static TLS",
        ),
    ),
    Kind(
        "openmp-loaded-twice",
        "Two packages each load their own OpenMP runtime.",
        "Install torch, NumPy and MKL from one source. KMP_DUPLICATE_LIB_OK=TRUE only hides the "
        "check.",
        (Sign("OMP: Error #15"),),
    ),
    Kind(
        "wrong-cpu-architecture",
        "A program or library was built for another kind of machine, such as x86-64 on ARM.",
        "Install the build, or pull the image, for the machine that `uname -m` names.",
        any_of(
            "wrong ELF class",
            "Exec format error",
            "exec format error",
            "but is an incompatible architecture",
            "does not match the detected host platform",
        ),
        general=True,
    ),
    Kind(
        "cpu-lacks-instructions",
        "A binary uses instructions, such as AVX2 or AVX-512, that this CPU or virtual machine "
        "lacks.",
        "Use a build for this CPU, or let the virtual machine pass the host's CPU through.",
        perhaps("Illegal instruction", "SIGILL", unless="CUDA|Warp", then="cache-other-cpu"),
        check="It fails with an empty cache too, often at import.",
    ),
    Kind(
        "torch-not-imported-first",
        "An extension can't find torch's libraries, because it is loaded before torch. This is "
        "the program's fault, not the environment's.",
        "Import torch before the extension. For a C++ program, add torch/lib to its rpath.",
        perhaps(
            "cannot open shared object file",
            line=r"lib(torch(_cpu|_cuda|_python)?|c10(_cuda)?)\.so: cannot",
            then="torch-without-cuda stale-torch-extension",
        ),
        check="The file is in torch/lib, and it works after `import torch`.",
    ),
    Kind(
        "windows-dll-fails",
        "Windows can't load a DLL or one that it needs. The Visual C++ runtime is missing, or the "
        "package was built for another torch or CUDA.",
        "Install the latest Visual C++ Redistributable, and a build of the package for this "
        "torch, CUDA and Python.",
        (
            Sign("DLL load failed"),
            Sign("Error loading ", r"WinError (126|127|182|193|1114)"),
            Sign("(or one of its dependencies)"),
        ),
        general=True,
    ),
    Kind(
        "library-symbol-mismatch",
        "A library needs a symbol that the loaded libraries lack. One of them is of another "
        "release than it was built with, or its build left a source file out.",
        "See with `ldd` which libraries are loaded, and with `c++filt` whose symbol it is. Take "
        "foreign folders off LD_LIBRARY_PATH, or rebuild the package here.",
        (
            *any_of(
                "undefined symbol: ",
                line=r"symbol: (_?Py|_{0,2}cuda[A-Z]|__kmpc|GOMP_|"
                r"omp_|ffi_|EVP_|nvml|ompi_)|, version \w",
            ),
            Sign("not found (required by", "version "),
            *perhaps("undefined symbol: "),
        ),
        hints=(
            Hint("symbol: _?Py", "It was built for another Python."),
            Hint(
                "symbol: _{0,2}cuda",
                "It was built with another CUDA release than the libcudart that is loaded.",
            ),
            Hint("symbol: nvml", "The driver is older than the package needs."),
        ),
        check="If the symbol is the project's own, the fault is in its build and not in the "
        "environment.",
        general=True,
    ),
)
