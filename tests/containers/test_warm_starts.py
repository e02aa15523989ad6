"""Snapshots and baking."""

import json
import subprocess

import pytest
from support import ROOT, torchkiln

from torchkiln import engines
from torchkiln.engines import Bind, Launch
from torchkiln_core.image import layout

BENCHMARKS = Bind(ROOT / "benchmarks", "/benchmarks")
JOB = ["python", "/benchmarks/job.py", "linear"]


def figures(outcome):
    assert outcome.status == 0, outcome.stderr
    return json.loads(outcome.stdout.splitlines()[-1])


@pytest.mark.full(part="team")
def test_the_benchmark_of_four_ranks_reports_the_figures_of_one(shell):
    last = figures(shell("python /benchmarks/job.py ranks", binds=[BENCHMARKS]))
    assert last["autograd_cache"] and last["peak_mb"] > 0


@pytest.mark.full(part="team")
def test_a_new_node_starts_warm_from_a_snapshot_and_writes_nothing(shell, tmp_path):
    def job(scratch, **env):
        env |= {"TORCHKILN_CACHE": "/nfs", "TORCHKILN_SNAPSHOTS": "on", "SLURM_TMPDIR": scratch}
        binds = [BENCHMARKS, Bind(tmp_path, "/nfs", writable=True)]
        mounts = {"/cache": "ro", scratch: "exec"}
        return figures(shell(" ".join(JOB), env=env, binds=binds, tmpfs=mounts))

    cold = job("/job1")
    files = sorted(path for path in tmp_path.rglob("*") if path.is_file())
    assert {path.suffix for path in files} == {
        ".json",
        ".zip",
        "",
    }  # a record, snapshots, the index
    warm = job("/job2", CXX="/usr/bin/g++")
    assert (cold["graphs_compiled"], warm["graphs_compiled"]) == (1, 0)
    assert warm["result"] == cold["result"]
    assert sorted(path for path in tmp_path.rglob("*") if path.is_file()) == files
    by_hand = "torchkiln cache restore /nfs; torchkiln cache save /nfs; torchkiln cache save /other"
    said = shell(by_hand, binds=[Bind(tmp_path, "/nfs")]).stdout.splitlines()
    assert [line.split()[0] for line in said] == ["restored", "nothing", "saved"]


@pytest.fixture
def bake(oci, tmp_path):
    def bake(target, *flags, command=JOB):
        bind = f"--bind={BENCHMARKS.source}:/benchmarks"
        return torchkiln("bake", target, bind, *flags, "--", *command, cwd=tmp_path)

    yield bake
    subprocess.run([oci.program, "rmi", "torchkiln:cu130-baked"], capture_output=True)


@pytest.mark.full(part="team")
def test_a_baked_image_starts_warm_read_only_as_any_uid(image, bake, shell, tmp_path):
    done = bake("cu130")
    assert (done.returncode, done.stdout) == (0, "torchkiln:cu130-baked\n"), done.stderr
    options = {"image": "torchkiln:cu130-baked", "user": 54321, "read_only": True}
    assert figures(shell(" ".join(JOB), binds=[BENCHMARKS], **options))["graphs_compiled"] == 0
    shell("torchkiln verify", image="torchkiln:cu130-baked")
    # Another CPU type, as far as the cache can tell.
    cpuinfo = tmp_path / "cpuinfo"
    cpuinfo.write_text(shell("sed 's/^model\t.*/model : 1/' /proc/cpuinfo").stdout)
    other = shell(" ".join(JOB), binds=[BENCHMARKS, Bind(cpuinfo, "/proc/cpuinfo")], **options)
    assert figures(other)["graphs_compiled"] == 1


@pytest.mark.full(part="apptainer")
def test_a_sif_is_baked_without_docker(sif, bake, big_files):
    done = bake(sif, "--out", out := big_files / "baked.sif")
    assert done.returncode == 0, done.stderr
    line = f"torchkiln verify && {' '.join(JOB)}"
    launch = Launch(str(out), ["sh", "-c", line], binds=[BENCHMARKS], small_tmp=True)
    assert figures(engines.run(engines.find_apptainer(), launch))["graphs_compiled"] == 0
    out.unlink()


def test_a_baked_sif_holds_what_the_warm_up_left_and_matches_its_manifest(
    image, small_image, derive, bake, tmp_path
):
    """Repacking the real SIF takes minutes. This one has no torch, so a shell fills its cache."""
    stack = f"COPY --from={image} {layout.STACK} {layout.STACK}"  # a cache is named after it
    small = derive(stack, "RUN torchkiln seal", base=small_image)
    sif, out = tmp_path / "small.sif", tmp_path / "baked.sif"
    assert torchkiln("sif", small, "--out", sif).returncode == 0
    live = 'torchkiln cache info --json | grep -o \'"live": "[^"]*\' | cut -d\'"\' -f4'
    warm_up = f'install -D /etc/debian_version "$({live})/inductor/ab/kernel.py"'
    done = bake(sif, "--out", out, command=["sh", "-c", warm_up])
    assert done.returncode == 0, done.stderr
    line = f"torchkiln verify && python -m zipfile --list {layout.BAKED_SNAPSHOTS}/*/*.zip"
    outcome = engines.run(engines.find_apptainer(), Launch(str(out), ["sh", "-c", line]))
    assert (outcome.status, "inductor/ab/kernel.py" in outcome.stdout) == (0, True), outcome
    for each in (sif, out):
        each.unlink()


def test_a_warm_up_that_fails_or_compiles_nothing_bakes_nothing(oci, image, bake):
    for command, says in ((["false"], "exited with 1"), (["true"], "compiled nothing")):
        done = bake("cu130", command=command)
        assert (done.returncode, says in done.stderr) == (1, True), done.stderr
    assert not oci.inspect("torchkiln:cu130-baked")
