"""What a job keeps, and says, once it has compiled."""

import os
from unittest import mock

import pytest

from torchkiln_core.cache import autosave, snapshots
from torchkiln_core.cache.job_record import Graph, JobRecord
from torchkiln_core.cache.warm_start import WarmStart


@pytest.mark.parametrize("rank", ["0", "1"])
@pytest.mark.parametrize("variable", ["LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID"])
def test_only_a_nodes_first_rank_says_that_the_job_was_cold(tmp_path, monkeypatch, variable, rank):
    said, live = [], tmp_path / "v1-image-cpu"
    monkeypatch.setenv(variable, rank)
    monkeypatch.setattr(autosave, "tell", said.append)
    record = JobRecord(str(live), [], graphs=[Graph("0/0", 0, status="uncached", seconds=60)])
    autosave.Keeper(WarmStart.of(live, None), None, record, was_warm=True).keep()
    assert len(said) == (rank == "0")


def test_a_job_shares_only_its_own_work_and_lists_the_earlier_work_once(tmp_path):
    warm_start = WarmStart.of(tmp_path / "v1-image-cpu", str(tmp_path / "saved"))

    def write(name):
        (warm_start.live / name).parent.mkdir(parents=True, exist_ok=True)
        (warm_start.live / name).write_text("{}")

    write("graphs/earlier.json")
    warm_start.save()
    job = autosave.Keeper(warm_start, tmp_path / "team", None, was_warm=True)
    with mock.patch.object(
        WarmStart, "saved_before", autospec=True, side_effect=WarmStart.saved_before
    ) as listing:
        for name in ("graphs/earlier.json", "graphs/first.json", "graphs/second.json"):
            write(name)
            os.utime(warm_start.live / name, ns=(job.started, job.started))
            job.keep()
    shared = {name for name, _ in snapshots.contents(tmp_path.glob("team/*/*/*.zip"))}
    assert (shared, listing.call_count) == ({"graphs/first.json", "graphs/second.json"}, 1)
