"""`torchkiln run`, certifying from inside, the squashfs, and the files that users copy."""

import json
import os
import shlex
import shutil
import signal
import subprocess

import pytest
import yaml
from support import ROOT, TORCHKILN, checks_of, read_certificate, torchkiln, write_files

from torchkiln.build.bake import _into_sif
from torchkiln.build.sif import _mksquashfs
from torchkiln.engines import find_apptainer
from torchkiln.util import conda
from torchkiln_core.certify.suite import check_ids
from torchkiln_core.image import layout

SCRIPTS = ROOT / "tests/containers/scripts"


@pytest.fixture(params=["oci", "apptainer"])
def target(request):
    return str(request.getfixturevalue("small_image" if request.param == "oci" else "small_sif"))


def test_stdin_arguments_folder_and_status_pass_through(target, tmp_path):
    here = tmp_path / "a b, c"
    here.mkdir()
    script = 'cat > made; printf "%s|%s|%s" "$1" "$GIVEN" "$SECRET"; exit 7'
    done = subprocess.run(
        [
            *TORCHKILN,
            "run",
            target,
            "--env=GIVEN=$(x) y",
            "--env=SECRET",
            "--",
            "sh",
            "-c",
            script,
            "sh",
            "--a `b` $c",
        ],
        input="from stdin",
        cwd=here,
        env=os.environ | {"SECRET": "s3"},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout) == (7, "--a `b` $c|$(x) y|s3"), done.stderr
    assert ((here / "made").read_text(), (here / "made").stat().st_uid) == (
        "from stdin",
        os.getuid(),
    )


@pytest.mark.parametrize(
    ("handler", "statuses"), [("", {143, -15}), ("signal.signal(15, lambda *_: sys.exit(9))", {9})]
)
def test_a_signal_reaches_the_job(target, handler, statuses):
    # Apptainer can lose a signal that comes in the very moment in which the job starts.
    code = f"import signal, sys, time\n{handler}\ntime.sleep(1); print(flush=True); time.sleep(40)"
    command = [*TORCHKILN, "run", target, "--", "python", "-c", code]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stdin=subprocess.DEVNULL) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGTERM)
        assert process.wait(30) in statuses


def test_the_printed_line_works_and_has_the_cache(target, tmp_path):
    flags = ["--trust", "--cache", tmp_path, "--print"]
    done = torchkiln("run", target, *flags, "--", "touch", "/cache/it's")
    assert list(tmp_path.iterdir()) == []
    subprocess.run(done.stdout, shell=True, check=True, stdin=subprocess.DEVNULL)
    assert (tmp_path / "it's").exists()
    assert {"--gpus=all", "--device=nvidia.com/gpu=all", "--nv"} & set(
        shlex.split(torchkiln("run", target, "--gpu", "--print").stdout)
    )


def test_an_image_from_elsewhere_keeps_a_cache_of_its_own_and_cannot_see_yours(target, tmp_path):
    (tmp_path / "yours").touch()
    command = ["run", target, "--cache", tmp_path, "--", "sh", "-c", "ls /cache; touch /cache/its"]
    assert [torchkiln(*command).stdout for _ in range(2)] == ["", "its\n"]


def test_the_host_verifies_an_image_and_fails_a_derived_one(small_image, shell, derive):
    inside = json.loads(shell("torchkiln verify --json", image=small_image).stdout)
    done = torchkiln("verify", small_image, "--json")
    assert (done.returncode, json.loads(done.stdout)["digest"]) == (0, inside["digest"])
    done = torchkiln("verify", derive("RUN touch /added", base=small_image))
    assert (done.returncode, "added: /added" in done.stdout) == (1, True), done.stderr


def test_the_hosts_cache_command_sees_what_a_job_of_run_left(image, tmp_path):
    cache = f"--cache={tmp_path / 'cache'}"
    job = 'eval "$(torchkiln env)"; install -D /etc/passwd "$TRITON_CACHE_DIR/key/kernel.ptx"'
    assert torchkiln("run", "cu130", cache, "--", "sh", "-ec", job, cwd=tmp_path).returncode == 0
    [kernel] = tmp_path.rglob("kernel.ptx")
    done = torchkiln("cache", "info", "--json", "--target=cu130", cache, cwd=tmp_path)
    assert list(json.loads(done.stdout)["sizes"].values()) == [kernel.stat().st_size], done.stderr


def certified_from_inside(sif, folder, *flags):
    command = ["apptainer", "exec"]
    if os.geteuid() == 0:
        command.append("--userns")
    command += [sif, "torchkiln", "certify"]
    (folder / "precious").mkdir()
    (folder / "precious/kernel").write_text("whole")
    env = os.environ | {"TRITON_CACHE_DIR": str(folder / "precious")}
    status = subprocess.run([*command, *flags], cwd=folder, env=env).returncode
    assert [path.read_text() for path in (folder / "precious").iterdir()] == ["whole"]
    assert status == 0
    return read_certificate(folder / "dist")


@pytest.mark.full(part="apptainer")
def test_a_node_is_certified_from_the_sif_alone(sif, tmp_path):
    certificate = certified_from_inside(sif, tmp_path)
    assert (certificate["passed"], certificate["scope"]) == (True, "full")
    checks = checks_of(certificate)
    assert checks["corrupt-cache-entry"]["status"] == "passed"
    assert {name for name in check_ids() if checks[name]["status"] != "passed"} <= {"triton-kernel"}


def test_the_squashfs_for_enroot_has_the_images_env_command_and_digest(
    oci, small_image, shell, tmp_path
):
    assert torchkiln("sif", small_image, "--squashfs", "--out", tmp_path / "x.sqsh").returncode == 0
    unsquashfs = _mksquashfs().replace("mksquashfs", "unsquashfs")
    subprocess.run(
        [unsquashfs, "-q", "-n", "-d", tmp_path / "root", tmp_path / "x.sqsh"], check=True
    )
    env = dict(
        line.split("=", 1) for line in (tmp_path / "root/etc/environment").read_text().splitlines()
    )
    assert env == oci.image_env(small_image)
    if os.geteuid() != 0:
        pytest.skip("starting it as Enroot does needs chroot, and so root")
    start = [
        shutil.which("chroot", path="/usr/sbin:/usr/bin"),
        tmp_path / "root",
        "/bin/sh",
        "/etc/rc",
    ]
    said = subprocess.check_output([*start, "torchkiln", "verify"], env=env, text=True)
    assert said == shell("torchkiln verify", image=small_image).stdout
    (tmp_path / "root/etc/rc.local").write_text('exec echo local "$@"')
    assert subprocess.check_output([*start, "word"], env=env, text=True) == "local word\n"


def test_the_lmod_module(small_sif, big_files, tmp_path):
    (tmp_path / "torchkiln").mkdir()
    for variant in ("small", "absent"):
        shutil.copy(ROOT / "scripts/lmod/torchkiln.lua", tmp_path / f"torchkiln/{variant}.lua")
    (tmp_path / "torchkiln-small.sif").symlink_to(small_sif)
    env = {
        "MODULEPATH": str(tmp_path),
        "TORCHKILN_SIF_FOLDER": str(tmp_path),
        "HOME": str(tmp_path),
    }
    env |= {"APPTAINER_USERNS": "1"} if os.geteuid() == 0 else {}
    (team := big_files / "a team").mkdir()
    env["TORCHKILN_SHARED_CACHE"] = f"{team}:/absent"
    script = """. /usr/share/lmod/lmod/init/bash
        module load torchkiln/absent && exit 1
        module load torchkiln/small && kiln python -c 'import sys; print(sys.prefix)'
        kiln grep -q 'a.040team [^ ]* ro,' /proc/mounts && echo read-only"""
    done = subprocess.run(
        ["bash", "-c", script], env=os.environ | env, capture_output=True, text=True
    )
    assert (done.stdout, "absent.sif" in done.stderr) == ("/opt/python\nread-only\n", True)


@pytest.mark.full(part="builds")
def test_the_derived_dockerfile_under_the_kubernetes_jobs_restrictions(oci, image, tmp_path):
    shutil.copy(ROOT / "scripts/docker/Dockerfile", tmp_path)
    shutil.copy(SCRIPTS / "train.py", tmp_path)
    (tmp_path / "requirements.txt").write_text("numpy\n")  # is there already, so needs no network
    tag = "torchkiln-test:trainer"
    build = [*oci.build_command(), "--network=none", f"--tag={tag}", tmp_path]
    subprocess.run(["env", "DOCKER_BUILDKIT=1", *build], check=True)
    _, job = yaml.safe_load_all((ROOT / "scripts/kubernetes/job.yaml").read_text())
    pod = job["spec"]["template"]["spec"]
    [container] = pod["containers"]
    flags = ["--read-only", "--cap-drop=ALL", "--security-opt=no-new-privileges", "--network=none"]
    flags += [f"--user={pod['securityContext']['runAsUser']}", *oci.host_flags()]
    flags += [f"--tmpfs={mount['mountPath']}:exec,mode=777" for mount in container["volumeMounts"]]
    try:
        for command in (container["command"], ["torchkiln", "verify"]):
            subprocess.run([oci.program, "run", "--rm", *flags, tag, *command], check=True)
    finally:
        subprocess.run([oci.program, "rmi", tag])


@pytest.mark.full(part="apptainer")
def test_an_apptainer_that_cannot_open_zstd(small_image, small_sif, tmp_path):
    conda.install(conda.solve(["apptainer 1.3.*"]), prefix := tmp_path / "old")
    (prefix / "var/apptainer/mnt/session").mkdir(parents=True, exist_ok=True)
    old = {"PATH": f"{prefix}/bin:{os.environ['PATH']}"}
    done = torchkiln("run", small_sif, "--", "true", env=old, cwd=tmp_path)
    assert (done.returncode, "--compression gzip" in done.stderr) == (2, True), done.stderr
    made, baked = tmp_path / "made.sif", tmp_path / "baked.sif"
    assert torchkiln("sif", small_image, "--out", made, env=old).returncode == 0
    # A newer Apptainer bakes it, and the old one can still open the result.
    write_files(tmp_path, {f"seeds{layout.BAKED_SNAPSHOTS}/cache/one.zip": ""})
    _into_sif(find_apptainer(), made, tmp_path / "seeds", baked)
    done = torchkiln(
        "run", baked, "--", "ls", f"{layout.BAKED_SNAPSHOTS}/cache", env=old, cwd=tmp_path
    )
    assert (done.returncode, done.stdout) == (0, "one.zip\n"), done.stderr
