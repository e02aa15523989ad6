"""DeepGEMM's and SGLang's caches: where they go, and that an entry is whole or absent."""

import os
from pathlib import Path

import pytest
from caches import Node
from hypothesis import given
from hypothesis import strategies as st

from torchkiln_core.cache import entries, snapshots
from torchkiln_core.cache.unpacking import Unpacker
from torchkiln_core.startup.job import Job
from torchkiln_core.startup.repairs import caches, servers

GEMM = "deep_gemm/cache/kernel.sm90_bf16_gemm.0123abcd"
MODULE = "sglang/sm90a/sgl_kernel_jit_norm/build-12ab/deps-34cd"
FILES = {
    GEMM: [f"{GEMM}/.committed", f"{GEMM}/kernel.cu", f"{GEMM}/kernel.cubin"],
    MODULE: [f"{MODULE}/norm.so", f"{MODULE}/sgl_deps.json"],
}
LIBRARY = Path("/bin/true").read_bytes()  # a binary that is cut short would not be packed


def compiled(node, names):
    for name in names:
        node.compile(name, content=b"[]" if name.endswith(".json") else LIBRARY)
    return node


def started(tmp_path, **env):
    job = Job({"TORCHKILN_CACHE": str(tmp_path), **env}, act=True)
    job.cache.live = f"{job.cache.private.path}/v1-x"
    caches.place_caches(job)
    servers.place_their_caches(job)
    return job


@pytest.mark.parametrize("entry", FILES)
def test_a_whole_entry_reaches_a_teammate_and_builds_in_progress_do_not(tmp_path, entry):
    unfinished = ["deep_gemm/tmp/1-2/kernel.cu", "sglang/sm90a/m/build-1/.staging-2/m.so"]
    compiled(Node(tmp_path, "ann"), FILES[entry] + unfinished).share(tmp_path / "team")
    bob = Node(tmp_path, "bob").fetch(tmp_path / "team", "deep_gemm", "sglang")
    assert bob.held() == FILES[entry]
    assert os.listdir((bob.live / entry).parent) == [Path(entry).name]


@pytest.mark.parametrize("entry", FILES)
def test_an_entry_that_lacks_a_file_or_has_no_room_is_not_unpacked_at_all(tmp_path, entry):
    first = compiled(Node(tmp_path, "first"), FILES[entry][:-1])
    first.save()
    assert not (Node(tmp_path, "second").restore().live / entry).exists()

    compiled(Node(tmp_path / "whole", "first"), FILES[entry]).save()
    cramped = Node(tmp_path / "whole", "cramped")
    cramped.unpacker = Unpacker(cramped.live, snapshots.on_disk(len(LIBRARY)), print)
    assert not (cramped.restore().live / entry).exists()


@given(st.lists(st.sampled_from(["deep_gemm", "cache", "sglang", "build-1", "deps-2", "x"])))
def test_an_entry_is_a_folder_above_its_file(parts):
    name = "/".join(parts)
    if entry := entries.entry_of(name):
        assert name.startswith(f"{entry}/")
        assert entries.entry_of(f"{entry}/another") == entry
    assert bool(entry) == (
        (parts[:2] == ["deep_gemm", "cache"] and len(parts) > 3)
        or (parts[:1] == ["sglang"] and parts[3:5] == ["build-1", "deps-2"] and len(parts) > 5)
    )


def test_what_a_cleaner_has_left_of_an_entry_goes_but_not_from_a_folder_of_the_users(tmp_path):
    ours, theirs = Path(started(tmp_path).env["DG_JIT_CACHE_DIR"]), tmp_path / "mine"
    for folder in (ours, theirs):
        for name in ("cleaned/kernel.cubin", "whole/kernel.cubin", "whole/kernel.cu"):
            (folder / "cache" / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / "cache" / name).touch()
    job = started(tmp_path, DG_JIT_CACHE_DIR=str(theirs))
    assert (job.env["DG_JIT_CACHE_DIR"], job.env["SGLANG_DG_CACHE_DIR"]) == (str(theirs), str(ours))
    assert os.listdir(ours / "cache") == ["whole"]
    assert sorted(os.listdir(theirs / "cache")) == ["cleaned", "whole"]


def test_a_servers_own_root_keeps_deciding_where_deepgemms_kernels_go(tmp_path):
    env = started(tmp_path, VLLM_CACHE_ROOT=f"{tmp_path}/v", SGLANG_CACHE_DIR=f"{tmp_path}/s").env
    assert not {"DG_JIT_CACHE_DIR", "SGLANG_DG_CACHE_DIR"} & env.keys()


def test_a_job_that_shares_compiles_into_a_folder_of_its_own(tmp_path):
    jobs = [started(tmp_path, TORCHKILN_SHARE_TO=f"{tmp_path}/team") for _ in range(2)]
    for name in ("DG_JIT_CACHE_DIR", "SGLANG_JIT_CACHE_DIR"):
        assert jobs[0].env[name] != jobs[1].env[name]
