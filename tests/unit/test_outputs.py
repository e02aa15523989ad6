"""What --out does with something that is there already."""

import os
import socket
import stat
import subprocess
import time
import zipfile
from pathlib import Path

import pytest
from support import TORCHKILN

from torchkiln.build import sif
from torchkiln_core.image import layout, manifest
from torchkiln_core.util.errors import KilnError
from torchkiln_core.util.files import staged, write_atomically


@pytest.mark.parametrize("exists", [True, False])
def test_a_link_is_written_through(tmp_path, exists):
    if exists:
        (tmp_path / "file").write_text("old")
    (tmp_path / "link").symlink_to("file")
    write_atomically(tmp_path / "link", "new")
    assert ((tmp_path / "link").is_symlink(), (tmp_path / "file").read_text()) == (True, "new")


def test_a_pipe_is_written_into_but_takes_no_image(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        write_atomically(pipe, "new")
        assert (reader.read(), pipe.is_fifo()) == ("new", True)
    with pytest.raises(KilnError, match="not a file"):
        sif.require_replaceable(pipe, sandbox=False)


def test_a_device_stays_one(tmp_path):
    try:
        os.mknod(null := tmp_path / "null", stat.S_IFCHR | 0o600, os.makedev(1, 3))
        null.write_text("")
    except PermissionError:
        pytest.skip("this user can't make a device here")
    write_atomically(null, "new")
    assert null.is_char_device()


def test_a_name_for_stdout_appends_where_the_shell_does(tmp_path):
    (tmp_path / "stdout").symlink_to("/proc/self/fd/1")
    (log := tmp_path / "log").write_bytes(b"before")
    with log.open("ab") as file:
        subprocess.run([*TORCHKILN, "zipapp", "--out=stdout"], stdout=file, cwd=tmp_path)
    assert log.read_bytes().startswith(b"before#!")
    assert zipfile.is_zipfile(log)


def test_a_socket_and_a_folder_are_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("folder").mkdir()
    with socket.socket(socket.AF_UNIX) as server:
        server.bind("socket")
    for name in ("socket", "folder"):
        with pytest.raises(KilnError, match=f"is a {name}"):
            write_atomically(Path(name), "new")
    assert (Path("socket").is_socket(), len(os.listdir())) == (True, 2)


def test_a_folder_is_put_back_if_its_replacement_is_interrupted(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    (tmp_path / "out/old").mkdir(parents=True)
    monkeypatch.setattr(os, "replace", interrupt)
    with pytest.raises(KeyboardInterrupt), staged(tmp_path / "out") as new:
        new.mkdir()
    assert list(tmp_path.glob("*/*")) == [tmp_path / "out/old"]


def fill(root):
    for name in (".singularity.d/labels.json", "etc/passwd", "opt/torchkiln/a"):
        (root / name).parent.mkdir(parents=True)
        (root / name).write_text("ours")
        os.utime(root / name, (time.time() - 60,) * 2)
    (root / "cache").mkdir()
    sealed = manifest.Manifest(manifest.scan(str(root)), {})
    Path(f"{root}{layout.MANIFEST}").write_text(sealed.text())


@pytest.fixture
def sandbox(tmp_path):
    with sif.staged_image(tmp_path / "box", sandbox=True) as new:
        fill(new)
    return tmp_path / "box"


def test_an_untouched_sandbox_is_replaced_even_behind_a_link(sandbox):
    (link := sandbox.with_name("link")).symlink_to(sandbox)
    with sif.staged_image(link, sandbox=True) as new:
        fill(new)
        (new / "newer").touch()
    assert (link.is_symlink(), (sandbox / "newer").exists()) == (True, True)


@pytest.mark.parametrize(
    "name", ["model.pt", "cache/model.pt", "etc/passwd", "opt/torchkiln/a", ".singularity.d/my.sh"]
)
def test_a_sandbox_with_the_users_work_is_refused(sandbox, name):
    (sandbox / name).write_text("mine")
    with pytest.raises(KilnError, match=f"delete your work.*/{name}"):
        sif.require_replaceable(sandbox, sandbox=True)


def test_work_saved_during_the_build_stays(sandbox):
    with pytest.raises(KilnError), sif.staged_image(sandbox, sandbox=True) as new:
        fill(new)
        (sandbox / "model.pt").touch()
    assert (sandbox / "model.pt").exists()


def test_a_sandbox_that_is_not_ours_is_refused(tmp_path):
    (tmp_path / ".singularity.d").mkdir()
    with pytest.raises(KilnError, match="no record"):
        sif.require_replaceable(tmp_path, sandbox=True)
