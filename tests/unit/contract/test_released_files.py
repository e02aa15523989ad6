"""What users stored with a release opens, whole.

That release's own code made these files: see `tests/unit/released/record.py`.
"""

import hashlib
import importlib
import json
import os
import shutil
import subprocess
import zipfile

import contract
import jsonschema
import pytest
from contract import CORE, HOST, RELEASED, ROOT, STORED, call


def manifest_module():
    """This is the only internal that these tests use: no command reads a manifest elsewhere."""
    [path] = (ROOT / "src").glob("torchkiln_core/**/manifest.py")
    return importlib.import_module(".".join(path.relative_to(ROOT / "src").with_suffix("").parts))


def contents(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def packed(folder):
    found = {}
    for path in folder.rglob("*.zip"):
        with zipfile.ZipFile(path) as archive:
            found |= {(path.parent.name, name): archive.read(name) for name in archive.namelist()}
    return found


def unpack(name, root):
    private = root / f"torchkiln-{os.geteuid()}"
    private.mkdir(0o700, parents=True)
    subprocess.run(["tar", "-xf", STORED / name, "--no-same-owner", "-C", private], check=True)
    return private


def test_the_matrix_means_what_it_did():
    today = json.loads(call(HOST, "--matrix", STORED / "matrix.yaml", "list", "--json").stdout)
    released = json.loads((STORED / "list.json").read_text())
    for old, new in zip(released, today, strict=True):
        assert {key: new.get(key) for key in old} == old


def test_the_locks_are_current_so_that_locking_changes_nothing(tmp_path):
    shutil.copy(STORED / "matrix.yaml", tmp_path)
    shutil.copytree(STORED / "recipes", tmp_path / "recipes")
    names = sorted(path.name for path in (STORED / "recipes").iterdir())
    matrix = ["--matrix", tmp_path / "matrix.yaml"]
    done = call(HOST, *matrix, "lock", *names, env={"UV_OFFLINE": "1"})
    assert done.returncode == 0, done.stderr
    assert contents(tmp_path / "recipes") == contents(STORED / "recipes")


def test_the_manifest_keeps_its_digest_and_still_describes_its_files(tmp_path):
    module, path = manifest_module(), STORED / "manifest.json"
    manifest = module.load(str(path))
    assert manifest.digest() == f"sha256:{hashlib.sha256(path.read_bytes()).hexdigest()}"
    assert module.scan(str(contract.small_tree(tmp_path))) == manifest.files


@pytest.mark.parametrize("variant", ["cu126", "cu130"])
def test_a_certificate_fits_the_schema_at_its_documented_path(variant):
    schema = json.loads((ROOT / "src/torchkiln_core/certificate.schema.json").read_text())
    certificate = json.loads((RELEASED / f"{variant}.json").read_text())
    assert list(jsonschema.Draft202012Validator(schema).iter_errors(certificate)) == []


def test_a_certificate_beside_its_matrix_still_decides_what_is_picked(tmp_path, monkeypatch):
    def best():
        flags = ["--driver=595", "--gpu=A100", "--json"]
        return json.loads(call(HOST, "--matrix", "matrix.yaml", "pick", *flags).stdout)["best"]

    monkeypatch.chdir(tmp_path)
    shutil.copy(STORED / "matrix.yaml", tmp_path)
    shutil.copytree(STORED / "recipes", tmp_path / "recipes")
    assert best() == "cu132"
    (tmp_path / "certificates/cu130").mkdir(parents=True)
    shutil.copy(RELEASED / "cu130.json", tmp_path / "certificates/cu130/certificate.json")
    assert best() == "cu130"


@pytest.mark.parametrize("campaign", ["full", "quick", "chosen"])
def test_a_fleet_is_resumed_and_a_node_that_passed_is_not_run_again(tmp_path, campaign):
    record, flags = tmp_path / "out/fleet.json", contract.fleet_flags(tmp_path)[campaign]
    (tmp_path / "out/nodes/n1").mkdir(parents=True)
    shutil.copy(RELEASED / "cu130.json", tmp_path / "out/nodes/n1/certificate.json")
    shutil.copy(STORED / f"fleet-{campaign}.json", record)
    before = json.loads(record.read_text())

    planned = contract.certify_fleet(tmp_path, *flags, "--dry-run", n2="idle")
    assert planned.returncode == 0, planned.stderr
    assert ("--nodelist=n1" in planned.stdout, "--nodelist=n2" in planned.stdout) == (False, True)

    done = contract.certify_fleet(tmp_path, *flags)
    assert done.returncode == 1, done.stderr
    after = json.loads(record.read_text())
    assert after["nodes"]["n1"].items() >= before["nodes"]["n1"].items()
    assert contract.fields(after) >= contract.fields(before)


def test_a_cache_is_whole_and_pruning_keeps_it(tmp_path):
    private = unpack("cache.tar.gz", tmp_path)
    env = {"TORCHKILN_CACHE": str(tmp_path), "TORCHKILN_SNAPSHOTS": "off"}
    code = {name: data for name, data in contents(private).items() if "/inductor/" in name}
    assert call(CORE, "cache", "verify", env=env).returncode == 0
    assert call(CORE, "cache", "prune", env=env).returncode == 0
    assert contents(private).items() >= code.items()

    # Both commands did look at it: they find damage, and obey the cap.
    library = next(private.rglob("*.so"))
    library.write_bytes(library.read_bytes()[:100])
    assert call(CORE, "cache", "verify", env=env).returncode == 1
    assert call(CORE, "cache", "prune", env=env | {"TORCHKILN_CACHE_SIZE": "0"}).returncode == 0
    assert not contents(private).keys() & code.keys()


def test_a_snapshot_is_whole_and_merging_keeps_all_that_it_held(tmp_path):
    private = unpack("snapshots.tar.gz", tmp_path / "store")
    env = {"TORCHKILN_CACHE": str(tmp_path / "store"), "TORCHKILN_SNAPSHOTS": "on"}
    # Pruning also visits the live cache, and must evict nothing if this host has one in /cache.
    env |= {"SLURM_TMPDIR": str(tmp_path), "TORCHKILN_CACHE_SIZE": "999T"}
    before, [snapshot] = packed(private), private.rglob("*.zip")
    shutil.copy(snapshot, snapshot.with_name(f"{snapshot.stem[:-4]}0000.zip"))
    assert call(CORE, "cache", "verify", env=env).returncode == 0
    assert call(CORE, "cache", "prune", env=env).returncode == 0
    assert len(list(private.rglob("*.zip"))) == 1
    assert packed(private) == before
