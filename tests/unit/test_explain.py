# ruff: noqa: E501
import gzip
import io
import json
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ROOT

from torchkiln_core import cli
from torchkiln_core.diagnose.explain import blocks
from torchkiln_core.failures import text
from torchkiln_core.failures.catalog import KINDS
from torchkiln_core.failures.match import find

FRAME = '  File "/env/lib/python3.11/site-packages/{}", line 64, in {}\n'
TRITON = FRAME.format("triton/compiler/compiler.py", "compile")
INDUCTOR = FRAME.format("torch/_inductor/codecache.py", "load")
OWN = '  File "/home/me/train.py", line 3, in main\n'
# Messages as public reports quote them. test_doctor.py has those that can be produced for real.
MESSAGES = {
    "no-c-compiler": "RuntimeError: Failed to find C compiler. Please specify via CC environment",
    "libcuda-not-in-ldcache": "AssertionError: libcuda.so cannot found!",
    "python-h-missing": "main.c:5:10: fatal error: Python.h: No such file or directory",
    "cuda-home-or-nvcc-missing": "CUDA_HOME does not exist, unable to compile CUDA op(s)",
    "home-unwritable": "PermissionError: [Errno 13] Permission denied: '/.triton'",
    "libcuda-dev-symlink-missing": "/usr/bin/ld: cannot find -lcuda",
    "nvcc-torch-version-mismatch": "Installed CUDA version 12.1 does not match the version torch was compiled with 11.8",
    "driver-too-old-for-torch": "The NVIDIA driver on your system is too old (found version 12080)",
    "shared-fs-cache-race": TRITON + "OSError: [Errno 116] Stale file handle",
    "no-cxx-compiler": "InvalidCxxCompiler: No working C++ compiler found",
    "arbitrary-uid-no-passwd": "KeyError: 'getpwuid(): uid not found: 1042'",
    "ptxas-newer-than-driver": "Triton Error [CUDA]: device kernel image is invalid",
    "torch-triton-version-skew": "ImportError: cannot import name 'triton_key'",
    "ptxas-too-old-for-gpu": "ptxas fatal : Value 'sm_121a' is not defined for option 'gpu-name'",
    "ninja-not-on-path": "RuntimeError: Ninja is required to load C++ extensions",
    "stale-extension-lock": FRAME.format("torch/utils/file_baton.py", "wait"),
    "tiny-dev-shm": "Error while creating shared memory segment /dev/shm/nccl-Ab3 (size 9637888)",
    "nvcc-too-old-for-gpu": "nvcc fatal : Unsupported gpu architecture 'compute_89'",
    "arch-list-empty-without-gpu": "    arch_list[-1] += '+PTX'\nIndexError: list index out of range",
    "host-cc-is-not-gcc": "nvc-Error-Unknown switch: -Wno-psabi",
    "cuda-compat-shadows-driver": "Error 803: system has unsupported display driver / cuda driver combination",
    "host-ld-library-path-shadows-wheels": "libcusparse.so.12: undefined symbol: __nvJitLinkComplete_12_4",
    "libstdcxx-older-than-compiler": "libstdc++.so.6: version `GLIBCXX_3.4.32' not found",
    "user-site-shadows-image": INDUCTOR + "ImportError: cannot import name 'X' from 'sympy' (/home/me/.local/lib/python3.11/site-packages/sympy/__init__.py)",
    "gcc-too-old": "#error You're trying to build PyTorch with a too old version of GCC.",
    "cuda-dev-files-missing": "/usr/bin/ld: cannot find -lcurand",
    "gcc-too-new-for-nvcc": "#error -- unsupported GNU version! gcc versions later than 14",
    "triton-cache-other-python": TRITON + "SystemError: PY_SSIZE_T_CLEAN macro must be defined",
    "corrupt-cache-entry": TRITON + "json.decoder.JSONDecodeError: Extra data: line 1 column 9",
    "ldconfig-unavailable": "FileNotFoundError: [Errno 2] No such file or directory: 'ldconfig'",
    "triton-missing": "RuntimeError: Cannot find a working triton installation.",
    "no-gpu-visible": "RuntimeError: 0 active drivers ([]). There should only be one.",
    "deepspeed-autotune-cache": "df: /home/me/.triton/autotune: No such file or directory",
    "bad-libcuda-linked-and-cached": "cuda_utils.so: undefined symbol: cuModuleGetFunction",
    "compile-workers-exceed-cgroup": "g++: fatal error: Killed signal terminated program cc1plus",
    "gpu-too-old": "Found Tesla P100 which is too old to be supported by the triton GPU compiler",
    "libaio-missing": "[WARNING] async_io requires the dev libaio .so object and headers",
    "glibc-too-new-for-nvcc": 'exception specification is incompatible with that of previous function "cospi"',
    "cache-dir-noexec": "ImportError: cuda_utils.so: failed to map segment from shared object",
    "libc-headers-missing": "fatal error: stdlib.h: No such file or directory",
    "quota-full": TRITON + "OSError: [Errno 122] Disk quota exceeded",
    "host-cc-path-leaks-in": "FileNotFoundError: No such file or directory: '/opt/site/bin/gcc'",
    "ptxas-missing-or-unusable": "RuntimeError: Triton requires CUDA 11.4+",
    "triton-dump-dir-ignores-cache-dir": FRAME.format("triton/runtime/cache.py", "get_dump_manager") + "OSError: [Errno 30] Read-only file system: '/home/me'",
    "setuptools-missing": "ModuleNotFoundError: No module named 'setuptools'",
    "tmpdir-missing-or-unbound": "mktemp: failed to create file via template '/scratch/1/tmp.XXXX'",
    "apptainer-64mb-tmpfs": "[Errno 28] No space left on device: '/tmp/torchinductor_me/ab'",
    "nv-libs-need-newer-glibc": "version `GLIBC_2.34' not found (required by /.singularity.d/libs/libGLdispatch.so.0)",
    "host-pythonpath-leaks-in": "ModuleNotFoundError: No module named 'encodings'",
    "stale-torch-extension": "ImportError: fused_adam.so: undefined symbol: _ZN3c104impl8GPUTrace",
    "cache-owned-by-other-user": "Permission denied: '/tmp/torch_extensions/fused'",
    "ptxas-too-new-for-triton": "Triton only support CUDA 10.0 or higher, but got CUDA version: 12.8",
    "mixed-cuda-components": "#error CUDA compiler and CUDA toolkit headers are incompatible",
    "cache-other-cpu": "Fatal Python error: Illegal instruction\n" + INDUCTOR,
    "cache-lost-or-relocated": "No such file or directory: '/old/triton/AB/kernel.cubin'",
    "openssl-cli-missing": "FileNotFoundError: [Errno 2] No such file or directory: 'openssl'",
    "torch-headers-stripped": "fatal error: torch/csrc/inductor/cpp_prefix.h: No such file or directory",
    "cuda-stub-on-loader-path": "Error 34: CUDA driver is a stub library",
    "omp-h-missing": "fatal error: 'omp.h' file not found",
    "cache-read-only": INDUCTOR + "OSError: [Errno 30] Read-only file system: '/opt/cache'",
    "torch-lacks-gpu-kernels": "CUDA error: no kernel image is available for execution on the device",
    "python-too-new-for-torch": "RuntimeError: Dynamo is not supported on Python 3.12+",
    "cache-path-unusable": "cc1plus: fatal error: kernels/ab/caaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa.cpp: No such file or directory",
    "cache-without-locks": "torch._inductor.exc.InductorError: OSError: [Errno 37] No locks available",
    "tmpdir-unfit-for-sockets": "OSError: AF_UNIX path too long",
    "variable-breaks-build": "/usr/include/c++/12/cstdlib:75:15: fatal error: stdlib.h: No such file or directory",
    "torch-missing": "ModuleNotFoundError: No module named 'torch'",
    "torch-too-old": "AttributeError: module 'torch' has no attribute 'compile'",
    "torch-without-cuda": "AssertionError: Torch not compiled with CUDA enabled",
    "driver-library-mismatch": "Failed to initialize NVML: Driver/library version mismatch",
    "driver-not-loaded": "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver.",
    "container-runtime-lacks-gpu": 'could not select device driver "" with capabilities: [[gpu]].',
    "gpu-access-denied": "Failed to initialize NVML: Insufficient Permissions",
    "fabric-manager-not-running": "cuInit failed with error code 802",
    "gpu-busy": "Error 805: MPS client failed to connect to the MPS control daemon",
    "gpu-in-bad-state": "CUDA error: uncorrectable ECC error encountered",
    "cuda-used-before-fork": "RuntimeError: Cannot re-initialize CUDA in forked subprocess.",
    "ptx-newer-than-driver": "CUDA error: the provided PTX was compiled with an unsupported toolchain.",
    "ptx-jit-library-missing": "CUDA error: PTX JIT compiler library not found",
    "gpu-lacks-feature": "RuntimeError: FlashAttention only supports Ampere GPUs or newer.",
    "jit-packages-mismatch": "flashinfer-cubin version (0.5.2) does not match flashinfer version (0.5.3)",
    "foreign-libtorch": "torch/lib/libtorch_python.so: undefined symbol: _ZN3c104impl8GPUTrace",
    "mkl-mismatch": "libtorch_cpu.so: undefined symbol: iJIT_NotifyEvent",
    "nccl-network-missing": "NCCL WARN Error: network AWS Libfabric not found.",
    "cuda-graphs-in-another-thread": "    assert torch._C._is_key_in_tls(attr_name)",
    "glibc-too-old": "/lib64/libc.so.6: version `GLIBC_2.32' not found (required by flash_attn_2_cuda.so)",
    "musl-system": "Error loading shared library ld-linux-x86-64.so.2: No such file or directory",
    "executable-stack-refused": "libtorch_cpu.so: cannot enable executable stack as shared object requires",
    "static-tls-exhausted": "libgomp.so.1: cannot allocate memory in static TLS block",
    "openmp-loaded-twice": "OMP: Error #15: Initializing libiomp5.so, but found libomp.so already initialized.",
    "wrong-cpu-architecture": "exec /usr/bin/python: exec format error",
    "windows-dll-fails": "ImportError: DLL load failed while importing _C",
    "library-symbol-mismatch": "_C.so: undefined symbol: __cudaPopCallConfiguration",
    "arch-dropped-by-nvcc": "nvcc fatal   : Unsupported gpu architecture 'compute_35'",
    "nvcc-too-old-for-source": "nvcc fatal   : Value 'c++17' is not defined for option 'std'",
    "ptxas-older-than-ptx": "fatal   : Unsupported .version 8.7; current version is '8.4'",
    "torch-too-old-for-arch": "ValueError: Unknown CUDA arch (8.9) or GPU not supported",
    "nvrtc-too-old-for-gpu": "nvrtc: error: invalid value for --gpu-architecture (-arch)",
    "source-needs-other-torch": "fatal error: THC/THC.h: No such file or directory",
    "build-isolation-hides-torch": 'File "/tmp/pip-build-env-1/build_meta.py", line 3\nModuleNotFoundError: No module named \'torch\'',
    "extension-not-built": "ImportError: /c/torch_extensions/py312/gsplat_cuda.so: cannot open shared object file",
    "bitsandbytes-lacks-cuda": "CUDA Setup failed despite GPU being available.",
    "msvc-missing": "RuntimeError: Compiler: cl is not found.",
    "compiler-crashes": "k.cu:62:385: internal compiler error: in tsubst_copy",
    "numpy-mismatch": "A module that was compiled using NumPy 1.x cannot be run in",
    "torchvision-mismatch": "RuntimeError: operator torchvision::nms does not exist",
    "source-tree-shadows-torch": "ImportError: Failed to load PyTorch C extensions:",
    "torch-install-broken": "/env/site-packages/torch/lib/libtorch_cuda.so: file too short",
    "dependency-version-skew": "ImportError: cannot import name 'TypeIs' from 'typing_extensions'",
    "no-wheel-for-platform": "ERROR: No matching distribution found for triton",
    "python-package-missing": "ModuleNotFoundError: No module named 'filelock'",
    "too-many-open-files": "OSError: [Errno 24] Too many open files",
    "too-many-processes": "libgomp: Thread creation failed: Resource temporarily unavailable",
    "locked-memory-limit": "Call to ibv_reg_mr failed with error Cannot allocate memory",
    "path-too-long": "OSError: [Errno 36] File name too long: '/c/triton/AB/kernel'",
    "locale-not-utf8": INDUCTOR + "    f.write(code)\nUnicodeEncodeError: 'ascii' codec can't encode character",
    "system-files-missing": "RuntimeError: Unable to open /dev/urandom",
    "device-plugin-broken": "RuntimeError: Failed to load the backend extension: torch_npu.",
    "install-read-only": "cannot create /env/site-packages/torch/include/torch/extension.h.gch: Permission denied",
    "shared-library-missing": "ImportError: libcudnn.so.9: cannot open shared object file: No such file or directory",
    "header-missing": "fatal error: nccl.h: No such file or directory",
    "fuse-device-closed": "fuse: failed to open /dev/fuse: Permission denied",
    "program-missing": "FileNotFoundError: [Errno 2] No such file or directory: 'cmake'",
}  # fmt: skip
# Messages that prove no cause, with their causes in order.
DOUBTS = {
    "CUDA error: invalid device ordinal": "gpu-index-out-of-range",
    "Unexpected error from cudaGetDeviceCount(). Error 2: out of memory": "gpu-memory-taken",
    "RuntimeError: could not create a primitive": "executable-memory-forbidden",
    "FlashInfer requires GPUs with sm75 or higher": "gpu-lacks-feature nvcc-too-old-for-gpu",
    "my.so: undefined symbol: THPVariableClass": "stale-torch-extension torch-not-imported-first",
    "NameError(\"Cannot access global variable M from within @jit'ed function": "kernels-older-than-triton",
    "ValueError: @jit functions should be defined in a Python file": "kernel-without-source",
    "cuInit returned 999": "gpu-in-bad-state",
    "CUDA_ERROR_NO_DEVICE": "no-gpu-visible cuda-compat-shadows-driver",
    "OSError: CUDA_HOME environment variable is not set.": "cuda-home-or-nvcc-missing torch-without-cuda",
    "libc10.so: cannot open shared object file": "torch-not-imported-first torch-without-cuda stale-torch-extension",
    "NameError: name '_C' is not defined": "torch-imported-twice torch-install-broken",
    "Illegal instruction (core dumped)": "cpu-lacks-instructions cache-other-cpu",
    "libcublas.so.12: failed to map segment from shared object": "host-memory-limit cache-dir-noexec",
    INDUCTOR + "EOFError: Ran out of input": "shared-fs-cache-race corrupt-cache-entry",
    "fatal error: my_header.h: No such file or directory": "header-missing",
    "UserWarning: libnvinfer.so.7: cannot open shared object file": "shared-library-missing",
}  # fmt: skip


def named(data):
    data = data.encode() if isinstance(data, str) else data
    log = io.BufferedReader(io.BytesIO(data))
    return [(match.kind.id, match.certain) for match in find(text.pieces(blocks(log)))]


def test_every_kind_with_a_message_has_an_example():
    examples = {*MESSAGES, *(causes.split()[0] for causes in DOUBTS.values())}
    assert examples == {kind.id for kind in KINDS.values() if kind.signs}


@pytest.mark.parametrize("kind", MESSAGES)
def test_each_message_is_named_and_nothing_else(kind):
    assert named(MESSAGES[kind]) == [(kind, True)]


@settings(max_examples=25, deadline=None)
@given(
    kind=st.sampled_from(sorted(MESSAGES)),
    prefix=st.sampled_from(["", "[rank3]: ", "12: ", "\x1b[36m(Worker pid=7)\x1b[0m ", "é 日本 "]),
    ending=st.sampled_from(["\n", "\r\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "shift_jis"]),
    lead=st.integers(0, 60),
    packed=st.booleans(),
)
def test_however_the_log_was_saved(kind, prefix, ending, encoding, lead, packed):
    other_rank = "[rank9]: step 100, loss 0.25, a line of another rank"
    coloured = MESSAGES[kind].replace("error:", "\x1b[01;31m\x1b[Kerror:\x1b[m\x1b[K")
    lines = [each for line in coloured.splitlines() for each in (prefix + line, other_rank)]
    data = ending.join([other_rank] * lead + lines).encode(encoding, errors="replace")
    with pytest.MonkeyPatch.context() as patch:
        # The traceback of a crash follows its message, and must be in the same piece.
        patch.setattr(text, "PIECE", 1 << 20 if kind == "cache-other-cpu" else 512)
        assert named(gzip.compress(data) if packed else data) == [(kind, True)]


@pytest.mark.parametrize(
    "unknown",
    [
        "",
        "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB",
        OWN + "json.decoder.JSONDecodeError: Extra data",
        OWN + "IndexError: list index out of range",
        "IndexError: list index out of range",
        "PermissionError: [Errno 13] Permission denied: '/data/imagenet'",
        "OSError: [Errno 28] No space left on device: '/checkpoints/1.pt'",
        OWN + "OSError: [Errno 116] Stale file handle",
        "FileNotFoundError: [Errno 2] No such file or directory: 'config.json'",
        "ModuleNotFoundError: No module named 'pandas'",
        "AttributeError: 'NoneType' object has no attribute 'shape'",
        "g++: error: kernel.cc: No such file or directory",
        "RuntimeError: CUDA error: an illegal instruction was encountered",
        "CUDA error: 1000",
        OWN + "UnicodeDecodeError: 'ascii' codec can't decode byte 0xe2",
        "nvcc fatal   : Unknown option '-Wall'",
        TRITON + "ValueError: arange's range must be a power of 2",
    ],
)
def test_what_is_not_known_is_not_guessed(unknown):
    assert named(unknown) == []


def test_a_bare_message_that_other_causes_leave_too_is_only_a_perhaps():
    assert named("OSError: [Errno 116] Stale file handle") == [("shared-fs-cache-race", False)]


def test_what_follows_from_a_cause_is_left_out():
    log = f"{MESSAGES['no-gpu-visible']}\n{MESSAGES['driver-too-old-for-torch']}"
    assert named(log) == [("driver-too-old-for-torch", True)]


OLD_DRIVER = "UserWarning: CUDA initialization: " + MESSAGES["driver-too-old-for-torch"]
BUILD_FAILED = "subprocess.CalledProcessError: Command '['gcc']' returned non-zero exit status 1."


@pytest.mark.parametrize("steps", [0, 100])
@pytest.mark.parametrize(
    ("earlier", "last", "answer"),
    [
        (OLD_DRIVER, "KeyError: 'label'", [("driver-too-old-for-torch", False)]),
        (OLD_DRIVER, "AssertionError", [("driver-too-old-for-torch", False)]),
        (OLD_DRIVER, f"KeyError: 1\n{OLD_DRIVER}", [("driver-too-old-for-torch", False)]),
        (OLD_DRIVER, BUILD_FAILED, [("driver-too-old-for-torch", False)]),
        (OLD_DRIVER, "RuntimeError: No CUDA GPUs are available", [("driver-too-old-for-torch", True)]),
        (OLD_DRIVER, "UserWarning: ImportError: no plots", [("driver-too-old-for-torch", True)]),
        (MESSAGES["libaio-missing"], MESSAGES["no-c-compiler"], [("no-c-compiler", True)]),
        (MESSAGES["libaio-missing"], "RuntimeError: cuInit returned 999", [("gpu-in-bad-state", False), ("libaio-missing", False)]),
        (MESSAGES["deepspeed-autotune-cache"], "torch.OutOfMemoryError: CUDA", [("deepspeed-autotune-cache", False)]),
        ("Error caught was: No module named 'triton'", "TypeError: no", [("triton-missing", False)]),
        (MESSAGES["libcuda-dev-symlink-missing"], BUILD_FAILED, [("libcuda-dev-symlink-missing", True)]),
        ('  File "trees.py", line 1\n' + MESSAGES["cuda-graphs-in-another-thread"], "AssertionError", [("cuda-graphs-in-another-thread", True)]),
        (MESSAGES["python-h-missing"], "RuntimeError: the engine died", [("python-h-missing", True)]),
        (MESSAGES["nccl-network-missing"], "DistBackendError: NCCL", [("nccl-network-missing", True)]),
        ("AssertionError:\nFound no NVIDIA driver on your system.", "RuntimeError: peer left", [("no-gpu-visible", True)]),
    ],
)  # fmt: skip
def test_a_message_that_is_no_error_is_weighed_against_the_next_exception(
    monkeypatch, earlier, last, answer, steps
):
    monkeypatch.setattr(text, "PIECE", 512)
    assert named(earlier + "\n" + "step 100, loss 0.25\n" * steps + OWN + last) == answer


@settings(max_examples=30, deadline=None)
@given(st.binary(max_size=300))
def test_any_bytes_can_be_read(data):
    assert named(b"x" + data) == []


@pytest.mark.parametrize("message", DOUBTS)
def test_several_causes_are_given_in_order_with_a_way_to_tell(message):
    causes = DOUBTS[message].split()
    assert named(message) == [(cause, False) for cause in causes]
    assert all(KINDS[cause].check for cause in causes)


def test_every_kind_that_another_names_exists():
    others = {name for kind in KINDS.values() for sign in kind.signs for name in sign.then}
    assert [name for name in others if not KINDS[name].check] == []
    assert {name for kind in KINDS.values() for name in kind.hides} <= set(KINDS)


def test_symptoms_and_guesses_yield_to_a_proven_cause():
    lines = [MESSAGES["shared-library-missing"], "cuInit returned 999", MESSAGES["no-c-compiler"]]
    assert named("\n".join(lines)) == [("no-c-compiler", True)]


@pytest.mark.parametrize(
    ("message", "advice"),
    [
        (MESSAGES["shared-library-missing"], "nvidia-cudnn"),
        ("/usr/bin/ld: cannot find -lnuma", "libnuma-dev"),
        ("libunheard.so.3: cannot open shared object file", "apt-file search"),
        (MESSAGES["header-missing"], "libnccl-dev"),
        ("gcc: fatal error: cannot execute 'as': execvp: No such file or directory", "binutils"),
    ],
)
def test_the_fix_says_what_supplies_a_missing_file(message, advice):
    assert advice in find([message.encode()])[0].fix


def judged(name):
    """The sources of the texts that get a wrong answer or none, and of those that get it as certain."""
    lines = (ROOT / f"tests/unit/explain_reports/{name}.jsonl").read_text().splitlines()
    missed, certain_and_wrong = [], []
    for report in map(json.loads, lines):
        found = named(report["text"])
        if {kind for kind, certain in found if certain} - set(report["accepted"]):
            certain_and_wrong.append(report["source"])
        if not (found[0][0] in report["accepted"] if found else not report["environment"]):
            missed.append(report["source"])
    return len(lines), missed, certain_and_wrong


def test_it_does_no_worse_on_the_held_out_reports_than_it_was_measured_to():
    count, missed, certain_and_wrong = judged("held-out")
    assert count - len(missed) >= 39
    assert certain_and_wrong == []


def test_the_reports_that_the_patterns_were_written_from():
    _, missed, certain_and_wrong = judged("development")
    assert certain_and_wrong == []
    assert [source.removeprefix("https://github.com/") for source in missed] == [
        "hszhao/PointWeb/issues/11",  # says only that a build failed
        "InternLM/lmdeploy/issues/3806",  # the project chose the wrong GPU
        "pytorch/pytorch/issues/8036",  # the right cause comes second
        "pytorch/pytorch/issues/46334",  # a race that was torch's own fault
        "ultralytics/ultralytics/issues/17170",  # the right cause comes second
        "vllm-project/vllm/pull/50751",  # the right cause comes second
        "Genesis-Embodied-AI/genesis-world/issues/114",  # the right cause comes second
        "pytorch/pytorch/issues/8223",  # a guess, where the environment was not at fault
    ]


def test_memory_is_bounded_even_for_one_endless_line(monkeypatch):
    monkeypatch.setattr(text, "PIECE", 1 << 15)
    data = b"x" * 1_000_000 + b" cannot find -lcuda"
    tracemalloc.start()
    try:
        assert named(data) == [("libcuda-dev-symlink-missing", True)]
        assert tracemalloc.get_traced_memory()[1] < len(data) / 2
    finally:
        tracemalloc.stop()


def test_the_command(tmp_path, capsys, monkeypatch):
    def explain(log):
        monkeypatch.setattr("sys.argv", ["torchkiln", "explain", str(log)])
        with pytest.raises(SystemExit) as ended:
            cli.main()
        return ended.value.code, capsys.readouterr().out

    (tmp_path / "log").write_text("one\ntwo\n" + MESSAGES["ninja-not-on-path"])
    status, out = explain(tmp_path / "log")
    assert (status, "line 3: " in out, "fix: " in out) == (0, True, True)
    (tmp_path / "log").write_text("cuInit returned 999")
    status, out = explain(tmp_path / "log")
    assert (status, "perhaps gpu-in-bad-state" in out, "check: " in out) == (1, True, True)
    assert explain(ROOT / "LICENSE")[0] == 1
    (tmp_path / "bad.gz").write_bytes(b"\x1f\x8bnot really")
    for bad in (tmp_path, tmp_path / "absent", tmp_path / "bad.gz"):
        assert explain(bad)[0] == 2


FAILED_IMPORT = (
    f"Traceback (most recent call last):\n{FRAME.format('flash_attn/__init__.py', '<module>')}"
    "ImportError: flash_attn_2_cuda.so: undefined symbol: _ZN3c104cuda9SetDeviceEi\n"
)


def traceback_of(error):
    return f"Traceback (most recent call last):\n{OWN}    step()\n{error}\n"


@pytest.mark.parametrize(
    ("after", "is_certain"),
    [
        ("", True),
        (FAILED_IMPORT, True),  # another rank's
        ("\nDuring handling of the above exception\n" + traceback_of("RuntimeError: no ops"), True),
        (traceback_of("errors.ChildFailedError: \ntrain.py FAILED"), True),
        (traceback_of("torch.distributed.DistStoreError: Timed out waiting for clients"), True),
        ("using SDPA\nstep 1\n" + traceback_of("ValueError: too many values to unpack"), False),
    ],
)
def test_a_failed_import_is_no_proof_if_the_job_went_on_to_fail_at_another_thing(after, is_certain):
    [match] = find([(FAILED_IMPORT + after).encode()])
    assert (match.kind.id, match.certain) == ("stale-torch-extension", is_certain)


def test_the_later_failure_is_named_in_place_of_an_import_that_the_job_survived():
    log = FAILED_IMPORT + "step 1\n" + traceback_of(MESSAGES["no-c-compiler"])
    assert [(m.kind.id, m.certain) for m in find([log.encode()])] == [("no-c-compiler", True)]
