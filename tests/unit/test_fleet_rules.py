import shlex
import tempfile
from datetime import datetime, timedelta
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import certificate_like

from torchkiln.certify.slurm import compare, jobs, run, scheduler
from torchkiln.certify.slurm.record import NodeStatus
from torchkiln_core.certify.certificate import Certificate
from torchkiln_core.certify.suite import Options

LISTING = """\
g1|batch|idle|gpu:a100:4(S:0-1)|64|512000
g1|gpu*|idle|gpu:a100:4(S:0-1)|64|512000
g2|gpu*|mixed*|gpu:4|64|512000
c1|cpu|idle~|(null)|32+|128000+
c2|cpu|drained|(null)|32|128000
"""


def test_sinfos_listing():
    nodes = scheduler.parse_nodes(LISTING)
    assert nodes["g1"] == scheduler.Node("g1", "gpu", "idle", True, 64, 512000)
    assert [name for name, node in nodes.items() if node.is_down] == ["g2", "c2"]
    assert not nodes["c1"].has_gpus


@given(st.text("ab./|1*\n", max_size=40))
def test_no_listing_names_a_node_that_is_a_path(text):
    assert all(
        "/" not in name and name.strip(".") for name in scheduler.parse_nodes(text + "|p|idle||1|1")
    )


@given(st.text(st.characters(exclude_characters="\0", codec="utf-8"), min_size=1))
def test_any_path_stays_one_word_of_the_batch_script(name):
    plan = jobs.Plan(Path("/", name + ".sif"), Options(), Path("/out"))
    words = shlex.split(jobs.script(plan, scheduler.parse_nodes(LISTING)["g1"]).partition("\n")[2])
    assert words[words.index("torchkiln") - 1] == str(plan.image)
    assert "--require-gpu" in words


@given(st.sampled_from(["STOPPED", "SIGNALING", "STAGE_OUT", "SPECIAL_EXIT", "NEW", "FAILED"]))
def test_a_job_is_given_up_only_when_it_has_ended(state):
    with (
        tempfile.TemporaryDirectory() as out,
        mock.patch.multiple(scheduler, states=lambda _: {"7": state}, nodes=lambda *_: {}),
        mock.patch.object(run, "FILE_DELAY", -1),
    ):
        plan, scope = jobs.Plan(Path("x"), Options(), Path(out)), run.Scope("gpu", None, 1)
        campaign = run._Campaign(plan, scope, mock.MagicMock(), scheduler.parse_nodes(LISTING))
        campaign.running["g1"] = "7"
        campaign.poll()
    assert ("g1" in campaign.running) == (state != "FAILED")


def test_a_gpu_is_asked_for_unless_the_user_does():
    node = scheduler.parse_nodes(LISTING)["g1"]
    assert "--gres=gpu:1" in jobs.command(jobs.Plan(Path("x"), Options(), Path("o")), node)
    own = jobs.command(
        jobs.Plan(Path("x"), Options(), Path("o"), ["--gpus=4", "--mem-per-gpu=9G"]), node
    )
    assert not [word for word in own if word.startswith(("--gres", "--mem="))]


def slowed(ratio, gpu="H100"):
    certificate = certificate_like()
    certificate["gpus"][0]["name"] = gpu
    for check in certificate["checks"]:
        if "compiled_ms" in check["figures"]:
            check["figures"]["compiled_ms"]["median"] *= ratio
    return Certificate.from_json(certificate)


@given(st.lists(st.floats(1, 1.1), min_size=1, max_size=4), st.floats(1.3, 9))
def test_only_a_node_that_is_slower_than_its_like_is_slow(usual, ratio):
    found = {f"n{number}": slowed(each) for number, each in enumerate(usual)}
    found |= {"slow": slowed(ratio), "other-gpu": slowed(5, "T4")}
    assert list(compare.slow_nodes(found)) == ["slow"]


def test_the_table_puts_trouble_first():
    entries = {
        "a": NodeStatus("passed", gpu="H100", driver="580"),
        "b": NodeStatus("passed", gpu="H100", driver="580", slow="runs 1.40x slower than its like"),
        "c": NodeStatus("timed-out"),
    }
    lines = compare.table(entries).splitlines()
    assert [line.split()[::3][:2] for line in lines[1:4]] == [
        ["c", "TIMED-OUT"],
        ["b", "SLOW"],
        ["a", "passed"],
    ]


@pytest.mark.parametrize(
    ("hours", "limit", "is_kept_out"),
    [
        (-1, "7:00", True),
        (2, "1:00:00", False),
        (2, "1-00:00:00", True),
        (9000, "UNLIMITED", False),
    ],
)
def test_only_a_reservation_that_the_job_would_run_into_counts(
    monkeypatch, hours, limit, is_kept_out
):
    start = (datetime.now() + timedelta(hours=hours)).isoformat(timespec="seconds")
    answers = {
        "--format=%i %l %v %r": f"7 {limit} (null) ReqNodeNotAvail, May be reserved for other job",
        "reservation": f"ReservationName=r StartTime={start} EndTime=x Nodes=n[1-2] NodeCnt=2",
        "n[1-2]": "n1\nn2",
    }
    monkeypatch.setattr(scheduler, "_call", lambda *command: answers[command[-1]])
    assert scheduler.kept_out({"n1": "7", "n3": "7"}) == ({"n1": "r"} if is_kept_out else {})
