"""Which changes to a project mean that its extension must be built again, with a real compiler."""

import runpy
import shutil
import subprocess

import pytest
from support import ROOT, write_files

from torchkiln_core.image import build_inputs
from torchkiln_core.image.build_inputs import Build, Watch

opened_among = runpy.run_path(str(ROOT / "images/scripts/project/opened_files.py"))["opened_among"]

FILES = {
    "setup.py": "import glob, helper, os, subprocess\n"
    "sources = glob.glob('csrc/*.c'); os.path.exists('FAST.flag'); open('README.md').read()\n"
    "subprocess.run(['cc', '-E', '-Ifirst', '-Iinclude', *sources], check=True)\n",
    "helper.py": "",
    "README.md": "Run train.py, and see results.txt",
    "csrc/a.c": '#include "k.odd"\n#include <stdio.h>\n',
    "include/k.odd": "#define V 1\n",
    "demo/__init__.py": "",
    "demo/model.py": "",
    "train.py": "",
    "config.yaml": "",
}


@pytest.fixture
def built(tmp_path):
    """The project's folder, and the record of its build."""
    root = write_files(tmp_path / "app", FILES)
    with opened_among(set(build_inputs.files_below(str(root)))) as opened:
        subprocess.run(["python3", "-B", "setup.py"], cwd=root, check=True, capture_output=True)
    read = {file.replace(str(root), "/app"): build_inputs.digest(file) for file in opened}
    present = sorted(build_inputs.files_in({"/app": str(root)}))
    return root, Build("demo", "/app", True, read, present, [], ["demo"])


pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")


def test_the_files_that_a_build_opens_are_seen(built):
    names = ["setup.py", "helper.py", "README.md", "csrc/a.c", "include/k.odd"]
    assert built[1].read.keys() == {f"/app/{name}" for name in names}


@pytest.mark.parametrize(
    ("name", "text", "may_keep", "may_run"),
    [
        ("include/k.odd", "#define V 2\n", False, False),
        ("include/k.odd", None, False, False),
        ("helper.py", "V = 2", False, False),
        ("csrc/b.c", "", False, False),
        ("first/k.odd", "", False, False),  # it comes before the one that was read
        ("first/features.h", "#define A\n", False, False),  # and this before the system's
        ("FAST.flag", "", False, False),
        ("subprocess.py", "", False, False),
        ("demo/model.py", "V = 2", True, True),
        ("demo/model.py", None, True, True),
        ("demo/new.py", "", True, True),
        ("train.py", "V = 2", True, True),
        ("evaluate.py", "", True, True),
        ("config.yaml", "v: 2", True, True),
        ("results.txt", "1", False, True),
        ("outputs/run/log.json", "1", False, True),
    ],
)
def test_a_change_counts_if_a_build_could_notice_it(built, name, text, may_keep, may_run):
    root, build = built
    tops = {"/app": str(root)}
    watch = Watch("demo", "/app", ["demo"], build.read, {}, [], build.present)
    assert (build_inputs.is_current(build, tops), watch.first_change(tops)) == (True, None)
    if text is None:
        (root / name).unlink()
    else:
        write_files(root, {name: text})
    assert build_inputs.is_current(build, tops) == may_keep
    assert watch.first_change(tops) == (None if may_run else f"/app/{name}")
