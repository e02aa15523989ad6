"""What keeps wrong results out of an image, and out of its certificate."""

import json
import shutil

import pytest
from support import ROOT, torchkiln

from torchkiln.engines import Bind
from torchkiln_core.certify.miscompiles.known import MISCOMPILES
from torchkiln_core.image import layout

SCRIPTS = [Bind(ROOT / "tests/containers/scripts", "/s")]
CORE = "/opt/python/lib/python3.12/site-packages/torchkiln_core"
# Inductor's own switch for testing: its ReLU then adds one.
BREAK_RELU = "torch._inductor.config.cpp.inject_relu_bug_TESTING_ONLY"


@pytest.mark.full(part="answers")
def test_a_users_workloads_are_judged_like_ours(certify, image, tmp_path):
    folder = shutil.copytree(ROOT / "tests/containers/workloads", tmp_path / "mine")
    (folder / "masked_and_right.py").rename(folder / "My net.py")
    (folder / "empty.py").touch()
    flags = [f"--workload={file}" for file in folder.glob("*.py") if file.stem != "neighbour"]
    _, checks = certify("cu130", *flags, only=["own-my-net"])
    assert checks["own-my-net"]["status"] == "passed"
    assert checks["own-my-net"]["figures"]["launches"] > 0
    for name, cause in {
        "own-tiny-and-wrong": "output 0 is wrong",
        "own-wrong-inside-an-object": "output 1.scores is wrong",
        "own-empty": "empty.py gives no model. It must define build",
    }.items():
        assert checks[name]["status"] == "failed"
        assert checks[name]["detail"].startswith(cause)


@pytest.mark.full(part="answers")
def test_a_workload_may_have_dropout_or_need_a_cure_and_sees_the_users_models(certify, tmp_path):
    folder = ROOT / "tests/containers/more_workloads"
    (tmp_path / "hub").mkdir()
    (tmp_path / "hub/width.txt").write_text("16")
    flags = [f"--workload={file}" for file in folder.glob("*.py")]
    env = {"HF_HOME": str(tmp_path / "hub")}
    certificate, checks = certify("cu130", *flags, only=["own-with-dropout"], env=env)
    assert certificate["passed"]
    assert "cured" not in checks["own-with-dropout"]["figures"]
    assert "output 0 is wrong" in checks["own-own-scale"]["figures"]["cured"][0]


def test_nvcc_keeps_the_negation_and_says_so_where_it_cannot(shell):
    done = shell("bash /s/nvcc_builds.sh", binds=SCRIPTS)
    assert done.stdout.splitlines() == [
        "sm_90: kept, silent",
        "sm_90 with the toolkit's ptxas: lost, silent",
        "sm_80: kept, silent",
        "-rdc=true: linked, warned",
        "-dlto: linked, warned",
    ]


@pytest.mark.full(part="answers")
def test_check_on_the_host_finds_a_fault_and_leaves_its_program_here(image, tmp_path):
    shutil.copy(ROOT / "tests/torch/scripts/checked/wrong_gradient.py", tmp_path)
    words = ["cu130", "--json", "--cache", tmp_path / "cache", "--", "python", "wrong_gradient.py"]
    done = torchkiln("check", *words, cwd=tmp_path)
    assert done.returncode == 1, done.stderr
    [function] = json.loads(done.stdout)["functions"]
    assert function["fault"]["program"]["path"] == str(tmp_path / "miscompile_pool.py")


@pytest.mark.full(part="answers")
def test_the_table_of_faulty_ptxas_releases_agrees_with_their_machine_code(shell):
    rows = json.loads(shell("python /s/negations.py", binds=SCRIPTS).stdout)
    assert [row for row in rows if row[2] != row[3]] == []
    lost = {(path, gpu): is_lost for path, gpu, is_lost, _ in rows}
    assert (lost["/usr/local/cuda/bin/ptxas", 90], lost[layout.ADDED_PTXAS, 90]) == (True, False)


@pytest.mark.full(part="answers")
def test_a_cached_graph_serves_only_jobs_with_its_threads_and_ptxas(shell):
    script = """
        export TORCHINDUCTOR_CACHE_DIR=/tmp/mine
        OMP_NUM_THREADS=1 python /s/cached_graph.py
        python /s/cached_graph.py 2
        python /s/cached_graph.py 1
        TRITON_PTXAS_PATH=/usr/local/cuda/bin/ptxas python /s/cached_graph.py 1
    """
    assert shell(script, binds=SCRIPTS).stdout.splitlines() == [
        "compiled serial",
        "compiled parallel",
        "cached serial",
        "compiled serial",
    ]


@pytest.mark.full(part="answers")
def test_a_miscompile_of_our_own_making_fails_and_upstreams_are_disclosed(no_gpu, derive, certify):
    """To be quick, this image knows two. Its repairs break one, and upstream breaks the other."""
    ours = (
        "from ..declare import *\\n@miscompile('a test', CPU)\\ndef relu(device):\\n"
        "    'a test'\\n"
        "    import os, torch, torch._inductor.config\\n"
        f"    {BREAK_RELU} = None if os.getenv('TORCHKILN') == 'off' else 'accuracy'\\n"
        "    return compiled_and_eager(torch.relu, torch.randn(64))\\n"
    )
    keep = "MISCOMPILES = {n: MISCOMPILES[n] for n in ('relu', 'cumsum-ignores-dtype')}"
    image = derive(
        f'RUN cd {CORE}/certify/miscompiles/known && printf "{ours}" > ours.py'
        f' && echo "{keep}" >> __init__.py && torchkiln seal'
        "\nENV TORCHKILN_SKIP=cross-check"  # which would cure both
    )
    certificate, checks = certify(image, only=["miscompiles"])
    assert not certificate["passed"]
    assert "not with it on: relu on cpu" in checks["miscompiles"]["detail"]
    assert "cumsum" not in checks["miscompiles"]["detail"]
    assert [each["status"] for each in certificate["miscompiles"]] == ["present", "present"]


@pytest.mark.full(part="answers")
@pytest.mark.parametrize("check", ["miscompiles", "operators"])
def test_with_compilation_off_a_survey_fails(shell, check):
    done = shell(f"TORCHDYNAMO_DISABLE=1 torchkiln bench --only {check}", status=1)
    assert "nothing was compiled" in done.stdout


@pytest.mark.full(part="answers")
def test_an_operator_is_compared_in_each_type_and_a_wrong_one_is_noticed(shell):
    code = f"""
import json, torch
from torchkiln_core.certify.operators.compare import compare
print(json.dumps(compare("nn.functional.relu", "cpu")))
{BREAK_RELU} = "accuracy"
print(json.dumps(compare("nn.functional.relu", "cpu")))
"""
    right, wrong = map(json.loads, shell(f"python -c '{code}'").stdout.splitlines())
    assert right == {
        "float32": ["right", "with gradients"],
        "bfloat16": ["right", ""],
        "int32": ["right", ""],
    }
    assert {status for status, _ in wrong.values()} == {"cured"}


@pytest.mark.full(part="answers")
def test_a_random_operator_counts_only_if_it_draws_eagers_numbers(shell):
    code = """
from torchkiln_core.certify.operators import compare
print(compare.compare("randn_like", "cpu")["float32"].status)
compare._SETTINGS["fallback_random"] = False
print(compare.compare("randn_like", "cpu")["float32"].status)
"""
    assert shell(f"python -c '{code}'").stdout.split() == ["right", "random"]


@pytest.mark.full(part="answers")
def test_both_surveys_pass_and_list_every_miscompile(certify, image):
    certificate, checks = certify("cu130", only=["miscompiles", "operators"])
    assert certificate["passed"]
    assert [each["id"] for each in certificate["miscompiles"]] == list(MISCOMPILES)
    assert checks["operators"]["figures"]["operators"] >= 20


def test_on_a_gpu_the_integer_maximum_is_right(gpu, certify, image):
    certificate, _ = certify("cu130", only=["miscompiles"])
    statuses = {each["id"]: each["status"] for each in certificate["miscompiles"]}
    assert {statuses["integer-max"], statuses["integer-max-nvcc"]} <= {"avoided", "absent"}
    present = {name for name, status in statuses.items() if status == "present"}
    assert present <= {"triton-negative-quotient", "unused-head-trained"}


@pytest.mark.full(part="answers")
def test_the_doctor_tries_the_miscompiles_from_one_file(shell, tmp_path):
    assert torchkiln("zipapp", "--out", tmp_path / "k.pyz").returncode == 0
    line = "TORCHKILN=off python /k.pyz doctor --miscompiles --no-compile --json"
    report = json.loads(shell(line, binds=[Bind(tmp_path / "k.pyz", "/k.pyz")]).stdout)
    statuses = {each["id"]: each["status"] for each in report["miscompiles"]}
    assert (statuses["cumsum-ignores-dtype"], statuses["repeated-index-update"]) == (
        "present",
        "absent",
    )
    assert [(each["id"], each["severity"]) for each in report["findings"]] == [
        ("known-miscompile", "warning")
    ]


def test_links_to_a_mounted_driver_leave_the_digest_and_an_added_library_does_not(
    shell, small_image, tmp_path
):
    (tmp_path / "driver").write_text("not really one")
    folder = "/usr/local/nvidia/lib64"
    script = f"""
        ln -s libcuda.so.580.1 {folder}/libcuda.so.1 && ln -s libcuda.so.1 {folder}/libcuda.so
        mkdir -p /etc/nvidia/nvidia-application-profiles-rc.d
        echo {{}} > /etc/nvidia/nvidia-application-profiles-rc.d/10-container.conf
        torchkiln verify
        cp {folder}/libcuda.so.1 {folder}/libnvidia-ml.so.1
        torchkiln verify
    """
    driver = Bind(tmp_path / "driver", f"{folder}/libcuda.so.580.1")
    done = shell(script, image=small_image, binds=[driver], status=1)
    assert "files match the manifest" in done.stdout
    assert f"a derived image; added: {folder}/libnvidia-ml.so.1\n" in done.stdout
