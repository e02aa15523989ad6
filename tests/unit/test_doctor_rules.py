import json
import os
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import torchkiln_in_process

from torchkiln_core.diagnose.doctor.checks.folders import Use, finding_for
from torchkiln_core.diagnose.doctor.finding import Edit
from torchkiln_core.diagnose.doctor.redact import redact
from torchkiln_core.host.folders import MB, Folder
from torchkiln_core.util.errors import Problem

texts = st.text("ab /:$`'\"\\\n;*é", max_size=8)
edits = st.builds(
    Edit, st.sampled_from(["set", "unset", "prepend", "append", "remove"]), st.just("A"), texts
)


@given(st.none() | texts, st.lists(edits, min_size=1, max_size=4))
def test_the_printed_lines_do_in_a_shell_what_the_doctor_tried(start, changes):
    env = {} if start is None else {"A": start}
    before = dict(env)
    changes = [edit._replace(value="") if edit.action == "unset" else edit for edit in changes]
    script = "\n".join([*(edit.apply(env) for edit in changes), 'printf %s "${A-unset}"'])
    printed = subprocess.check_output(["/bin/sh", "-c", script], env=before)
    assert printed.decode() == env.get("A", "unset")


@given(
    problem=st.sampled_from(
        [
            "missing",
            "denied",
            "read-only",
            "full",
            "noexec",
            "unresponsive",
            "locks",
            "sockets",
            "spelling",
        ]
    ),
    variable=st.sampled_from(["HOME", "TMPDIR", "TRITON_CACHE_DIR", "TORCH_EXTENSIONS_DIR"]),
    closed=st.booleans(),
)
def test_whatever_is_wrong_with_a_folder_is_reported_with_a_cause(problem, variable, closed):
    folder = Folder("/x", Problem(problem, "is unfit"), 0, "")
    finding = finding_for(Use("it", variable, "/x"), folder, in_closed_home=closed)
    assert finding.cause
    assert "/x" in finding.evidence


@pytest.mark.parametrize(
    ("variable", "folder", "closed", "kind"),
    [
        ("TRITON_CACHE_DIR", (None, 900 * MB, "ext4"), False, None),
        ("TRITON_CACHE_DIR", (None, 900 * MB, "lustre"), False, "shared-fs-cache-race"),
        ("TRITON_CACHE_DIR", (None, MB, "ext4"), False, "quota-full"),
        ("TRITON_CACHE_DIR", (Problem("full", "in any words"), 0, ""), True, "quota-full"),
        (
            "TRITON_CACHE_DIR",
            (Problem("denied", "in any words"), 0, ""),
            True,
            "home-unwritable",
        ),
        ("TMPDIR", (None, 64 * MB, "tmpfs"), False, "apptainer-64mb-tmpfs"),
    ],
)
def test_folders(variable, folder, closed, kind):
    use = Use("it", variable, "/x", room=(256 if variable == "TMPDIR" else 16) * MB)
    assert (finding_for(use, Folder("/x", *folder), in_closed_home=closed) or [None])[0] == kind


@given(
    name=st.from_regex(r"[qxz]{3,8}[0-9]{0,2}", fullmatch=True),
    form=st.sampled_from(
        [
            *("/home/{}", "/scratch/lab/{}/env/bin/gcc", "/tmp/torchinductor_{}", "/{}"),
            *("/u/{}/.triton/dump", "https://{}:pw@host/x", "user {} has", "/usr/people/{}/x"),
        ]
    ),
)
def test_the_short_form_holds_no_name_and_no_token(name, form):
    line = f"CC={form.format(name)} with s3cr3t-value and hf_abcdefghijkl"
    short = redact(line, {"MY_TOKEN": "s3cr3t-value", "USER": name}, None)
    assert not any(word in short for word in (name, "s3cr3t", "hf_abc"))


def test_the_short_form_drops_other_users_names_and_keeps_what_helps():
    line = "/gpfs/bob/gcc-8/bin/gcc: /usr/include/stdlib.h, /home/carol"
    assert redact(line, {}, None) == ".../bin/gcc: /usr/include/stdlib.h, ..."


def test_a_python_without_torch_and_one_that_is_none(tmp_path):
    done = torchkiln_in_process("doctor", "--python", sys.executable, "--json")
    assert (done.returncode, json.loads(done.stdout)["findings"][0]["id"]) == (1, "torch-missing")
    for bad in (tmp_path, "/bin/false", "/bin/true"):
        done = torchkiln_in_process("doctor", "--python", bad)
        assert (done.returncode, "is not a Python" in done.stderr) == (2, True)


def test_the_single_file_needs_only_the_standard_library(tmp_path):
    assert torchkiln_in_process("zipapp", "--out", tmp_path / "k.pyz").returncode == 0
    command = [sys.executable, "-IS", tmp_path / "k.pyz", "doctor", "--python", sys.executable]
    done = subprocess.run(
        [*command, "--exports"], env=os.environ | {"PYTHONHOME": "/gone"}, capture_output=True
    )
    assert b"# host-pythonpath-leaks-in\nunset PYTHONHOME\n" in done.stdout, done.stderr
