"""What a project's image holds after edits, and what of the project's secrets it never holds."""

import json
import os
import subprocess

import pytest
from services import TOKEN, index_behind_token, registry
from support import TORCHKILN, commit_all, pyproject, torchkiln, write_files

from torchkiln.container.target import project_image
from torchkiln.util.paths import download_cache

pytestmark = pytest.mark.full(part="projects")

MODULE = """
#include <Python.h>
#include <k.hh>
static PyModuleDef d = {PyModuleDef_HEAD_INIT, "NAME"};
PyMODINIT_FUNC PyInit_NAME() {
    PyObject *m = PyModule_Create(&d);
    PyModule_AddIntConstant(m, "V", V);
    return m;
}
"""
SETUP = """
import pathlib, runpy
from Cython.Build import cythonize
from setuptools import Extension, setup

offset = runpy.run_path("tools/offset.py")["OFFSET"]
pathlib.Path("demo/table.py").write_text(f"V = {offset}")
native = Extension("demo._c", ["csrc/c.cpp"], include_dirs=["first", "include"])
setup(packages=["demo"], ext_modules=[native, *cythonize("demo/fast.pyx")])
"""
NEIGHBOUR = """
from setuptools import Extension, setup
setup(py_modules=[], ext_modules=[Extension("near", ["near.cpp"], include_dirs=["."])])
"""
OWN_BINARY = "demo/_c.cpython-312-x86_64-linux-gnu.so"
WORKERS = """
import multiprocessing, pathlib, sys
from demo import _c

if __name__ == "__main__":
    pathlib.Path("include/k.hh").write_text("edited while the job runs")
    worker = multiprocessing.get_context("spawn").Process(target=print)
    worker.start()
    worker.join()
    sys.exit(worker.exitcode)
"""
SHOW = """
from demo import _c, fast, plain, table
import near, pure
print(_c.V, fast.V, table.V, near.V, plain.V + pure.V)
"""


@pytest.fixture
def build(oci, image):
    """Build a folder. Returns the tag, and what was said."""
    tags = set()

    def build(root, env=None):
        tags.add(tag := project_image(root.resolve())[0])
        done = torchkiln("build", ".", cwd=root, env=env)
        assert done.returncode == 0, done.stderr
        return tag, done.stderr

    yield build
    for tag in tags:
        subprocess.run([oci.program, "rmi", tag, f"{tag}-packages"], capture_output=True)


def test_no_edit_leaves_an_old_binary_in_use(build, shell, tmp_path):
    near = {"pyproject.toml": pyproject("near"), "setup.py": NEIGHBOUR, "k.hh": "#define V 1"}
    write_files(tmp_path / "near", near | {"near.cpp": MODULE.replace("NAME", "near")})
    write_files(tmp_path / "pure", {"pyproject.toml": pyproject("pure"), "pure.py": "V = 0"})
    files = {
        "pyproject.toml": pyproject("demo", "torch").replace(
            '"setuptools"]', '"setuptools", "cython"]'
        ),
        "requirements.txt": "../near\n-e ../pure",
        "setup.py": SETUP,
        "tools/offset.py": "OFFSET = 1",
        "csrc/c.cpp": MODULE.replace("NAME", "_c"),
        "include/k.hh": "#define V 1",
        "demo/__init__.py": "",
        "demo/fast.pyx": "V = 1",
        "demo/plain.py": "V = 1",
        "show.py": SHOW,
        # As a build on the host leaves them.
        OWN_BINARY: "old",
        "demo/table.py": "V = 0",
    }
    root = write_files(tmp_path / "demo", files)

    def run():
        command = [*TORCHKILN, "run", ".", "--", "python", "-B", "show.py"]
        return subprocess.run(command, cwd=root, capture_output=True, text=True)

    def assert_built(values):
        tag, said = build(root)
        assert shell("python show.py", image=tag).stdout.split() == values.split()
        done = run()
        assert done.stdout.split() == values.split(), done.stderr
        return said

    assert_built("1 1 1 1 1")
    write_files(root, {"demo/plain.py": "V = 20", "../pure/pure.py": "V = 2", "demo/more.py": ""})
    assert run().stdout.split() == ["1", "1", "1", "1", "22"]
    assert "adding the packages" not in assert_built("1 1 1 1 22")

    os.utime(root / OWN_BINARY, (1, 1))
    by_path = f"import ctypes, demo; ctypes.CDLL({OWN_BINARY!r})"
    command = [*TORCHKILN, "run", ".", "--", "python", "-B", "-c", by_path]
    done = subprocess.run(command, cwd=root, capture_output=True, text=True)
    assert "is older than its sources" in done.stderr

    command = [*TORCHKILN, "run", ".", "--", "python", "-B", "workers.py"]
    done = subprocess.run(command, cwd=write_files(root, {"workers.py": WORKERS}), text=True)
    assert done.returncode == 0
    write_files(root, {"include/k.hh": files["include/k.hh"]})

    edits = {
        "first/k.hh": "#define V 2",
        "demo/fast.pyx": "V = 3",
        "tools/offset.py": "OFFSET = 4",
        "../near/k.hh": "#define V 5",
    }
    for name, text in edits.items():
        write_files(root, {name: text})
        done = run()
        assert (done.returncode, done.stdout) == (1, "")
        assert name.removeprefix("..") in done.stderr
        assert "Run `torchkiln build .` again" in done.stderr
        if name in files:
            write_files(root, {name: files[name]})
        elif name.startswith("first"):
            (root / name).unlink()
    write_files(root, edits)
    assert_built("2 3 4 5 22")

    (root / "first/k.hh").unlink()
    assert "first/k.hh is gone" in run().stderr
    assert "building near" not in assert_built("1 3 4 5 22")


def test_no_token_reaches_a_layer_and_the_packages_arrive(oci, image, build, shell, tmp_path):
    other = f"other @ git+https://me:{TOKEN}@example.invalid/a.git ; os_name == 'nt'"
    library = {"pyproject.toml": pyproject("in-git", other), "in_git.py": ""}
    commit_all(write_files(tmp_path / "library", library))
    with index_behind_token(tmp_path / "index", "by-index", "by-link", "by-url") as index:
        page = f'<a href="/{TOKEN}/simple/by-link/by_link-1.0-py3-none-any.whl?s={TOKEN}">a</a>'
        write_files(tmp_path / "index", {"links.html": page})
        lines = [
            *("torch==2.11.0", "by-index", "-r deps/base.txt", f"git+file://{tmp_path}/library"),
            f"--find-links {index.partition(TOKEN)[0]}links.html\nby-link",
        ]
        files = {
            "requirements.txt": "\n".join(lines),
            "deps/base.txt": f"by-url @ {index}/by-url/by_url-1.0-py3-none-any.whl?sig={TOKEN}",
            "train.py": f'api_key = "{TOKEN}"',
            ".gitignore": "local.yaml",
        }
        root = commit_all(write_files(tmp_path / "app", files))
        write_files(root, dict.fromkeys(["local.yaml", ".pgpass", "mine.json"], TOKEN))
        with (root / ".git/config").open("a") as config:
            config.write(f'[remote "origin"]\nurl = https://me:{TOKEN}@example.invalid/a.git\n')
        (tmp_path / "index" / TOKEN / "simple/by-link/index.html").write_text("")
        tag, said = build(root, env={"PIP_EXTRA_INDEX_URL": index})
    shell("pip show -q by-index by-link by-url in-git; python train.py", image=tag)
    newer = "find / -xdev -type f -newer /opt/torchkiln/variant.json"
    assert not shell(f"{newer} -exec grep -l {TOKEN} {{}} + || true", image=tag).stdout
    history = subprocess.check_output([oci.program, "history", "--no-trunc", tag], text=True)
    logs = [path.read_text() for path in (download_cache() / "logs").glob("*.log")]
    lock = (root / "torchkiln.lock").read_text()
    assert TOKEN not in "".join([said, history, json.dumps(oci.inspect(tag)), lock, *logs])


def test_an_image_from_a_registry_gets_no_token_until_it_is_trusted(
    oci, small_image, small_sif, derive, tmp_path
):
    env = {"HF_TOKEN": TOKEN, "HF_HOME": str(tmp_path / "models")}
    write_files(tmp_path, {"models/token": TOKEN, "work/a": ""})

    def sees_token(target, *flags):
        line = 'echo "$HF_TOKEN"; cat "$HF_HOME/token"; true'
        done = torchkiln(
            "run", target, *flags, "--", "sh", "-c", line, env=env, cwd=tmp_path / "work"
        )
        assert done.returncode == 0, done.stderr
        return TOKEN in done.stdout

    ours = derive("LABEL torchkiln.version=0", base=small_image)
    assert torchkiln("sif", ours, "--out", sif := tmp_path / "ours.sif").returncode == 0
    assert [sees_token(each) for each in (ours, sif)] == [True, True]
    assert [sees_token(each) for each in (small_image, small_sif)] == [False, False]
    with registry(tmp_path) as host:
        subprocess.run([oci.program, "tag", ours, pushed := f"{host}/them/torchkiln"], check=True)
        try:
            insecure = ["--tls-verify=false"] if oci.name == "podman" else []
            subprocess.run([oci.program, "push", *insecure, pushed], check=True)
            assert (sees_token(pushed), sees_token(pushed, "--trust")) == (False, True)
        finally:
            subprocess.run([oci.program, "rmi", pushed], check=True)
