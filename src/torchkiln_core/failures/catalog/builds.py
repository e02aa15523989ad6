"""The builds of extensions, by pip or just in time: FlashInfer, DeepSpeed, CuPy and others."""

from __future__ import annotations

from ..declare import (
    HEADER_MESSAGES,
    Kind,
    Sign,
    any_of,
    header,
    perhaps,
)

_REMOVED = r"AT_CHECK|THCState|THCudaCheck|THCCeilDiv|THCudaMalloc|THCudaTensor"
_OLD_HEADERS = r"THC?/\S{1,60}"
_IN_TORCHS_HEADER = r"torch/include/\S{1,200}: fatal"

KINDS = (
    Kind(
        "arch-dropped-by-nvcc",
        "The build asks for an old architecture that this nvcc has dropped. CUDA 12 dropped those "
        "before 5.0, and CUDA 13 those before 7.5.",
        "Take it out of TORCH_CUDA_ARCH_LIST or the project's flags. If your GPU is that old, use "
        "an earlier toolkit.",
        (Sign("Unsupported gpu architecture", r"_[2-6]\d\b"),),
    ),
    Kind(
        "nvcc-too-old-for-source",
        "This nvcc is older than the library's code or flags need.",
        "Set CUDA_HOME and PATH to a later toolkit of torch's CUDA major, or use an earlier "
        "release of the library.",
        (
            Sign(
                "Unknown option",
                r"nvcc fatal.{0,30}'-{0,2}(static-global-template-stub|"
                r"generate-dependencies-with-compile|threads|compress-mode|"
                r"device-entity-has-hidden|split-compile|forward-unknown)",
            ),
            Sign("is not defined for option 'std'"),
            Sign("is only supported on CUDA 1"),
            Sign("or higher is required to build"),
            *perhaps(
                "NVCC",
                "nvcc",
                "CUDA",
                line=r"(NVCC|nvcc|CUDA)( [Tt]oolkit| compiler)? (version )?(should|must|needs to) "
                r"be (>=|at least)|(requires?|needs?) (at least )?(NVCC|nvcc|CUDA) (version )?"
                r"(>= ?)?1\d\.\d",
                unless="(?i)driver|capability",
            ),
            *perhaps("Unknown option", line="nvcc fatal", unless="'-{0,2}[WfmO]"),
            *perhaps(
                "is undefined",
                line=r"identifier \W(__nv_(fp8|fp4|bfloat)|CUtensorMap|cudaLaunchAttribute|"
                r"CUDA_R_8F)",
            ),
        ),
        check="`nvcc --version` is older than the library's instructions ask for.",
    ),
    Kind(
        "ptxas-older-than-ptx",
        "ptxas is of an earlier CUDA release than the compiler that wrote the PTX.",
        "unset TRITON_PTXAS_PATH, and keep one toolkit on PATH. With pip's toolkit, pin "
        "nvidia-nvvm to nvcc's release.",
        (Sign("Unsupported .version ", "current version is"),),
    ),
    Kind(
        "torch-too-old-for-arch",
        "This torch's extension builder does not know the GPU's architecture.",
        "Use a later torch, or name an earlier architecture with +PTX in TORCH_CUDA_ARCH_LIST.",
        (Sign("Unknown CUDA arch", r"arch \(\d"),),
    ),
    Kind(
        "nvrtc-too-old-for-gpu",
        "NVRTC, with which torch and CuPy compile kernels at run time, does not know this GPU's "
        "architecture.",
        "Use a torch or CuPy for a CUDA release that supports this GPU: `torchkiln pick` names "
        "one.",
        (Sign("invalid value for --gpu-architecture"),),
    ),
    Kind(
        "source-needs-other-torch",
        "The code uses a part of torch that this release does not have. It was written for an "
        "earlier or a later torch.",
        "Use the torch that the project names, or a release of the project for this torch.",
        (
            *any_of(*HEADER_MESSAGES, line=header(_OLD_HEADERS), unless=_IN_TORCHS_HEADER),
            Sign("torch.utils.ffi is deprecated"),
            *any_of("was not declared in this scope", "is undefined", line=_REMOVED),
            *any_of("No module named 'torch._six'", "from 'torch._six'"),
            Sign("DeprecatedTypeProperties", "error: (cannot convert|no suitable conversion)"),
            *any_of("compatible compiler is required to use", "You need C++1", line="PyTorch|ATen"),
            *perhaps(
                *HEADER_MESSAGES,
                line=header(r"(torch|ATen|c10)/\S{1,80}"),
                then="torch-headers-stripped header-missing",
            ),
            *perhaps(
                "has no member",
                "is not a member of",
                line=r"error.{0,20}\b(at|c10|torch)(::|\")|member of \W{1,3}(at|c10|torch)\b",
            ),
            *perhaps(
                "cannot import name",
                line=r"from 'torch[.']",
                unless="partially initialized|unknown location",
                then="torch-install-broken",
            ),
            *perhaps(
                "No module named 'torch.",
                unless=r"torch\._(C|dynamo|inductor)'|not a package",
                then="torch-install-broken",
            ),
            *perhaps(
                "has no attribute",
                line=r"module 'torch\.(library|compiler|amp|utils\._pytree|_inductor|_dynamo|"
                r"distributed|backends)\b",
                unless="partially initialized",
            ),
        ),
        check="The project's requirements name another torch than torch.__version__.",
    ),
    Kind(
        "build-isolation-hides-torch",
        "pip builds the package in a separate environment, which has no torch.",
        "Install torch first, then: python -m pip install --no-build-isolation PACKAGE",
        (
            Sign(
                "No module named 'torch'",
                near=r"pip-build-env|get_requires_for_build|build_meta|builds-v0|"
                r"requirements to build wheel",
            ),
        ),
    ),
    Kind(
        "extension-not-built",
        "An extension's compiled module is not there. Its build failed earlier or was skipped, or "
        "another process is still at it.",
        "Find the first error of the build, higher in the log or on another rank. Delete its "
        "build folder and build it again in one process, with nvcc at hand.",
        (
            Sign(
                "cannot open shared object file",
                r"(torch_extensions|cached_ops)/\S{0,250}: cannot open",
            ),
            *perhaps("No module named ", line=r"\._C'|_cuda'|\._ext'|'(amp_C|fused_\w{1,30})'"),
            *perhaps(
                "cannot import name '_C'",
                "cannot import name 'csrc'",
                "Not compiled with GPU support",
                "Not compiled with CUDA support",
                "not compiled with GPU support",
                unless="from 'torch'",
            ),
            *perhaps("object has no attribute 'ds_opt_adam'"),
            *perhaps("Unable to JIT load the"),
        ),
        check="The package's folder holds no .so file for this Python, or a source checkout is "
        "imported in its place.",
        general=True,
    ),
    Kind(
        "jit-packages-mismatch",
        "A library and the package that holds its compiled kernels are of different releases.",
        "Install the same release of both, such as flashinfer-python and flashinfer-cubin, or "
        "uninstall the second so that the kernels are built here.",
        any_of(
            "flashinfer-cubin",
            "flashinfer-jit-cache",
            "flashinfer_cubin",
            "flashinfer_jit_cache",
            line="does not match|mismatch",
        ),
    ),
    Kind(
        "bitsandbytes-lacks-cuda",
        "bitsandbytes can't load its library for this CUDA release. It ships none for it, or the "
        "CUDA libraries are not found.",
        "Upgrade bitsandbytes, and run `python -m bitsandbytes`. BNB_CUDA_VERSION and "
        "LD_LIBRARY_PATH select another library.",
        (
            *any_of(
                "CUDA Setup failed despite",
                "CUDA SETUP: CUDA detection failed",
                "Required library version not found: libbitsandbytes",
                "Could not find the bitsandbytes CUDA binary",
                "Configured CUDA binary not found",
                "libbitsandbytes_cpu.so: undefined symbol",
            ),
            *perhaps("bitsandbytes was compiled without GPU support", then="no-gpu-visible"),
        ),
    ),
    Kind(
        "msvc-missing",
        "On Windows, building needs Microsoft's cl.exe, which is not installed or not on PATH.",
        "Install the Visual Studio Build Tools for C++, and start from their x64 Native Tools "
        "prompt.",
        (
            *any_of(
                "Compiler: cl is not found",
                "Cannot find compiler 'cl.exe'",
                "['where', 'cl']' returned",
                "Microsoft Visual C++ 14.0 or greater is required",
            ),
            *perhaps("Error checking compiler version for cl"),
        ),
    ),
    Kind(
        "compiler-crashes",
        "The compiler itself crashed. This release has a bug that the code triggers, or it ran "
        "out of memory.",
        "Use another release of the compiler, usually a later one. If it crashes in a different "
        "place each time, lower MAX_JOBS.",
        (*any_of("internal compiler error", "died due to signal 11", unless="Killed|Triton"),),
        general=True,
    ),
)
