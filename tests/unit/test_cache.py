import errno
import json
import os
import shutil
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from torchkiln_core.cache import integrity, pruning, roots
from torchkiln_core.host import elf, folders, ownership
from torchkiln_core.host.folders import MB, Folder
from torchkiln_core.host.mounts import Mount
from torchkiln_core.patches.triton_cache import relocated_group
from torchkiln_core.util.errors import Problem

candidates = st.lists(
    st.builds(
        Folder,
        path=st.uuids().map(str),
        problem=st.sampled_from([None, None, "is mounted noexec"]),
        free=st.sampled_from([0, 64 * MB, 500 * MB, 2000 * MB, 9000 * MB]),
        kind=st.sampled_from(["ext4", "tmpfs", "nfs4", "lustre", "gpfs", "beegfs", "fuse.sshfs"]),
        inodes=st.sampled_from([3, 10**6, 10**6]),
        lacks=st.sampled_from([(), (), (Problem("sockets", ""),), (Problem("locks", ""),)]),
    )
)


@given(candidates)
def test_the_choice_is_usable_local_and_the_first_roomy_one(found):
    fit = [f for f in found if not f.problem and f.free and f.kind in ("ext4", "tmpfs")]
    fit = [f for f in fit if f.inodes > 3 and "locks" not in [each.id for each in f.lacks]]
    roomy = [folder for folder in fit if folder.free >= 2000 * MB]
    chosen = roots.choose(found)
    if roomy:
        assert chosen == roomy[0]
    elif fit:
        assert chosen in fit
        assert chosen.free == max(folder.free for folder in fit)
    else:
        assert chosen is None


def test_the_deepest_and_latest_mount_gives_the_kind():
    mounts = [Mount("/", "ext4", "/"), Mount("/home", "xfs", "/"), Mount("/home", "nfs", "/")]
    assert folders.kind_of("/home/me", mounts) == "nfs"
    assert folders.kind_of("/homework", mounts) == "ext4"


def test_a_folder_that_others_can_write_or_a_link_is_passed_over(tmp_path):
    name = f"torchkiln-{os.geteuid()}"
    assert roots.private_folder(str(tmp_path)) == f"{tmp_path}/{name}"
    (tmp_path / name).mkdir()
    (tmp_path / name).chmod(0o775)
    (tmp_path / f"{name}.1").symlink_to(tmp_path)
    assert roots.private_folder(str(tmp_path)) == f"{tmp_path}/{name}.2"


@pytest.mark.parametrize(
    ("mode", "parents_mode", "says"),
    [(0o755, 0o755, None), (0o1777, 0o1777, None), (0o777, 0o755, "any"), (0o755, 0o777, "any")],
)
def test_a_root_in_which_another_user_could_swap_our_folder_is_not_used(
    tmp_path, mode, parents_mode, says
):
    (root := tmp_path / "cache").mkdir()
    root.chmod(mode)
    tmp_path.chmod(parents_mode)
    problem = roots.examine_root(str(root)).problem
    assert problem is None if says is None else f"lets {says} user replace" in problem.text


def test_nor_is_one_that_a_group_can_write_or_another_user_owns(tmp_path, monkeypatch):
    if os.geteuid() != 0:
        pytest.skip("only root can give a folder to another user")

    def problem(owner, group, mode):
        os.chown(tmp_path, owner, group)
        tmp_path.chmod(mode)
        return ownership.how_others_could_swap(str(tmp_path))

    assert problem(54321, 54321, 0o755) is None  # a container's root, in its user's folder
    monkeypatch.setattr(os, "geteuid", lambda: 54322)
    assert "belongs to uid 54321" in problem(54321, 54321, 0o1777)
    assert "its group" in problem(54322, 4000, 0o2770)
    assert (problem(54322, 4000, 0o3770), problem(54322, 54322, 0o775)) == (None, None)


def test_probing_leaves_nothing(tmp_path):
    assert folders.write_problem(str(tmp_path / "not/yet")) is None
    assert list(tmp_path.iterdir()) == []
    assert "can't be written" in folders.write_problem("/proc/x").text


@given(st.floats(0, 1, exclude_max=True))
def test_a_library_cut_anywhere_is_not_whole(fraction):
    data = Path(sys.executable).resolve().read_bytes()
    assert elf.is_whole(data[:64], len(data))
    size = int(fraction * len(data))
    assert not elf.is_whole(data[:size][:64], size)


@given(st.text("ab \n", min_size=1), st.data())
def test_only_a_beginning_counts_as_cut_short(tmp_path_factory, content, data):
    path = tmp_path_factory.getbasetemp() / "entry.py"
    kept = content[: data.draw(st.integers(0, len(content)))]
    path.write_text(kept)
    assert integrity.is_cut_short(str(path), content) == (kept.strip() != content.strip())


def test_a_moved_triton_entry_uses_its_own_files_and_a_damaged_one_misses(tmp_path):
    (tmp_path / "__grp__k.json").write_text(json.dumps({"child_paths": {"k.json": "/old/k.json"}}))
    assert relocated_group(str(tmp_path), "k.json") is None
    (tmp_path / "k.json").write_text("{}")
    assert relocated_group(str(tmp_path), "k.json") == {"k.json": f"{tmp_path}/k.json"}
    (tmp_path / "k.json").write_text("{")
    assert relocated_group(str(tmp_path), "k.json") is None


@pytest.mark.parametrize(("text", "size"), [("0", 0), ("500m", 500 * MB), (" 1.5 GiB", 1536 * MB)])
def test_sizes(text, size):
    assert pruning.parse_size(text) == size


@given(st.text("019.-eKGiB x"))
def test_any_other_size_is_a_value_error(text):
    try:
        assert pruning.parse_size(text) >= 0
    except ValueError as error:
        assert "such as" in str(error)


@given(st.integers(1, 10**6) | st.sampled_from([0.5, 1.5, 10**6]), st.integers(10**6 + 1, 10**15))
def test_a_small_bare_number_needs_a_unit(small, large):
    with pytest.raises(ValueError, match="needs a unit"):
        pruning.parse_size(str(small))
    assert (pruning.parse_size(f"{small}B"), pruning.parse_size(str(large))) == (int(small), large)


@given(st.lists(st.tuples(st.integers(1, 50), st.integers(0, 99))), st.integers(0, 200))
def test_eviction_takes_the_oldest_and_no_more_than_needed(items, cap):
    entries = [pruning.Entry(Path(str(n)), size, used) for n, (size, used) in enumerate(items)]
    gone = pruning.to_evict(entries, sum(entry.size for entry in entries), cap)
    kept = [entry for entry in entries if entry not in gone]
    left = sum(entry.size for entry in kept)
    assert left <= cap
    assert not gone or left + gone[-1].size > cap
    assert all(old.used <= new.used for old in gone for new in kept)


def test_pruning_spares_a_running_job_and_the_users_models(tmp_path):
    for name in ("v1-busy/triton/k/a.ptx", "v1-idle/triton/k/a.ptx", "home/model.safetensors"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text("x" * 100)
    descriptor = pruning.hold(str(tmp_path / "v1-busy"))
    assert pruning.prune(str(tmp_path), 0) == pruning.Pruned(freed=100, left=100, busy=1)
    os.close(descriptor)
    assert pruning.prune(str(tmp_path), 0) == pruning.Pruned(freed=100, left=0, busy=0)
    assert (tmp_path / "home/model.safetensors").exists()


def test_pruning_spares_what_only_has_a_name_like_ours(tmp_path):
    (tmp_path / "v1-results/run").mkdir(parents=True)
    for name in ("v1-results/run/cut.json", "v1-notes.txt"):
        (tmp_path / name).write_text("{")
    assert pruning.prune(str(tmp_path), 0, mend=True).freed == 0
    assert (tmp_path / "v1-results/run/cut.json").exists()


def test_a_file_that_cannot_be_read_is_not_damaged(tmp_path, monkeypatch):
    def fail(*_):
        raise OSError(errno.EMFILE, "Too many open files")

    (tmp_path / "a.so").touch()
    monkeypatch.setattr(elf, "open", fail, raising=False)
    assert not integrity.is_damaged(str(tmp_path / "a.so"))


@pytest.mark.parametrize(("folder", "left"), [("torchkiln-7/v1-x/inductor", []), ("mine", ["{"])])
def test_a_damaged_entry_is_deleted_only_in_our_cache(tmp_path, folder, left):
    entry = tmp_path / folder / "a.best_config"
    entry.parent.mkdir(parents=True)
    entry.write_text("{")
    integrity.set_aside_if_damaged(str(entry))
    assert not entry.exists()
    assert [path.read_text() for path in entry.parent.iterdir()] == left


def test_verify_finds_what_prune_mends(tmp_path):
    folder = tmp_path / "v1-x/inductor/ab"
    folder.mkdir(parents=True)
    shutil.copy(Path(sys.executable).resolve(), folder / "whole.so")
    for name, text in {"cut.so": "\x7fELF", "a.best_config": '{"a"', "a.h.gch": "gpch"}.items():
        (folder / name).write_text(text)
    assert len(pruning.damaged(tmp_path / "v1-x")) == 3
    pruning.prune(str(tmp_path), 1 << 40, mend=True)
    assert [path.name for path in folder.iterdir()] == ["whole.so"]


def test_what_killed_jobs_left_goes_once_no_job_runs(tmp_path):
    (left := tmp_path / "v1-x/jobs/1234/fused").mkdir(parents=True)
    descriptor = pruning.hold(str(tmp_path / "v1-x"))
    pruning.prune(str(tmp_path), 1 << 40)
    assert left.exists()
    os.close(descriptor)
    pruning.prune(str(tmp_path), 1 << 40)
    assert not left.exists()
