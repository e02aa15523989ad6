"""Which of a project's files go into its image."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import commit_all, write_files

from torchkiln.build.project.code import MOST_BYTES, DockerIgnore, select

PRIVATE = [".env", "deploy/.env.prod", ".netrc", "keys/id_rsa", ".venv/a.py", "env/pyvenv.cfg"]
PATTERNS = st.sampled_from(["*", "**", "**/*", ".env", "env", "keys", "deploy/*", ".*", "*.py"])


def test_code_goes_in_and_data_stays_out(tmp_path):
    code = ["train.py", "data/loader.py", "pkg/__init__.py", "pkg/vocab.csv", "configs/a.json"]
    data = ["data/train.txt", "model.pt", "images/cat.JPG"]
    files = dict.fromkeys([*code, *data, "notes.log"], "x") | {".gitignore": "*.log"}
    selection = select(write_files(commit_all(write_files(tmp_path, files)), {"big": b""}))
    assert set(selection.files) == {*code, ".gitignore", "big"}
    assert set(selection.data) == set(data)
    with (tmp_path / "big").open("w") as big:
        big.truncate(MOST_BYTES + 1)
    write_files(tmp_path, {".dockerignore": "\ufeffconfigs/\r\n!model.pt\r\n!notes.log\r\n"})
    after = set(select(tmp_path).files)
    assert after ^ set(selection.files) == {
        *("big", "configs/a.json"),
        *("model.pt", "notes.log", ".dockerignore"),
    }


def test_a_pem_file_goes_in_unless_it_holds_a_private_key(tmp_path):
    files = {"ca.pem": "-----BEGIN CERTIFICATE-----", "me.pem": "-----BEGIN EC PRIVATE KEY-----"}
    write_files(tmp_path, files | {".dockerignore": "!me.pem"})
    assert select(tmp_path).files == [".dockerignore", "ca.pem"]


@given(st.lists(st.tuples(st.sampled_from(["", "!"]), PATTERNS).map("".join), max_size=4))
def test_no_dockerignore_lets_a_secret_or_a_venv_in(tmp_path_factory, lines):
    files = dict.fromkeys([*PRIVATE, "env/lib/a.py"], "") | {".dockerignore": "\n".join(lines)}
    assert set(select(write_files(tmp_path_factory.mktemp("code"), files)).files) <= {
        ".dockerignore"
    }


@pytest.mark.parametrize(
    ("lines", "path", "keeps"),
    [
        ("*.md", "a.md", False),
        ("*.md", "docs/a.md", None),
        ("**/*.md", "docs/a.md", False),
        ("./docs/", "docs/a.md", False),
        ("*\n!src", "src/a.py", True),
        ("!a.md\n*.md", "a.md", False),
    ],
)
def test_dockerignore_is_read_as_docker_reads_it(lines, path, keeps):
    assert DockerIgnore(lines).keeps(path) is keeps


def test_the_copy_is_readable_by_all_and_holds_no_login(tmp_path):
    root = write_files(tmp_path / "app", {"requirements.txt": "-i https://me:secret@example.org/"})
    (root / "requirements.txt").chmod(0o600)
    select(root).copy_to(tmp_path / "copy")
    copy = tmp_path / "copy/requirements.txt"
    assert (copy.read_text(), copy.stat().st_mode & 0o777) == ("-i https://example.org/", 0o644)
