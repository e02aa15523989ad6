"""A real registry, a package index and a real Slurm cluster, on loopback, during a test run."""

import base64
import functools
import http.server
import os
import shutil
import signal
import socket
import subprocess
import threading
import time
import zipfile
from contextlib import ExitStack, contextmanager

import yaml

from torchkiln_core.util.process import started
from torchkiln_core.util.relaunch import free_port

PASSWORD = "not-to-be-logged"
TOKEN = "m4D3uPt0K3nF0rT35t5"


def wait_for(condition, what, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still waiting for {what}"
        time.sleep(0.2)
    return result


@contextmanager
def daemon(name, *arguments, log, env=None):
    program = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")
    assert program, f"{name} is missing: run scripts/install-test-tools"
    with (
        log.open("w") as out,
        started([program, *arguments], grace=20, stdout=out, stderr=out, env=env) as process,
    ):
        yield process


def listens(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def serving(handler):
    """Yields the host and port of an HTTP server on this machine."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def registry(folder, *, login=False, auth=None):
    """Yields its host. With `login`, it admits only the user `kiln`."""
    port = free_port()
    config = {
        "version": 0.1,
        "storage": {"filesystem": {"rootdirectory": str(folder / "data")}},
        "http": {"addr": f"127.0.0.1:{port}"},
    }
    config |= {"auth": auth} if auth else {}
    if login:
        subprocess.run(["htpasswd", "-Bbc", folder / "users", "kiln", PASSWORD], check=True)
        config["auth"] = {"htpasswd": {"realm": "test", "path": str(folder / "users")}}
    (folder / "config.yml").write_text(yaml.safe_dump(config))
    with daemon("docker-registry", "serve", folder / "config.yml", log=folder / "log"):
        wait_for(lambda: listens(port), "the registry")
        yield f"127.0.0.1:{port}"
    shutil.rmtree(folder / "data", ignore_errors=True)


class _FilesForOneUser(http.server.SimpleHTTPRequestHandler):
    def send_head(self):
        login = base64.b64encode(f"kiln:{PASSWORD}".encode()).decode()
        if self.headers["Authorization"] == f"Basic {login}":
            return super().send_head()
        return self.send_error(401)

    def log_message(self, *_):
        pass


def write_empty_package(folder, name, version="1.0", needs=()):
    (folder / name).mkdir(parents=True, exist_ok=True)
    stem = f"{name.replace('-', '_')}-{version}"
    metadata = [f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}"]
    metadata += [f"Requires-Dist: {each}" for each in needs]
    with zipfile.ZipFile(folder / name / f"{stem}-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{stem}.dist-info/METADATA", "\n".join(metadata))
        wheel.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{stem}.dist-info/RECORD", "")


@contextmanager
def private_index(folder, name, version="1.0", needs=()):
    """Yields the host of an index that has one empty package, and admits only the user `kiln`."""
    write_empty_package(folder, name, version, needs)
    with serving(functools.partial(_FilesForOneUser, directory=folder)) as host:
        yield host


class _Files(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@contextmanager
def open_index(folder):
    """Yields the address of a folder, which `write_empty_package` makes an index."""
    with serving(functools.partial(_Files, directory=folder)) as host:
        yield f"http://{host}"


@contextmanager
def index_behind_token(folder, *names):
    """Yields the address of an index of empty packages, which has TOKEN in its path."""
    for name in names:
        write_empty_package(folder / TOKEN / "simple", name)
    with serving(functools.partial(_Files, directory=folder)) as host:
        yield f"http://{host}/{TOKEN}/simple"


@contextmanager
def moosefs(folder):
    """A network file system. Yields its master's process, and two clients' mounts.

    It refuses 127.0.0.1, so it gets a network namespace whose loopback has another address.
    """
    host = "192.0.2.1"
    for name in ("master", "chunkserver", "chunks", "one", "two"):
        (folder / name).mkdir(parents=True)
    (folder / "master/metadata.mfs").write_text("MFSM NEW")
    (folder / "exports").write_text(f"{host} / rw,alldirs,maproot=0\n")
    (folder / "disks").write_text(f"{folder}/chunks\n")
    settings = {"WORKING_USER": "root", "MASTER_HOST": host}
    settings |= {"EXPORTS_FILENAME": folder / "exports", "HDD_CONF_FILENAME": folder / "disks"}
    for name in ("master", "chunkserver"):
        lines = (f"{k} = {v}\n" for k, v in (settings | {"DATA_PATH": folder / name}).items())
        (folder / f"{name}.cfg").write_text("".join(lines))

    with ExitStack() as stack:
        script = f'ip link set lo up && ip address add {host} dev lo && exec mfsmaster -f -c "$0"'
        start = ["--net", "sh", "-c", script, folder / "master.cfg"]
        master = stack.enter_context(daemon("unshare", *start, log=(log := folder / "master.log")))
        wait_for(lambda: "daemon initialized properly" in log.read_text(), f"the master: see {log}")

        def beside_master(name, *command):
            network = f"--net=/proc/{master.pid}/ns/net"
            stack.enter_context(daemon("nsenter", network, *command, log=folder / f"{name}.log"))

        beside_master("chunkserver", "mfschunkserver", "-f", "-c", folder / "chunkserver.cfg")
        for mount in (clients := [folder / "one", folder / "two"]):
            beside_master(mount.name, "mfsmount", mount, "-f", "-H", host)
            stack.callback(subprocess.run, ["umount", "--lazy", mount])
            wait_for(mount.is_mount, f"a client: see {folder}")
        wait_for(lambda: shutil.disk_usage(clients[0]).free, f"the chunk server: see {folder}")
        stack.callback(master.send_signal, signal.SIGCONT)
        yield master, clients


SLURM_CONF = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
ReturnToService=2
KillWait=5
NodeName=DEFAULT CPUs=2 RealMemory=8000
NodeName=n1 NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[1]}
NodeName=n2 NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[2]}
NodeName=dead NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[3]} State=DOWN Reason=unplugged
PartitionName=live Nodes=n1,n2 Default=YES MaxTime=120
PartitionName=all Nodes=n1,n2,dead MaxTime=120
"""


@contextmanager
def slurm(folder):
    """Two nodes that work and one that is down. Yields the variables that reach the cluster."""
    folder.chmod(0o755)
    (folder / "munge.key").write_bytes(os.urandom(128))
    (folder / "munge.key").chmod(0o600)
    host, ports = socket.gethostname().split(".")[0], [free_port() for _ in range(4)]
    (folder / "slurm.conf").write_text(SLURM_CONF.format(folder=folder, host=host, ports=ports))
    reach = {"SLURM_CONF": str(folder / "slurm.conf")}
    env = os.environ | reach
    files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed", "log")]

    def idle():
        listing = ["sinfo", "-h", "-p", "live", "-o", "%D %T"]
        return subprocess.run(listing, env=env, capture_output=True, text=True).stdout == "2 idle\n"

    with ExitStack() as stack:
        munge = ["--foreground", "--force", f"--socket={folder}/munge.socket", *files]
        stack.enter_context(daemon("munged", *munge, log=folder / "munged.log"))
        wait_for((folder / "munge.socket").exists, "munge")
        stack.enter_context(daemon("slurmctld", "-D", log=folder / "slurmctld.log", env=env))
        wait_for(lambda: listens(ports[0]), f"slurmctld: see {folder}")
        for node in ("n1", "n2"):
            stack.enter_context(
                daemon("slurmd", "-D", "-N", node, log=folder / f"{node}.log", env=env)
            )
        wait_for(idle, f"the nodes: see {folder}")
        try:
            yield reach
        finally:
            subprocess.run(["scancel", "--me"], env=env)
            wait_for(
                lambda: not subprocess.check_output(["squeue", "-h"], env=env), "the jobs' end"
            )
