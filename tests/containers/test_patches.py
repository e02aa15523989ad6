"""The patches in each variant's image, and the recorded keys in a derived one."""

import json
import re
import subprocess

import pytest
from support import ROOT, torchkiln

from torchkiln import engines
from torchkiln.engines import Bind, Launch
from torchkiln.matrix import load_matrix

pytestmark = pytest.mark.full(part="patches")
SCRIPTS = Bind(ROOT / "tests/torch/scripts", "/scripts")
CASES_FOR_ANY_RELEASE = [
    "the_fastest_right_way_is_chosen_and_the_users_line_is_named",
    "a_wrong_call_changes_its_inputs_only_as_eager_would",
    "a_compiled_optimizer_is_checked_and_cured",
    "a_tensor_that_gets_other_memory_is_changed_once",
]


@pytest.fixture
def built(oci):
    """Build a variant under a tag that goes at the end of the test."""
    tags = []

    def built(variant):
        tags.append(f"torchkiln-test:patches-{variant}")
        done = torchkiln("build", variant, "--tag", tags[-1])
        assert done.returncode == 0, done.stderr
        return tags[-1]

    yield built
    subprocess.run([oci.program, "rmi", *tags], capture_output=True)


def run(oci, image, line):
    result = engines.run(oci, Launch(image, ["bash", "-ec", line], binds=[SCRIPTS]))
    assert result.ok, result.stdout + result.stderr
    return result


@pytest.mark.parametrize("variant", load_matrix(ROOT / "matrix.yaml").variants)
def test_each_patch_earns_its_place(oci, built, variant):
    image = built(variant)
    listed = json.loads(run(oci, image, "torchkiln patches --json").stdout)
    assert {each["status"] for each in listed} <= {"on", "not-needed"}
    controls = run(oci, image, "python /scripts/patch_controls.py --thorough").stdout
    print(controls)
    for name in (each["id"] for each in listed if each["status"] == "on"):
        assert re.search(rf"(?m)^(passed {name} \(on\)|skipped {name} .*needs a GPU)", controls)
    check_finds_a_fault_and_the_obstacles(oci, image)
    cases = list(CASES_FOR_ANY_RELEASE)
    if variant != "cu121":  # torch 2.2 itself can't compile inside a checkpoint
        cases.append("a_wrong_graph_inside_a_checkpoint_is_cured")
    run(oci, image, f"python /scripts/cross_check_cases.py {' '.join(cases)}")


def check_finds_a_fault_and_the_obstacles(oci, image):
    def report(script):
        line = f"cd /tmp; torchkiln check --json --steps=6 -- python /scripts/checked/{script} || :"
        return json.loads(run(oci, image, line).stdout)

    right = report("endless.py")
    assert [function["status"] for function in right["functions"]] == ["right"]
    assert {each["kind"] for each in right["obstacles"]} == {"graph-break", "recompile", "fallback"}
    [function] = report("wrong_gradient.py")["functions"]
    assert function["speed"]["compile_seconds"] > 0
    # The newest releases have mended that fault.
    assert function["status"] == "right" or function["fault"]["stage"] == "Inductor"


KEY = "python -c 'from triton.runtime.cache import triton_key; print(triton_key())'"
MODULE = "/opt/python/lib/python3.12/site-packages/triton/language/core.py"
SAME_SIZE_EDIT = f"sed -i 's/ the / teh /' {MODULE}"
# What a build does after it has installed the requirements of `--with`.
AS_BUILD_WITH = (
    f"python /opt/torchkiln/precompile.py $(dirname {MODULE})",
    "python -c 'from torchkiln_core.image import stack; stack.record()'",
    "torchkiln seal >&2",
    "torchkiln verify >&2",
)


@pytest.mark.parametrize(
    "afterwards",
    [(), (f"touch -d 2020-01-01 {MODULE}",), AS_BUILD_WITH],
    ids=["in a job", "copied with an old time", "in a derived image"],
)
def test_an_edited_triton_does_not_get_the_recorded_key(oci, built, afterwards):
    steps = ["cat /opt/torchkiln/keys.json", SAME_SIZE_EDIT, *afterwards, KEY]
    recorded, key = run(oci, built("cu130"), "; ".join(steps)).stdout.splitlines()
    [old] = json.loads(recorded)["triton"].values()
    assert len(key) == len(old)
    assert key != old
