"""A store of snapshots: saving, unpacking, its index, and merging."""

import errno
import os
import resource
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from caches import ROOM, Node, files_of, packed_under
from hypothesis import given
from hypothesis import strategies as st

from torchkiln_core.cache import commands, saving, snapshots, stores
from torchkiln_core.cache.job_cache import JobCache
from torchkiln_core.cache.location import Location
from torchkiln_core.cache.locks import locked
from torchkiln_core.cache.store import INDEX, MOST_HOLDERS, Store
from torchkiln_core.cache.unpacking import Unpacker
from torchkiln_core.host import folders
from torchkiln_core.host.mounts import Mount
from torchkiln_core.image.packages import Packages
from torchkiln_core.util.errors import KilnError

GRAPH, KERNEL = files_of("gpt")


@pytest.fixture
def node(tmp_path):
    return partial(Node, tmp_path)


def test_only_compiled_code_travels_and_nothing_new_writes_nothing(node):
    private = [
        *("home/token", "inductor/locks/a.lock", "inductor/" + "c" * 52 + "/weights.o"),
        *("inductor/precompiled_headers/a.h", "vllm/assets/model.bin", "inductor/ab/cut.so"),
        *("inductor/ab/weights.bin", "inductor/ab/weights.S", "jobs/1/a/a.o"),
    ]
    compiled = sorted([KERNEL, "driver/index", "driver/3/f/9c41d07be2a5f6", "ccache/adam/12ab"])
    first = node("first").compile(*compiled, *private)
    (first.live / "inductor/ab/link.py").symlink_to(first.live / "home/token")
    assert first.save()
    assert first.store.folder.parents[1].stat().st_mode & 0o077 == 0
    second = node("second").restore()
    assert [(second.live / name).read_text() for name in second.held()] == compiled
    assert (first.save(), second.save(), len(first.store.snapshots())) == (None, None, 1)


def test_a_file_that_has_grown_is_saved_again_and_the_newest_is_unpacked(node):
    first = node("first").compile("driver/index")
    first.save()
    assert first.compile("driver/index", content=b"more entries than before").save()
    second = node("second")
    second.unpacker.take(second.store, "driver")
    assert (second.live / "driver/index").read_bytes() == b"more entries than before"


@pytest.mark.parametrize("is_merged", [False, True])
def test_a_job_unpacks_what_it_looks_up_and_nothing_else(node, is_merged):
    for model in ("bert", "gpt"):
        node(model).compile(*files_of(model)).save()
    job = node("job")
    if is_merged:
        job.store.compact(ROOM)
    for key in ("agpt", "a-model-that-nobody-has"):
        job.unpacker.take(job.store, key)
    assert job.held() == [GRAPH]


def test_a_graph_brings_what_the_driver_compiled_for_it_however_busy_the_store(node):
    first = node("first")
    saver = saving.for_own_snapshots(first.live, first.store)
    for name in (GRAPH, "driver/0/0/for-gpt"):  # cuDNN compiles later, during the first step
        saver.save(snapshots.files_under(first.compile(name).live))
    for number in range(MOST_HOLDERS):
        node(str(number)).compile(f"driver/1/1/for-model-{number}").save()
    job, cache = node("job"), JobCache()
    cache.unpacker, cache.stores = job.unpacker, [job.store]
    cache.fetch_unseen("driver")
    assert "driver/0/0/for-gpt" not in job.held()
    cache.fetch_graph("agpt")
    assert {GRAPH, "driver/0/0/for-gpt"} <= set(job.held())


def test_among_many_snapshots_only_the_one_with_the_key_is_opened(node, monkeypatch):
    for model in range(30):
        node(str(model)).compile(*files_of(f"m{model}x")).save()
    opened, real, job = [], zipfile.ZipFile, node("job")
    monkeypatch.setattr(zipfile, "ZipFile", lambda path: opened.append(path) or real(path))
    for key in ("am7x", f"{'m7x':K<52}"):
        job.unpacker.take(job.store, key)
    assert (job.held(), len(opened)) == (files_of("m7x"), 1)


def test_a_store_without_an_index_gains_one_in_the_time_that_each_job_can_spare(node):
    for model in ("bert", "gpt"):
        node(model).compile(*files_of(model)).save()
    (store := node("job").store).folder.joinpath(INDEX).unlink()
    assert store.read_index(0, may_write=True) == {}
    assert len(store.read_index(60, may_write=True)) == 2
    assert len(Store(store.folder).read_index(0)) == 2


@given(st.lists(st.sampled_from(["inductor", "ab", "..", ".", "", "x.py", "\\", "\n"]), max_size=6))
def test_no_name_that_belongs_leads_outside(parts):
    name = "/".join(parts)
    if snapshots.belongs(name):
        assert os.path.normpath(f"/live/{name}") == f"/live/{name}"


def test_a_snapshot_cannot_write_outside_the_cache(node, tmp_path):
    (job := node("n")).store.folder.mkdir(parents=True)
    with zipfile.ZipFile(job.store.folder / "1-a.zip", "w") as archive:
        archive.comment = snapshots.COMMENT
        for name in (f"{tmp_path}/out", "../../out", "inductor/ab/../../../../out", KERNEL):
            archive.writestr(name, "x")
    assert (job.restore().held(), list(tmp_path.rglob("out"))) == ([KERNEL], [])


@pytest.mark.parametrize("damage", [lambda b: b[:-30], lambda b: b[:110] + b"\0\1\2" + b[113:]])
def test_a_damaged_one_is_passed_over_saved_again_and_pruned(node, damage):
    node("a").compile("inductor/ab/a.py").save()
    bad = node("b").compile(KERNEL).save()
    bad.write_bytes(damage(bad.read_bytes()))
    job = node("c").restore()
    assert (job.held(), f"{bad} is damaged" in job.said[0]) == (["inductor/ab/a.py"], True)
    assert job.compile(KERNEL).save()
    job.store.compact(ROOM)
    last = node("d").restore()
    assert (len(last.held()), last.said, len(last.store.snapshots())) == (2, [], 1)


def test_many_nodes_and_prunes_at_once_lose_nothing(node):
    def work(number):
        job = node(str(number)).compile(f"inductor/ab/{number}.py")
        job.restore().save()
        if number % 3 == 0:
            job.store.compact(ROOM)

    with ThreadPoolExecutor(12) as pool:
        list(pool.map(work, range(60)))
    (last := node("last")).store.compact(ROOM)
    assert (len(last.restore().held()), len(last.store.snapshots())) == (60, 1)


def test_a_job_finds_its_code_after_a_prune_has_replaced_the_snapshots(node):
    for model in ("bert", "gpt"):
        node(model).compile(*files_of(model)).save()
    (job := node("job")).store.read_index()
    node("pruner").store.compact(ROOM)
    job.unpacker.take(job.store, "agpt")
    assert job.held() == [GRAPH]


def python(code, tmp_path):
    start = f"import os, pathlib, caches; job = caches.Node(pathlib.Path({str(tmp_path)!r}), 'n')\n"
    env = os.environ | {"PYTHONPATH": os.path.dirname(sys.modules["caches"].__file__)}
    return subprocess.run([sys.executable, "-c", start + code], env=env).returncode


def test_a_job_killed_while_it_saves_leaves_no_snapshot(node, tmp_path):
    store = node("n").compile(KERNEL).store
    assert python("os.fsync = lambda _: os._exit(9); job.save()", tmp_path) == 9
    [left] = store.folder.iterdir()
    assert store.snapshots() == []
    os.utime(left, (0, 0))
    store.compact(ROOM)
    assert not left.exists()


def test_a_file_larger_than_the_memory_is_saved_merged_and_unpacked(node, tmp_path):
    with open(node("n").compile(GRAPH).live / GRAPH, "wb") as file:
        file.truncate(size := 160 << 20)
    node("other").compile(KERNEL).save()
    code = f"""
import resource
in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (in_use + {size // 2},) * 2)
job.save(); job.store.compact(caches.ROOM); (job.live / {GRAPH!r}).unlink(); job.restore()"""
    assert python(code, tmp_path) == 0
    assert ((node("n").live / GRAPH).stat().st_size, len(node("n").store.snapshots())) == (size, 1)
    (node("n").live / GRAPH).unlink()


@pytest.fixture
def quota():
    """Run an action during which no file can grow beyond 1000 bytes."""
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)

    def under_quota(action):
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, usual[1]))
        try:
            return action()
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, usual)

    return under_quota


def test_a_local_quota_is_no_damage_and_the_next_job_restores_the_rest(node, quota):
    first = node("a").compile(KERNEL, content=b"x" * 5000)
    first.save()
    second = node("b")
    with pytest.raises(OSError, match="too large"):
        quota(second.restore)
    assert (second.said, second.held(), second.restore().held()) == ([], [], [KERNEL])


def test_the_command_fails_on_a_partial_restore(node, tmp_path, quota, monkeypatch):
    node("a").compile(KERNEL, content=b"x" * 5000).save()
    monkeypatch.setattr(Location, "live", str(node("b").live))
    env = {"SLURM_TMPDIR": str(tmp_path / "b")}
    with pytest.raises(KilnError, match=r"only 0 file.*too large"):
        quota(lambda: commands.restore(env, str(tmp_path / "nfs")))


def test_what_found_no_room_is_restored_once_there_is_some(node):
    for name in "abc":
        node(name).compile(f"inductor/ab/{name}.py").save()
    last = node("last")
    (cramped := Unpacker(last.live, snapshots.on_disk(20), print)).take(last.store, None)
    assert (last.held(), cramped.left_out) == (["inductor/ab/c.py"], 2)
    assert len(last.restore().held()) == 3


def test_a_save_goes_on_without_the_lock_of_a_suspended_process(node, monkeypatch):
    job = node("a").compile(KERNEL)
    monkeypatch.setattr("torchkiln_core.cache.saving.PATIENCE", 0.2)
    with locked(f"{job.live}/.saving.lock") as is_held:
        assert is_held
        assert job.save()


@pytest.mark.parametrize(
    ("live", "says"),
    [
        ("v1-cu130-aaaa-cpu2", "a CPU with other features"),
        ("v1-cu130-bbbb-cpu1", "another image"),
        ("v1-cu130-aaaa-cpu1", None),
        ("v1-cu118-cccc-cpu1", None),
    ],
)
def test_snapshots_that_do_not_fit_are_announced(node, tmp_path, live, says):
    job = node("a").compile(KERNEL)
    stores.own(str(tmp_path / "own"), "v1-cu130-aaaa-cpu1").add(snapshots.files_under(job.live))
    why = stores.why_none_fits([stores.own(str(tmp_path / "own"), live)])
    assert why is None if says is None else says in why


def test_a_failing_disk_is_no_damage_and_prune_deletes_nothing(node, monkeypatch):
    saved, job = node("a").compile(KERNEL).save(), node("b")

    def fail(*_):
        raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(zipfile, "_EndRecData", fail)
    for step in (job.restore, lambda: job.store.compact(ROOM)):
        with pytest.raises(OSError, match="Input/output"):
            step()
    assert (saved.exists(), job.said) == (True, [])


def test_the_users_files_in_a_store_are_neither_damaged_nor_pruned(node):
    job = node("a").compile(KERNEL)
    copy, folder = job.save().read_bytes(), job.store.folder
    with zipfile.ZipFile(folder / "results.zip", "w") as archive:
        archive.writestr("loss.csv", "1")
    for name, data in {"2024-01.zip": b"cut", "notes.tmp": b"x", "backup.zip": copy}.items():
        (folder / name).write_bytes(data)
        os.utime(folder / name, (0, 0))
    job.store.compact(0)
    mine = ["2024-01.zip", "backup.zip", INDEX, "notes.tmp", "results.zip"]
    assert (sorted(os.listdir(folder)), job.store.damaged) == (mine, set())
    assert node("b").restore().held() == [KERNEL]


def test_the_cap_keeps_the_newest(node, tmp_path):
    for name in "ab":
        node(name).compile(f"inductor/ab/{name}.py").save()
    node("a").store.compact(25)
    assert list(packed_under(tmp_path)) == ["inductor/ab/b.py"]


@pytest.mark.parametrize(
    ("kind", "switch", "packs"),
    [("lustre", "", True), ("nfs4", "off", False), ("ext4", "", False), ("ext4", "on", True)],
)
def test_when_the_folder_holds_snapshots(tmp_path, monkeypatch, kind, switch, packs):
    cache = Location({"TORCHKILN_CACHE": str(tmp_path), "TORCHKILN_SNAPSHOTS": switch}, Packages())
    mounts = [Mount("/", "ext4", "/"), Mount(str(tmp_path), kind, "/")]
    monkeypatch.setattr(folders, "_mounts", lambda: mounts)
    assert bool(cache.store) == packs
    assert cache.private.path.startswith(str(tmp_path)) != packs
