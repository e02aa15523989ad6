"""The rules behind the repairs. tests/containers/test_startup.py sees them at work."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from torchkiln_core.host import probes
from torchkiln_core.host.mounts import Mount
from torchkiln_core.host.resources import GB
from torchkiln_core.startup.job import Job
from torchkiln_core.startup.messages import report
from torchkiln_core.startup.repairs import caches, home, known_bugs, workers
from torchkiln_core.startup.repairs.caches import provide_tmpdir
from torchkiln_core.startup.repairs.library_folders import mirror, redirect_other_files
from torchkiln_core.startup.repairs.python_path import Shadow, objection


@pytest.mark.parametrize("act", [True, False])
def test_a_folder_of_the_users_stays_if_it_works_and_is_otherwise_replaced_aloud(tmp_path, act):
    env = {"TORCHKILN_CACHE": str(tmp_path), "TRITON_CACHE_DIR": str(tmp_path / "mine")}
    env["TORCHINDUCTOR_CACHE_DIR"] = "/proc/mine"
    before, job = dict(env), Job(env, act=act)
    job.cache.live = f"{job.cache.private.path}/v1-x"
    caches.place_caches(job)
    [said] = [change.why for change in job.settings.changes if change.loud]
    assert said.startswith("TORCHINDUCTOR_CACHE_DIR=/proc/mine can't be written")
    assert env["TRITON_CACHE_DIR"] == before["TRITON_CACHE_DIR"]
    assert env["TORCHINDUCTOR_CACHE_DIR"].startswith(job.cache.live) if act else env == before


def test_each_job_builds_extensions_in_a_folder_of_its_own_which_its_ranks_share(tmp_path):
    def variables_of_job(env):
        job = Job(env := {"TORCHKILN_CACHE": str(tmp_path), **env}, act=True)
        job.cache.live = f"{job.cache.private.path}/v1-x"
        caches.place_caches(job)
        return env

    launcher = variables_of_job({})
    others = [variables_of_job(env) for env in ({}, launcher, launcher | {"LOCAL_RANK": "1"})]
    name = "TORCH_EXTENSIONS_DIR"
    assert [env[name] == launcher[name] for env in others] == [False, False, True]


def test_a_child_decides_again_unless_its_parent_chose_by_hand():
    env = {}
    Job(env, act=True).settings.settle("JOBS", "16", "why", lambda _: None)
    by_hand = env | {"JOBS": "7"}
    for child in (env, by_hand):
        Job(child, act=True).settings.settle("JOBS", "4", "why", lambda _: None)
    assert (env["JOBS"], by_hand["JOBS"]) == ("4", "7")


@pytest.mark.parametrize(
    ("version", "tags", "floor", "says"),
    [
        ("2.0", ("cp312",), None, None),
        ("2.0", ("cp311",), None, "built for cp311"),
        ("4.9.0", ("none",), "4.10.0", "needs 4.10.0 or later"),
        ("4.11", ("none",), "4.10.0", None),
        (None, (), "4.10.0", None),
    ],
)
def test_what_metadata_alone_rules_out(version, tags, floor, says):
    found = objection(Shadow("name", "/entry", version, tags), floor, "cp312")
    assert found is None if says is None else says in found


@pytest.mark.parametrize(
    ("env", "usable", "affinity", "cpus"),
    [
        ({}, 2, 64, 2),
        ({"LOCAL_WORLD_SIZE": "4"}, 64, 64, 16),
        ({"LOCAL_WORLD_SIZE": "4", "SLURM_STEP_TASKS_PER_NODE": "1"}, 16, 16, 4),
        ({"SLURM_STEP_TASKS_PER_NODE": "4(x12),3"}, 64, 64, 16),
        ({"SLURM_STEP_TASKS_PER_NODE": "8"}, 8, 8, 8),  # each is pinned to its own eight
    ],
)
def test_a_ranks_share_of_64_cpus(env, usable, affinity, cpus):
    assert workers.cpu_share(usable, affinity, 64, *workers.local_ranks(env)) == cpus


@given(st.text("0123(x),- "), st.text("012 -"), st.integers(1, 512), st.integers(0, 1024 * GB))
def test_pools_are_never_empty_and_fit(slurm, torchrun, cpus, memory):
    ranks, _ = workers.local_ranks(
        {"SLURM_STEP_TASKS_PER_NODE": slurm, "LOCAL_WORLD_SIZE": torchrun}
    )
    size = workers.pool_size(cpus, memory // ranks, GB, 32)
    assert 1 <= size <= min(cpus, 32)
    assert size == 1 or size * ranks * GB <= memory


def test_a_line_is_said_once_a_node_by_whichever_rank_has_it(tmp_path, capfd, monkeypatch):
    monkeypatch.setenv("TORCHKILN_STATE", "")
    for step, rank, texts in (("0", "0", "a"), ("0", "1", "ab"), ("0", "2", "ab"), ("1", "0", "a")):
        env = {"TORCHKILN_CACHE": str(tmp_path), "SLURM_STEP_ID": step, "SLURM_LOCALID": rank}
        job = Job(env, act=True)
        for text in texts:
            job.settings.warn(text)
        report(job)
    assert capfd.readouterr().err.replace("torchkiln: ", "").split() == ["a", "b", "a"]


def test_a_probe_that_times_out_proves_nothing(monkeypatch):
    monkeypatch.setattr("torchkiln_core.host.probes.SECONDS", 0.05)
    job = Job({}, act=True)
    assert job.probe(["/slow"], lambda: str(probes.run(["/bin/sleep", "5"]))) is None
    assert "stays untried" in job.settings.changes[0].why


def test_each_read_only_folder_gets_a_stand_in_of_its_own(tmp_path):
    envs = [{"TORCHKILN_CACHE": str(tmp_path), "TORCH_HOME": f"/proc/{name}"} for name in "ab"]
    for env in envs:
        redirect_other_files(Job(env, act=True))
    assert len({env["TORCH_HOME"] for env in envs}) == 2
    assert all(env["TORCH_HOME"].startswith(str(tmp_path)) for env in envs)


ANONYMOUS = f"/var/lib/docker/volumes/{'a1' * 32}/_data"
DISK = Mount("/cache", "ext4", "/data/me")


@pytest.mark.parametrize(
    ("mount", "env", "says"),
    [
        (Mount("/", "overlay", "/"), {}, "own layer"),
        (Mount("/", "fuse.fuse-overlayfs", "/"), {}, "own layer"),
        (Mount("/cache", "tmpfs", "/"), {}, "memory"),
        (Mount("/cache", "xfs", ANONYMOUS), {}, "anonymous"),
        (Mount("/cache", "xfs", "/pods/1/volumes/kubernetes.io~empty-dir/c"), {}, "emptyDir"),
        (DISK, {"SLURM_TMPDIR": "/cache/"}, "scratch"),
        (DISK, {"TMPDIR": "/cache", "PBS_JOBID": "1"}, "scratch"),
        (DISK, {"TMPDIR": "/cache"}, None),
        (DISK, {"SLURM_TMPDIR": "/cac", "SLURM_JOB_ID": "1"}, None),
        (Mount("/cache", "xfs", "/var/lib/docker/volumes/torchkiln-cache/_data"), {}, None),
        (Mount("/", "ext4", "/data/a-writable-sandbox"), {}, None),
    ],
)
def test_which_stand_in_lasts(mount, env, says):
    why = home.why_it_will_not_last("/cache/torchkiln-7/home", mount, env, in_docker=False)
    assert why is None if says is None else says in why


@given(st.from_regex(r"[a-z][\w.-]{1,40}", fullmatch=True), st.booleans())
def test_a_named_volume_lasts(name, in_docker):
    mount = Mount("/cache", "ext4", f"/var/lib/docker/volumes/{name}/_data")
    assert home.why_it_will_not_last("/cache/home", mount, {}, in_docker=in_docker) is None


@pytest.mark.parametrize("size", ["10", "100 gigs"])
def test_a_job_with_a_size_that_cannot_be_read_prunes_nothing(tmp_path, size):
    job = Job({"TORCHKILN_CACHE": str(tmp_path), "TORCHKILN_CACHE_SIZE": size}, act=True)
    private = Path(job.cache.make_folder(job.cache.private.path))
    job.cache.live = f"{private}/v1-x"
    (kernel := private / "v1-x/inductor/ab/kernel.py").parent.mkdir(parents=True)
    kernel.write_text("x" * 100)
    (private / ".next-prune").touch()
    os.utime(private / ".next-prune", (0, 0))  # pruning is long overdue
    caches.place_caches(job)
    assert kernel.exists()
    assert "nothing is pruned" in " ".join(change.why for change in job.settings.changes)


@pytest.mark.parametrize(("redirect", "first"), [("2>&-", ""), ("", "os.close(2)")])
def test_with_stderr_closed_no_message_lands_in_a_file(tmp_path, redirect, first):
    code = f"""import os
from torchkiln_core.util.notices import tell
{first}
with open("mine", "w") as file:
    tell("ours")
    print(file.fileno())"""
    command = ["sh", "-c", f'"$@" {redirect}', "sh", sys.executable, "-c", code]
    assert subprocess.check_output(command, cwd=tmp_path) == b"2\n"
    assert (tmp_path / "mine").read_text() == ""


def test_with_stderr_closed_a_command_keeps_its_stdout_and_files_clean(tmp_path):
    code = """import os
from torchkiln_core.util.errors import run_command, say
def work():
    with open("mine", "w"):
        say("ours")
        return os.system("echo a child >&2")
run_command(work)"""
    command = ["sh", "-c", '"$@" 2>&-', "sh", sys.executable, "-c", code]
    assert subprocess.check_output(command, cwd=tmp_path) == b""
    assert (tmp_path / "mine").read_text() == ""


def test_a_long_cache_path_does_not_become_tmpdir(tmp_path):
    env = {"TORCHKILN_CACHE": str(tmp_path / ("x" * 80)), "TMPDIR": "/nonexistent"}
    provide_tmpdir(Job(env, act=True))
    assert env["TMPDIR"] in ("/tmp", "/var/tmp", "/dev/shm")


def test_a_mirror_shows_the_files_and_takes_new_ones(tmp_path):
    for name in ("model/blobs/1", "model/refs/main"):
        (tmp_path / "theirs" / name).parent.mkdir(parents=True)
        (tmp_path / "theirs" / name).write_text("old")
    mirror(str(tmp_path / "theirs"), str(tmp_path / "ours"), 5)
    assert (tmp_path / "ours/model/blobs/1").read_text() == "old"
    for name in ("model/blobs/2", "model/refs/main"):
        (tmp_path / "ours" / name).write_text("new")
    assert [path.read_text() for path in (tmp_path / "theirs").glob("*/*/*")] == ["old", "old"]


@pytest.mark.parametrize(
    ("torch", "settings"),
    [
        *((version, {}) for version in ("2.4.1", "2.7.1", "2.16.0")),
        ("2.6.0", {"TORCHINDUCTOR_CPP_DYNAMIC_THREADS": "1"}),
        ("2.16.0.dev20261101", {"TORCHINDUCTOR_MIX_ORDER_REDUCTION": "0"}),
        ("2.11.0", {"TORCHINDUCTOR_MIX_ORDER_REDUCTION": "0"}),
    ],
)
def test_only_a_torch_with_the_bug_gets_its_workaround(tmp_path, monkeypatch, torch, settings):
    """The torch is one of the user's own, as in a venv, and its parent process had another."""
    (tmp_path / "torch").mkdir()
    (tmp_path / "torch/__init__.py").touch()
    (tmp_path / "torch/version.py").write_text(f"__version__ = '{torch}+cu128'")
    monkeypatch.syspath_prepend(tmp_path)
    job = Job({}, act=True)
    job.settings.supply("TORCHINDUCTOR_MIX_ORDER_REDUCTION", "0", "the parent's")
    known_bugs.avoid(job)
    assert {k: v for k, v in job.env.items() if k.startswith("TORCHINDUCTOR")} == settings


@pytest.mark.parametrize(
    ("cpus", "ranks", "gb", "fewest"), [(2, 4, 2, 2), (2, 4, 1, 1), (1, 4, 8, 1), (2, 1, 8, 1)]
)
def test_ranks_get_two_compile_workers_where_memory_allows(cpus, ranks, gb, fewest):
    assert workers.fewest_compile_workers(cpus, ranks, gb * GB) == fewest
