"""When a running job saves what it has compiled."""

from hypothesis import given
from hypothesis import strategies as st

from torchkiln_core.cache.debounce import AGAIN_AFTER, LOOK_EVERY, QUIET_AFTER, Quiet


@given(st.sets(st.integers(1, 40)))
def test_it_saves_soon_after_the_last_change_once_more_later_and_never_while_busy(changes):
    quiet, looks = Quiet(0), range(200)
    saves = [n for n in looks if quiet.is_due(sum(c <= n for c in changes), n * LOOK_EVERY)]
    assert not any(0 <= (save - c) * LOOK_EVERY < QUIET_AFTER for save in saves for c in changes)
    last = max(changes, default=0)
    delays = [(save - last) * LOOK_EVERY for save in saves if save > last]
    assert delays == ([QUIET_AFTER, AGAIN_AFTER] if changes else [])
