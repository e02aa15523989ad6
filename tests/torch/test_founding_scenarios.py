"""The five failures that torchkiln was made for, each with the control that shows that it bites.

These are certification's own scenarios, jobs and verdicts. What an engine would mount is mounted in
a user namespace, which needs no root.
"""

import shlex
import subprocess

import pytest
from torch_stack import installed_deepspeed

from torchkiln_core.certify.scenarios import runner
from torchkiln_core.certify.scenarios.catalog import SCENARIOS
from torchkiln_core.image import layout
from torchkiln_core.util import process

pytestmark = pytest.mark.long

FOUNDING = [scenario for scenario in SCENARIOS.values() if scenario.founding]
each_scenario = pytest.mark.parametrize("scenario", FOUNDING, ids=[each.id for each in FOUNDING])
UNSHARE = ["unshare", "--map-root-user", "--mount"]
DRIVER = "/usr/local/nvidia/lib64"


@pytest.fixture(scope="session")
def image_additions(real_torch, site):
    """The libcuda that Triton links against, and DeepSpeed."""
    (folder := real_torch.path(layout.LINK_LIBCUDA)).mkdir()
    for name in ("libcuda.so", "libcuda.so.1"):
        (folder / name).symlink_to(site / "stubs/libcuda.so.1")
    real_torch.path(layout.DEEPSPEED).symlink_to(installed_deepspeed())


def mounts_of(scenario, site):
    commands = [["mount", "--bind", site / "empty", path] for path in scenario.hidden]
    if scenario.home:
        commands.append(["mount", "--bind", "-o", "ro", site / scenario.home, site / scenario.home])
    if scenario.driver:
        commands.append(["mount", "-t", "tmpfs", "none", "/usr/local"])
        commands.append(["mkdir", "-p", DRIVER])
        commands.append(["mount", "--bind", site / "driver", DRIVER])
    return [shlex.join(map(str, command)) for command in commands]


@pytest.fixture
def start(real_torch, site, image_additions, variables_of, own_folder):
    def start(scenario, **switches):
        env = real_torch.env() | variables_of(scenario, hook=True) | switches
        # Without vector instructions, the same graphs compile in a fraction of the time.
        env["TORCHINDUCTOR_VEC_ISA_OK"] = "0"
        if scenario.driver:
            env["LD_LIBRARY_PATH"] = DRIVER
        jobs = f"{runner.__package__}.jobs"
        command = [real_torch.python(), "-m", jobs, *scenario.job.split()]
        if mounts := mounts_of(scenario, site):
            if subprocess.run([*UNSHARE, "true"]).returncode != 0:
                pytest.skip("this user may not make a user namespace, which the mounts need")
            command = [*UNSHARE, "sh", "-ec", "\n".join([*mounts, 'exec "$@"']), "sh", *command]
        result = process.run(command, env, cwd=own_folder, timeout=runner.TIME_LIMIT)
        print(result.stderr)
        return runner.Attempt(result, env, shlex.join(map(str, command)))

    return start


@each_scenario
def test_the_job_works(start, scenario):
    status, detail = runner.job_status(scenario, start(scenario))
    assert status == "passed", detail


@each_scenario
def test_the_control_fails_with_the_repairs_off(start, scenario):
    # With no GPU and no list of architectures, every extension would fail, whatever the scenario.
    attempt = start(scenario, TORCHKILN="off", TORCH_CUDA_ARCH_LIST="8.0")
    status, detail = runner.control_status(scenario, attempt)
    assert status == "passed", detail
