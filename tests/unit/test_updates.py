from hypothesis import given
from hypothesis import strategies as st

from torchkiln.build import updates
from torchkiln.build.updates import Change, Release, Updates
from torchkiln.matrix import load_matrix
from torchkiln.util import paths

VARIANTS = list(load_matrix(paths.MATRIX).variants.values())
HASH = "sha256:" + "0" * 64
FORMS = [
    "{0}=={1} \\\n    --hash=" + HASH + "\n",
    "{0}={1} " + HASH + "\n",
    "linux-64/{0}-{1}-h0_0.conda " + HASH + "\n",
]
PINS = st.dictionaries(st.sampled_from(["a", "lib-b", "g++", "c.d"]), st.sampled_from(["1", "2.0"]))


@given(st.sampled_from(FORMS), PINS, PINS)
def test_the_changes_are_just_the_packages_that_differ(form, old, new):
    texts = ("".join(form.format(*pin) for pin in pins.items()) for pins in (old, new))
    found = {change.package for change in updates.changes("v", "lock", *texts)}
    assert found == {name for name, _ in old.items() ^ new.items()}


def test_a_release_is_lacking_unless_a_variant_has_that_very_one():
    ours = [each.stack.torch for each in VARIANTS]
    assert updates.lacking(ours, VARIANTS) == []
    assert updates.lacking(["2.99.0", "2.11.9", "2.9.1"], VARIANTS) == [
        Release("2.9.1", None, is_newest=False),
        Release("2.11.9", "cu130", is_newest=False),
        Release("2.99.0", None, is_newest=True),
    ]


def test_a_change_that_variants_share_is_listed_once():
    changes = [Change(name, "system", "libc6", "1", "2") for name in ("cu128", "cu130")]
    assert updates.render(Updates([], changes)).endswith("(system): 1 -> 2, in cu128, cu130")
    assert updates.render(Updates([], [])) == "The locks are current."
