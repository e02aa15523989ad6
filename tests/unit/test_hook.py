"""The start-up hook and its runner, in real interpreters. The libraries are empty stand-ins."""

import json
import subprocess
import sys

import pytest
from support import ROOT

# One repair for each stage, which notes that it ran, takes the place of the real ones.
START = """
import importlib.util, json, os, sys, threading
from types import SimpleNamespace
from torchkiln_core.startup import hook, runner
from torchkiln_core.startup.repairs import Repair
ran, inside, free = [], threading.Event(), threading.Event()
def repair(stage):
    def run(job):
        ran.append(stage)
        job.settings.change("REPAIRED", stage, "why", loud=stage == os.getenv("LOUD"))
        if stage == os.getenv("HANGS"):
            inside.set()
            free.wait()
        if stage in os.getenv("BROKEN", ""):
            raise ValueError(stage)
    return Repair(f"{stage}-repair", stage, run)
runner.REPAIRS = [repair(each) for each in ("base", "hub", "stack", "kernels", "files")]
if os.getenv("RESULTS"):
    runner.REPAIRS.append(repair("results"))
stack = SimpleNamespace(site=os.getenv("SITE"), floors={"sympy": "1.13"})
runner.this_runner().job.packages.stack = stack
sys.path.append(os.environ["SITE"])
hook.install()
"""


def package(folder, name, source="", version=None):
    (folder / name).mkdir(parents=True)
    (folder / name / "__init__.py").write_text(source)
    if version:
        (info := folder / f"{name}-{version}.dist-info").mkdir()
        (info / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
        (info / "WHEEL").write_text("Tag: py3-none-any\n")


@pytest.fixture
def python(tmp_path):
    package(tmp_path / "site", "torch", "import os; SAW = os.getenv('REPAIRED')")
    package(tmp_path / "site", "triton")
    package(tmp_path / "site", "huggingface_hub")

    def python(code, result="ran", **env):
        start = f"import sys; sys.path.insert(0, {str(ROOT / 'src')!r})"
        script = f"{start}\n{START}\n{code}\nprint(json.dumps({result}))"
        env["SITE"] = str(tmp_path / "site")
        done = subprocess.run(
            [sys.executable, "-S", "-c", script], env=env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout), done.stderr.splitlines()

    return python


def test_looking_for_torch_repairs_nothing_and_importing_it_later_does(python):
    code = "origin = importlib.util.find_spec('torch').origin; before = ran[:]; import torch"
    (before, origin, saw), _ = python(code, "[before, origin, torch.SAW]")
    assert (before, origin.endswith("site/torch/__init__.py"), saw) == ([], True, "files")


def test_each_stage_runs_once_before_the_first_library_that_needs_it(python):
    ran, said = python("import huggingface_hub, torch, triton; importlib.reload(torch)")
    assert (ran, said) == (["base", "hub", "stack", "files", "kernels"], [])


def test_a_library_that_is_not_installed_repairs_nothing(python):
    assert python("try: import vllm\nexcept ImportError: ran.append('missing')")[0] == ["missing"]


def test_a_module_keeps_its_own_loader(python):
    loaders = "[type(each).__name__ for each in (torch.__loader__, torch.__spec__.loader)]"
    assert python("import torch", loaders)[0] == ["SourceFileLoader"] * 2


@pytest.mark.parametrize(
    ("env", "ran", "saw", "said"),
    [
        ({"TORCHKILN": "off"}, [], None, []),
        (
            {"TORCHKILN": "warn"},
            ["base", "stack", "files"],
            None,
            ["why; would use REPAIRED=stack"],
        ),
        (
            {"TORCHKILN_SKIP": " files-repair,"},
            ["base", "stack"],
            "stack",
            ["why; using REPAIRED=stack"],
        ),
    ],
    ids=["off", "warn", "skip"],
)
def test_the_switches(python, env, ran, saw, said):
    found = python("import torch", "[ran, torch.SAW]", LOUD="stack", **env)
    assert found == ([ran, saw], [f"torchkiln: {line}" for line in said])


def test_faulty_repairs_cost_one_warning_and_the_rest_run(python):
    ran, [line] = python("import torch", BROKEN="base stack")
    assert ran == ["base", "stack", "files"]
    assert "a start-up repair failed" in line


def test_an_error_of_the_librarys_own_passes_through(python, tmp_path):
    package(tmp_path / "site", "vllm", "raise KeyError('its own')")
    code = "try: import vllm\nexcept KeyError as error: seen = [error.args, error.__context__]"
    assert python(code, "seen") == ([["its own"], None], [])


def test_a_package_that_is_too_old_is_passed_over_with_its_metadata(python, tmp_path):
    package(tmp_path / "site", "sympy", "WHOSE = 'ours'", "1.14")
    package(tmp_path / "mine", "sympy", "WHOSE = 'old'", "1.0")
    for folder in ("site", "mine"):
        (tmp_path / folder / "sympy/part.py").write_text(f"WHERE = {folder!r}")
    code = "import sympy.part, importlib.metadata as metadata"
    seen = "[sympy.WHOSE, sympy.part.WHERE, metadata.version('sympy'), sympy.__file__]"
    found, [line] = python(code, seen, PYTHONPATH=str(tmp_path / "mine"))
    assert found == ["ours", "site", "1.14", str(tmp_path / "site/sympy/__init__.py")]
    assert "is 1.0, and torch needs 1.13 or later" in line


def test_another_finder_that_asks_all_finders_does_not_loop(python):
    code = """
class Asks:
    def find_spec(self, name, path, target=None):
        others = (f.find_spec(name, path) for f in sys.meta_path if f is not self)
        return next(filter(None, others), None)
sys.meta_path.insert(int(os.environ["PLACE"]), Asks())
import torch"""
    for place in "01":
        assert python(code, "torch.SAW", PLACE=place)[0] == "files"


def test_a_repair_that_hangs_is_named_and_given_up_and_changes_nothing_later(python):
    code = """
runner.deadline.SAY_AFTER = 0.1
import torch, triton
free.set()
import time
while len(os.listdir('/proc/self/task')) > 1: time.sleep(0.01)"""
    seen = "[ran, os.environ['REPAIRED']]"
    found, (waiting, gave_up, *_) = python(code, seen, HANGS="stack", TORCHKILN_DEADLINE="1")
    assert found == [["base", "stack"], "stack"]
    assert waiting == "torchkiln: start-up is still waiting for the repair `stack-repair`"
    assert "after 1 s start-up gave up waiting for the repair `stack-repair`" in gave_up


def test_what_keeps_results_right_comes_first_and_outlasts_the_deadline(python):
    assert python("import torch", RESULTS="1")[0] == ["results", "base", "stack", "files"]
    code = "import huggingface_hub, torch; threads = threading.active_count()"
    env = {"RESULTS": "1", "HANGS": "hub", "TORCHKILN_DEADLINE": "0.3"}
    found, _ = python(code, "[ran, torch.SAW, threads]", **env)
    assert found == [["base", "hub", "results"], "results", 1]


@pytest.mark.parametrize("seconds", ["soon", "0", "-1", "nan", "²"])
def test_a_deadline_that_is_no_number_is_named(python, seconds):
    ran, [line] = python("import torch", TORCHKILN_DEADLINE=seconds)
    assert (ran, "is not a number of seconds" in line) == (["base", "stack", "files"], True)


def test_a_child_that_is_forked_during_the_repairs_can_import_torch(python):
    code = """
import signal, warnings
warnings.simplefilter("ignore")
(importer := threading.Thread(target=lambda: __import__("torch"))).start()
inside.wait()
if not os.fork():
    signal.alarm(20)
    del os.environ["HANGS"]
    runner.this_runner().job.packages.stack = stack
    import torch
    os._exit(torch.SAW != "files")
status = os.wait()[1]
free.set()
importer.join()"""
    assert python(code, "status", HANGS="stack") == (0, [])
