"""Secrets and parameters stay out of snapshots, whoever wrote them into the cache."""

import io
import json
import os
import zipfile

import pytest
from caches import ROOM, Node, files_of, packed_under
from hypothesis import given
from hypothesis import strategies as st

from torchkiln_core.cache import commands, confidential, graph_keys, snapshots
from torchkiln_core.cache.graph_keys import GraphKey

GRAPH, KERNEL = files_of("gpt")
NAMES = ["DYNAMODB_SECRET_ACCESS_KEY", "TRITON_API_KEY", "TORCHSERVE_URL", "TORCHINDUCTOR_REDIS"]
KEY = GraphKey("agpt", 0, {}, {"TRITON_API_KEY": "MADEUP", "OMP_NUM_THREADS": "2"}, "", "", "")
LEAKS = {
    "a variable in a graph": (GRAPH, b"import os\nos.environ['TORCHSERVE_URL'] = 'MADEUP'\n"),
    "a variable of many lines": (GRAPH, b"os.environ['TRITON_PEM'] = '\nMADEUP\n'\n"),
    "a variable in a debug script": (
        "inductor/ab/c.debug/run.py",
        b"os.environ['DYNAMO'] = 'MADEUP'",
    ),
    "a variable in a key's record": ("graphs/agpt.json", json.dumps(KEY._asdict()).encode()),
    "this job's token in an object": ("ccache/adam/12ab", b"\0a MADEUP_hf_token\0"),
    "a tensor": (GRAPH, b"\x8c\rtorch.storage\x94\x8c\x10_load_from_bytes MADEUP"),
}


@pytest.mark.parametrize("leak", LEAKS)
def test_it_is_neither_saved_nor_shared_nor_merged(tmp_path, monkeypatch, leak):
    monkeypatch.setenv("HF_TOKEN", "MADEUP_hf_token")
    name, content = LEAKS[leak]
    job = Node(tmp_path, "a").compile(KERNEL).compile(name, content=content)
    assert job.save()
    assert job.share(tmp_path / "team")
    assert list(packed_under(tmp_path)) == [KERNEL]

    with zipfile.ZipFile(job.store.snapshots()[0], "a") as as_an_earlier_release:
        as_an_earlier_release.writestr(name, content)
    job.store.compact(ROOM)
    assert list(packed_under(tmp_path)) == [KERNEL]


def test_a_graph_that_sets_only_switches_and_our_own_variables_travels(tmp_path):
    lines = {"TORCHINDUCTOR_CACHE_DIR": "/cache/x", "TORCHINDUCTOR_MAX_AUTOTUNE": "1"}
    lines |= {"CXX": "/usr/bin/g++", "ATEN_CPU_CAPABILITY": "default"}
    script = "".join(f"os.environ['{name}'] = '{value}'\n" for name, value in lines.items())
    Node(tmp_path, "a").compile(GRAPH, content=script.encode()).save()
    assert list(packed_under(tmp_path)) == [GRAPH]


@given(st.integers(-80, 80), st.sampled_from([content for _, content in LEAKS.values()][:3]))
def test_it_is_found_wherever_a_large_file_is_cut_into_pieces(offset, content):
    file = io.BytesIO(bytes((1 << 20) + offset) + content + bytes(100))
    assert confidential.is_in(GRAPH, file, [])


@given(st.sampled_from(NAMES) | st.from_regex(r"TRITON_[A-Z_]{1,12}", fullmatch=True), st.text())
def test_no_value_that_could_be_a_secret_is_recorded(name, value):
    assert not confidential.is_plain_setting(name, value) or len(value) <= len("false")


def test_a_keys_record_has_no_secret_and_an_old_one_shows_none(monkeypatch):
    for name in NAMES:
        monkeypatch.setenv(name, "MADEUP")
    monkeypatch.setenv("TORCHINDUCTOR_SIZE_ASSERTS", "0")
    made = graph_keys.make("agpt", "", "live")
    assert "MADEUP" not in json.dumps(made)
    assert made.variables["TORCHINDUCTOR_SIZE_ASSERTS"] == "0"
    assert GraphKey.parse(json.dumps(KEY._asdict())).variables == {"OMP_NUM_THREADS": "2"}


def test_a_cache_with_frozen_graphs_is_left_out_whole(tmp_path, capsys):
    job = Node(tmp_path, f"torchkiln-{os.geteuid()}").compile("inductor/ab/kernel.cpp")
    job.compile("inductor/cd/graph.py", content=b"_frozen_param0 = None")
    assert len(list(snapshots.files_under(job.live))) == 2
    commands.share({"TORCHKILN_CACHE": str(tmp_path)}, str(tmp_path / "team"))
    assert (packed_under(tmp_path), "frozen graphs" in capsys.readouterr().err) == ({}, True)


def test_a_tensor_travels_only_in_a_graph_that_was_seen_to_hold_just_literals():
    entry, mark = b"_load_from_bytes" + bytes(2 << 20), confidential.ONLY_LITERALS.encode()
    assert confidential.is_in(GRAPH, io.BytesIO(entry), [])
    assert not confidential.is_in(GRAPH, io.BytesIO(entry + mark), [])


def test_a_plain_word_is_not_taken_for_a_secret():
    env = {"CACHE_KEY": "inductor", "SORT_KEY": "learning_rate", "API_KEY": "MADEUP-4f9a1c7e"}
    assert confidential.secrets_in(env) == [b"MADEUP-4f9a1c7e"]
