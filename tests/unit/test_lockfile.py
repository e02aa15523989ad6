import re
import shutil
from dataclasses import replace

import pytest

from torchkiln.build.lockfile import locks_of, pins_of
from torchkiln.matrix import load_matrix
from torchkiln.util import paths
from torchkiln_core.util.errors import KilnError

VARIANTS = load_matrix(paths.MATRIX).variants


def changed(name="cu130", **keys):
    variant = VARIANTS[name]
    return replace(variant, stack=variant.stack.model_copy(update=keys))


@pytest.mark.parametrize("name", VARIANTS)
def test_committed_locks_are_current_hashed_and_free_of_urls(name):
    locks = locks_of(VARIANTS[name])
    assert {lock.path for lock in locks} == set(VARIANTS[name].recipe.glob("*.lock"))
    for lock in locks:
        packages = lock.read().replace("\\\n", "").splitlines()
        assert packages
        assert all(re.search(r"sha256:[0-9a-f]{64}", package) for package in packages)
        assert "://" not in lock.read()
    stack, pins = VARIANTS[name].stack, "".join(lock.read() for lock in locks)
    assert re.search(rf"(torch==|/pytorch-){stack.torch}\b", pins)
    assert f"triton=={stack.triton}" in pins


@pytest.mark.parametrize("keys", [{"torch": "2.12.0"}, {"torch_from": "https://a.example"}])
def test_a_lock_is_stale_once_the_matrix_changes(keys):
    with pytest.raises(KilnError, match=r"stale.*\nRun `torchkiln lock cu130`"):
        locks_of(changed(**keys))[0].read()


def test_a_lock_holds_for_every_mirror_of_an_index():
    one, other = (locks_of(changed(torch_from=f"https://{h}.example"))[0] for h in "ab")
    assert one.inputs == other.inputs


def test_a_missing_lock_and_a_later_format_are_named(tmp_path):
    lock = locks_of(replace(VARIANTS["cu130"], recipe=tmp_path))[0]
    with pytest.raises(KilnError, match="is missing"):
        lock.read()
    lock.write("a==1\n")
    assert lock.read() == "a==1\n"
    lock.path.write_text(lock.path.read_text().replace("format: 1", "format: 2"))
    for action in (lock.read, lock.previous):
        with pytest.raises(KilnError, match="Upgrade torchkiln"):
            action()


def test_a_recipe_without_the_lock_of_headers_builds_without_them(tmp_path):
    recipe = shutil.copytree(VARIANTS["cu130"].recipe, tmp_path / "cu130")
    (recipe / "headers.lock").unlink()
    pins = pins_of(replace(VARIANTS["cu130"], recipe=recipe))
    assert pins.keys() == pins_of(VARIANTS["cu130"]).keys() - {"headers"}
