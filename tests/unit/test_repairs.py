"""The rules behind the repairs. tests/containers/test_startup.py sees them at work."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT

from torchkiln_core.resources import GB
from torchkiln_core.scenarios.catalog import SCENARIOS
from torchkiln_core.startup.repairs import REPAIRS, workers
from torchkiln_core.startup.repairs.home import mirror
from torchkiln_core.startup.repairs.shadows import Shadow, objection
from torchkiln_core.startup.runner import speaks_for_node
from torchkiln_core.startup.session import Session

values = st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1)


@given(values, values)
def test_what_the_user_set_and_works_stays(theirs, ours):
    env = {"NAME": theirs}
    session = Session(env, act=True)
    session.settle("NAME", ours, "why", lambda _: None)
    assert (env, session.changes) == ({"NAME": theirs}, [])


@given(values)
def test_what_fails_is_replaced_aloud_and_warn_mode_changes_nothing(theirs):
    for act in (True, False):
        env = {"NAME": theirs}
        session = Session(env, act=act)
        session.settle("NAME", "ours", "why", lambda _: "is broken")
        assert [(c.loud, c.why) for c in session.changes] == [(True, f"NAME={theirs} is broken")]
        assert env["NAME"] == "ours" if act else env == {"NAME": theirs}


def test_a_child_decides_again_unless_its_parent_chose_by_hand():
    env = {}
    Session(env, act=True).settle("JOBS", "16", "why", lambda _: None)
    by_hand = env | {"JOBS": "7"}
    for child in (env, by_hand):
        Session(child, act=True).settle("JOBS", "4", "why", lambda _: None)
    assert (env["JOBS"], by_hand["JOBS"]) == ("4", "7")


@pytest.mark.parametrize(
    ("version", "tags", "ours", "floor", "says"),
    [
        ("2.0", ("cp312",), None, None, None),
        ("2.0", ("cp311",), None, None, "built for cp311"),
        ("4.9.0", ("none",), None, "4.10.0", "needs 4.10.0 or later"),
        ("4.11", ("none",), None, "4.10.0", None),
        ("3.5.1", ("cp312",), "3.6.0", None, "needs 3.6.0"),
        ("3.6.0+git1", ("cp312",), "3.6.0", None, None),
        (None, (), "3.6.0", None, "no known version"),
    ],
)
def test_which_packages_would_break(version, tags, ours, floor, says):
    found = objection(Shadow("name", "/entry", version, tags), ours, floor, "cp312")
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


def test_the_first_rank_speaks_for_its_node():
    assert speaks_for_node({})
    assert not speaks_for_node({"SLURM_LOCALID": "3"})
    assert not speaks_for_node({"SLURM_LOCALID": "0", "LOCAL_RANK": "1"})


def test_a_mirror_shows_the_files_and_takes_new_ones(tmp_path):
    for name in ("model/blobs/1", "model/refs/main"):
        (tmp_path / "theirs" / name).parent.mkdir(parents=True)
        (tmp_path / "theirs" / name).write_text("old")
    mirror(str(tmp_path / "theirs"), str(tmp_path / "ours"), 5)
    assert (tmp_path / "ours/model/blobs/1").read_text() == "old"
    for name in ("model/blobs/2", "model/refs/main"):
        (tmp_path / "ours" / name).write_text("new")
    assert [path.read_text() for path in (tmp_path / "theirs").glob("*/*/*")] == ["old", "old"]


def test_the_manual_names_every_repair_and_scenario():
    repairs = (ROOT / "docs/startup.md").read_text()
    scenarios = (ROOT / "docs/certification.md").read_text()
    assert [r.name for r in REPAIRS[1:] if f"| `{r.name}` |" not in repairs] == []
    assert [name for name in SCENARIOS if f"`{name}`" not in scenarios] == []
