import os
from pathlib import Path

import pytest

from torchkiln.container import run
from torchkiln.container.target import Target
from torchkiln.engines import Apptainer, Bind, Oci
from torchkiln_core.util.errors import KilnError


def line(engine, image="torchkiln:cu130", **more):
    target = Target(engine, image, "x")
    given = {"gpu": True, "cache": None, "binds": [], "env": [], "engine_options": []} | more
    return run.invocation_of(target, run.launch_for(target, ["python"], **given)).argv


def test_an_ordinary_users_flags_on_each_engine(monkeypatch, tmp_path):
    for name, value in {"geteuid": 1000, "getegid": 100, "getgroups": [100, 44]}.items():
        monkeypatch.setattr(os, name, lambda value=value: value)
    monkeypatch.setenv("SLURM_TMPDIR", str(tmp_path))
    docker, podman = (set(line(Oci(name, "/nonexistent", "1"))) for name in ("docker", "podman"))
    assert {"--user=1000:100", "--group-add=44", "--volume=torchkiln-cache:/cache"} <= docker
    assert {"--userns=keep-id", "--device=nvidia.com/gpu=all", f"--workdir={Path.cwd()}"} <= podman
    apptainer = line(Apptainer("apptainer", "1"))
    assert {"--nv", f"--mount=type=bind,source={tmp_path},destination={tmp_path}"} <= set(apptainer)
    assert "--cleanenv" not in apptainer


def test_the_hosts_shared_memory_gets_no_size():
    podman = Oci("podman", "/nonexistent", "1")
    assert "--shm-size" in " ".join(line(podman))
    assert "--shm-size" not in " ".join(line(podman, engine_options=["--ipc=host"]))


def test_a_working_folder_never_hides_the_image(monkeypatch):
    monkeypatch.chdir("/usr/lib")
    assert "--workdir=/work" in line(Oci("docker", "/nonexistent", "1"))


def test_a_variable_given_by_name_stays_off_the_command_line(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "secret")
    for engine in (Oci("docker", "/nonexistent", "1"), Apptainer("apptainer", "1")):
        assert "secret" not in " ".join(line(engine, env=["HF_TOKEN"]))


def test_the_images_switches_are_passed_on_and_the_hosts_own_are_not(monkeypatch):
    for name in ("TORCHKILN", "TORCHKILN_SKIP", "TORCHKILN_CACHE", "TORCHKILN_ENGINE"):
        monkeypatch.setenv(name, "off")
    words = line(Oci("docker", "/nonexistent", "1"))
    ours = [word for word in words if word.startswith("--env=TORCHKILN")]
    assert ours == ["--env=TORCHKILN", "--env=TORCHKILN_SKIP"]


@pytest.fixture
def logins(monkeypatch, tmp_path):
    host = {"HF_TOKEN": "a", "PIP_INDEX_URL": "https://example.org/a", "HF_HOME": str(tmp_path)}
    host |= {"https_proxy": "http://me:a@example.org", "http_proxy": "http://example.org"}
    for name, value in (host | {"HF_HUB_OFFLINE": "1", "WANDB_API_KEY": "a"}).items():
        monkeypatch.setenv(name, value)
    private = ("HF_TOKEN", "PIP_INDEX_URL", "https_proxy", f"HF_HOME={tmp_path}")
    return {*(f"--env={each}" for each in private), "--volume=torchkiln-cache:/cache"}


def test_only_our_own_images_get_logins_models_and_the_cache(logins, tmp_path):
    docker, pulled = Oci("docker", "/nonexistent", "1"), "example.org/them/torchkiln:cu130"
    assert logins <= set(line(docker))
    assert logins <= set(line(docker, pulled, trust=True))
    words = line(docker, pulled)
    assert not logins & set(words)
    assert str(tmp_path) not in " ".join(words)
    assert {"--env=http_proxy", "--env=HF_HUB_OFFLINE"} <= set(words)
    assert logins & set(line(docker, pulled, env=["HF_TOKEN"])) == {"--env=HF_TOKEN"}


def test_apptainer_keeps_the_home_and_logins_from_an_image_in_a_registry(logins):
    target = Target(Apptainer("apptainer", "1"), "docker://example.org/them", "x")
    given = {"gpu": False, "cache": None, "binds": [], "env": [], "engine_options": []}
    invocation = run.invocation_of(target, run.launch_for(target, ["python"], **given))
    assert "--no-home" in invocation.argv
    withheld = os.environ.keys() - invocation.environment().keys()
    assert {"HF_TOKEN", "WANDB_API_KEY", "https_proxy"} <= withheld
    assert not {"PATH", "http_proxy", "HF_HUB_OFFLINE"} & withheld
    assert "--unset=HF_TOKEN" in run.command_line(invocation)


@pytest.mark.parametrize(
    "engine", [Oci("docker", "/nonexistent", "1"), Apptainer("apptainer", "1")]
)
def test_an_image_from_elsewhere_sees_no_folder_that_holds_the_cache(engine, tmp_path, monkeypatch):
    (cache := tmp_path / "cache").mkdir()
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("SLURM_TMPDIR", str(scratch))

    def sources(**more):
        name = "example.org/them" if isinstance(engine, Oci) else "docker://example.org/them"
        given = {"gpu": False, "cache": cache, "binds": [], "env": [], "engine_options": []}
        launch = run.launch_for(Target(engine, name, "x"), ["python"], **given, **more)
        return {bind.target: Path(bind.source) for bind in launch.binds}

    assert sources(trust=True)["/cache"] == cache
    places = {"/cache": cache}
    if isinstance(engine, Apptainer):
        places |= {str(scratch): scratch, "/tmp": Path("/tmp"), "/var/tmp": Path("/var/tmp")}
    for inside, folder in places.items():
        assert sources()[inside].parent == folder / f"torchkiln-{os.geteuid()}"


def test_binds(tmp_path):
    (odd := tmp_path / "a:b").mkdir()
    assert run.parse_bind(str(odd)) == Bind(odd, str(odd), writable=True)
    assert run.parse_bind(f"{odd}:ro") == Bind(odd, str(odd))
    assert run.parse_bind(f"{odd}:/data:ro") == Bind(odd, "/data")
    assert run.parse_bind(f"{odd}:/data:rw") == Bind(odd, "/data", writable=True)
    assert run.parse_bind(f"{odd}:rw") == Bind(odd, str(odd), writable=True)
    with pytest.raises(KilnError, match="'z' is no absolute path, and not ro or rw"):
        run.parse_bind(f"{tmp_path}:/data:z")
    for bad in (f"{tmp_path}/missing:/data", f"{tmp_path}:data", ""):
        with pytest.raises(KilnError, match="SOURCE"):
            run.parse_bind(bad)
