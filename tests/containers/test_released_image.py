"""The first release's image under today's host tool, and its users' programs in today's image.

The contract tests that need no engine are in `tests/unit/contract`.
"""

import hashlib
import json
import os
import subprocess
import tempfile
import zipfile
from pathlib import Path

import contract
import jsonschema
import pytest
import services
from contract import RELEASED, STORED, fields, lost, recorded
from support import STAND_IN_FOR_TORCH, TORCHKILN, checks_of, read_certificate, torchkiln

from torchkiln.engines import Bind

SITE = "/opt/python/lib/python3.12/site-packages"
WORKLOAD = """
import torch
from torchkiln_core.bench.declare import Case, Failed, Setting, compiled


def refuse(model):
    raise Failed("the user's own function was called")


def build(setting):
    assert isinstance(setting, Setting)
    inputs = [[torch.randn(4, 32, device=setting.device)]]
    return Case(torch.nn.GELU(), inputs, {compile}, graphs=1)
"""


@pytest.fixture(scope="module")
def released_tool():
    """Runs the first release's host tool."""
    if not contract.has_release():
        pytest.skip(f"git does not have the first release's commit, {contract.COMMIT}")
    with tempfile.TemporaryDirectory(prefix="torchkiln-released-") as folder:
        source = contract.unpack_release(Path(folder)) / "src"

        def run(*arguments, env=None):
            env = os.environ | (env or {}) | {"PYTHONPATH": str(source)}
            command = [*TORCHKILN, *map(str, arguments)]
            done = subprocess.run(command, env=env, cwd=folder, capture_output=True, text=True)
            assert done.returncode == 0, done.stdout + done.stderr

        yield run


@pytest.fixture(scope="module")
def released_image(oci, released_tool):
    tag = "torchkiln-test:released"
    released_tool("build", "cu130", "--tag", tag)
    yield tag
    subprocess.run([oci.program, "rmi", tag], capture_output=True)


def cache_info(shell, **options):
    return json.loads(shell("torchkiln cache info --json", **options).stdout)


def exports(outcome):
    lines = [line for line in outcome.stdout.splitlines() if line.startswith("export ")]
    return dict(line.removeprefix("export ").split("=", 1) for line in lines)


# Today's host tool, and the released image.


@pytest.mark.full(part="released")
def test_the_released_image_is_certified_under_its_own_digest(released_image, certify, shell):
    certificate, checks = certify(released_image, only=["c-compiler", "gcc-too-old"])
    for name in ("content", "c-compiler", "gcc-too-old"):
        assert checks[name]["status"] == "passed", checks[name]
    manifest = shell("cat /opt/torchkiln/manifest.json", image=released_image).stdout
    digest = f"sha256:{hashlib.sha256(manifest.encode()).hexdigest()}"
    assert (certificate["content_digest"], certificate["variant"]) == (digest, "cu130")

    # A program that reads the first release's certificates can read this one.
    jsonschema.validate(certificate, json.loads((STORED / "certificate.schema.json").read_text()))
    old = json.loads((RELEASED / "cu126.json").read_text())
    old["checks"] = [each for each in old["checks"] if each["id"] in ("content", "c-compiler")]
    assert sorted(fields(old) - fields(certificate)) == []


@pytest.mark.full(part="released")
@pytest.mark.parametrize("check", ["miscompiles", "operators"])
def test_the_host_brings_the_checks_that_the_released_image_lacks(released_image, certify, check):
    certificate, checks = certify(released_image, only=[check])
    assert checks[check]["status"] == "passed", checks[check]
    if check == "operators":
        assert checks[check]["figures"]["operators"] > 0
    else:
        assert {each["status"] for each in certificate["miscompiles"]} - {"not-run"}


@pytest.mark.full(part="released")
def test_a_command_runs_in_the_released_image_with_the_hosts_cache(released_image, tmp_path):
    line = 'eval "$(torchkiln env)"; touch "$TRITON_CACHE_DIR/mark" here; exit 7'
    env = {"TORCHKILN_CACHE": str(tmp_path / "cache")}
    done = torchkiln("run", released_image, "--", "bash", "-ec", line, env=env, cwd=tmp_path)
    assert (done.returncode, (tmp_path / "here").exists()) == (7, True), done.stderr
    assert len(list(tmp_path.glob("cache/torchkiln-*/v1-cu130-*/triton/mark"))) == 1


@pytest.mark.full(part="released")
def test_what_either_release_publishes_the_other_verifies(
    oci, released_tool, derive, small_image, tmp_path
):
    other = derive("RUN touch /other && torchkiln seal", base=small_image)

    def todays_tool(*arguments):
        done = torchkiln(*arguments, cwd=tmp_path)
        assert done.returncode == 0, done.stdout + done.stderr

    with services.registry(tmp_path) as host:
        for image, publisher, checker in (
            (small_image, released_tool, todays_tool),
            (other, todays_tool, released_tool),
        ):
            digest = json.loads(torchkiln("verify", image, "--json").stdout)["digest"]
            certificate = json.loads((RELEASED / "cu130.json").read_text())
            certificate |= {"content_digest": digest, "engine": {"name": "fixture", "version": ""}}
            (tmp_path / "c.json").write_text(json.dumps(certificate))
            publisher("publish", image, f"{host}/kiln", "--certificate", tmp_path / "c.json")
            checker("verify", image, "--from", f"{host}/kiln", "--require-gpu")


@pytest.mark.skipif(os.geteuid() != 0, reason="slurmd needs root")
@pytest.mark.full(part="released")
@pytest.mark.parametrize("name", ["released", "released.sif"])
def test_a_fleet_that_the_released_tool_began_is_finished(
    released_tool, released_image, small_image, derive, big_files, tmp_path, name
):
    small = derive(
        f"RUN --mount=type=bind,from={released_image},source=/opt/python,target=/mnt"
        f" rm -r {SITE}/torchkiln_core && cp -a /mnt/bin/torchkiln /opt/python/bin"
        f" && cp -a {SITE.replace('/opt/python', '/mnt')}/torchkiln_core {SITE}"
        f' && echo "{STAND_IN_FOR_TORCH}" > {SITE}/torch.py'
        " && rm /opt/torchkiln/manifest.json && torchkiln seal PATH",
        base=small_image,
    )
    target, record = big_files / name, tmp_path / "fleet.json"
    released_tool("sif", small, "--out", target, *([] if target.suffix else ["--sandbox"]))
    words = ["certify", target, "--slurm", "--only=gpu", "--sbatch=--mem=1G", "--out", tmp_path]
    with (
        tempfile.TemporaryDirectory(prefix="slurm-") as folder,
        services.slurm(Path(folder)) as cluster,
    ):
        # Apptainer would hand the host's PYTHONPATH in, and with it perhaps another core.
        env = cluster | {"APPTAINERENV_PYTHONPATH": ""}
        released_tool(*words, "--nodelist=n1", env=env)
        before = json.loads(record.read_text())["nodes"]
        certificate = read_certificate(tmp_path / "nodes/n1")
        done = torchkiln(*words, "--partition=live", env=env)
    assert done.returncode == 0, done.stdout + done.stderr
    after = json.loads(record.read_text())["nodes"]
    assert (after["n1"]["status"], after["n2"]["status"]) == ("passed", "passed")
    assert after["n1"].items() >= before["n1"].items()  # Its job's number is among these.
    assert read_certificate(tmp_path / "nodes/n1") == certificate


# What the released image stored, in today's image.


def unpacked(name, folder):
    return (
        f"mkdir -pm 700 {folder}/torchkiln-$UID; tar -xof /stored/{name} -C {folder}/torchkiln-$UID"
    )


def adopted(store):
    """A store is named for one toolchain and CPU. This gives it the name of those at hand."""
    live = "torchkiln cache info --json | grep -o '\"live\": \"[^\"]*' | sed 's,.*/,,'"
    return (
        f'cd {store}/torchkiln-$UID/snapshots; name=$({live}); [ -d "$name" ] || mv * "$name"; cd /'
    )


def test_the_cache_commands_see_a_released_cache_and_snapshot(shell):
    line = f"{unpacked('cache.tar.gz', '/cache')}; {unpacked('snapshots.tar.gz', '/store')}"
    line += "; torchkiln cache verify >&2; torchkiln cache info --json"
    env = {"TORCHKILN_CACHE": "/store", "TORCHKILN_SNAPSHOTS": "on", "TORCHKILN_CACHE_SIZE": "3G"}
    info = json.loads(shell(line, env=env, binds=[Bind(STORED, "/stored")]).stdout)
    assert lost("cache-info-fields", fields(info)) == []
    assert [size > 0 for size in info["sizes"].values()] == [True]
    assert (info["snapshots"]["count"], info["cap"]) == (1, 3 << 30)
    assert info["folder"].startswith("/cache/")


def test_a_released_snapshot_is_restored_whole(shell, tmp_path):
    subprocess.run(["tar", "-xf", STORED / "snapshots.tar.gz", "-C", tmp_path], check=True)
    with zipfile.ZipFile(next(tmp_path.rglob("*.zip"))) as archive:
        sums = {f"{hashlib.sha256(archive.read(n)).hexdigest()}  {n}" for n in archive.namelist()}
    line = f"{unpacked('snapshots.tar.gz', '/store')}; {adopted('/store')}"
    line += "; torchkiln cache restore /store >&2; cd /cache/torchkiln-$UID/v1-*"
    line += "; find * -type f -exec sha256sum {} +"
    assert set(shell(line, binds=[Bind(STORED, "/stored")]).stdout.splitlines()) == sums


@pytest.fixture(scope="module")
def rebuilt_image(oci):
    """Today's build of the released matrix and locks, as a site with its own matrix makes it."""
    tag = "torchkiln-test:rebuilt"
    done = torchkiln("--matrix", STORED / "matrix.yaml", "build", "cu130", "--tag", tag)
    assert done.returncode == 0, done.stderr
    yield tag
    subprocess.run([oci.program, "rmi", tag], capture_output=True)


@pytest.mark.full(part="released")
def test_the_released_locks_build_the_same_packages(released_image, rebuilt_image, shell):
    line = "pip list --format=freeze"
    old, new = (shell(line, image=each).stdout.split() for each in (released_image, rebuilt_image))
    assert "torch==2.11.0" in old
    assert set(old) <= set(new)


@pytest.mark.full(part="released")
def test_the_same_stack_finds_its_released_cache(released_image, rebuilt_image, shell):
    old, new = (cache_info(shell, image=each)["live"] for each in (released_image, rebuilt_image))
    assert new == old


# Programs that were written against the release, in today's image.


def bench_own(shell, folder, function, status):
    (folder / "net.py").write_text(WORKLOAD.format(compile=function))
    line = "torchkiln bench --only c-compiler --workload /mine/net.py --json"
    return json.loads(shell(line, binds=[Bind(folder, "/mine")], status=status).stdout)


def test_the_suite_takes_a_users_case_and_verdict_and_bench_keeps_its_fields(shell, tmp_path):
    """This workload stops where compiling would begin, which saves most of the time."""
    report = bench_own(shell, tmp_path, "refuse", status=1)
    assert lost("bench-fields", fields(report)) == []
    assert checks_of(report)["own-net"]["detail"] == "the user's own function was called"


@pytest.mark.full(part="released")
def test_a_users_workload_file_passes(shell, tmp_path):
    report = bench_own(shell, tmp_path, "compiled(dynamic=False)", status=0)
    assert checks_of(report)["own-net"]["status"] == "passed"


def test_the_doctor_keeps_its_links_and_fields(shell):
    report = json.loads(shell("torchkiln doctor --no-compile --json").stdout)
    missing = lost("doctor-fields", fields(report))
    assert [each for each in missing if not each.startswith(".checks[compile]")] == []
    assert (report["schema"], report["works"]) == (1, True)


@pytest.mark.full(part="released")
def test_the_doctor_keeps_the_link_that_compiles(shell):
    assert lost("doctor-fields", fields(json.loads(shell("torchkiln doctor --json").stdout))) == []


def test_verify_keeps_its_fields_and_exit_statuses(shell, small_image):
    """With an added file the report has every field, and that is how it was recorded."""
    line = "torchkiln verify --json; touch /added; torchkiln verify --json"
    same, derived = map(json.loads, shell(line, image=small_image, status=1).stdout.splitlines())
    assert (same["identical"], derived["identical"]) == (True, False)
    assert lost("verify-fields", fields(derived)) == []


def test_every_released_name_can_be_skipped_without_a_warning(shell):
    def said(*names):
        return shell("torchkiln env 2>&1", env={"TORCHKILN_SKIP": ",".join(names)}).stdout

    names = recorded("names")["skips"]
    everything = said(*names)
    assert "TORCHKILN_SKIP" not in everything
    assert "export TRITON_CACHE_DIR" not in everything
    assert "TORCHKILN_SKIP" in said(*names, "no-such-name")


@pytest.mark.parametrize(
    ("switch", "repaired", "mentioned"),
    [
        ({}, True, True),
        ({"TORCHKILN": "warn"}, False, True),
        ({"TORCHKILN": "off"}, False, False),
        ({"TORCHKILN_SKIP": "compilers"}, False, False),
    ],
)
def test_the_switches_keep_their_effect(shell, switch, repaired, mentioned):
    outcome = shell("torchkiln env", env={"CC": "/no/such/cc", **switch})
    assert ("CC" in exports(outcome)) == repaired
    assert ("/no/such/cc" in outcome.stdout + outcome.stderr) == mentioned


@pytest.mark.parametrize(("snapshots", "root"), [("off", "/mine"), ("on", "/cache")])
def test_the_cache_variables_keep_their_effect(shell, snapshots, root):
    env = {"TORCHKILN_CACHE": "/mine", "TORCHKILN_SNAPSHOTS": snapshots}
    found = exports(shell("torchkiln env", env=env))
    assert found["TORCHINDUCTOR_CACHE_DIR"].startswith(f"{root}/torchkiln-0/v1-cu130-")
