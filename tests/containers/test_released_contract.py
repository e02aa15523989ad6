"""What users stored with a release, and the programs that they wrote for it, in today's image.

The contract tests that need no engine are in `tests/unit/contract`.
"""

import hashlib
import json
import re
import subprocess
import zipfile

import pytest
from contract import STORED, fields, lost, recorded
from support import checks_of, torchkiln

from torchkiln.engines import Bind

SITE = "/opt/python/lib/python3.12/site-packages"
WORKLOAD = """
import torch
from torchkiln_core.bench.declare import Case, Setting, compiled
from torchkiln_core.util.check import Failed


def refuse(model):
    raise Failed("the user's own function was called")


def build(setting):
    assert isinstance(setting, Setting)
    inputs = [[torch.randn(4, 32, device=setting.device)]]
    return Case(torch.nn.GELU(), inputs, {compile}, graphs=1)
"""


def exports(outcome):
    lines = [line for line in outcome.stdout.splitlines() if line.startswith("export ")]
    return dict(line.removeprefix("export ").split("=", 1) for line in lines)


# An image of another release.


def test_an_image_of_another_release_runs_and_verifies_and_must_be_rebuilt_for_more(
    derive, small_image, tmp_path
):
    old = derive(
        f"RUN sed -i 's/^__version__.*/__version__ = \"0.1.0\"/' {SITE}/torchkiln_core/__init__.py"
        f" && rm -rf {SITE}/torchkiln_core/__pycache__ /opt/torchkiln/manifest.json"
        " && PYTHONDONTWRITEBYTECODE=1 torchkiln seal PATH",
        base=small_image,
    )
    version = torchkiln("run", old, "--", "/opt/python/bin/torchkiln", "--version", cwd=tmp_path)
    assert version.stdout == "0.1.0\n", version.stderr
    assert torchkiln("verify", old).returncode == 0
    for words in (["certify", old, "--quick"], ["bake", old, "--", "true"]):
        done = torchkiln(*words, cwd=tmp_path)
        assert done.returncode == 2
        assert "built by torchkiln 0.1.0" in done.stderr
        assert "Rebuild it" in done.stderr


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
def test_the_released_locks_build_the_packages_that_they_name(rebuilt_image, shell):
    locked = re.findall(r"(?m)^\S+==\S+", (STORED / "recipes/cu130/wheels.lock").read_text())
    listed = shell("pip list --format=freeze", image=rebuilt_image).stdout
    assert "torch==2.11.0" in locked
    assert set(locked) <= set(listed.lower().replace("_", "-").split())


# Programs that were written against the release, in today's image.


def bench_own(shell, folder, function, status):
    (folder / "net.py").write_text(WORKLOAD.format(compile=function))
    line = "torchkiln bench --only c-compiler --workload /mine/net.py --json"
    return json.loads(shell(line, binds=[Bind(folder, "/mine")], status=status).stdout)


@pytest.mark.full(part="released")
def test_the_suite_takes_a_users_case_and_verdict_and_bench_keeps_its_fields(shell, tmp_path):
    """This workload stops where compiling would begin, which saves most of the time."""
    report = bench_own(shell, tmp_path, "refuse", status=1)
    assert lost("bench-fields", fields(report)) == []
    assert checks_of(report)["own-net"]["detail"] == "the user's own function was called"


@pytest.mark.full(part="released")
def test_a_users_workload_file_passes(shell, tmp_path):
    report = bench_own(shell, tmp_path, "compiled(dynamic=False)", status=0)
    assert checks_of(report)["own-net"]["status"] == "passed"


@pytest.mark.full(part="released")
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
