"""Messages and fixes that several topics use."""

from __future__ import annotations

from ..declare import Sign

UNWRITABLE = ("Read-only file system", "Permission denied")
LOCAL_CACHES = (
    "d=$(mktemp -d); export TRITON_CACHE_DIR=$d/triton TORCHINDUCTOR_CACHE_DIR=$d/inductor "
    "TORCH_EXTENSIONS_DIR=$d/extensions"
)
EMPTY_CACHES = 'rm -rf "${TRITON_CACHE_DIR:-$HOME/.triton/cache}"'

# A mangled name in one of torch's namespaces, or a function of its C interface.
TORCH_SYMBOL = r"(_Z(T[ISV])?NK?(3c10|2at|5torch|6caffe2)|THP[A-Z]|aoti_torch_)"
LIBSTDCXX_SYMBOL = r"(_ZN?K?St|_ZT[ITV]N?St|__cxa)"
TORCH_LIBRARY = (
    r"(lib(torch(_(cpu|cuda|python|hip|cuda_\w{1,8}))?|c10(_cuda)?|caffe2\w{0,9}|shm)|"
    r"torch/_C\.[\w-]{1,40})\.so: undefined"
)
# What precedes a bare number of the CUDA runtime or driver. The numbers are those of CUDA 10.1 on.
_BEFORE_CODE = (
    "cuda runtime error (",
    "CUDA error",
    "CUDA Error",
    "Cuda error",
    "Cuda failure",
    "CUDA failure",
    "cuInit",
    "cudaGetDeviceCount",
    "CUresult",
    "cudaError_t",
)


def cuda_code(*numbers: int, certain: bool = True) -> tuple[Sign, ...]:
    """An error of CUDA's that is given only by its number."""
    line = (
        r"(?i)(cuda (runtime )?(error|failure)|cuInit(\(0?\))?|cudaGetDeviceCount(\(\))?|CUresult|"
        r"cudaError_t)"
        r"( failed| returned)?:?( with)?( error)?( code)?[ :=(]{1,3}"
        rf"({'|'.join(map(str, numbers))})\W{{0,3}}$"
    )
    return tuple(Sign(text, line, certain=certain) for text in _BEFORE_CODE)
