"""Really broken environments: cu130's stack with the repairs off, and a fault put into it.

In each, the doctor must name the fault first, `explain` must name it from the job's real error,
and where variables can mend it, the job must pass with the printed ones.

A case has a whole form, which runs the scenario's job in the image that the case names. Its quick
form runs the smallest job that meets the fault, which is often Triton without torch.
"""

import json
from dataclasses import dataclass, field, replace

import pytest
from support import ROOT, torchkiln_in_process

from torchkiln_core.certify.scenarios.catalog import SCENARIOS
from torchkiln_core.certify.scenarios.declare import Scenario

SITE = "/opt/python/lib/python3.12/site-packages"
DRIVER = "/usr/local/nvidia/lib64"
SCRIPTS = ROOT / "tests/torch/scripts"
TRITON_ALONE = '"$SCRIPTS"/triton_alone.py'  # the quick forms set this variable
# The collector takes a third of the time of importing torch, and has no part in any fault.
NO_COLLECTOR = SCRIPTS / "no_collector.pth"
# DeepSpeed does this by itself, on import, wherever it sees a GPU.
DEEPSPEEDS_TABLE = (
    "-c 'from deepspeed.ops.transformer.inference.triton import matmul_ext;"
    " matmul_ext.Fp16Matmul._read_autotune_table()'"
)


@dataclass(frozen=True)
class Case:
    id: str
    scenario: str = ""  # one of certification's; by default the one of the same id
    job: str = ""
    setup: str = ""  # a shell line, in which `job` runs the job
    env: dict = field(default_factory=dict)
    more: dict = field(default_factory=dict)  # other fields of the scenario
    mends: bool = True  # variables can
    explains: str | None = ""  # another id, or None where the job's failure has no message
    also: tuple = ()  # the condition's further faults, which do not follow from the first
    variant: str = "cu130"
    flags: str = ""
    quick_job: str | None = ""  # Python's arguments, or None if the job can't do without torch

    def condition(self):
        base = SCENARIOS.get(self.scenario or self.id) or Scenario(self.id, "", "", "")
        return replace(base, job=self.job or base.job, env={**base.env, **self.env}, **self.more)

    def quick_arguments(self):
        """What Python gets in place of the scenario's job, if there is something cheaper."""
        if self.quick_job == "" and self.condition().job in ("triton", "driver triton"):
            return TRITON_ALONE
        return self.quick_job


def script(name, body):
    return f"printf '#!/bin/sh\\n%s\\n' '{body}' > {name}; chmod +x {name}"


def fake_driver(version):
    source = f"int cuDriverGetVersion(int* v) {{ *v = {version}; return 0; }}"
    source += " int cuModuleGetFunction;"
    return f"echo '{source}' | gcc -xc - -shared -o /usr/lib/libcuda.so.1; ldconfig"


PLAIN = "-"
# These need only variables and files of their own, so tests/torch runs them.
WITHOUT_AN_ENGINE = [
    Case("ptxas-missing-or-unusable", "old-host-cuda", "triton", explains="ptxas-too-old-for-gpu"),
    Case("libc-headers-missing", "broken-host-cc", "triton"),
    Case("no-c-compiler", job="triton"),
    Case(
        "no-cxx-compiler",
        quick_job="-c 'import torch._inductor.cpp_builder as builder; builder.get_cpp_compiler()'",
    ),
    Case("host-cc-is-not-gcc", job="triton"),
    Case("host-cc-path-leaks-in", job="triton"),
    Case("gcc-too-old"),
    Case("tmpdir-missing-or-unbound"),
    Case(
        "user-site-shadows-image",
        job="triton",
        env={"TRITON_CACHE_DIR": "/tmp/triton"},
        quick_job=None,
    ),
    Case("host-pythonpath-leaks-in", explains=None, job="own-code"),
    Case("torch-triton-version-skew"),
    Case("libstdcxx-older-than-compiler", job="triton", quick_job=None),
    Case("host-ld-library-path-shadows-wheels"),
    Case("ptxas-too-old-for-gpu", quick_job=TRITON_ALONE),
    Case("cuda-home-or-nvcc-missing"),
    Case("nvcc-torch-version-mismatch", explains="nvcc-too-old-for-gpu"),
    Case(
        "nvcc-too-old-for-gpu",
        job="extension",
        env={"TORCH_CUDA_ARCH_LIST": "7.0"},
        mends=False,
    ),
    Case(
        "gcc-too-new-for-nvcc",
        job="extension",
        setup=script("$CC", 'exec gcc -U__GNUC__ -D__GNUC__=99 "$@"'),
        env={"CC": "/tmp/gcc"},
    ),
    Case(
        "corrupt-cache-entry",
        job="triton",
        setup="job; truncate -s9 ~/.triton/*/*/*.json",
    ),
    Case(
        "stale-extension-lock",
        job="triton",
        setup="install -D /dev/null ~/.cache/torch_extensions/py/op/lock",
        mends=False,
        explains=None,
    ),
]
# These need a mount, another uid, a limit, or a change to the installed files.
WITH_AN_ENGINE = [
    Case("triton-dump-dir-ignores-cache-dir", "read-only-home", "triton", variant="cu121"),
    Case("ldconfig-unavailable", "no-ldconfig", "triton"),
    Case(
        "deepspeed-autotune-cache",
        "deepspeed-cache",
        variant="deepspeed",
        quick_job=DEEPSPEEDS_TABLE,
    ),
    Case("python-h-missing", job="triton", setup="rm /opt/python/include/*/Python.h", mends=False),
    Case("omp-h-missing", job="cpu-graph", setup="rm /usr/lib/gcc/*/*/include/omp.h", mends=False),
    Case(
        "torch-headers-stripped", job="cpu-graph", setup=f"rm -r {SITE}/torch/include", mends=False
    ),
    Case(
        "openssl-cli-missing",
        job="cpu-graph",
        setup="rm /usr/bin/openssl /opt/python/bin/openssl",
        mends=False,
    ),
    Case("home-unwritable", "deepspeed-cache", "triton"),
    Case("arbitrary-uid-no-passwd", also=("home-unwritable",)),
    Case("cache-owned-by-other-user", job="triton"),
    Case("cache-read-only", job="triton", env={"TRITON_CACHE_DIR": "/site/cache"}),
    Case("cache-dir-noexec", job="extension"),
    Case("quota-full", PLAIN, "triton", more={"tmpfs": {"/root": "exec,size=16k"}}),
    Case("apptainer-64mb-tmpfs", env={"HOME": "/cache"}),
    Case("triton-missing", job="triton", setup=f"rm -r {SITE}/triton*", mends=False),
    Case("libcuda-not-in-ldcache"),
    Case("cuda-stub-on-loader-path", env={"LD_LIBRARY_PATH": f"/site/stubs:{DRIVER}"}),
    Case("bad-libcuda-linked-and-cached"),
    Case(
        "libcuda-dev-symlink-missing",
        job="triton",
        env={"TRITON_LIBCUDA_PATH": DRIVER},
        setup="rm /usr/local/cuda/lib64/stubs/libcuda.so",
        variant="cu121",
    ),
    Case(
        "driver-too-old-for-torch",
        job="triton",
        setup=fake_driver(12080),
        mends=False,
        explains=None,
    ),
    Case("no-gpu-visible", job="triton", flags="--require-gpu", mends=False, explains=None),
    Case(
        "ptxas-too-new-for-triton",
        job="triton",
        setup=script("/p", "echo release 13.0, V13.0.88"),
        env={"TRITON_PTXAS_PATH": "/p"},
        variant="cu121",
    ),
    Case(
        "setuptools-missing",
        job="triton",
        setup="rm -r /opt/python/lib/*/*/setuptools",
        mends=False,
        variant="cu121",
    ),
    Case(
        "cuda-dev-files-missing",
        job="extension",
        setup="rm $(realpath /usr/local/cuda/include/cuda_runtime.h)",
        mends=False,
    ),
    Case("ninja-not-on-path", setup="rm /usr/bin/ninja"),
    Case("compile-workers-exceed-cgroup", job="one-worker", explains=None),
    Case(
        "tiny-dev-shm",
        job="triton",
        more={"tmpfs": {"/dev/shm": "size=1m"}},
        mends=False,
        explains=None,
    ),
    Case(
        "torch-import-fails",
        job="triton",
        setup=f"echo 'import ctypes; ctypes.string_at(0)' > {SITE}/torch/__init__.py",
        mends=False,
        explains=None,
    ),
    Case(
        "torch-import-hangs",
        job="triton",
        setup=f"echo 'import time; time.sleep(999)' > {SITE}/torch/__init__.py",
        flags="--timeout=3",
        mends=False,
        explains=None,
    ),
]


def for_each(cases):
    return pytest.mark.parametrize("case", cases, ids=[case.id for case in cases])


def quick_variables(case):
    """They leave out work that has no part in the fault."""
    env = {"TORCHINDUCTOR_VEC_ISA_OK": "0"}
    if "extension" not in case.condition().job:
        # Only extensions need nvcc, and its probe takes a third of the doctor's time.
        env["NVCC_APPEND_FLAGS"] = "--dryrun"
    return env


def assert_named_explained_and_mended(case, in_shell, doctor, job, log):
    """`doctor` and `job` are shell lines. `in_shell` runs a script under the condition, afresh."""

    def run(line):
        return in_shell(f"job() {{ {job}; }}\n({case.setup or ':'}) >&2\n{line}")

    seen = run(f"{doctor} --json --no-compile {case.flags}")
    print(seen.stderr)
    diagnosis = json.loads(seen.stdout)
    print(json.dumps(diagnosis["findings"], indent=1))
    first, *rest = diagnosis["findings"]
    assert first["id"] == case.id
    assert seen.status == int(not diagnosis["works"])
    assert tuple(each["id"] for each in rest if each["severity"] == "fault") == case.also

    if case.explains is not None:
        failed = run("job")
        assert failed.status != 0
        log.write_text(failed.stdout + failed.stderr)
        explained = json.loads(torchkiln_in_process("explain", "--json", log).stdout)
        named = [each["id"] for each in explained["findings"]]
        assert named == [case.explains or case.id], failed.stderr

    assert bool(first["exports"]) == case.mends
    if case.mends:
        fix = "\n".join(line for each in (first, *rest) for line in each["exports"])
        mended = run(f"{fix}\njob")
        assert mended.status == 0, mended.stderr
