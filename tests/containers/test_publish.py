"""Against a real registry. The certificates here are fixtures, and say so."""

import base64
import filecmp
import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import registries
import requests
import services
from support import (
    ROOT,
    TORCHKILN,
    as_ordinary_user,
    certificate_like,
    checks_of,
    digest_of,
    fixture_certificate,
    ordinary_exec,
    torchkiln,
)

from torchkiln.build import host_tools
from torchkiln.engines import find_apptainer
from torchkiln.publish import artifacts
from torchkiln.publish.registry import OCI_MANIFEST, connect
from torchkiln.publish.repository import parse_repository
from torchkiln_core.util.files import sha256_of


@pytest.fixture
def site(oci, small_image, small_sif, tmp_path):
    """A registry that needs a login, and a user who has logged in with the engine."""
    env = {"DOCKER_CONFIG": str(tmp_path), "REGISTRY_AUTH_FILE": str(tmp_path / "auth.json")}
    env["COSIGN_PASSWORD"] = services.PASSWORD
    with services.registry(tmp_path, login=True) as host:

        def engine(verb, *arguments, **more):
            command = [oci.program, verb]
            if oci.name == "podman" and verb in ("login", "pull", "push"):
                command.append("--tls-verify=false")
            command += arguments
            return subprocess.run(command, env=os.environ | env, check=True, **more)

        def tags():
            url = f"http://{host}/v2/team/kiln/tags/list"
            return set(requests.get(url, auth=("kiln", services.PASSWORD)).json().get("tags") or [])

        def arguments(image=small_image, sif=small_sif, **certificate):
            certificate.setdefault("content_digest", digest_of(oci, image))
            path = fixture_certificate(tmp_path / "c.json", **certificate)
            words = ["publish", image, repository, "--certificate", path]
            if sif:
                words += ["--sif", sif]
            return words

        def kiln(*words):
            done = torchkiln(*words, env=env, cwd=tmp_path)
            assert services.PASSWORD not in done.stdout + done.stderr
            return done

        repository = f"{host}/team/kiln"
        engine("login", "-u", "kiln", "--password-stdin", host, input=services.PASSWORD.encode())
        yield SimpleNamespace(**locals())
    pulled = subprocess.check_output([oci.program, "images", "-q", repository], text=True).split()
    subprocess.run([oci.program, "rmi", "-f", *pulled], capture_output=True)


@pytest.fixture
def keys(tmp_path):
    """`ours` and `theirs`, each as .key and .pub."""
    for name in ("ours", "theirs"):
        cosign("generate-key-pair", f"--output-key-prefix={tmp_path / name}")


def cosign(*words, env=()):
    env = os.environ | {"COSIGN_PASSWORD": services.PASSWORD} | dict(env)
    return subprocess.check_output([host_tools.program("cosign"), *words], env=env, text=True)


@contextmanager
def as_anyone_who_can_push(site, monkeypatch):
    for name, value in site.env.items():
        monkeypatch.setenv(name, value)
    with connect(parse_repository(site.repository), "docker", plain_http=True) as registry:
        yield registry


SIGN = ["--sign", "--key=ours.key"]


def test_publish_signed_pull_and_verify_with_the_engines_login(
    oci, site, keys, small_image, small_sif, tmp_path, monkeypatch
):
    done = site.kiln(*site.arguments(), *SIGN)
    assert done.returncode == 0, done.stderr
    digest = digest_of(oci, small_image)
    published = {
        stem + kind
        for stem in ("small", f"small-{digest[7:23]}")
        for kind in ("", "-sif", "-certificate", "-sbom")
    }
    assert published == {line.rpartition(":")[2] for line in done.stdout.split()} < site.tags()
    steps = [line.split()[-1] for line in done.stderr.splitlines() if line.startswith("pushing")]
    assert steps[:2] == ["certificate", "sbom"], "the small files go first"

    site.engine("pull", pulled := f"{site.repository}:small")
    done = site.kiln("verify", pulled, "--key=ours.pub", "--require-gpu", "--out=kept")
    assert (done.returncode, "level gpu" in done.stdout) == (0, True), done.stdout + done.stderr
    assert json.loads((tmp_path / "kept/sbom.cdx.json").read_text())["components"]

    auth = f"--authfile={tmp_path}/{'config' if oci.name == 'docker' else 'auth'}.json"
    pull = ["apptainer", "-s", "pull", "--disable-cache", "--no-https", auth]
    subprocess.run([*pull, tmp_path / "pulled.sif", f"oras://{pulled}-sif"], check=True)
    assert filecmp.cmp(tmp_path / "pulled.sif", small_sif, shallow=False)
    verify_sif = ["verify", "pulled.sif", "--from", site.repository]
    assert site.kiln(*verify_sif, "--key=ours.pub").returncode == 0

    with as_anyone_who_can_push(site, monkeypatch) as registry:
        plain = [f"--key={tmp_path}/ours.pub", "--insecure-ignore-tlog"]
        for reference in (pulled, f"{pulled}-sif"):
            cosign("verify", *plain, reference, env=registry.env)
            for kind in ("cyclonedx", "urn:torchkiln:certificate:v1"):
                said = cosign(
                    "verify-attestation", f"--type={kind}", *plain, reference, env=registry.env
                )
                assert digest in base64.b64decode(json.loads(said)["payload"]).decode()

        def fails(says, *words):
            done = site.kiln(*(words or [*verify_sif, "--key=ours.pub"]))
            assert (done.returncode, says in done.stdout) == (1, True), done.stdout + done.stderr

        fails("is not signed by theirs.pub", "verify", pulled, "--key=theirs.pub")
        fails(
            "has no signature", "verify", small_image, "--from", site.repository, "--key=ours.pub"
        )

        # A certificate that is flawless but for who made it. Only the signature tells.
        forged = fixture_certificate(tmp_path / "forged.json", content_digest=digest, seconds=1)
        lookup = artifacts.lookup_tag(artifacts.CERTIFICATE, digest)
        notes = {artifacts.CONTENT_DIGEST: digest}
        registry.tag(artifacts.upload(registry, artifacts.CERTIFICATE, forged, notes), lookup)
        fails("its certificate is not signed")
        assert site.kiln(*verify_sif).returncode == 0

        # Other bytes, under the tag by which signed ones are found.
        with (tmp_path / "pulled.sif").open("ab") as file:
            file.write(b"more")
        sif = registry.manifest("small-sif")
        registry.tag(sif, artifacts.signed_tag(sha256_of(tmp_path / "pulled.sif")))
        fails("has no signature")


@pytest.mark.full(part="publishing")
def test_a_swapped_certificate_a_forged_image_and_no_signature(
    oci, site, keys, derive, small_image, tmp_path, monkeypatch
):
    def verdict(*flags):
        done = site.kiln("verify", pulled, *flags)
        return done.returncode, done.stdout.splitlines()[-1]

    assert site.kiln(*site.arguments()).returncode == 0
    site.engine("pull", pulled := f"{site.repository}:small")
    assert (verdict()[0], verdict("--key=ours.pub")[0]) == (0, 1)
    other, digest = derive("RUN touch /other", base=small_image), digest_of(oci, small_image)
    with as_anyone_who_can_push(site, monkeypatch) as registry:
        # Another image lies in wait under the immutable tag. Signing must not vouch for it.
        site.engine("tag", other, planted := f"{site.repository}:small-{digest[7:23]}")
        site.engine("push", planted)
        assert site.kiln(*site.arguments(), *SIGN).returncode == 0
        assert site.kiln("verify", planted, "--key=ours.pub").returncode == 1
        site.engine("pull", pulled)
        assert verdict("--key=ours.pub")[0] == 0

        certificate = registry.manifest(artifacts.lookup_tag(artifacts.CERTIFICATE, digest))
        registry.tag(certificate, artifacts.lookup_tag(artifacts.SBOM, digest))
        assert "is no sbom" in verdict("--key=ours.pub")[1]

        assert site.kiln(*site.arguments(other, sif=None), *SIGN).returncode == 0
        for kind in (artifacts.SBOM, artifacts.CERTIFICATE):  # signed by us, but for the other
            theirs = registry.manifest(artifacts.lookup_tag(kind, digest_of(oci, other)))
            registry.tag(theirs, artifacts.lookup_tag(kind, digest))
            reason = f"FAILED: the {kind.name} that was found is for another image"
            assert verdict("--key=ours.pub") == (1, reason)


@pytest.mark.full(part="publishing")
def test_a_named_sif_is_the_one_that_is_published(site, small_image, small_sif, tmp_path):
    def pulled(tag):
        auth = f"--authfile={next(tmp_path.glob('[ac][uo]*.json'))}"
        pull = ["apptainer", "-s", "pull", "--force", "--disable-cache", "--no-https", auth]
        subprocess.run([*pull, tmp_path / "pulled.sif", f"oras://{tag}"], check=True)
        return tmp_path / "pulled.sif"

    first = site.kiln(*site.arguments(sif=None)).stdout.split()
    fixed = next(tag for tag in first if re.search(r"-\w{16}-sif$", tag))
    assert not find_apptainer().is_zstd(pulled(fixed)), "every Apptainer opens the default"
    before = sha256_of(pulled(fixed))
    done = site.kiln(*site.arguments())
    assert "needs Apptainer 1.4" in done.stderr
    assert filecmp.cmp(pulled(f"{site.repository}:small-sif"), small_sif, shallow=False)
    assert sha256_of(pulled(fixed)) == before
    subprocess.run(
        [
            "apptainer",
            "-s",
            "pull",
            "--no-https",
            "--disable-cache",
            f"--authfile={next(tmp_path.glob('[ac][uo]*.json'))}",
            tmp_path / "converted.sif",
            f"docker://{site.repository}:small",
        ],
        check=True,
    )
    assert site.kiln("verify", "converted.sif", "--from", site.repository).returncode == 0


def test_a_wrong_password_for_the_key_is_found_before_any_upload(site, keys):
    done = torchkiln(
        *site.arguments(), *SIGN, env=site.env | {"COSIGN_PASSWORD": "x"}, cwd=site.tmp_path
    )
    assert (done.returncode, "COSIGN_PASSWORD" in done.stderr, site.tags()) == (2, True, set())


@pytest.mark.full(part="cluster")
def test_an_altered_image_has_no_certificate(site, derive, small_image):
    assert site.kiln(*site.arguments()).returncode == 0
    done = site.kiln(
        "verify", derive("RUN touch /added", base=small_image), "--from", site.repository
    )
    assert (done.returncode, "no certificate for this content" in done.stdout) == (1, True)


def test_what_is_not_certified_is_refused_and_nothing_is_pushed(site, derive, small_image):
    for fault, says in [
        ({"failed": "resnet18"}, "did not pass"),
        ({"scope": "quick"}, "quick run"),
        ({"checks": [checks_of(certificate_like())["resnet18"]]}, "lacks the checks"),
        ({"level": "no-gpu"}, "--allow-no-gpu"),
        ({"content_digest": "sha256:" + "0" * 64}, "is for sha256:000"),
        ({"image": derive("ENV A=1", base=small_image)}, "is not a SIF of"),
    ]:
        done = site.kiln(*site.arguments(**fault))
        assert (done.returncode, says in done.stderr) == (1, True), done.stderr
    assert site.tags() == set()


def test_an_image_that_has_failed_since_its_certificate_is_refused(
    oci, site, small_image, tmp_path
):
    (tmp_path / "dist/small").mkdir(parents=True)
    later = {"created": "2999-01-01T00:00:00Z", "content_digest": digest_of(oci, small_image)}
    fixture_certificate(tmp_path / "dist/small/certificate.json", failed="ddp", **later)
    done = site.kiln(*site.arguments())
    assert (done.returncode, "same image that failed" in done.stderr) == (1, True), done.stderr


@pytest.mark.full(part="cluster")
def test_no_gpu_is_marked_and_fails_verify_unless_it_is_allowed(oci, site):
    assert site.kiln(*site.arguments(level="no-gpu"), "--allow-no-gpu").returncode == 0
    assert [tag for tag in site.tags() if tag.endswith("-no-gpu")]
    site.engine("pull", pulled := f"{site.repository}:small")
    assert oci.require(pulled)["Config"]["Labels"]["torchkiln.level"] == "no-gpu"
    done = site.kiln("verify", pulled)
    assert (done.returncode, "--allow-no-gpu accepts it" in done.stdout) == (1, True)
    done = site.kiln("verify", pulled, "--allow-no-gpu")
    assert (done.returncode, "not certified" in done.stdout) == (0, True)


@pytest.mark.full(part="cluster")
def test_a_gpu_certificate_takes_the_place_of_a_no_gpu_one_and_keeps_it(site):
    assert site.kiln(*site.arguments(level="no-gpu"), "--allow-no-gpu").returncode == 0
    site.engine("pull", pulled := f"{site.repository}:small")
    assert site.kiln("verify", pulled, "--require-gpu").returncode == 1
    assert site.kiln(*site.arguments()).returncode == 0
    assert site.kiln(*site.arguments(level="no-gpu"), "--allow-no-gpu").returncode == 0
    assert site.kiln("verify", pulled).returncode == 0


def test_without_a_login_the_fix_is_named(site, tmp_path):
    site.engine("logout", site.host)
    done = site.kiln(*site.arguments())
    assert (done.returncode, f" login {site.host}`" in done.stderr) == (2, True)


@pytest.mark.full(part="cluster")
def test_a_killed_push_leaves_the_old_tags_whole(oci, site, derive, small_image, tmp_path):
    def manifests():
        accept = f"{OCI_MANIFEST}, application/vnd.docker.distribution.manifest.v2+json"
        return [
            requests.get(
                f"http://{site.host}/v2/team/kiln/manifests/small{kind}",
                headers={"Accept": accept},
                auth=("kiln", services.PASSWORD),
            ).json()["layers"]
            for kind in ("", "-sif", "-certificate", "-sbom")
        ]

    assert site.kiln(*site.arguments()).returncode == 0
    before = manifests()
    newer = "newer/torchkiln:small"
    site.engine("tag", derive("RUN touch /newer", base=small_image), newer)
    arguments = site.arguments(newer, sif=None)
    with subprocess.Popen(
        [*TORCHKILN, *map(str, arguments)],
        env=os.environ | site.env,
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        assert any(line.startswith("pushing the sif") for line in process.stderr)
        process.terminate()
        process.communicate()
    assert (process.returncode, manifests()) == (143, before)
    assert list((tmp_path / "dist").iterdir()) == []
    assert site.kiln(*arguments).returncode == 0
    assert all(new != old for new, old in zip(manifests(), before, strict=True))
    site.engine("rmi", newer)


@pytest.mark.full(part="cluster")
@pytest.mark.skipif(os.geteuid() != 0, reason="it changes to an ordinary user")
def test_both_paths_of_users_with_the_real_image(oci, image, sif, big_files, tmp_path):
    work = big_files / "user"
    work.mkdir()
    (work / "train.py").write_bytes((ROOT / "tests/containers/scripts/train.py").read_bytes())
    certificate = fixture_certificate(tmp_path / "c.json", content_digest=digest_of(oci, image))
    with services.registry(tmp_path) as host:
        repository = f"{host}/kiln"
        done = torchkiln(
            "publish", "cu130", repository, "--certificate", certificate, "--sif", sif, cwd=tmp_path
        )
        assert done.returncode == 0, done.stderr
        mounted = [f"--volume={work}:/work", "--workdir=/work", "--network=none"]
        subprocess.run(
            [oci.program, "run", "--rm", *mounted, f"{repository}:cu130", "python", "train.py"],
            check=True,
        )
        assert torchkiln("verify", f"{repository}:cu130").returncode == 0
        subprocess.run([oci.program, "rmi", f"{repository}:cu130"], check=True)
        for uri in (f"oras://{repository}:cu130-sif", f"docker://{repository}:cu130"):
            pull = ["apptainer", "-s", "pull", "--disable-cache", "--force", "--no-https"]
            as_ordinary_user(work, *pull, "kiln.sif", uri)
            job = ["sh", "-c", "python train.py && torchkiln verify"]
            as_ordinary_user(work, *ordinary_exec(), "--nv", "kiln.sif", *job)
    (work / "kiln.sif").unlink()


@contextmanager
def crane(folder):
    if not shutil.which("crane"):
        pytest.skip("crane, whose registry is a second program, is not on PATH")
    address = f"127.0.0.1:{(port := services.free_port())}"
    with services.daemon("crane", "registry", "serve", f"--address={address}", log=folder / "log"):
        services.wait_for(lambda: services.listens(port), "crane's registry")
        yield address


@contextmanager
def with_identity_token(folder):
    """As after `az acr login`: the user's name is a placeholder, and there is no password."""
    with registries.token_service(folder) as auth, services.registry(folder, auth=auth) as host:
        user = base64.b64encode(b"00000000-0000-0000-0000-000000000000:").decode()
        entry = {"auth": user, "identitytoken": registries.IDENTITY_TOKEN}
        (folder / "config.json").write_text(json.dumps({"auths": {host: entry}}))
        yield host


@pytest.mark.full(part="publishing")
@pytest.mark.parametrize("kind", [crane, with_identity_token])
def test_another_registry(kind, oci, keys, small_image, small_sif, tmp_path):
    certificate = fixture_certificate(
        tmp_path / "c.json", content_digest=digest_of(oci, small_image)
    )
    env = {"DOCKER_CONFIG": str(tmp_path), "COSIGN_PASSWORD": services.PASSWORD}
    env["REGISTRY_AUTH_FILE"] = str(tmp_path / "config.json")
    with kind(tmp_path) as host:
        files = ["--certificate", certificate, "--sif", small_sif]
        for words in (
            ["publish", small_image, f"{host}/kiln", *files, *SIGN],
            ["verify", small_sif, "--from", f"{host}/kiln", "--key=ours.pub"],
        ):
            done = torchkiln(*words, env=env, cwd=tmp_path)
            assert done.returncode == 0, done.stdout + done.stderr
            assert registries.IDENTITY_TOKEN not in done.stdout + done.stderr


@pytest.mark.full(part="publishing")
def test_a_release_of_the_real_image_by_its_nox_session(oci, sif, digest, keys, tmp_path):
    """With a fixture's certificate: tests-full-engines makes a real one."""
    certificate = fixture_certificate(tmp_path / "c.json", content_digest=digest)

    def release(mended):
        (folder := tmp_path / mended).mkdir()
        env = registries.grype_with(
            folder, ("MADE-UP", "deb", "glibc", mended), ("TORCHS", "python", "torch", "9")
        )
        words = [f"{host}/kiln", f"--certificate={certificate}", f"--key={tmp_path}/ours.key"]
        command = [sys.executable, "-m", "nox", "-s", "release-cu130", "--", *words, f"--sif={sif}"]
        env["COSIGN_PASSWORD"] = services.PASSWORD
        return subprocess.run(command, cwd=ROOT, env=os.environ | env).returncode

    with services.registry(tmp_path) as host:
        assert release(mended="9") == 1, "a critical fault that an update would mend"
        assert not list(tmp_path.glob("data/**/link"))
        assert release(mended="1") == 0
        with connect(parse_repository(f"{host}/kiln"), oci.name) as registry:
            sizes = [layer["size"] for layer in registry.manifest("cu130").body["layers"]]
        print("compressed layers:", sizes)
        assert (max(sizes) < 2e9, sizes[-1] < 20e6) == (True, True)
        subprocess.run([oci.program, "pull", pulled := f"{host}/kiln:cu130"], check=True)
        done = torchkiln("verify", pulled, f"--key={tmp_path}/ours.pub", "--require-gpu")
        subprocess.run([oci.program, "rmi", pulled], check=True)
        assert done.returncode == 0, done.stdout + done.stderr
