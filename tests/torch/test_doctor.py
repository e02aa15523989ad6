"""The doctor's cases that need no engine. tests/broken_environments.py has them."""

import shlex
import shutil
import subprocess

import pytest
from broken_environments import (
    NO_COLLECTOR,
    SCRIPTS,
    WITHOUT_AN_ENGINE,
    assert_named_explained_and_mended,
    for_each,
    quick_variables,
)
from torch_stack import site_of

from torchkiln_core.certify.scenarios import runner
from torchkiln_core.util import process

pytestmark = pytest.mark.long


@pytest.fixture(scope="session")
def python(real_torch):
    """A Python with no hook, and with the collector off."""
    venv = real_torch.root / "for-the-doctor"
    shutil.copytree(real_torch.python(hook=False).parents[1], venv, symlinks=True)
    shutil.copy(NO_COLLECTOR, site_of(venv))
    return venv / "bin/python"


@pytest.fixture(scope="session")
def preloaded_python(real_torch, python):
    """A program that stands in for that Python, and has torch imported already."""
    script, socket = SCRIPTS / "preloaded.py", real_torch.root / "preloaded.socket"
    command = shlex.join(map(str, [python, "-IS", script, "run", socket]))
    (program := real_torch.root / "preloaded").write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    program.chmod(0o755)
    with process.started(
        [python, "-P", script, "serve", socket],
        env=real_torch.env(hook=False),
        stdout=subprocess.PIPE,
        start_new_session=True,
    ) as server:
        assert server.stdout.readline() == b"ready\n"
        yield program


def changes_what_is_imported(condition):
    return condition.home is not None or {"PYTHONPATH", "LD_LIBRARY_PATH"} & set(condition.env)


@for_each(WITHOUT_AN_ENGINE)
def test_the_fault_is_named_first_explained_and_mended(
    real_torch, python, preloaded_python, variables_of, own_folder, tmp_path, case
):
    condition = case.condition()
    examined = python if changes_what_is_imported(condition) else preloaded_python
    arguments = case.quick_arguments() or f"-m {runner.__package__}.jobs {condition.job}"
    env = real_torch.env(hook=False) | {"TORCH_CUDA_ARCH_LIST": "8.0", "SCRIPTS": str(SCRIPTS)}
    env |= quick_variables(case) | variables_of(condition, hook=False)

    def in_shell(script):
        shutil.rmtree(own_folder)
        own_folder.mkdir()
        return process.run(["/bin/bash", "-c", script], env, cwd=own_folder, timeout=600)

    doctor = f"{python} -m torchkiln_core doctor --python={examined}"
    job = f"{examined} {arguments}"
    assert_named_explained_and_mended(case, in_shell, doctor, job, tmp_path / "log")
