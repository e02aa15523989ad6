"""Helpers that the unit and container tests share."""

import functools
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import contract
import jsonschema

from torchkiln.container.core_in_image import look_inside, verify
from torchkiln.container.target import Target
from torchkiln_core.compat import ptxas, releases
from torchkiln_core.util.versions import release

ROOT = Path(__file__).parents[1]
# A shell command that runs the repairs for torch, without the seconds that importing it takes.
REPAIR = "python -c \"import importlib.util as u; u.module_from_spec(u.find_spec('torch'))\""
TORCHKILN = [sys.executable, "-m", "torchkiln"]
NOBODY = {"user": 65534, "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}
# Just enough of torch for the check `gpu`, so that a node passes with a small image.
STAND_IN_FOR_TORCH = (
    "from unittest.mock import Mock; __version__ = '2.11.0'; "
    "version = Mock(cuda=None); cuda = Mock(device_count=int)"
)
# A real certificate that stays as it is, whatever certificates/ holds.
SUITE_2 = ROOT / "tests/unit/certificates/cu130-by-0.1.0.json"
SCHEMA = json.loads((ROOT / "src/torchkiln_core/certificate.schema.json").read_text())


def torchkiln(*arguments, env=None, cwd=None):
    done = subprocess.run(
        [*TORCHKILN, *map(str, arguments)],
        env=os.environ | (env or {}),
        cwd=cwd,
        capture_output=True,
        text=True,
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done


def torchkiln_in_process(*arguments, env=None, cwd=None):
    """The same without starting a Python, for tests that are not about the process itself."""
    before = os.getcwd()
    os.chdir(cwd or before)
    try:
        return contract.call(contract.HOST, *arguments, env=env)
    finally:
        os.chdir(before)


def read_certificate(folder):
    certificate = json.loads((folder / "certificate.json").read_text())
    jsonschema.validate(certificate, SCHEMA)
    return certificate


def checks_of(certificate):
    return {check["id"]: check for check in certificate["checks"]}


def certificate_like(*, failed=None, **fields):
    """A fixture in the form of cu130's certificate. It certifies nothing, and says so."""
    certificate = json.loads(SUITE_2.read_text()) | fields
    certificate["engine"] = {"name": "fixture", "version": "not from a run"}
    if certificate["level"] == "no-gpu":
        certificate["gpus"] = []
    if failed:
        checks_of(certificate)[failed].update(status="failed", detail="a fixture's failure")
        certificate["passed"] = False
    return certificate


def fixture_certificate(path, **fields):
    path.write_text(json.dumps(certificate_like(**fields)))
    return path


@functools.cache
def digest_of(oci, image):
    target = Target(oci, image, "x")
    with look_inside(target) as inside:
        return verify(target, inside).digest


def as_ordinary_user(home, *command):
    shutil.chown(home, "nobody")
    env = {"HOME": str(home), "PATH": os.environ["PATH"]}
    subprocess.run(command, cwd=home, env=env, check=True, **NOBODY)


def ordinary_exec():
    """Where FUSE is root's alone, Apptainer must unpack a SIF for each run."""
    has_fuse = os.path.exists("/dev/fuse") and os.stat("/dev/fuse").st_mode & 0o002
    return ["apptainer", "exec", *([] if has_fuse else ["--unsquash"])]


def assert_kernels_are_right(results, variant):
    """Of tests/gpu/scripts/launch.py. Integer maxima are wrong just where our table says so."""
    gpu = int(results["launched"]["architecture"][3:])

    def is_faulty(version):
        return ptxas.miscompiles(release(version), gpu)

    stock = results["builds"]["stock"]["wrong"]
    for name, build in results["builds"].items():
        wrong = {kernel for kernel, count in build["wrong"].items() if count}
        assert {"matmul", "attention", "reduction"} <= build["wrong"].keys() - wrong
        assert any(kernel.startswith("max_") for kernel in wrong) == is_faulty(build["ptxas"])
        if name.startswith("driver-"):
            assert all(stock[kernel] for kernel in wrong), "it is right with the stock wheels"
            driver = releases.cuda_of_driver(int(name.removeprefix("driver-")))
            triton = release(variant.stack.triton)
            chosen = ptxas.choose(variant.stack.assemblers, [gpu], driver, triton)
            assert release(build["ptxas"]) == chosen.version
    assert results["nvcc_wrong"]["block_sums"] == 0
    assert bool(results["nvcc_wrong"]["max_of_negated"]) == is_faulty(results["nvccs_ptxas"])


def write_files(folder, files):
    """`files` gives each file's text, or bytes, by its path."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def pyproject(name, *dependencies, more=""):
    """The pyproject.toml of a package. `more` goes on in its [project] table."""
    return (
        '[build-system]\nrequires = ["setuptools"]\nbuild-backend = "setuptools.build_meta"\n'
        f'[project]\nname = "{name}"\nversion = "1.0"\ndependencies = {json.dumps(dependencies)}\n'
        f"{more}\n"
    )


def commit_all(folder):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    for command in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "test"]):
        subprocess.run(["git", "-C", folder, *command], check=True)
    return folder
