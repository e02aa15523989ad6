"""The lists of blocks that a job reads, and when they are used."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from torchkiln_core.image import block_lists, read_blocks
from torchkiln_core.startup.repairs.read_ahead import is_slow_to_read


@given(st.dictionaries(st.sampled_from(["/opt/a b", "/usr/c"]), st.sets(st.integers(0, 99))))
def test_the_reader_reads_each_listed_block_once(blocks):
    pieces = read_blocks.pieces(block_lists.text_of(blocks))
    read = [(path, first + n) for path, first, count in pieces for n in range(count)]
    assert sorted(read) == sorted((path, n) for path in blocks for n in blocks[path])
    assert {path for path, *_ in pieces} == set(blocks)


@given(st.sampled_from(["/home/a", "/opt/../dev/zero", "a", ""]), st.text("019-\t ²", max_size=12))
def test_another_users_list_leads_nowhere_outside_the_image(path, ranges):
    assert read_blocks.pieces(f"{path}\t{ranges}") == []
    assert all(
        count <= read_blocks.MOST_BLOCKS for *_, count in read_blocks.pieces(f"/opt/a\t{ranges}")
    )


@pytest.mark.parametrize(
    ("image", "block_size", "is_slow"),
    [
        ("/a.sif", 1024, True),
        ("/renamed", 131072, True),
        ("/sandbox", 4096, False),
        ("", 4096, False),
    ],
)
def test_only_a_packed_or_remote_image_is_read_ahead(image, block_size, is_slow):
    assert is_slow_to_read({"APPTAINER_CONTAINER": image}, block_size) == is_slow


def test_a_job_that_has_read_more_of_the_same_library_keeps_a_new_list(tmp_path, monkeypatch):
    def kept_after_reading(blocks):
        monkeypatch.setattr(block_lists, "_of_libraries", lambda: {"/opt/cudnn.so": range(blocks)})
        block_lists.record(tmp_path)
        return [path.read_text() for path in block_lists.lists_in(tmp_path)]

    monkeypatch.setattr(block_lists, "of_modules", lambda: {"/opt/a.pyc": range(1)})
    assert len(kept_after_reading(10)) == len(kept_after_reading(12)) == 1
    assert "/opt/a.pyc\t0-0\n/opt/cudnn.so\t0-899\n" in kept_after_reading(900)
