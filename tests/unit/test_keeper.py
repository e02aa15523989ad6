"""What a job keeps, and says, once it has compiled."""

import pytest

from torchkiln_core.cache import keeper
from torchkiln_core.cache.job_record import Graph, JobRecord
from torchkiln_core.cache.warm_start import WarmStart


@pytest.mark.parametrize("rank", ["0", "1"])
@pytest.mark.parametrize("variable", ["LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID"])
def test_only_a_nodes_first_rank_says_that_the_job_was_cold(tmp_path, monkeypatch, variable, rank):
    said, live = [], tmp_path / "v1-image-cpu"
    monkeypatch.setenv(variable, rank)
    monkeypatch.setattr(keeper, "tell", said.append)
    record = JobRecord(str(live), [], graphs=[Graph("0/0", 0, status="uncached", seconds=60)])
    keeper.Keeper(WarmStart.of(live, None), None, record, was_warm=True).keep()
    assert len(said) == (rank == "0")
