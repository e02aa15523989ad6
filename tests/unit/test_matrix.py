import pytest
from hypothesis import given
from hypothesis import strategies as st

from torchkiln.matrix import load_matrix
from torchkiln_core.errors import KilnError

GOOD = """\
version: 1
variants:
  mine: &mine
    cuda: 13.0
    python: 3.10
    torch: 2.11.0
    triton: 3.6.0
    torchvision: 0.26.0
    nvcc: {source: wheels, version: 13.0.2}
    debian: bookworm
    gcc: 12
    architectures: [sm_80, sm_90]
"""


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    path = tmp_path_factory.mktemp("matrix") / "m.yaml"

    def load(text):
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_matrix(path)

    return load


@pytest.mark.parametrize(
    "text", [GOOD, GOOD.replace("\n", "\r\n"), "\ufeff" + GOOD, GOOD.encode("utf-16")]
)
def test_files_as_people_save_them(load, text):
    variant = load(text).variant("mine")
    assert (variant.stack.python, variant.stack.cuda) == ("3.10", "13.0")
    assert variant.tags == ("torchkiln:mine", "torchkiln:2.11.0-mine")


def test_a_merged_anchor_gives_way_to_the_variants_own_keys(load):
    other = load(GOOD + "  other:\n    python: 3.12\n    <<: *mine\n").variant("other")
    assert (other.stack.python, other.stack.torch) == ("3.12", "2.11.0")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("triton:", "trition:", r"m.yaml:7: unknown key 'trition'\nDid you mean 'triton'"),
        ("    gcc: 12\n", "", r"m.yaml:3: variants.mine.gcc is missing"),
        ("gcc: 12", "gcc: 12\n    gcc: 11", r"m.yaml:12: 'gcc' is given twice"),
        ("mine: &", "My/Own: &", r"m.yaml:3: 'My/Own' can't be an image's tag"),
        ("cuda: 13.0", "cuda: 13; rm", r"m.yaml:4: variants.mine.cuda can't be '13; rm'"),
        ("    cuda", "\tcuda", r"m.yaml:4: not valid YAML"),
        ("version: 1", "version: 2", r"m.yaml:1: version can't be '2'"),
    ],
)
def test_errors_give_file_line_and_cause(load, old, new, message):
    with pytest.raises(KilnError, match=message):
        load(GOOD.replace(old, new))


def test_alias_bombs_and_huge_files_are_refused(load):
    levels = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 12)]
    for text in ("\n".join(["a0: &a0 x", *levels]), "a: &a [*a]", "a: &a {<<: *a}"):
        with pytest.raises(KilnError, match="aliases expand too far"):
            load(text)
    with pytest.raises(KilnError, match="over 1 MB"):
        load(GOOD + "#" * (1 << 20))


@given(
    st.integers(0, len(GOOD)), st.integers(0, 30), st.text(" \n\t:-[]{}&*!?<'\"#a1.\0", max_size=8)
)
def test_any_edit_loads_or_gets_an_error_with_a_line(load, start, cut, inserted):
    try:
        assert load(GOOD[:start] + inserted + GOOD[start + cut :]).variants
    except KilnError as error:
        assert error.cause.split("m.yaml:")[1][0].isdigit()
        assert error.fix
