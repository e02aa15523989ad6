"""The small jobs that torchkiln itself compiles stay apart from the user's and the team's code."""

import os
from unittest import mock

import pytest

from torchkiln_core.cache.shared import OFFER_TO, READ_FROM
from torchkiln_core.certify import post_mortem
from torchkiln_core.certify.context import Run
from torchkiln_core.diagnose.doctor.subject import Subject
from torchkiln_core.startup.repairs import REPAIRS
from torchkiln_core.util import switches


@pytest.fixture(autouse=True)
def in_a_team(monkeypatch):
    for name in (READ_FROM, OFFER_TO):
        monkeypatch.setenv(name, "/team")


def test_a_check_of_the_suite_uses_no_shared_cache(tmp_path):
    env = Run({}, tmp_path, 1).environment(tmp_path)
    assert not env[READ_FROM] and not env[OFFER_TO]


def test_the_doctor_uses_no_shared_cache(tmp_path):
    env = Subject("python", os.environ, str(tmp_path), 1, env=dict(os.environ)).isolated()
    assert not env[READ_FROM] and not env[OFFER_TO]


def test_the_trial_after_a_crash_is_neither_shared_nor_recorded():
    with mock.patch.object(post_mortem.process, "run") as run:
        post_mortem._works(["-c", "pass"], os.environ)
    skipped = switches.skipped(run.call_args.args[1]["TORCHKILN_SKIP"])
    assert {"shared-cache", "saving"} <= skipped <= {repair.name for repair in REPAIRS}
