"""A token in a server's address reaches no lock, copy or log, and still reaches the build."""

import os
import random
import string
import sys
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import write_files

from torchkiln.matrix.project.files import Options, Project
from torchkiln.matrix.project.servers import Servers
from torchkiln.util import network, process, tokens
from torchkiln_core.util.errors import KilnError

ALPHABETS = st.sampled_from([string.ascii_letters + string.digits, "0123456789abcdef"])
TOKENS = st.builds(
    lambda seed, letters, length: "".join(random.Random(seed).choices(letters, k=length)),
    *(st.integers(), ALPHABETS, st.integers(20, 40)),
)
FORMS = st.sampled_from(
    [
        "https://example.org/{}/team/simple",
        "https://example.org/{}/",
        "https://example.org:8443/t/{}/a-1.0-py3-none-any.whl",
        "https://example.org/a-1.0.tar.gz?raw=1&sig={}",
        "https://example.org/simple?{}",
        "https://me:{}@example.org/simple",
    ]
)


@pytest.fixture(autouse=True)
def no_pip(monkeypatch):
    """Asking pip for its settings takes a second, for each set of variables."""
    monkeypatch.setattr(network, "_pips_settings", lambda *_: {})


def servers_of(folder, requirements=""):
    return Servers(Project(write_files(folder, {"requirements.txt": requirements}), Options()))


@given(TOKENS, FORMS, st.sampled_from(["file", "variable", "whole variable", "setting", "uv.toml"]))
def test_a_token_is_taken_out_and_put_back(tmp_path_factory, token, form, where):
    folder, url = tmp_path_factory.mktemp("project"), form.format(token)
    written, env = {
        "file": (f"--find-links {url}", {}),
        "variable": (f"--find-links {form.format('${A}')}", {"A": token}),
        "whole variable": ("--find-links ${A}", {"A": url}),
        "setting": ("", {"PIP_EXTRA_INDEX_URL": url}),
        "uv.toml": ("", {"UV_CONFIG_FILE": str(folder / "mine.toml")}),
    }[where]
    write_files(folder, {"mine.toml": f'[[index]]\nurl = "{url}"'})
    with mock.patch.dict(os.environ, env):
        servers = servers_of(folder, written)
        assert token not in servers.public(url)
        assert servers.private(servers.public(url)) == url
    assert token not in tokens.hidden(f"error: Failed to fetch: `{url}`.")


@pytest.mark.parametrize("token", ["aB3dE9x-Q7kLm2Zp", "xK9mQ2vB7nR4", "0a1b" * 10])
def test_a_short_token_or_one_like_a_commit_is_masked(token):
    assert tokens.hidden(f"https://example.org/{token}/simple") == "https://example.org/***/simple"


def test_a_hosts_address_is_masked_whatever_it_looks_like(tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", "https://example.org/hunter/simple")
    locked = servers_of(tmp_path).public("https://example.org/hunter/simple/")
    assert locked == "https://example.org/***/simple/"
    with pytest.raises(KilnError) as error:
        process.run([sys.executable, "-c", "exit('https://example.org/hunter/simple/a/')"], "it")
    assert "https://example.org/***/simple/a/" in str(error.value)

    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", "https://example.org/teammates/simple")
    assert servers_of(tmp_path).private(locked) == "https://example.org/teammates/simple/"
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", "https://elsewhere.example.org/other/simple")
    with pytest.raises(KilnError, match="PIP_EXTRA_INDEX_URL"):
        servers_of(tmp_path).private(locked)


@pytest.mark.parametrize(
    "url",
    [
        "https://example.org/whl/nightly/cu126",
        "https://example.org/meta-llama/Llama-3-8B-Instruct/resolve/main/a.whl",
        "https://example.org/Dao-AILab/flash-attention/releases/download/v2.8.3/a-1+cu12torch2.whl",
        f"https://example.org/NVIDIA/TransformerEngine/resolve/{'0a1b' * 10}/a.whl?download=true",
        "https://example.org/whl/torch-2.1.0%2Bcu121/a-1-py3-none-any.whl",
    ],
)
def test_a_public_address_stays_whole(tmp_path, url):
    assert servers_of(tmp_path, f"-f {url}").public(url) == tokens.hidden(url) == url
