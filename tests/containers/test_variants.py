"""Other variants, users' own matrices, and images that torchkiln did not build."""

import functools
import http.server
import json
import re
import shutil
import subprocess
import zipfile
from contextlib import contextmanager

import pytest
import services
from support import ROOT, checks_of, read_certificate, torchkiln

from torchkiln.engines import Bind
from torchkiln.matrix import load_matrix
from torchkiln.util import paths

MATRIX = load_matrix(paths.MATRIX)


@pytest.fixture(
    params=[
        pytest.param(name, marks=pytest.mark.full(part=name))
        for name in MATRIX.variants
        if name != "cu130"
    ]
)
def variant(oci, request):
    """Built, and removed again unless it was there before."""
    variant = MATRIX.variant(request.param)
    was_there = oci.inspect(variant.tag)
    done = torchkiln("build", variant.name)
    assert done.returncode == 0, done.stderr
    yield variant
    if not was_there:
        subprocess.run([oci.program, "rmi", *variant.tags], capture_output=True)


def test_each_variant_passes_within_its_size_and_alarms_no_doctor(variant, certify, shell):
    out = ROOT / "dist" / variant.name  # as `nox -s certify-VARIANT` does: it is worth keeping
    done = torchkiln("certify", variant.name, "--out", out)
    assert done.returncode == 0, done.stdout
    size = checks_of(read_certificate(out))["content"]["figures"]["bytes"]
    wheels = int(shell(f"python -c '{WHEELS_SIZE}'", image=variant.tag).stdout)
    assert size <= (7.5e9 if variant.stack.torch_from == "conda-forge" else 1.25 * wheels)
    for line in ("torchkiln doctor", "TORCHKILN=off torchkiln doctor --no-compile"):
        assert json.loads(shell(f"{line} --json", image=variant.tag).stdout)["findings"] == []
    if variant.name == "cu118":
        options = {"image": variant.tag, "binds": [Bind(ROOT / "tests/containers/scripts", "/s")]}
        shell("DRIVER=12 python /s/fp8.py", **options)
        assert "ptxas" in shell("DRIVER=11 python /s/fp8.py", status=1, **options).stderr
    if variant.name == "cu121":  # as its user saw it: both cache variables are set, yet it fails
        _, checks = certify("cu121", "--controls", only=["read-only-home"])
        control = checks["control:read-only-home"]
        assert re.search(r"Errno 30.*/home/user/\.triton", control["detail"])
        assert "TRITON_CACHE_DIR=/tmp/triton" in control["figures"]["command"]


WHEELS_SIZE = (
    "import csv, importlib.metadata as m; print(sum(int(row[2] or 0) for d in m.distributions()"
    ' for row in csv.reader((d.read_text("RECORD") or "").splitlines())))'
)


@contextmanager
def index_of(folder):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with services.serving(handler) as host:
        yield f"http://{host}/"


def own_matrix(folder, index):
    """cu130 under another name, from another index, starting from cu130's pins."""
    text = (ROOT / "matrix.yaml").read_text()
    entry = re.search(r"  cu130:\n((?:    .*\n)+)", text)[1]
    (folder / "m.yaml").write_text(
        f"version: 1\nvariants:\n  site:\n{entry}    torch_from: {index}\n"
    )
    shutil.copytree(ROOT / "recipes/cu130", folder / "recipes/site")
    return ["--matrix", folder / "m.yaml"]


def sites_own_build(index, shell, name):
    """One of the image's real wheels, packed again under a local version, as a site's would be."""
    folder = index / name
    folder.mkdir(parents=True)
    folder.chmod(0o777)
    script = f"""cd /opt/python/lib/python3.12/site-packages
        mkdir /tmp/w && cp -rL {name} {name}.libs {name}-*.dist-info /tmp/w && cd /tmp/w
        find . -name __pycache__ -prune -exec rm -r {{}} +
        info=$(echo *.dist-info) && mv $info ${{info%.dist-info}}+site.dist-info
        sed -i 's/^Version: .*/&+site/' *.dist-info/METADATA
        python -m wheel pack . -d /out"""
    shell(script, binds=[Bind(folder, "/out", writable=True)])
    return next(folder.iterdir())


@pytest.mark.full(part="builds")
def test_a_users_matrix_locks_from_its_own_index_and_a_stale_lock_is_refused(shell, tmp_path):
    sites_own_build(tmp_path / "index", shell, "torchvision")
    with index_of(tmp_path / "index") as url:
        matrix = own_matrix(tmp_path, url)
        done = torchkiln(*matrix, "build", "site", cwd=tmp_path)
        assert (done.returncode, "wheels.lock is stale" in done.stderr) == (2, True)
        wheels = tmp_path / "recipes/site/wheels.lock"
        wheels.write_text(re.sub(r"torchvision==.*\n(    .*\n)+", "", wheels.read_text()))
        assert torchkiln(*matrix, "lock", cwd=tmp_path).returncode == 0
    pins = [
        set(re.findall(r"(?m)^\S+==\S+", (folder / "wheels.lock").read_text()))
        for folder in (wheels.parent, ROOT / "recipes/cu130")
    ]
    assert pins[0] ^ pins[1] == {"torchvision==0.26.0+site", "torchvision==0.26.0"}
    assert "127.0.0.1" not in wheels.read_text()


@pytest.mark.full(part="builds")
def test_a_build_from_a_users_index_checks_hashes_and_leaves_no_trace(
    oci, shell, certify, tmp_path
):
    wheel = sites_own_build(tmp_path / "index", shell, "torchvision")
    with index_of(tmp_path / "index") as url:
        matrix = own_matrix(tmp_path, url)
        assert torchkiln(*matrix, "lock", "--upgrade").returncode == 0
        good = wheel.read_bytes()
        with zipfile.ZipFile(wheel, "a") as archive:
            archive.comment = b"changed"
        assert "does not have the hash" in torchkiln(*matrix, "build", "site").stderr
        wheel.write_bytes(good)
        done = torchkiln(*matrix, "build", "site", cwd=tmp_path)
    try:
        assert done.returncode == 0, done.stderr
        shell(
            f"! grep -rF {url} /opt/torchkiln /etc /opt/python/lib/*/site-packages/*-info",
            image="torchkiln:site",
        )
        certificate, _ = certify("torchkiln:site", only=["nvcc", "resnet18"])
        assert (certificate["passed"], certificate["versions"]["torchvision"]) == (
            True,
            "0.26.0+site",
        )
    finally:
        subprocess.run([oci.program, "rmi", "torchkiln:site", "torchkiln:2.11.0-site"])


@pytest.mark.full(part="builds")
def test_a_wrong_hash_for_a_conda_package_stops_the_build(tmp_path):
    shutil.copy(ROOT / "matrix.yaml", tmp_path)
    shutil.copytree(ROOT / "recipes", tmp_path / "recipes")
    lock = tmp_path / "recipes/cu130/conda.lock"
    lock.write_text(re.sub(r"sha256:\w{8}", "sha256:00000000", lock.read_text(), count=1))
    done = torchkiln("--matrix", tmp_path / "matrix.yaml", "build", "cu130")
    assert (done.returncode, "does not have the hash" in done.stderr) == (2, True), done.stderr


@pytest.mark.full(part="builds")
def test_an_image_that_torchkiln_did_not_build_is_judged_as_it_is(derive, certify):
    plain = derive(
        "RUN cd /opt/python/lib/python3.12/site-packages && rm -r torchkiln* /opt/torchkiln"
        " /opt/python/bin/torchkiln /opt/python/bin/python /usr/local/cuda/bin/nvcc"
    )
    only = ["c-compiler", "nvcc", "triton-cubins", "host-cc-path-leaks-in"]
    certificate, checks = certify(plain, only=[*only, "cuda-home-or-nvcc-missing"])
    assert (certificate["passed"], certificate["variant"]) == (False, None)
    assert [checks[name]["status"] for name in only] == ["passed", "failed", "passed", "failed"]
    assert "/opt/site/bin/gcc" in checks["host-cc-path-leaks-in"]["detail"]
    assert checks["content"]["status"] == checks["cuda-home-or-nvcc-missing"]["status"] == "skipped"


def test_an_image_without_python_is_named(derive, small_image):
    done = torchkiln("certify", derive("RUN rm -r /opt/python", base=small_image))
    assert (done.returncode, "Python 3.9 or later" in done.stderr) == (2, True)
