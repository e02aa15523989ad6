"""Any library, header or program that is not found, and what supplies it."""

from __future__ import annotations

from ..declare import (
    HEADER_MESSAGES,
    Hint,
    Kind,
    Sign,
    any_of,
    header,
    no_header,
    perhaps,
)


def _toolkit(wheel: str, conda: str) -> str:
    return (
        f"It comes with pip's nvidia-{wheel} (with -cu11 or -cu12 before CUDA 13), conda's "
        f"{conda}, or the CUDA toolkit. The number in its name must match."
    )


def _debian(packages: str) -> str:
    return f"On Debian and Ubuntu it comes with {packages}."


_LIBRARIES = {
    "cudart": _toolkit("cuda-runtime", "cuda-cudart")
    + " Another number than torch's CUDA major means that the package was built for another CUDA.",
    "cublas": _toolkit("cublas", "libcublas"),
    "cudnn": (
        "It comes with pip's nvidia-cudnn-cu12 (or -cu11, -cu13) or conda's cudnn, of the major "
        "in its name."
    ),
    "cusparseLt": "It comes with pip's nvidia-cusparselt-cu12 (or -cu13).",
    "cusparse": _toolkit("cusparse", "libcusparse"),
    "cusolver": _toolkit("cusolver", "libcusolver"),
    "cufft": _toolkit("cufft", "libcufft"),
    "curand": _toolkit("curand", "libcurand"),
    "cufile": _toolkit("cufile", "libcufile"),
    "cupti": _toolkit("cuda-cupti", "cuda-cupti"),
    "nvrtc": _toolkit("cuda-nvrtc", "cuda-nvrtc"),
    "nvJitLink": _toolkit("nvjitlink", "libnvjitlink"),
    "nvToolsExt": "It comes with pip's nvidia-nvtx-cu12 (or -cu11), or a CUDA toolkit before 12.9.",
    "nccl": "It comes with pip's nvidia-nccl-cu12 (or -cu11, -cu13), or libnccl2.",
    "nvshmem": "It comes with pip's nvidia-nvshmem-cu12 (or -cu13).",
    "nvinfer": "It comes with TensorRT.",
    "nvidia-|nvcuvid": (
        "It is a part of the driver. In a container, see NVIDIA_DRIVER_CAPABILITIES."
    ),
    "torch|c10|caffe2": (
        "It is a part of torch, and the package was built for another release or build of torch."
    ),
    "mkl": "It comes with pip's or conda's mkl, of the release that torch was built with.",
    "iomp5": "It comes with pip's or conda's intel-openmp.",
    "gomp": _debian("libgomp1"),
    "omp": _debian("libomp-dev"),
    "python": (
        "It comes with this Python's libpython3.X package. For conda, add $CONDA_PREFIX/lib to "
        "the path."
    ),
    "openblas": _debian("libopenblas-dev"),
    "mpi": _debian("libopenmpi-dev, or your site's MPI module"),
    "numa": _debian("libnuma-dev"),
    "ibverbs": _debian("libibverbs-dev"),
    "aio": _debian("libaio-dev"),
    r"stdc\+\+": _debian("libstdc++6, and for linking g++"),
    "atomic": _debian("libatomic1"),
    r"GL\b": _debian("libgl1"),
    "EGL": _debian("libegl1"),
    "glib-|gthread": _debian("libglib2.0-0"),
    r"z\b": _debian("zlib1g-dev"),
    r"crypt\b": _debian("libcrypt-dev"),
    "ssl|crypto": _debian("the libssl of that number"),
    "jpeg": _debian("libjpeg-dev"),
    "png": _debian("libpng-dev"),
    "av(codec|util|format)": "It comes with the FFmpeg release that the package was built for.",
    "amdhip|hip|roc|MIOpen": "It comes with ROCm.",
}
_STANDARD_HEADERS = (
    r"algorithm|vector|string|iostream|memory|array|atomic|type_traits|cstd(int|def|lib|io)|"
    r"cmath|cassert|(crtdefs|corecrt|basetsd)\.h"
)
_HEADERS = {
    r"cudnn\w{0,16}\.h": (
        "It comes with cuDNN's development package, or is in site-packages/nvidia/cudnn/include."
    ),
    r"nccl\.h": "It comes with libnccl-dev, or is in site-packages/nvidia/nccl/include.",
    r"nvToolsExt\.h|nvtx3/\S{1,40}|nvml\.h|cupti\.h": (
        "It comes with the CUDA toolkit (conda: cuda-nvtx-dev, cuda-nvml-dev, cuda-cupti-dev)."
    ),
    r"(cutlass|cute|glm)/\S{1,80}": (
        "It is usually a submodule: run `git submodule update --init --recursive`."
    ),
    r"pybind11/\S{1,40}": "It comes with pip's pybind11, or pybind11-dev.",
    r"numpy/\S{1,40}": "It comes with NumPy, in numpy.get_include().",
    r"mpi\.h": _debian("libopenmpi-dev"),
    r"numa\.h": _debian("libnuma-dev"),
    r"infiniband/\S{1,40}": _debian("libibverbs-dev"),
    r"zlib\.h": _debian("zlib1g-dev"),
    r"Eigen/\S{1,40}": _debian("libeigen3-dev"),
    r"boost/\S{1,80}": _debian("libboost-dev"),
    r"(GL|EGL|KHR)/\S{1,40}": _debian("libgl-dev and libegl-dev"),
    r"(google|sparsehash)/dense_hash_map": _debian("libsparsehash-dev"),
    r"openssl/\S{1,40}": _debian("libssl-dev"),
    r"(hip|rocblas|hipblas|hipsparse)/\S{1,40}": "It comes with ROCm's development packages.",
    _STANDARD_HEADERS: (
        "It belongs to the compiler's standard library: libstdc++-N-dev, the Xcode tools, or on "
        "Windows the SDK and its x64 Native Tools prompt."
    ),
}
_PROGRAMS = {
    "as|ld|objdump|objcopy|ar": _debian("binutils"),
    "make": _debian("make"),
    "cmake": "It comes with pip's cmake.",
    "git": _debian("git"),
    "which": _debian("debianutils"),
    r"clang(\+\+)?": _debian("clang"),
    "ccache|sccache": "Install it, or take it out of CC and CXX.",
    "cuobjdump|nvdisasm|fatbinary|nvlink": "It comes with the CUDA toolkit.",
    "nvidia-smi": "It is a part of the driver. In a container, add `--gpus all` or `--nv`.",
    "mpicc|mpicxx|mpirun": _debian("libopenmpi-dev and openmpi-bin"),
    "pdsh": _debian("pdsh"),
    "hipcc|rocminfo": "It comes with ROCm.",
    "patchelf": _debian("patchelf"),
}


def _no_program(names: str) -> str:
    return (
        rf"[ /](?:{names}): (?:command )?not found"
        rf"|(?:No such file or directory:|cannot execute|trying to exec) \W(?:{names})[^\w./-]"
    )


KINDS = (
    Kind(
        "shared-library-missing",
        "A shared library can't be found. It is not installed, is of another version, or is in a "
        "folder that is not searched or that this user may not read.",
        "Install the package that holds it (`apt-file search NAME`, `dnf provides '*/NAME'`). If "
        "you have it, make its folder readable, and add it to LD_LIBRARY_PATH, or for a linker to "
        "LIBRARY_PATH.",
        (
            *any_of(
                "cannot open shared object file",
                "Error loading shared library ",
                "Library not loaded: ",
                "failed to open libnvrtc-builtins",
                "failed to open nvrtc-builtins",
            ),
            Sign("cannot find -l", r"ld(\.\w{1,5})?: (error: )?cannot find"),
            *any_of("unable to find library -l", "library not found for -l"),
            Sign("not found in the system path", r"lib\w{1,20}\.so"),
            Sign("LNK1104", r"\.lib'"),
        ),
        hints=tuple(
            Hint(rf"(\blib|-l)({names})(\S{{0,40}}(: cannot| not found|: No such|\.?$))", advice)
            for names, advice in _LIBRARIES.items()
        ),
        check="`ldd` on the file that needs it says `not found`.",
        general=True,
    ),
    Kind(
        "header-missing",
        "The compiler can't find a header. Its development package is not installed, or its "
        "folder is not searched.",
        "Install the package that holds it (`apt-file search NAME`, `dnf provides '*/NAME'`), or "
        "add its folder to CPATH.",
        (
            *(sign for names in _HEADERS for sign in no_header(names)),
            *perhaps(
                *HEADER_MESSAGES, line=header(r"\S{1,200}"), unless=r"\.(c|cc|cpp|cu): No such"
            ),
        ),
        hints=tuple(Hint(header(names), advice) for names, advice in _HEADERS.items()),
        check="If the header is the project's own, its checkout or its build is at fault, not the "
        "environment.",
        general=True,
    ),
    Kind(
        "program-missing",
        "A program that the job runs is not installed, or is not on PATH.",
        "Install the package that holds it (`apt-file search bin/NAME`), or add its folder to "
        "PATH.",
        (
            *any_of(
                "not found", "No such file or directory", line=_no_program("|".join(_PROGRAMS))
            ),
            *perhaps("No such file or directory: '", near="in _execute_child"),
            *perhaps(": command not found", "executable file not found in"),
            *perhaps(": not found", line=r"sh: (line )?\d{1,5}: "),
        ),
        hints=tuple(Hint(_no_program(names), advice) for names, advice in _PROGRAMS.items()),
        check="`command -v NAME` prints nothing where the job runs.",
        general=True,
    ),
)
