import shutil
import subprocess
import sys
from pathlib import Path

import kubernetes_validate
import pytest
import yaml
from support import ROOT

JOB = yaml.safe_load((ROOT / "scripts/kubernetes/job.yaml").read_text())


def test_the_job_is_valid_and_meets_the_restricted_profile():
    kubernetes_validate.validate(JOB, "1.33", strict=True)
    pod = JOB["spec"]["template"]["spec"]
    assert not {"hostNetwork", "hostPID", "hostIPC"} & set(pod)
    assert all(set(volume) == {"name", "emptyDir"} for volume in pod["volumes"])
    for container in pod["containers"]:
        context = pod["securityContext"] | container["securityContext"]
        assert context["runAsNonRoot"] and context["runAsUser"] != 0
        assert context["allowPrivilegeEscalation"] is False and not context.get("privileged")
        assert context["capabilities"] == {"drop": ["ALL"]}
        assert context["seccompProfile"] == {"type": "RuntimeDefault"}


def test_the_workflow_passes_actionlint():
    tools = str(Path(sys.executable).parent)
    if not (actionlint := shutil.which("actionlint", path=tools) or shutil.which("actionlint")):
        pytest.skip("actionlint is missing: run scripts/install-test-tools")
    workflow = ROOT / ".github/workflows/images.yml"
    done = subprocess.run(
        [actionlint, f"-shellcheck={tools}/shellcheck", workflow], capture_output=True
    )
    assert done.returncode == 0, done.stdout
