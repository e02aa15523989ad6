"""Really broken environments: the image with its repairs off, and a fault put into it.

In each, the doctor must name the fault first, `explain` must name it from the job's real error,
and where variables can mend it, the job must pass with the printed ones.

Each case has two forms. The whole one runs the scenario's job in the image that the case names. The
quick one, for CI, needs only cu130, and leaves torch out of a job that fails in Triton alone.
"""

import json
import os
import re
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

import pytest
from support import ROOT, torchkiln, torchkiln_in_process

from torchkiln import engines
from torchkiln.build import conda
from torchkiln.certify.scenarios import Setup, launch_of, make_site
from torchkiln.container.core_in_image import look_inside
from torchkiln.container.target import Target
from torchkiln.engines import Bind
from torchkiln.util import network
from torchkiln_core.certify.scenarios.catalog import SCENARIOS
from torchkiln_core.certify.scenarios.declare import Scenario
from torchkiln_core.image import layout

SITE = "/opt/python/lib/python3.12/site-packages"
DRIVER = "/usr/local/nvidia/lib64"
SCRIPTS = Bind(ROOT / "tests/containers/scripts", "/s")
# The collector takes a third of the time of importing torch, and has no part in any fault.
NO_COLLECTOR = Bind(SCRIPTS.source / "no_collector.pth", f"{SITE}/no_collector.pth")
TRITON_ALONE = "/s/triton_alone.py"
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
    variant: str = "cu130"
    flags: str = ""
    quick_job: str | None = ""  # Python's arguments, or None if the job can't do without torch

    def condition(self):
        base = SCENARIOS.get(self.scenario or self.id) or Scenario(self.id, "", "", "")
        return replace(base, job=self.job or base.job, env={**base.env, **self.env}, **self.more)

    def quick_arguments(self):
        """What Python gets in place of the scenario's job, if there is something cheaper."""
        is_tritons = self.condition().job in ("triton", "driver triton") and self.variant == "cu130"
        return TRITON_ALONE if self.quick_job == "" and is_tritons else self.quick_job


def script(name, body):
    return f"printf '#!/bin/sh\\n%s\\n' '{body}' > {name}; chmod +x {name}"


def fake_driver(version):
    source = f"int cuDriverGetVersion(int* v) {{ *v = {version}; return 0; }}"
    source += " int cuModuleGetFunction;"
    return f"echo '{source}' | gcc -xc - -shared -o /usr/lib/libcuda.so.1; ldconfig"


PLAIN = "-"
FOUNDING = [
    Case("triton-dump-dir-ignores-cache-dir", "read-only-home", "triton", variant="cu121"),
    Case("ldconfig-unavailable", "no-ldconfig", "triton"),
    Case(
        "deepspeed-autotune-cache",
        "deepspeed-cache",
        variant="deepspeed",
        quick_job=DEEPSPEEDS_TABLE,
    ),
    Case("ptxas-missing-or-unusable", "old-host-cuda", "triton", explains="ptxas-too-old-for-gpu"),
    Case("libc-headers-missing", "broken-host-cc", "triton"),
]
OTHERS = [
    Case("no-c-compiler", job="triton"),
    Case(
        "no-cxx-compiler",
        quick_job="-c 'import torch._inductor.cpp_builder as builder; builder.get_cpp_compiler()'",
    ),
    Case("host-cc-is-not-gcc", job="triton"),
    Case("host-cc-path-leaks-in", job="triton"),
    Case("gcc-too-old"),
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
    Case(
        "arbitrary-uid-no-passwd",
        quick_job="-c 'from torch._inductor.codecache import cache_dir; cache_dir()'",
    ),
    Case("cache-owned-by-other-user", job="triton"),
    Case("cache-read-only", job="triton", env={"TRITON_CACHE_DIR": "/site/cache"}),
    Case("cache-dir-noexec", job="extension"),
    Case("quota-full", PLAIN, "triton", more={"tmpfs": {"/root": "exec,size=16k"}}),
    Case("apptainer-64mb-tmpfs", env={"HOME": "/cache"}),
    Case("tmpdir-missing-or-unbound"),
    Case(
        "user-site-shadows-image",
        job="triton",
        env={"TRITON_CACHE_DIR": "/tmp/triton"},
        quick_job=None,
    ),
    Case("host-pythonpath-leaks-in", explains=None, job="own-code"),
    Case("torch-triton-version-skew"),
    Case("triton-missing", job="triton", setup=f"rm -r {SITE}/triton*", mends=False),
    Case("libstdcxx-older-than-compiler", job="triton", quick_job=None),
    Case("host-ld-library-path-shadows-wheels"),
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
    Case("ptxas-too-old-for-gpu", quick_job=TRITON_ALONE),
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
        setup=script("/gcc", 'exec gcc -U__GNUC__ -D__GNUC__=99 "$@"'),
        env={"CC": "/gcc"},
    ),
    Case(
        "cuda-dev-files-missing",
        job="extension",
        setup="rm $(realpath /usr/local/cuda/include/cuda_runtime.h)",
        mends=False,
    ),
    Case("ninja-not-on-path", setup="rm /usr/bin/ninja"),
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


CASES = FOUNDING + OTHERS


def built(*arguments):
    done = torchkiln("build", *arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.fixture(scope="session")
def stage_of(oci, image, request):
    stages = {}

    def tag_of(variant):
        if variant == "deepspeed":
            return request.getfixturevalue("derived")
        return image if variant == "cu130" else built(variant)

    def stage_of(variant):
        if variant not in stages:
            target = Target(oci, tag_of(variant), variant)
            stages[variant] = Setup(target, stack.enter_context(look_inside(target)), False)
            make_site(stages[variant])
        return stages[variant]

    with ExitStack() as stack:
        yield stage_of


@pytest.fixture(scope="session")
def zipapp(big_files):
    assert torchkiln_in_process("zipapp", "--out", big_files / "kiln.pyz").returncode == 0
    return Bind(big_files / "kiln.pyz", "/kiln.pyz")


@pytest.fixture(scope="session")
def old_triton(big_files):
    """The Triton of cu121, as its lock pins it, to be mounted over cu130's."""
    lock = (ROOT / "recipes/cu121/wheels.lock").read_text()
    (pin := big_files / "triton.txt").write_text(re.search(r"(?m)^triton==.*\n( .*\n)+", lock)[0])
    install = [sys.executable, "-m", "uv", "-q", "--no-cache", "--no-config", "pip", "install"]
    install += ["--python-version=3.12", "--no-deps", "--require-hashes", "-r", pin]
    env = os.environ | network.download_env()
    subprocess.run([*install, "--target", big_files / "old"], env=env, check=True, umask=0o022)
    # cu130's Dynamo imports this module of later Tritons, and the doctor would get no further.
    (big_files / "old/triton/backends").mkdir()
    (big_files / "old/triton/backends/compiler.py").touch()
    return Bind(big_files / "old/triton", f"{SITE}/triton")


@pytest.fixture
def try_case(stage_of, zipapp, tmp_path):
    def try_case(case, *, quick, binds=(), besides=()):
        """`besides` are the faults that `binds` add to the case's own."""
        stage = stage_of("cu130" if quick else case.variant)
        launch = launch_of(stage, replace(case.condition(), sabotage=()), tmp_path, control=True)
        python, job = stage.inside.python, " ".join(launch.command)
        # Inductor's probes of the CPU take most of a job's time, and are not what is tested.
        # Without vector instructions, its C++ compiles faster still.
        env = {**launch.env, **case.env, "TORCHINDUCTOR_VEC_ISA_OK": "0" if quick else "1"}
        if quick and "extension" not in job:
            # Only extensions need nvcc, and its probe takes a third of the doctor's time.
            env["NVCC_APPEND_FLAGS"] = "--dryrun"
        if quick and case.variant == "deepspeed":
            env["PYTHONPATH"] = layout.DEEPSPEED
        if quick and case.quick_arguments():
            job = f"{python} {case.quick_arguments()}"
        binds = [*launch.binds, zipapp, SCRIPTS, *[NO_COLLECTOR] * quick, *binds]

        def run(line):
            start = ["/bin/bash", "-c", f"job() {{ {job}; }}\n({case.setup or ':'}) >&2\n{line}"]
            changed = replace(launch, command=start, env=env, binds=binds)
            return engines.run(stage.target.engine, changed, timeout=600)

        seen = run(f"{python} /kiln.pyz doctor --json --no-compile {case.flags}")
        print(seen.stderr)
        diagnosis = json.loads(seen.stdout)
        print(json.dumps(diagnosis["findings"], indent=1), diagnosis["seconds_before_compile"])
        first, *rest = (each for each in diagnosis["findings"] if each["id"] not in besides)
        assert first["id"] == case.id
        assert seen.status == int(not diagnosis["works"])
        # These conditions hold a second fault that does not follow from the first.
        also = {"arbitrary-uid-no-passwd": ["home-unwritable"]}.get(case.id, [])
        assert [each["id"] for each in rest if each["severity"] == "fault"] == also

        if case.explains is not None:
            failed = run(job)
            assert failed.status != 0
            (tmp_path / "log").write_text(failed.stdout + failed.stderr)
            explained = json.loads(
                torchkiln_in_process("explain", "--json", tmp_path / "log").stdout
            )
            named = [each["id"] for each in explained["findings"]]
            assert named == [case.explains or case.id], failed.stderr
        assert bool(first["exports"]) == case.mends
        if case.mends:
            fix = "\n".join(line for each in (first, *rest) for line in each["exports"])
            mended = run(f"{fix}\n{job}")
            assert mended.status == 0, mended.stderr

    return try_case


def for_each(cases):
    return pytest.mark.parametrize("case", cases, ids=[case.id for case in cases])


@for_each([case for case in CASES if case.variant != "cu121"])
def test_the_fault_is_named_first_explained_and_mended(try_case, case):
    try_case(case, quick=True)


@for_each([case for case in CASES if case.variant == "cu121"])
def test_an_old_tritons_fault_is_named_explained_and_mended(try_case, old_triton, case):
    """cu130's torch is not made for this Triton, and the doctor is right to say that as well."""
    # Inductor would hand it the ptxas in torch's wheel, which is too new for it.
    its_own = {"TRITON_PTXAS_PATH": f"{old_triton.target}/third_party/cuda/bin/ptxas"}
    case = replace(case, env=its_own | case.env)
    try_case(case, quick=True, binds=[old_triton], besides=["torch-triton-version-skew"])


@pytest.mark.full(part="doctor")
@for_each(CASES)
def test_the_fault_with_the_whole_job_in_its_own_image(try_case, case):
    try_case(case, quick=False)


def test_the_image_is_healthy_and_nothing_is_changed(shell):
    listing = "find /cache /tmp /var/tmp /root /dev/shm /opt/torchkiln -mindepth 1"
    done = shell(f"diff <({listing}) <(torchkiln doctor --json >&2; {listing})")
    diagnosis = json.loads(done.stderr[done.stderr.index("{") :])
    assert (diagnosis["works"], diagnosis["findings"]) == (True, [])
    assert diagnosis["checks"][-1]["status"] == "ok"


@pytest.mark.full(part="doctor")
def test_what_the_image_repairs_is_no_fault(shell):
    done = shell("torchkiln doctor --no-compile", env={"CC": "/site/gcc", "TMPDIR": "/gone"})
    assert "CC=/site/gcc is not a program" in done.stdout
    assert "FAULT" not in done.stdout


@pytest.mark.full(part="doctor")
def test_a_fault_that_only_the_compile_shows(shell):
    broken = f"rm {SITE}/torch/include/ATen/cpu/vec/vec.h; torchkiln doctor --short"
    assert "fault torch-headers-stripped: on cpu" in shell(broken, status=1).stdout


@pytest.mark.full(part="doctor")
def test_no_false_alarm_with_the_repairs_off(shell):
    assert json.loads(shell("TORCHKILN=off torchkiln doctor --json").stdout)["findings"] == []


@pytest.mark.full(part="doctor")
@pytest.mark.parametrize(
    ("python", "torch"), [("3.9", "2.0.1"), ("3.10", "2.1.2"), ("3.12", "2.9.1")]
)
def test_no_false_alarm_in_a_plain_venv(zipapp, big_files, python, torch):
    base, venv = big_files / "python", big_files / "venv"
    uv = [sys.executable, "-m", "uv", "-q", "--no-cache"]
    try:
        conda.install(conda.solve([f"python {python}.*"]), base)
        subprocess.run([base / "bin/python", "-m", "venv", venv], check=True)
        wanted = [f"torch=={torch}", "numpy<2", f"--python={venv}", "--compile-bytecode"]
        subprocess.run([*uv, "pip", "install", *wanted], check=True)
        command = [base / "bin/python", zipapp.source, "doctor", "--json", "--python", venv]
        diagnosis = json.loads(subprocess.run(command, stdout=subprocess.PIPE).stdout)
    finally:
        subprocess.run(["rm", "-rf", base, venv])
    print(diagnosis)
    assert diagnosis["environment"]["torch"].startswith(torch)
    assert (diagnosis["findings"], diagnosis["checks"][-1]["status"]) == ([], "ok")
