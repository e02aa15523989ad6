"""The workflows' own shell steps, run with stand-ins for Docker and for GitHub's runner."""

import os
import signal
import subprocess

import pytest
import yaml
from support import ROOT

GUARD = ROOT / "scripts/guard-runner.sh"
RELEASE = yaml.safe_load((ROOT / ".github/workflows/release.yml").read_text())
STEPS = {step.get("name"): step for step in RELEASE["jobs"]["publish"]["steps"]}


def run_step(step, folder, contexts=None, **env):
    """`contexts` gives the values of GitHub's expressions. Any other is empty, as it is there."""
    for name, expression in step.get("env", {}).items():
        env[name] = (contexts or {}).get(expression.strip("${} "), "")
    for program in (folder / "docker", folder / "scripts/bootstrap"):
        program.parent.mkdir(exist_ok=True)
        program.write_text('#!/bin/sh\necho "$@"; cat\n')
        program.chmod(0o755)
    env |= {"PATH": f"{folder}:{os.defpath}", "GITHUB_ACTOR": "actor", "VARIANT": "cu130"}
    command = ["bash", "-ec", step["run"]]
    return subprocess.run(command, env=env, cwd=folder, input="", capture_output=True, text=True)


@pytest.mark.parametrize("user", ["", "me"])
@pytest.mark.parametrize("host", ["registry.example.org", "ghcr.io.example.org", "ghcr.io:1", ""])
def test_githubs_token_goes_to_no_other_registry(tmp_path, host, user):
    contexts = {"github.token": "the-token", "secrets.REGISTRY_USER": user}
    done = run_step(STEPS["Log in"], tmp_path, contexts, REPOSITORY=f"{host}/ghcr.io/kiln")
    assert (done.returncode, "the-token" in done.stdout) == (1, False)
    assert "REGISTRY_PASSWORD" in done.stdout


@pytest.mark.parametrize(
    ("host", "password", "sent"),
    [("ghcr.io", "", "the-token"), ("registry.example.org", "mine", "mine")],
)
def test_each_registry_gets_its_own_login(tmp_path, host, password, sent):
    contexts = {"github.token": "the-token", "secrets.REGISTRY_PASSWORD": password}
    done = run_step(STEPS["Log in"], tmp_path, contexts, REPOSITORY=f"{host}/team/kiln")
    assert done.stdout == f"login {host} --username actor --password-stdin\n{sent}\n"


@pytest.mark.parametrize("setting", ["", "false", "true"])
def test_an_uncertified_image_is_published_only_on_request(tmp_path, setting):
    contexts = {"vars.TORCHKILN_ALLOW_NO_GPU": setting}
    done = run_step(STEPS["Release"], tmp_path, contexts, REPOSITORY="registry.example.org/kiln")
    assert "release-cu130" in done.stdout.split()
    assert ("--allow-no-gpu" in done.stdout.split()) == (setting == "true")


def guarded_job(folder, event, ref):
    """A job that goes on after a failed hook, as one with `if: always()` does."""
    (folder / "Runner.Worker").symlink_to("/bin/bash")
    env = {"GITHUB_EVENT_NAME": event, "GITHUB_REF": ref, "GITHUB_ENV": str(folder / "env")}
    command = [folder / "Runner.Worker", "-c", 'bash -e "$0"; echo the step ran', GUARD]
    return subprocess.run(command, env=env | {"PATH": os.defpath}, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("event", "ref"),
    [
        ("pull_request", "refs/pull/1/merge"),
        ("pull_request_target", "refs/heads/main"),
        ("workflow_run", "refs/heads/main"),
        ("push", "refs/heads/proposal"),
        ("", ""),
    ],
)
def test_the_guard_ends_a_pull_requests_job_before_any_step(tmp_path, event, ref):
    done = guarded_job(tmp_path, event, ref)
    assert (done.returncode, "the step ran" in done.stdout) == (-signal.SIGKILL, False)


@pytest.mark.parametrize(
    ("event", "ref"), [("push", "refs/tags/v1.0"), ("schedule", "refs/heads/main")]
)
def test_the_workflows_use_your_runner_only_behind_the_guard(tmp_path, event, ref):
    action = yaml.safe_load((ROOT / ".github/actions/prepare-runner/action.yml").read_text())
    step = action["runs"]["steps"][0]
    assert run_step(step, tmp_path).returncode == 1
    assert guarded_job(tmp_path, event, ref).stdout == "the step ran\n"
    left_by_the_guard = dict(line.split("=") for line in (tmp_path / "env").read_text().split())
    assert run_step(step, tmp_path, **left_by_the_guard).returncode == 0
