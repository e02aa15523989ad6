"""A team's cache, with files that stand for compiled code."""

import os
import stat
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from caches import CACHE, Node, files_of, packed_under
from hypothesis import given
from hypothesis import strategies as st

from torchkiln.container import host_settings
from torchkiln_core.cache import commands, shared, stores
from torchkiln_core.cache.autosave import Autosave
from torchkiln_core.cache.job_cache import JobCache
from torchkiln_core.cache.saving import Journal
from torchkiln_core.cache.shared import JOB, OFFER_TO, READ_FROM
from torchkiln_core.cache.store import INDEX
from torchkiln_core.util.errors import KilnError

GRAPH = files_of("gpt")[0]


@pytest.fixture
def node(tmp_path):
    return partial(Node, tmp_path)


@pytest.fixture
def team(node, tmp_path):
    """A shared cache with two models."""
    for model in ("bert", "gpt"):
        assert node("ann").compile(*files_of(model)).share(tmp_path / "team")
    return tmp_path / "team"


def test_what_was_fetched_is_offered_neither_again_nor_to_another_team(team, node, tmp_path):
    bob = node("bob").fetch(team, "agpt")
    assert (bob.held(), bob.said) == ([GRAPH], [])
    assert (bob.share(team), bob.share(tmp_path / "other", read_from=[team])) == (None, None)


@pytest.mark.parametrize("umask", [0o077, 0o000])
def test_a_new_folder_is_for_its_group_alone_whatever_the_umask(node, tmp_path, umask):
    ann, before = node("ann").compile(GRAPH), os.umask(umask)
    try:
        ann.share(top := tmp_path / "team")
    finally:
        os.umask(before)
    assert top.stat().st_mode & 0o777 == 0o750
    assert {path.stat().st_mode & 0o777 for path in top.rglob("*")} == {0o755, 0o644}


def test_a_setgid_folder_keeps_its_group(node, tmp_path):
    (project := tmp_path / "project").mkdir()
    group = 4321 if os.geteuid() == 0 else os.getgroups()[-1]
    os.chown(project, -1, group)
    project.chmod(0o2770)
    ann, before = node("ann").compile(GRAPH), os.umask(0o077)
    try:
        ann.share(project / "team")
    finally:
        os.umask(before)
    assert {path.stat().st_gid for path in project.rglob("*")} == {group}
    assert all(path.stat().st_mode & stat.S_ISGID for path in project.rglob("*") if path.is_dir())


@pytest.mark.parametrize("pattern", ["", "torchkiln-shared-*", "*/v1-*", "*/*/*.zip"])
def test_what_any_user_can_write_is_refused(team, node, pattern):
    for path in team.glob(pattern) if pattern else [team]:
        path.chmod(0o777)
    bob = node("bob").fetch(team, "agpt")
    assert (bob.held(), "any user can write to it" in bob.said[0]) == ([], True)


def test_a_folder_that_any_user_can_replace_is_refused_unless_its_parent_is_sticky(team):
    team.parent.chmod(0o777)
    assert "any user can replace it" in shared.why_refused(team)
    with pytest.raises(KilnError, match="nothing was shared"):
        shared.prepare(team)
    team.parent.chmod(0o1777)
    assert shared.why_refused(team) is None


@pytest.mark.parametrize("harm", [os.remove, lambda path: os.truncate(path, 30)])
def test_the_index_is_not_needed_and_a_harmed_snapshot_ends_no_job(team, node, harm):
    harm(next(team.rglob(INDEX)))
    harm(min(team.rglob("*.zip")))
    assert node("bob").fetch(team, "agpt", "abert").held() == [GRAPH]


def test_a_missing_folder_and_another_cpu_are_named(team, tmp_path):
    said = []
    stores.of_team(tmp_path / "none", CACHE, said.append)
    stores.of_team(team, "v1-image-other", said.append)
    assert ("Is it mounted" in said[0], "another image or CPU" in said[1]) == (True, True)


def test_eight_writers_lose_nothing(node, tmp_path):
    writers = [node(f"node{n}").compile(*files_of(f"m{n}")) for n in range(8)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda each: each.share(tmp_path / "team"), writers))
    bob = node("bob").fetch(tmp_path / "team", *(f"am{n}" for n in range(8)))
    assert bob.held() == [files_of(f"m{n}")[0] for n in range(8)]


def test_a_job_offers_what_it_wrote_and_not_what_ran_before_or_beside_it(node, tmp_path):
    ann = node("ann").compile(*files_of("earlier"), "driver/1/earlier")
    autosave = Autosave(ann.live, share_to=tmp_path / "team", journal=Journal(ann.live, "job1"))
    (job := JobCache()).live = ann.live
    job.save_with(autosave, is_a_worker=True)
    ann.compile(*files_of("gpt"), "jobs/job1/driver/2/mine", "inductor/ab/late.so")
    ann.compile(*files_of("beside"), "jobs/job2/driver/3/beside", "driver/4/beside")
    for written in (GRAPH, os.path.dirname(files_of("gpt")[1]), "inductor/ab/late.so", "../out"):
        job.note_compiled(str(ann.live / written))
    autosave.save()
    mine = sorted(["driver/2/mine", *files_of("gpt")])
    assert sorted(packed_under(tmp_path / "team")) == mine

    with open(os.path.realpath("/proc/self/exe"), "rb") as library:  # its compiler has finished
        ann.compile("inductor/ab/late.so", content=library.read())
    autosave.save()
    assert sorted(packed_under(tmp_path / "team")) == sorted([*mine, "inductor/ab/late.so"])


@given(st.text("ab/", min_size=1), st.text("ab/", min_size=1), st.text("./a"))
def test_a_child_belongs_to_the_job_only_if_it_shares_to_the_same_folder(first, second, stray):
    shared.begin_job(parent := {OFFER_TO: first, JOB: stray})
    shared.begin_job(child := parent | {OFFER_TO: second})
    assert parent[JOB].isalnum()
    assert (child[JOB] == parent[JOB]) == (first == second)


def test_the_command_offers_the_cache_and_the_snapshots_once(node, tmp_path, capsys):
    node("other-node").compile(*files_of("bert")).save()
    Node(tmp_path / "local", f"torchkiln-{os.geteuid()}").compile(*files_of("gpt"))
    (tmp_path / "nfs/torchkiln-0").rename(tmp_path / f"nfs/torchkiln-{os.geteuid()}")
    env = {"TORCHKILN_CACHE": str(tmp_path / "nfs"), "TORCHKILN_SNAPSHOTS": "on"}
    env["SLURM_TMPDIR"] = str(tmp_path / "local")
    for says in ("shared 2 snapshot(s)", "has it all already"):
        commands.share(env, str(tmp_path / "team"))
        assert says in capsys.readouterr().out
    assert sorted(packed_under(tmp_path / "team")) == sorted(files_of("bert") + files_of("gpt"))


def test_run_binds_shared_caches_read_only_and_leaves_out_a_refused_one(team, tmp_path):
    (opened := tmp_path / "open").mkdir()
    opened.chmod(0o777)
    env = {READ_FROM: f"{team}:{opened}:{tmp_path}/absent", OFFER_TO: str(tmp_path / "new")}
    binds, settings = host_settings.for_shared_caches(env)
    assert {bind.source.name: bind.writable for bind in binds} == {"team": False, "new": True}
    assert settings == env | {READ_FROM: str(team)}
