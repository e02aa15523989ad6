"""scripts/kubernetes/job.yaml on a real cluster, in a namespace that enforces `restricted`."""

import shutil
import subprocess

import one_node_kubernetes
import pytest
import yaml
from services import wait_for
from support import ROOT

MISSING = one_node_kubernetes.missing()
pytestmark = [
    pytest.mark.full(part="runtimes"),
    pytest.mark.skipif(bool(MISSING), reason=f"Kubernetes needs {', '.join(MISSING)}"),
]
TRAINER, PAUSE = "localhost/torchkiln-test:trainer", "localhost/torchkiln-test:pause"


@pytest.fixture(scope="module")
def kubectl(oci, image, big_files, tmp_path_factory):
    context = tmp_path_factory.mktemp("trainer")
    shutil.copy(ROOT / "tests/containers/scripts/cached_graph.py", context / "train.py")
    oci.derive(image, TRAINER, context, "COPY train.py /app/")
    oci.derive(image, PAUSE, context, 'ENTRYPOINT ["sleep", "infinity"]', "CMD []")
    try:
        with one_node_kubernetes.cluster(big_files / "k8s", oci, [TRAINER, PAUSE], PAUSE) as run:
            run("label", "namespace", "default", "pod-security.kubernetes.io/enforce=restricted")
            yield run
    finally:
        subprocess.run([oci.program, "rmi", TRAINER, PAUSE], capture_output=True)


def local_volume(folder, claim):
    """What a storage class would make for the claim: a folder that only root can write."""
    folder.mkdir(0o755)
    node = {"key": "kubernetes.io/hostname", "operator": "In", "values": [one_node_kubernetes.NODE]}
    spec = {
        "accessModes": claim["spec"]["accessModes"],
        "capacity": claim["spec"]["resources"]["requests"],
        "local": {"path": str(folder)},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [node]}]}},
    }
    return {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "v"}, "spec": spec}


def as_for_this_node():
    """The file's claim and Job, with our image, and limits that a small node without a GPU has."""
    claim, job = yaml.safe_load_all((ROOT / "scripts/kubernetes/job.yaml").read_text())
    [container] = job["spec"]["template"]["spec"]["containers"]
    container.update(image=TRAINER, resources={"limits": {"cpu": "2", "memory": "4Gi"}})
    return claim, job


def output_of(kubectl, job):
    kubectl("apply", "--filename=-", text=yaml.safe_dump(job))
    outcome = "--output=jsonpath={.status.succeeded}/{.status.failed}"
    wait_for(lambda: kubectl("get", "job/train", outcome).stdout != "/", "the Job", seconds=600)
    said = kubectl("logs", "job/train").stdout
    assert kubectl("get", "job/train", outcome).stdout == "1/", said
    kubectl("delete", "job/train", "--cascade=foreground")
    return said


def test_later_jobs_on_the_same_volume_start_warm(kubectl, big_files):
    claim, job = as_for_this_node()
    volume = local_volume(big_files / "volume", claim)
    kubectl("apply", "--filename=-", text=yaml.safe_dump_all([volume, claim]))
    first, second = output_of(kubectl, job), output_of(kubectl, job)
    # By default, Kubernetes opens every file of the volume to the group, at each start.
    del job["spec"]["template"]["spec"]["securityContext"]["fsGroupChangePolicy"]
    third = output_of(kubectl, job)
    print(first, second, third, sep="---\n")
    outcomes = [said.splitlines()[-1].split()[0] for said in (first, second, third)]
    assert outcomes == ["compiled", "cached", "cached"]


def test_the_profile_is_enforced(kubectl):
    pod = as_for_this_node()[1]["spec"]["template"] | {"apiVersion": "v1", "kind": "Pod"}
    pod["metadata"] = {"name": "as-root"}
    pod["spec"]["securityContext"]["runAsUser"] = 0
    refused = kubectl("apply", "--filename=-", text=yaml.safe_dump(pod), check=False)
    assert 'violates PodSecurity "restricted' in refused.stderr
