"""When a running job saves what it has compiled."""

import subprocess
import sys

from hypothesis import given
from hypothesis import strategies as st

from torchkiln_core.cache.debounce import AGAIN_AFTER, QUIET_AFTER, times_to_act


@given(st.integers(1, 100), st.integers(0, 200))
def test_it_acts_soon_after_the_last_change_and_once_more_later(change, acted_at):
    delays = [due - change for due in times_to_act(change, acted_at, [QUIET_AFTER, AGAIN_AFTER])]
    assert delays == [each for each in (QUIET_AFTER, AGAIN_AFTER) if change + each > acted_at]


JOB = """
import os, threading, warnings
from torchkiln_core.cache import debounce
acted, debounce.QUIET_AFTER = threading.Semaphore(0), 0.01
saver = debounce.Debounce(acted.release)
saver.changed()
assert acted.acquire(timeout=60)
assert threading.enumerate() == [threading.main_thread()]

saver.delays = [999]
saver.changed()
if not os.fork():
    os._exit(0)
assert acted.acquire(timeout=0), "a fork makes it act at once"
assert len(os.listdir("/proc/self/task")) == 1, "Python would warn of the fork"
"""


def test_its_thread_is_not_among_the_jobs_and_is_gone_at_a_fork():
    subprocess.run([sys.executable, "-c", JOB], check=True)
