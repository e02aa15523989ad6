"""However a job ends, the next node starts warm. And `why` says what it still had to compile."""

from pathlib import Path

import pytest

# A matrix product needs no generated kernel, so it compiles in a second.
JOB = """
import glob, multiprocessing, os, signal, sys, time

def work():
    import torch
    torch.compile(lambda x: x @ x)(torch.ones(4, 4))
    print(torch._dynamo.utils.counters["inductor"]["fxgraph_cache_miss"], flush=True)

def until_saved():
    pattern = os.environ["TORCHKILN_CACHE"] + "/*/snapshots/*/*.zip"
    while not any(b"inductor/aotautograd/" in open(p, "rb").read() for p in glob.glob(pattern)):
        time.sleep(0.1)

if __name__ == "__main__":
    {}
"""
ENDINGS = {
    "killed": "work(); until_saved(); os.kill(os.getpid(), signal.SIGKILL)",
    "its own handler": "signal.signal(15, lambda *_: os._exit(0)); work(); until_saved(); "
    "os.kill(os.getpid(), 15); time.sleep(999)",
    "only a pool compiled": "with multiprocessing.get_context('spawn').Pool(1) as p: p.apply(work)",
}


@pytest.fixture
def no_cache_volume(real_torch):
    """Each job then compiles in its own scratch folder, as on a new node."""
    aside = (real_torch.root / "cache").rename(real_torch.root / "aside")
    yield
    aside.rename(real_torch.root / "cache")


@pytest.mark.usefixtures("no_cache_volume")
@pytest.mark.parametrize(
    "ending",
    ["killed", *(pytest.param(e, marks=pytest.mark.full(part="team")) for e in list(ENDINGS)[1:])],
)
def test_a_snapshot_is_left(real_torch, tmp_path, ending):
    def graphs_compiled(last_line, node):
        (tmp_path / node).mkdir()
        (script := tmp_path / "job.py").write_text(JOB.format(last_line))
        env = {"TORCHKILN_CACHE": tmp_path / "nfs", "TORCHKILN_SNAPSHOTS": "on"}
        env["SLURM_TMPDIR"] = tmp_path / node
        done = real_torch.run(script, env=env, status=None, timeout=120)
        assert done.status == (-9 if "SIGKILL" in last_line else 0), done.stderr
        assert any((tmp_path / node).glob("*/*/inductor/aotautograd/*"))
        return int(done.stdout)

    assert graphs_compiled(ENDINGS[ending], "first") == 1
    assert graphs_compiled("work()", "second") == 0


@pytest.mark.full(part="team")
@pytest.mark.usefixtures("no_cache_volume")
def test_a_relative_folder_to_share_to_is_the_one_at_the_start(real_torch, tmp_path):
    for name in ("team", "node", "elsewhere"):
        (tmp_path / name).mkdir(0o755)
    moves = f"{ENDINGS['only a pool compiled']}\n    os.chdir('elsewhere')"
    (script := tmp_path / "job.py").write_text(JOB.format(moves))
    env = {"TORCHKILN_SHARE_TO": "team", "SLURM_TMPDIR": tmp_path / "node"}
    real_torch.run(script, env=env, cwd=tmp_path, timeout=120)
    assert any(tmp_path.glob("team/*/*/*.zip"))
    assert not any((tmp_path / "elsewhere").iterdir())


@pytest.mark.full(part="team")
def test_why_names_a_batch_size_and_the_threads(real_torch):
    said = real_torch.run(Path(__file__).with_name("scripts") / "changes.py", "batch", "threads")
    assert said.stdout.count("passed") == 2
