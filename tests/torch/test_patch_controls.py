"""Each patch passes its controls, and is missed when it alone is skipped."""

import os
import signal
import subprocess
import threading
from pathlib import Path

import pytest

from torchkiln_core.patches.catalog import PATCHES
from torchkiln_core.util import process

pytestmark = pytest.mark.long

SCRIPT = Path(__file__).with_name("scripts") / "patch_controls.py"
TIME_LIMIT = 600
# Some controls delete the cache, and the patches are right to say so.
EXPECTED_NOTICES = ("files of the cache were deleted", "the cache was emptied again")
EXPECTED_NOTICES += ("was miscompiled",)


@pytest.fixture(scope="module")
def run_controls(real_torch):
    """One process serves all the cases, so that torch is imported once."""
    with process.started(
        [real_torch.python(), SCRIPT, "--stdin"],
        env=real_torch.env(),
        cwd=real_torch.root / "home",
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as server:

        def run_controls(patch):
            lines = []
            timer = threading.Timer(TIME_LIMIT, os.killpg, [server.pid, signal.SIGKILL])
            timer.start()
            try:
                print(patch, file=server.stdin, flush=True)
                for line in server.stdout:
                    print(line, end="")
                    if line == f"done with {patch}\n":
                        return lines
                    lines.append(line)
            finally:
                timer.cancel()
            pytest.fail(f"{SCRIPT.name} ended, or was killed after {TIME_LIMIT} s")

        yield run_controls
        server.communicate(timeout=TIME_LIMIT)


@pytest.mark.parametrize("patch", PATCHES)
def test_the_patch_passes_its_controls_and_is_missed_when_skipped(run_controls, patch):
    lines = run_controls(patch)
    assert [line for line in lines if line.startswith("FAILED")] == []
    if lines and all(line.startswith("skipped ") for line in lines):
        pytest.skip("its controls need a GPU")
    assert any(line.startswith(f"passed {patch} (") for line in lines)
    notices = [line for line in lines if line.startswith("torchkiln: ")]
    assert [line for line in notices if not any(text in line for text in EXPECTED_NOTICES)] == []
