"""A real Kubernetes cluster of one node, in network, mount and process namespaces of its own.

It needs root, conda-forge's kubernetes-server, -node, -client and etcd on PATH, and Debian's
containerd and containernetworking-plugins.
"""

import json
import os
import shutil
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

from services import daemon, wait_for
from support import write_files

PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet")
CNI_PLUGINS = Path("/usr/lib/cni")
NODE, ADDRESS = "the-node", "192.0.2.1"
# This keeps the kubelet out of the host's /run and /var, and from changing the kernel's settings:
# it is shown plain files in place of the three that it insists on.
SET_UP = f"""
ip link set lo up
ip address add {ADDRESS} dev lo
for folder in /run /var/lib /var/log; do mount -t tmpfs none $folder; done
for folder in /proc/sys/kernel /proc/sys/vm; do mount --bind -o ro $folder $folder; done
for setting in vm/overcommit_memory kernel/panic kernel/panic_on_oops; do
    file=$(mktemp -p /run) && cp /proc/sys/$setting "$file"
    mount --bind "$file" /proc/sys/$setting
done
mount --make-rshared /
echo ready
exec sleep infinity
"""
CONTAINERD = """
version = 2
root = "{folder}/containerd"
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause_image}"
restrict_oom_score_adj = true
cni = {{bin_dir = "{plugins}", conf_dir = "{folder}/cni"}}
"""


def missing():
    """What this machine lacks for it."""
    lacks = [name for name in (*PROGRAMS, "kubectl", "containerd") if not shutil.which(name)]
    if not CNI_PLUGINS.exists():
        lacks.append("CNI plugins")
    if os.geteuid() != 0:
        lacks.append("root")
    return lacks


def _write_settings(folder, pause_image):
    token = os.urandom(16).hex()
    server = {"server": "https://127.0.0.1:6443", "insecure-skip-tls-verify": True}
    login = {
        "clusters": [{"name": "test", "cluster": server}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    kubelet = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
        "authorization": {"mode": "AlwaysAllow"},
        "cgroupsPerQOS": False,
        "enforceNodeAllocatable": [],
        "evictionHard": {"memory.available": "1Mi"},
        "failCgroupV1": False,
        "failSwapOn": False,
        "featureGates": {"KubeletInUserNamespace": True},  # so that it needs no CAP_SYS_RESOURCE
        "imageGCHighThresholdPercent": 100,
        "makeIPTablesUtilChains": False,
    }
    addresses = {"type": "host-local", "subnet": "198.51.100.0/24"}
    network = {"cniVersion": "1.0.0", "name": "pods", "type": "ptp", "ipam": addresses}
    containerd = CONTAINERD.format(folder=folder, pause_image=pause_image, plugins=CNI_PLUGINS)
    write_files(
        folder,
        {
            "tokens": f"{token},test,test,system:masters\n",
            "kubeconfig": json.dumps(login),
            "kubelet.json": json.dumps(kubelet),
            "cni/pods.conf": json.dumps(network),
            "containerd.toml": containerd,
        },
    )
    subprocess.run(["openssl", "genrsa", "-out", folder / "accounts.key", "2048"], check=True)


def _commands(folder):
    login, key = f"--kubeconfig={folder}/kubeconfig", folder / "accounts.key"
    alone = [login, "--leader-elect=false", "--secure-port=0"]
    return {
        "containerd": [f"--config={folder}/containerd.toml"],
        "etcd": [f"--data-dir={folder}/etcd", "--unsafe-no-fsync"],
        "kube-apiserver": [
            *("--etcd-servers=http://127.0.0.1:2379", f"--cert-dir={folder}/certificates"),
            *(f"--token-auth-file={folder}/tokens", f"--advertise-address={ADDRESS}"),
            *(f"--service-account-key-file={key}", f"--service-account-signing-key-file={key}"),
            *("--service-account-issuer=test", "--kubelet-preferred-address-types=InternalIP"),
        ],
        "kube-controller-manager": alone,
        "kube-scheduler": alone,
        "kubelet": [
            *(login, f"--config={folder}/kubelet.json", f"--root-dir={folder}/kubelet"),
            *(f"--hostname-override={NODE}", f"--node-ip={ADDRESS}"),
        ],
    }


@contextmanager
def cluster(folder, oci, images, pause_image):
    """Yields a function that runs kubectl. The node holds these images of the engine."""
    folder.mkdir()
    _write_settings(folder, pause_image)
    with ExitStack() as stack:
        namespaces = ["--net", "--pid", "--mount-proc", "--kill-child", "--fork"]
        log = folder / "set-up.log"
        holder = stack.enter_context(daemon("unshare", *namespaces, "sh", "-ec", SET_UP, log=log))
        wait_for(lambda: "ready" in log.read_text(), f"the namespaces: see {log}")
        own = f"/proc/{holder.pid}/ns"
        inside = ["nsenter", f"--net={own}/net", f"--mount={own}/mnt"]
        inside.append(f"--pid={own}/pid_for_children")
        for name, flags in _commands(folder).items():
            stack.enter_context(daemon(*inside, name, *flags, log=folder / f"{name}.log"))
        stack.callback(holder.kill)  # that ends every process of the namespace at once

        def kubectl(*words, text=None, check=True):
            command = [*inside, "kubectl", f"--kubeconfig={folder}/kubeconfig", *words]
            command.append(f"--cache-dir={folder}/kubectl")
            done = subprocess.run(command, input=text, capture_output=True, text=True)
            assert done.returncode == 0 or not check, done.stderr
            return done

        def is_ready():
            return " Ready " in kubectl("get", "nodes", check=False).stdout

        wait_for(is_ready, f"the node: see {folder}", seconds=240)
        with subprocess.Popen([oci.program, "save", *images], stdout=subprocess.PIPE) as saving:
            load = [*inside, "ctr", "--namespace=k8s.io", "images", "import", "-"]
            subprocess.run(load, stdin=saving.stdout, check=True)
        yield kubectl
    shutil.rmtree(folder)
