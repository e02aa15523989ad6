import base64
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import certificate_like

from torchkiln.publish.choose_certificate import objection
from torchkiln.publish.logins import find_login, login_in
from torchkiln.publish.repository import parse_repository, repository_of
from torchkiln.publish.signatures import Trust
from torchkiln_core.certify.certificate import Certificate
from torchkiln_core.util.errors import KilnError


@pytest.mark.parametrize(
    "reference",
    [
        "a.example:5000/b/c",
        "a.example:5000/b/c:cu130",
        "oras://a.example:5000/b/c:cu130-sif",
        "a.example:5000/b/c@sha256:00",
    ],
)
def test_the_repository_in_a_reference(reference):
    assert repository_of(reference) == ("a.example:5000", "b/c")


@given(st.text("aB.:/@-1 ", max_size=14))
def test_a_repository_is_a_host_and_a_name_or_is_refused(text):
    try:
        assert str(parse_repository(text)) == text
        assert "@" not in text and text[0] != "-"
    except KilnError as error:
        assert error.fix


def test_a_password_in_a_repository_is_not_repeated():
    with pytest.raises(KilnError) as caught:
        parse_repository("https://me:secret@a.example/b")
    assert "secret" not in str(caught.value)


@given(
    st.booleans(),
    st.sampled_from(["full", "quick"]),
    st.sampled_from(["gpu", "no-gpu"]),
    st.booleans(),
    st.booleans(),
)
def test_only_a_passing_full_certificate_of_this_content_allows_publishing(
    passed, scope, level, same, allow
):
    certificate = certificate_like(failed=None if passed else "ddp", scope=scope, level=level)
    digest = certificate["content_digest"] if same else "sha256:other"
    allowed = passed and scope == "full" and same and (level == "gpu" or allow)
    assert (objection(Certificate.from_json(certificate), digest, allow) is None) == allowed


def entry(text):
    return {"auth": base64.b64encode(text.encode()).decode()}


def login(config, repository):
    return login_in(config, parse_repository(repository))


def test_a_login_is_for_its_own_host_and_path_alone():
    config = {"auths": {"https://a.example/": entry("all:p"), "a.example/team": entry("team:p")}}
    assert login(config, "a.example/teams/x") == {"auths": {"a.example": entry("all:p")}}
    assert login(config, "a.example/team/x") == {"auths": {"a.example": entry("team:p")}}
    assert login(config, "a.example.org/x") is login(config, "a.example:5000/x") is None


@pytest.mark.parametrize("key", ["a.example", "a.example:443", "https://a.example/v1/"])
@pytest.mark.parametrize("host", ["a.example", "a.example:443"])
def test_a_login_kept_under_an_address_or_with_the_usual_port(key, host):
    assert login({"auths": {key: entry("me:pw")}}, f"{host}/x") == {"auths": {host: entry("me:pw")}}


HUB = ["docker.example", "index.docker.example", "registry-1.docker.example"]


@pytest.mark.parametrize("key", [*HUB, f"https://{HUB[1]}/v1/"])
@pytest.mark.parametrize("host", HUB)
def test_docker_hubs_three_names_are_one(key, host):
    assert parse_repository(f"{host}/me/kiln").host == HUB[0]
    found = login({"auths": {key: entry("me:pw")}}, f"{host}/me/kiln")
    assert found["auths"][f"https://{HUB[1]}/v1/"] == entry("me:pw")
    assert parse_repository("index.other.example/x").host == "index.other.example"


def test_a_store_that_lacks_the_login_does_not_hide_another_engines(tmp_path, monkeypatch):
    docker = {
        "credsStore": "desktop",
        "auths": {"a.example": {}},
        "credHelpers": {"c.example": "c"},
    }
    (tmp_path / "config.json").write_text(json.dumps(docker))
    (tmp_path / "auth.json").write_text(json.dumps({"auths": {"b.example": entry("me:pw")}}))
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.setenv("REGISTRY_AUTH_FILE", str(tmp_path / "auth.json"))
    found = [find_login("docker", parse_repository(f"{name}.example/x")) for name in "abcd"]
    assert [each.get("credsStore") for each in found] == ["desktop", None, "c", "desktop"]
    (tmp_path / "config.json").write_text('{"auths": secret')
    with pytest.raises(KilnError, match="is damaged") as caught:
        find_login("docker", parse_repository("a.example/x"))
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(
    ("who", "says"),
    [
        ({"key": ""}, "does not exist"),
        ({"identity": ""}, "does not exist"),
        ({"key": __file__}, "is no public key"),
        ({"key": "a", "identity": "b"}, "Give one"),
    ],
)
def test_nobody_is_trusted_by_mistake(who, says):
    with pytest.raises(KilnError, match=says):
        Trust(**who)
