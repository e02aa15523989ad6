"""With the real torch and engines: nothing of the user's is deleted, or lost without a word."""

import subprocess
import uuid

import pytest
from support import torchkiln

from torchkiln.engines import Bind

BUILD = """
import ctypes, pathlib
from torch.utils.cpp_extension import load
pathlib.Path("/b/one.cpp").exists() or pathlib.Path("/b/one.cpp").write_text("int one;")
print(load("one", ["/b/one.cpp"], build_directory="/b", is_python_module=False))
"""
HOLD = """
import sys
from torch.utils.file_baton import FileBaton
baton = FileBaton("/b/lock")
print(baton.try_acquire(), flush=True)
sys.stdin.read()
"""
# The repairs run as torch's module is made. Running that module as well would take seconds.
REPAIR = "import importlib.util as u; u.module_from_spec(u.find_spec('torch'))"


@pytest.fixture
def start(oci, image, tmp_path):
    """Start Python in a container of its own, with tmp_path as /b."""
    started = {}

    def start(code, *flags):
        name = f"users-files-{uuid.uuid4().hex[:8]}"
        run = [oci.program, "run", "-i", f"--name={name}", "--network=none", *oci.host_flags()]
        command = [*run, f"--volume={tmp_path}:/b", *flags, image, "timeout", "120", "python", "-c"]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        started[name] = subprocess.Popen([*command, code], text=True, **pipes)
        return started[name]

    yield start
    for name, child in started.items():
        oci.remove(name)
        child.wait()


@pytest.mark.full(part="hosts")
def test_a_build_keeps_the_users_files_and_mends_its_own_cut_library(shell, tmp_path):
    mine = {"libalias.so": b"INPUT(-lm)\n", "optimized.o": b"BC\xc0\xde", "cut.so": b"\x7fELF"}
    for name, data in mine.items():
        (tmp_path / name).write_bytes(data)
    line = f"python -c '{BUILD}'; truncate -s 99 /b/one.so; python -c '{BUILD}'"
    shell(line, binds=[Bind(tmp_path, "/b", writable=True)])
    assert {name: (tmp_path / name).read_bytes() for name in mine} == mine


@pytest.mark.full(part="hosts")
def test_another_containers_lock_is_waited_for_until_its_holder_dies(start, tmp_path):
    holder = start(HOLD, "--env=TORCHKILN=off")
    assert holder.stdout.readline() == "True\n"
    builder = start(BUILD)
    assert any("still waiting for /b/lock" in line for line in builder.stderr)
    assert not (tmp_path / "build.ninja").exists()
    holder.communicate()  # it ends without releasing the lock
    assert builder.communicate()[0] == "/b/one.so\n"
    assert not (tmp_path / "lock").exists()


@pytest.mark.parametrize(
    ("flags", "says"),
    [
        ([], "an anonymous volume"),
        (["--tmpfs=/cache:exec,size=2g,mode=1777"], "memory"),
        (["--env=TORCHKILN_CACHE=/tmp"], "own layer"),
        (["--env=TORCHKILN_CACHE=/b"], None),
    ],
)
def test_a_stand_in_home_that_will_not_last_is_announced(start, tmp_path, flags, says):
    tmp_path.chmod(0o1777)
    said = start(REPAIR, "--user=54321", *flags).communicate()[1]
    assert "using HOME=" in said
    assert says in said if says else "will be lost" not in said


def test_a_stand_in_home_on_a_named_volume_lasts(oci, image):
    volume = f"users-files-{uuid.uuid4().hex[:8]}"
    run = [oci.program, "run", "--rm", "--network=none", *oci.host_flags(), "--user=54321"]
    command = [*run, f"--volume={volume}:/cache", image, "python", "-c", REPAIR]
    said = subprocess.run(command, capture_output=True, text=True).stderr
    subprocess.run([oci.program, "volume", "rm", volume], capture_output=True)
    assert ("using HOME=" in said, "will be lost" in said) == (True, False)


def test_with_stderr_closed_the_users_first_file_stays_clean(shell):
    line = f"""python -c "file = open('/tmp/mine', 'w'); {REPAIR}" 2>&-; cat /tmp/mine"""
    assert shell(line, env={"CC": "/opt/site/gcc"}).stdout == ""


def test_a_size_without_a_unit_empties_no_cache(shell):
    line = f"""
        eval "$(torchkiln env)"; echo kept > $TRITON_CACHE_DIR/kernel
        touch -d '1 month ago' /cache/torchkiln-0/.next-prune
        TORCHKILN_CACHE_SIZE=10 python -c "{REPAIR}"
        torchkiln cache prune --size 10 || echo $?
        cat $TRITON_CACHE_DIR/kernel
    """
    outcome = shell(line)
    assert (outcome.stdout, outcome.stderr.count("needs a unit")) == ("2\nkept\n", 2)


@pytest.mark.full(part="apptainer")
def test_a_sandbox_is_rebuilt_until_it_holds_the_users_work(small_image, tmp_path):
    command = ("sif", small_image, "--sandbox", "--out", out := tmp_path / "box")
    assert [torchkiln(*command).returncode for _ in range(2)] == [0, 0]
    (out / "cache/model.pt").write_text("mine")
    done = torchkiln(*command)
    assert (done.returncode, "unpacking" in done.stderr) == (2, False)
    assert "/cache/model.pt" in done.stderr
    assert (out / "cache/model.pt").read_text() == "mine"
