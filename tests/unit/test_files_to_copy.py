import re
import shutil
import subprocess
import sys
from pathlib import Path

import kubernetes_validate
import pytest
import yaml
from support import ROOT

CLAIM, JOB = yaml.safe_load_all((ROOT / "scripts/kubernetes/job.yaml").read_text())
WORKFLOWS = sorted(ROOT.glob(".github/workflows/*.yml"))


def test_the_job_is_valid_and_meets_the_restricted_profile():
    kubernetes_validate.validate(CLAIM, "1.33", strict=True)
    kubernetes_validate.validate(JOB, "1.33", strict=True)
    pod = JOB["spec"]["template"]["spec"]
    assert not {"hostNetwork", "hostPID", "hostIPC"} & set(pod)
    allowed = {"name", "emptyDir", "persistentVolumeClaim"}
    assert all(set(volume) <= allowed for volume in pod["volumes"])
    for container in pod["containers"]:
        context = pod["securityContext"] | container["securityContext"]
        assert context["runAsNonRoot"] and context["runAsUser"] != 0
        assert context["allowPrivilegeEscalation"] is False and not context.get("privileged")
        assert context["capabilities"] == {"drop": ["ALL"]}
        assert context["seccompProfile"] == {"type": "RuntimeDefault"}


def test_the_workflows_pass_actionlint():
    tools = str(Path(sys.executable).parent)
    if not (actionlint := shutil.which("actionlint", path=tools) or shutil.which("actionlint")):
        pytest.skip("actionlint is missing: run scripts/install-test-tools")
    done = subprocess.run(
        [actionlint, f"-shellcheck={tools}/shellcheck", *WORKFLOWS], capture_output=True
    )
    assert done.returncode == 0, done.stdout


def test_the_workflows_call_only_sessions_that_exist():
    listing = subprocess.check_output([sys.executable, "-m", "nox", "--list"], cwd=ROOT, text=True)
    known = set(re.findall(r"(?m)^[-*] (\S+)", listing))
    text = "".join(path.read_text() for path in WORKFLOWS).replace("$VARIANT", "cu130")
    calls = re.findall(r"scripts/bootstrap (?:--install-engine )?((?:\"?\w[\w-]*\"? ?)+)", text)
    called = {word.strip('"') for call in calls for word in call.split()}
    assert {"release-cu130", "update", "dist"} <= called <= known
