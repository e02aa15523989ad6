"""The small jobs that torchkiln itself compiles stay apart from the user's and the team's code."""

import os

import pytest

from torchkiln_core.cache.shared import OFFER_TO, READ_FROM
from torchkiln_core.certify.context import Run
from torchkiln_core.diagnose.doctor.subject import Subject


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
