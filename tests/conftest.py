"""The seed of the property-based tests, and how pytest-xdist shares the tests among its workers."""

from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=100, database=None
)
settings.load_profile("seeded")

# Each worker makes its own fixtures. These take too long for that, or have a fixed name in the
# engine, so all the tests that use one of them go to the same worker.
MADE_ONCE = ("sif", "real_torch", "cluster", "old_triton", "bake", "project")


def _turn(item):
    """One worker builds the image and the SIF, while the others run what needs neither."""
    if "sif" in item.fixturenames:
        return 0
    if "real_torch" in item.fixturenames:
        return 1
    if not item.path.is_relative_to(Path(__file__).with_name("containers")):
        return 2
    return 3 if item.get_closest_marker("long") else 4


@pytest.hookimpl(tryfirst=True)  # pytest-xdist reads the groups in the same hook
def pytest_collection_modifyitems(config, items):
    if not hasattr(config, "workerinput"):
        return
    for item in items:
        if group := next((name for name in MADE_ONCE if name in item.fixturenames), None):
            item.add_marker(pytest.mark.xdist_group(group))
    items.sort(key=_turn)
