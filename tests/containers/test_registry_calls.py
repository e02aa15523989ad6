"""oras against a real registry, with small files and no image."""

import base64
import json

import pytest
import registries
import services

from torchkiln.publish import artifacts, images
from torchkiln.publish.artifacts import CERTIFICATE, PLAIN_CONFIG, PLAIN_LAYER, SBOM, SIF
from torchkiln.publish.registry import OCI_MANIFEST, OciManifest, connect
from torchkiln.publish.repository import parse_repository
from torchkiln.util.platforms import AMD64, ARM64
from torchkiln_core.util.errors import KilnError

DIGEST = "sha256:" + "1" * 64


@pytest.fixture(autouse=True)
def no_logins(tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))


def opened(host):
    return connect(parse_repository(f"{host}/team/kiln"), "docker")


def round_trip(registry, kind, folder):
    (file := folder / "file").write_text("content")
    manifest = artifacts.upload(registry, artifacts.accepted_form(registry, kind), file, {})
    registry.tag(manifest, artifacts.lookup_tag(kind, DIGEST))
    assert artifacts.fetch(registry, kind, DIGEST).content == b"content"
    return manifest.body["config"]["mediaType"], manifest.body["layers"][0]["mediaType"]


def test_a_registry_that_restricts_media_types_gets_an_images_own(tmp_path):
    allowed = {PLAIN_CONFIG, PLAIN_LAYER, SBOM.layer_type}
    with (
        services.registry(tmp_path) as real,
        registries.only_these_types(real, allowed) as host,
        opened(host) as registry,
    ):
        assert round_trip(registry, CERTIFICATE, tmp_path) == (PLAIN_CONFIG, PLAIN_LAYER)
        assert round_trip(registry, SBOM, tmp_path) == (PLAIN_CONFIG, SBOM.layer_type)
        with pytest.raises(
            KilnError, match=f"the sif, of the type {SIF.layer_type}, can't be sent"
        ):
            round_trip(registry, SIF, tmp_path)
        allowed |= {SIF.config_type, SIF.layer_type}
        assert round_trip(registry, SIF, tmp_path) == (SIF.config_type, SIF.layer_type)


@pytest.mark.parametrize(
    ("login", "works"),
    [
        ({"auth": base64.b64encode(f"kiln:{services.PASSWORD}".encode()).decode()}, True),
        ({"identitytoken": registries.IDENTITY_TOKEN}, True),
        ({"identitytoken": "expired"}, False),
    ],
)
def test_a_login_is_traded_for_a_token(tmp_path, login, works):
    with registries.token_service(tmp_path) as auth, services.registry(tmp_path, auth=auth) as host:
        (tmp_path / "config.json").write_text(json.dumps({"auths": {host: login}}))
        with opened(host) as registry:
            if works:
                assert round_trip(registry, SBOM, tmp_path)[1] == SBOM.layer_type
            else:
                with pytest.raises(KilnError, match=f"Run `docker login {host}`"):
                    round_trip(registry, SBOM, tmp_path)


def test_what_is_no_registry_is_not_taken_for_an_empty_one():
    class WebSite(registries.Quiet):
        def do_GET(self):
            self.answer(200, b"<p>", [("Content-Type", "text/html"), ("Content-Length", 3)])

    with (
        services.serving(WebSite) as host,
        opened(host) as registry,
        pytest.raises(KilnError, match=host),
    ):
        registry.manifest("a")
    with opened(host) as registry, pytest.raises(KilnError, match="connection refused"):
        registry.manifest("a")


def test_one_tag_holds_the_newest_image_of_each_platform(tmp_path):
    def publish(platform, version):
        config = {"architecture": platform.architecture, "version": version}
        (tmp_path / "config").write_text(json.dumps(config))
        described = {"mediaType": PLAIN_CONFIG, **registry.upload(tmp_path / "config")}
        image = OciManifest.of({"mediaType": OCI_MANIFEST, "config": described, "layers": []})
        registry.tag(image, image.digest)
        registry.tag(images.with_other_platforms(registry, "cu130", image, platform)[0], "cu130")
        return image

    with services.registry(tmp_path) as host, opened(host) as registry:
        assert publish(AMD64, 1) == registry.manifest("cu130")
        newest = {ARM64: publish(ARM64, 1), AMD64: publish(AMD64, 2)}
        index = registry.manifest("cu130")
        assert len(index.body["manifests"]) == 2
        assert {each: images.for_platform(registry, index, each) for each in newest} == newest
