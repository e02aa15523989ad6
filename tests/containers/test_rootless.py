"""`build`, `run` and `certify` as an ordinary user, with that user's own Podman or Docker.

The user is `nobody`. It gets its range of ids, and a /dev/net/tun that is open to it as on a usual
host, in a mount namespace. So the machine stays as it is.
"""

import os
import re
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest
from services import daemon, wait_for
from support import ROOT, TORCHKILN, checks_of, read_certificate, write_files

from torchkiln_core.certify.scenarios.catalog import SCENARIOS

pytestmark = [
    pytest.mark.full(part="rootless"),
    pytest.mark.skipif(os.geteuid() != 0, reason="it changes to an ordinary user"),
]
DOCKERD = Path("/usr/share/docker.io/contrib/dockerd-rootless.sh")
AS_NOBODY = """
for name in subuid subgid; do mount --bind "$HOME/ids" /etc/$name; done
mount -t tmpfs -o mode=755 tmpfs /dev/net
mknod -m 666 /dev/net/tun c 10 200
cd "$HOME/work"
exec setpriv --reuid=65534 --regid=65534 --clear-groups "$@"
"""
POLICY = '{"default": [{"type": "insecureAcceptAnything"}]}'


class User:
    def __init__(self, home, engine):
        self.home, self.engine = home, engine
        self.env = {k: v for k, v in os.environ.items() if not k.startswith(("XDG_", "PYTEST"))}
        self.env |= {"HOME": str(home), "USER": "nobody", "XDG_RUNTIME_DIR": f"{home}/run"}
        self.env |= {"TORCHKILN_ENGINE": engine, "DOCKER_HOST": f"unix://{home}/run/docker.sock"}
        self.become = ["unshare", "--mount", "sh", "-ec", AS_NOBODY, "sh"]

    def run(self, *command, check=True):
        command = [*self.become, *map(str, command)]
        done = subprocess.run(command, env=self.env, capture_output=True, text=True)
        assert done.returncode == 0 or not check, done.stdout + done.stderr
        return done


def skip_unless_installed(engine):
    if engine == "docker" and not all(map(shutil.which, (DOCKERD, "rootlesskit", "slirp4netns"))):
        pytest.skip("Debian's docker.io, rootlesskit and slirp4netns are not all installed")
    if engine == "podman":
        version = shutil.which("podman") and subprocess.getoutput("podman --version").split()[-1]
        if not version or int(version.split(".")[0]) < 5:
            pytest.skip("there is no Podman 5 on PATH")


@pytest.fixture(scope="module", params=["podman", "docker"])
def user(request, big_files):
    """One who has built cu130 with a rootless engine."""
    skip_unless_installed(engine := request.param)
    files = {"ids": "nobody:200000:65536\n", ".config/containers/policy.json": POLICY}
    # conda-forge's Podman would otherwise keep its networks in its own prefix.
    networks = f'[network]\nnetwork_config_dir = "{big_files / engine}/networks"\n'
    files[".config/containers/containers.conf"] = networks
    files["work/train.py"] = (ROOT / "tests/containers/scripts/cached_graph.py").read_text()
    user = User(write_files(big_files / engine, files), engine)
    (user.home / "run").mkdir(0o700)
    subprocess.run(["chown", "-R", "65534:65534", user.home], check=True)
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, user.home)
        if engine == "podman":
            stack.callback(user.run, "podman", "system", "migrate")  # ends its resident process
        else:
            start = [*user.become, DOCKERD, "--bridge=none", "--iptables=false"]
            start += ["--ip-forward=false", "--ip-masq=false"]
            log = big_files / "dockerd.log"
            stack.enter_context(daemon(*start, log=log, env=user.env))
            wait_for(lambda: not user.run("docker", "version", check=False).returncode, log)
        assert re.search(r"(?m)^ +rootless(: true)?$", user.run(engine, "info").stdout)
        user.run(*TORCHKILN, "build", "cu130")
        yield user


def test_the_image_is_the_one_that_root_builds(user, digest):
    assert digest in user.run(*TORCHKILN, "verify", "cu130").stdout


def test_a_job_compiles_starts_warm_and_writes_files_as_the_user(user):
    job = [*TORCHKILN, "run", "cu130", "--", "sh", "-c", "python train.py > said.txt"]
    for outcome in ("compiled", "cached"):
        user.run(*job)
        assert (user.home / "work/said.txt").read_text().startswith(outcome)
    assert (user.home / "work/said.txt").stat().st_uid == 65534


@pytest.mark.parametrize(
    "flags", [["--quick"], [f"--only={name}" for name in SCENARIOS]], ids=["quick", "scenarios"]
)
def test_it_is_certified(user, flags):
    print(user.run(*TORCHKILN, "certify", "cu130", "--out=out", *flags).stdout)
    certificate = read_certificate(user.home / "work/out")
    assert (certificate["passed"], certificate["engine"]["name"]) == (True, user.engine)
    assert any(check["status"] == "passed" for check in checks_of(certificate).values())
