import re
from dataclasses import replace

import pytest

from torchkiln import paths
from torchkiln.build.lockfile import conda_lock, tools_lock, wheels_lock
from torchkiln.matrix import load_matrix
from torchkiln_core.errors import KilnError

VARIANTS = load_matrix(paths.MATRIX).variants


@pytest.mark.parametrize("kind", [wheels_lock, conda_lock, tools_lock])
@pytest.mark.parametrize("name", VARIANTS)
def test_committed_locks_are_current_hashed_and_free_of_urls(name, kind):
    pins = kind(VARIANTS[name]).read()
    packages = pins.replace("\\\n", "").splitlines()
    assert packages
    assert all(re.search(r"sha256:[0-9a-f]{64}", package) for package in packages)
    assert "://" not in pins


def test_a_lock_is_stale_once_the_matrix_changes():
    variant = VARIANTS["cu130"]
    changed = replace(variant, stack=variant.stack.model_copy(update={"torch": "2.12.0"}))
    with pytest.raises(KilnError, match=r"stale.*\nRun `torchkiln lock cu130`"):
        wheels_lock(changed).read()


def test_a_missing_lock_and_a_later_format_are_named(tmp_path):
    lock = wheels_lock(replace(VARIANTS["cu130"], recipe=tmp_path))
    with pytest.raises(KilnError, match="is missing"):
        lock.read()
    lock.write("a==1\n")
    assert lock.read() == "a==1\n"
    lock.path.write_text(lock.path.read_text().replace("format: 1", "format: 2"))
    with pytest.raises(KilnError, match="Upgrade torchkiln"):
        lock.read()
