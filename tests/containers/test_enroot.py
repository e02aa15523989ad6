"""The squashfs under the real Enroot, as an ordinary user."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from support import NOBODY, ROOT, torchkiln

VERIFY = "/opt/python/bin/torchkiln verify"  # a login shell resets the small image's PATH
pytestmark = [
    pytest.mark.full(part="runtimes"),
    pytest.mark.skipif(not shutil.which("enroot"), reason="enroot is not on PATH"),
]


@pytest.fixture
def enroot(big_files, request):
    """Makes an image's squashfs, and yields a function that runs enroot beside it."""
    (home := big_files / f"enroot-{request.node.originalname}").mkdir()
    env = {"PATH": f"{os.environ['PATH']}:/usr/sbin", "HOME": str(home)}
    env |= {
        f"ENROOT_{n}_PATH": f"{home}/{n.lower()}" for n in ("RUNTIME", "CONFIG", "CACHE", "DATA")
    }
    (home / "config/environ.d").mkdir(parents=True)
    (home / "config/environ.d/shell.env").write_text("SHELL=/bin/bash\n")  # nobody's refuses logins
    # Sites switch this hook on; Enroot only ships it.
    (hooks := home / "config/hooks.d").mkdir(parents=True)
    prefix = Path(shutil.which("enroot")).parents[1]
    shutil.copy(prefix / "share/enroot/hooks.d/50-slurm-pytorch.sh", hooks)
    shutil.copy(ROOT / "tests/containers/scripts/train.py", home)
    if NOBODY:
        subprocess.run(["chown", "-R", "nobody", home], check=True)

    def run(*words, **more):
        done = subprocess.run(
            ["enroot", *words], cwd=home, env=env | more, capture_output=True, text=True, **NOBODY
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def create(image):
        assert torchkiln("sif", image, "--squashfs", "--out", home / "x.sqsh").returncode == 0
        run("create", "--name", "x", "x.sqsh")
        return run, home

    yield create
    shutil.rmtree(home)


def test_what_enroots_hooks_add_does_not_fail_verify(enroot, derive, small_image):
    as_ours = "RUN find /var/log -type f -delete && torchkiln seal"  # `login` would write to them
    run, home = enroot(derive(as_ours, base=small_image))
    for flags in ([], ["--root", "--rw"]):
        assert "files match the manifest" in run("start", *flags, "x", "sh", "-c", VERIFY)
    assert (home / "data/x/etc/apt/apt.conf.d/enroot").exists()
    (home / "data/x/etc/apt/apt.conf.d/other").touch()
    said = run("start", "x", "sh", "-c", f"{VERIFY} || true")
    assert "added: /etc/apt/apt.conf.d/other" in said


def test_the_real_image_compiles_verifies_and_gets_its_rank(enroot, image, digest):
    run, home = enroot(image)
    script = "python /work/train.py && torchkiln verify && echo rank $RANK of $WORLD_SIZE"
    slurm = {"SLURM_PROCID": "3", "SLURM_NTASKS": "4"}
    said = run("start", "--mount", f"{home}:/work", "x", "sh", "-c", script, **slurm)
    assert all(text in said for text in ("right\n", digest, "rank 3 of 4"))
