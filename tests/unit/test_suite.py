"""The runner: real child processes, with functions that need no torch."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from torchkiln_core.certify import child, trials
from torchkiln_core.certify.schedule import Task, Turns, waves
from torchkiln_core.certify.suite import gpu_check
from torchkiln_core.certify.workloads.catalog import WORKLOADS
from torchkiln_core.certify.workloads.declare import suits, why_skipped
from torchkiln_core.util.check import Failed

MODULE = """
import os, subprocess, sys, time
from torchkiln_core.certify.child import wait_for_turn
def add(a, b): return a + b
def crash(): os.abort()
def leave(): os._exit(0)
def hang():
    open("../pid", "w").write(str(subprocess.Popen(["sleep", "100"]).pid))
    time.sleep(100)
def compile():
    print("a.c:1:10: fatal error: stdlib.h: No such file or directory", file=sys.stderr)
    raise RuntimeError("gcc returned 1")
def queue():
    wait_for_turn()
    return os.path.exists("../turn-given")
"""


@pytest.fixture
def call(tmp_path):
    (tmp_path / "sample.py").write_text(MODULE)

    def call(function, arguments=None, limit=30, **options):
        options |= {"env": {"PYTHONPATH": str(tmp_path)}}
        return child.run(
            f"sample:{function}", arguments or {}, tmp_path / "run", limit=limit, **options
        )

    return call


def test_a_result_comes_back(call):
    assert call("add", {"a": 1, "b": 2}) == 3


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        ("crash", "killed by SIGABRT"),
        ("leave", "exited with 0"),
        ("compile", "stdlib.h: No such file"),
    ],
)
def test_a_failure_names_its_cause(call, function, cause):
    with pytest.raises(Failed, match=cause):
        call(function)


def test_a_hang_is_ended_with_its_children(call, tmp_path):
    with pytest.raises(Failed, match="time limit of 3 s"):
        call("hang", limit=3)
    time.sleep(0.2)
    state = Path(f"/proc/{(tmp_path / 'pid').read_text()}/stat")
    assert not state.exists() or state.read_text().split()[2] == "Z"


def test_waiting_for_a_turn_does_not_count_against_the_limit(call, tmp_path):
    def get_turn():
        time.sleep(3.2)
        (tmp_path / "turn-given").touch()

    assert call("queue", limit=3, get_turn=get_turn) is True


def test_turns_are_taken_one_at_a_time_after_all_have_prepared():
    turns, events = Turns(tasks=5, slots=2, queued=set()), []

    def task(number):
        with turns.enter(str(number)) as get_turn:
            time.sleep(0.01)
            events.append("prepared")
            if number:  # task 0 fails before its turn, and must not hold up the others
                get_turn()
                events.append("start")
                time.sleep(0.01)
                events.append("end")

    with ThreadPoolExecutor(5) as pool:
        list(pool.map(task, range(5)))
    assert events == ["prepared"] * 5 + ["start", "end"] * 4


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9), st.booleans())), st.integers(1, 20))
def test_waves_hold_every_task_once_and_fit(needs, room):
    tasks = [Task(str(number), os.getpid, *need) for number, need in enumerate(needs)]
    groups = waves(tasks, room, room)
    assert sorted(int(task.id) for group in groups for task in group) == list(range(len(tasks)))
    for group in (group for group in groups if len(group) > 1):
        assert not any(task.alone for task in group)
        assert max(sum(t.memory_gb for t in group), sum(t.gpu_gb for t in group)) <= room


@pytest.mark.parametrize(
    ("name", "torch", "gpu", "reason"),
    [
        ("flex-attention", "2.4.1+cu121", ("sm_90", 80), "needs torch 2.5"),
        ("flex-attention", "2.5.1", None, "needs a GPU, or torch 2.6"),
        ("flex-attention", "2.11.0", None, None),
        ("gpt-train", "2.11.0", ("sm_75", 16), "needs sm_80"),
        ("gpt-train", "2.11.0", ("sm_120", 4), "GB of GPU memory"),
        ("gpt-train", "2.11.0", ("sm_120", 32), None),
        ("cpu-graph", "2.11.0", ("sm_60", 0), None),
        ("triton-kernel", "2.11.0", None, "needs a GPU"),
    ],
)
def test_skips_give_their_reason(name, torch, gpu, reason):
    gpus = [{"name": "a fixture", "architecture": gpu[0], "free_gb": gpu[1]}] if gpu else []
    found = why_skipped(WORKLOADS[name], {"versions": {"torch": torch}, "gpus": gpus})
    assert found is None if reason is None else reason in found


def test_a_required_gpu_that_is_missing_fails():
    facts = {"gpus": [], "no_gpu_reason": "The NVIDIA driver on your system is too old"}
    assert gpu_check(facts, required=False).status == "skipped"
    assert gpu_check(facts, required=True).blocks
    assert "too old" in gpu_check(facts, required=True).detail


def test_a_crash_or_a_hang_costs_one_trial_alone(tmp_path):
    """The real runner and processes. Of torch, it needs only these few names."""
    (tmp_path / "torch").mkdir()
    (tmp_path / "torch/_dynamo.py").write_text("class config: pass\nreset = int")
    (tmp_path / "torch/__init__.py").write_text(
        "get_num_threads = manual_seed = zeros = int\n"
        "class cuda: is_initialized = bool\n"
        "compile = lambda function, backend: backend(function, None)"
    )
    (tmp_path / "sample.py").write_text("import os, time\ndef run(code): return eval(code)")
    codes = [["1"], ["os.abort()"], ["2"], ["time.sleep(60)"], ["3"]]
    pool = trials.Pool(tmp_path / "run", 2, 1, {"PYTHONPATH": str(tmp_path)})
    found = pool.run("sample:run", codes)
    assert found[::2] == [1, 2, 3]
    assert "SIGABRT" in str(found[1])
    assert str(found[3]) == "stopped at its time limit of 1 s"


def test_a_busy_gpu_is_told_from_a_small_one():
    def facts(memory_gb):
        gpu = {"name": "a fixture", "architecture": "sm_90", "memory_gb": memory_gb, "free_gb": 4}
        return {"versions": {"torch": "2.11.0"}, "gpus": [gpu]}

    assert suits(WORKLOADS["gpt-train"], facts(80))
    assert not suits(WORKLOADS["gpt-train"], facts(12))
