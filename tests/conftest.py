"""The seed of the property-based tests, and how pytest-xdist shares the tests among its workers."""

from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=100, database=None
)
settings.load_profile("seeded")

TESTS = Path(__file__).parent
# Each worker makes its own fixtures. These take too long for that, or have a fixed name in the
# engine, so all the tests that use one of them go to the same worker.
MADE_ONCE = ("sif", "cluster", "stage_of", "bake", "project")


def _group(item):
    if "real_torch" in item.fixturenames:  # a file's tests share a preloaded torch, or warm caches
        return item.path.stem
    return next((name for name in MADE_ONCE if name in item.fixturenames), None)


def _turn(item):
    """The image is built while the other tiers run, and the small unit tests fill their gaps.

    In each tier the long tests start first, so that none of them is left to run alone at the end.
    """
    is_short = item.get_closest_marker("long") is None
    if "sif" in item.fixturenames:
        return 0, is_short
    if "real_torch" in item.fixturenames:
        return 1, is_short
    if item.path.is_relative_to(TESTS / "containers"):
        return 3, is_short
    return 2, is_short


@pytest.hookimpl(tryfirst=True)  # pytest-xdist reads the groups in the same hook
def pytest_collection_modifyitems(config, items):
    if not hasattr(config, "workerinput"):
        return
    for item in items:
        if group := _group(item):
            item.add_marker(pytest.mark.xdist_group(group))
    items.sort(key=_turn)
