import json

import jsonschema
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT

from torchkiln.matrix import load_matrix
from torchkiln_core.util.errors import KilnError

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
        ("    torch: 2.11.0\n", "", r"m.yaml:3: variants.mine.torch is missing"),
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


def test_an_error_in_a_merged_key_names_the_line_that_gives_it(load):
    shared = GOOD.replace("    debian: bookworm\n    gcc: 12\n", "    <<: [*debian, *gcc]\n")
    anchors = "x-1: &debian {debian: bookworm}\nx-2: &gcc {gcc: 14, debian: other}\n"
    with pytest.raises(KilnError, match=r"m.yaml:2: mine: Debian bookworm has no gcc 14"):
        load(anchors + shared)
    with pytest.raises(KilnError, match=r"m.yaml:14: not valid YAML: expected a mapping"):
        load(GOOD + "  other:\n    <<: word\n")


def test_alias_bombs_and_huge_files_are_refused(load):
    levels = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 12)]
    merges = [f"a{n}: &a{n} {{<<: [{', '.join([f'*a{n - 1}'] * 9)}]}}" for n in range(1, 12)]
    bombs = "\n".join(["a0: &a0 x", *levels]), "\n".join(["a0: &a0 {x: y}", *merges])
    for text in (*bombs, "a: &a [*a]", "a: &a {<<: *a}"):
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


def test_a_top_level_key_may_hold_an_anchor_and_no_other_may_stand_there(load):
    shared = GOOD.replace("    debian: bookworm\n    gcc: 12\n", "    <<: *base\n")
    assert (
        load("base: &base {debian: bookworm, gcc: 11}\n" + shared).variant("mine").stack.gcc == "11"
    )
    with pytest.raises(KilnError, match=r"m.yaml:1: unknown key 'base'"):
        load("base: {gcc: 11}\n" + GOOD)


CU126 = {"13.0\n": "12.6\n", "2.11.0": "2.7.1", "3.6.0": "3.3.1", "0.26.0": "0.22.1"}
CU126 |= {"wheels, version: 13.0.2": "conda-forge, version: 12.6.85"}
CU118 = {
    **CU126,
    "13.0\n": "11.8\n    torch_from: https://mirror.example/cu118\n",
    "gcc: 12": "gcc: 11",
}
CU118 |= {"wheels, version: 13.0.2": "debian, version: 11.8.89"}


def edited(changes):
    text = GOOD
    for old, new in changes.items():
        assert old in text
        text = text.replace(old, new)
    return text


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"3.6.0": "3.5.1"}, r":7: mine: torch 2.11.0 does not work with Triton 3.5.1\nUse 3.6"),
        ({"0.26.0": "0.25.0"}, r":8: .*torchvision 0.25.0\nUse torchvision 0.26"),
        ({"python: 3.10": "python: 3.9"}, r":5: .*on Python 3.9\nUse 3.10 to 3.14"),
        ({"cuda: 13.0": "cuda: 12.8"}, r":4: mine: PyPI's torch 2.11.0 is built for CUDA 13.0"),
        ({"cuda: 13.0": "cuda: 11.8"}, r":4: .*not built for CUDA 11\nUse CUDA 12 or 13"),
        ({"2.11.0": "1.13.1"}, r":6: .*too old"),
        ({"13.0.2": "13.2.2"}, r":9: mine: nvcc 13.2.2 is not of torch's CUDA 13.0"),
        ({"wheels": "debian"}, r":9: .*debian has no nvcc 13.0.*\nUse source: wheels or conda"),
        ({"gcc: 12": "gcc: 14"}, r":11: mine: Debian bookworm has no gcc 14\nUse gcc 11 or 12"),
        ({"sm_80": "sm_70"}, r":12: mine: CUDA 13.0 does not build for sm_70"),
        ({"sm_80": "sm_60"}, r":12: .*needs sm_70 or later"),
        ({"sm_80": "sm_90"}, r":12: mine: sm_90 is given twice"),
        ({**CU126, "bookworm": "trixie"}, r":10: .*glibc 2.41 breaks CUDA 12.6's headers"),
        ({**CU126, "sm_90": "sm_120"}, r":12: .*does not build for sm_120"),
        ({**CU118, "gcc: 12": "gcc: 12"}, r":12: .*nvcc 11.8 refuses a gcc after 11\nUse gcc 11"),
        ({**CU118, "/cu118": "/cu126"}, r":5: .*this index is for CUDA 12.6, not 11.8"),
    ],
)
def test_parts_that_do_not_go_together_are_refused_with_line_and_fix(load, changes, message):
    with pytest.raises(KilnError, match=message):
        load(edited(changes))


@pytest.mark.parametrize("changes", [CU126, CU118, {"2.11.0": "2.99.0", "3.6.0": "9.0.0"}])
def test_other_stacks_and_releases_newer_than_the_rules_load(load, changes):
    assert load(edited(changes)).variant("mine").stack.torch == changes["2.11.0"]


def test_an_indexs_password_is_not_listed(load):
    variant = load(edited(CU118).replace("https://", "https://me:secret@")).variant("mine")
    assert "secret" not in json.dumps(variant.describe())


def test_the_editors_schema_takes_the_matrix_and_finds_typos():
    schema = json.loads((ROOT / "matrix.schema.json").read_text())
    jsonschema.validate(yaml.safe_load((ROOT / "matrix.yaml").read_text()), schema)
    for old, new in {"triton:": "trition:", "sm_80": "80", "mine:": "My/Own:"}.items():
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(yaml.safe_load(GOOD.replace(old, new)), schema)
