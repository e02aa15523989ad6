"""What a job says once it has compiled."""

import pytest

from torchkiln_core.cache.autosave import Autosave
from torchkiln_core.cache.job_record import Graph, JobRecord


@pytest.mark.parametrize("rank", ["0", "1"])
@pytest.mark.parametrize("variable", ["LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID"])
def test_only_a_nodes_first_rank_says_that_the_job_was_cold(
    tmp_path, monkeypatch, capfd, variable, rank
):
    live = tmp_path / "v1-image-cpu"
    monkeypatch.setenv(variable, rank)
    record = JobRecord(str(live), [], graphs=[Graph("0/0", 0, status="uncached", seconds=60)])
    Autosave(live, record=record, was_warm=True).save()
    assert capfd.readouterr().err.count("`torchkiln why`") == (rank == "0")
