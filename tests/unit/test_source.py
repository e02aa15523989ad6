"""Rules about the source itself. `nox -s lint` runs these too."""

import ast
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT

from torchkiln.build import host_tools
from torchkiln_core.failures.catalog import KINDS

CORE = ROOT / "src/torchkiln_core"
# What the image holds in any case. The models may use it; the rest must start without it.
STACK = {"torch", "torchvision", "triton"}


def forbidden_imports(source):
    allowed = set(sys.stdlib_module_names) - {"tomllib"} | STACK
    names = set()
    for node in ast.walk(ast.parse(source, feature_version=(3, 9))):
        if isinstance(node, ast.Import):
            names |= {alias.name.split(".")[0] for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and node.level == 0:
            names.add(node.module.split(".")[0])
    return names - allowed


def test_the_core_imports_only_the_standard_library_and_the_stack():
    files = list(CORE.rglob("*.py"))
    assert len(files) > 20
    found = {str(path): forbidden_imports(path.read_text()) for path in files}
    assert {path: names for path, names in found.items() if names} == {}


@pytest.mark.parametrize("name", ["torchkiln", "torchkiln_core", "yaml", "numpy"])
def test_the_import_rule_can_fail(name):
    assert forbidden_imports(f"def f():\n    from {name}.x import y") == {name}


def test_the_core_runs_from_a_zip_under_another_name(tmp_path):
    shutil.copytree(CORE, tmp_path / "tree/moved")
    archive = shutil.make_archive(tmp_path / "core", "zip", tmp_path / "tree")
    code = "from moved.certify.suite import check_ids; print(*check_ids())"
    done = subprocess.run(
        [sys.executable, "-S", "-c", code], env={"PYTHONPATH": archive}, capture_output=True
    )
    assert b"resnet18" in done.stdout, done.stderr


def test_certifying_imports_nothing_of_the_build():
    code = "import sys, torchkiln.cli, torchkiln.certify, torchkiln.build.bake; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"docker", "nox", "uv", "rattler", "torch"} & set(loaded)


def nodes_in(*folders):
    for path in (path for folder in folders for path in sorted(folder.rglob("*.py"))):
        for node in ast.walk(ast.parse(path.read_text())):
            yield path, node


def texts_in(*folders):
    constants = (node.value for _, node in nodes_in(*folders) if isinstance(node, ast.Constant))
    return {value for value in constants if isinstance(value, str)}


def multiplies_by_a_condition(node):
    """Text or a list may be repeated only by what is plainly a count, such as 3 or `len(x)`."""
    if not (isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult)):
        return False
    for one, other in ((node.left, node.right), (node.right, node.left)):
        factor = ast.unparse(other)
        if isinstance(other, ast.Compare) or factor.startswith(("not ", "bool(")):
            return True
        is_text = isinstance(one, ast.Constant) and isinstance(one.value, str | bytes)
        is_sequence = is_text or isinstance(one, ast.List | ast.Tuple | ast.JoinedStr)
        if is_sequence and not (factor.isdigit() or factor.startswith("len(")):
            return True
    return False


def test_nothing_is_multiplied_by_a_condition():
    folders = (ROOT / name for name in ("src", "scripts", "images", "benchmarks"))
    found = [f"{p}:{n.lineno}" for p, n in nodes_in(*folders) if multiplies_by_a_condition(n)]
    assert found == [], "write a plain `if`"


@pytest.mark.parametrize(
    ("code", "is_refused"),
    [
        *(('["-q"] * quiet', True), ('quiet * f"{x}"', True), ("x * (a != b)", True)),
        *(("x * bool(y)", True), ('"-" * len(x)', False), ("[0] * 3", False), ("a * b", False)),
    ],
)
def test_the_rule_tells_a_condition_from_a_count(code, is_refused):
    assert multiplies_by_a_condition(ast.parse(code, mode="eval").body) == is_refused


def test_every_id_that_the_doctor_names_is_a_kind_of_failure():
    like_an_id = re.compile(r"[a-z]+(-[a-z0-9]+){2,}|(torch|triton|quota|home)-\w+")
    names = set(filter(like_an_id.fullmatch, texts_in(CORE / "diagnose/doctor", CORE / "compat")))
    assert len(names) > 30
    assert names - KINDS.keys() == set()


@pytest.fixture(scope="module")
def documented_variables():
    """The names in the first column of the reference's tables."""
    text = (ROOT / "docs/reference/variables.md").read_text()
    return set(re.findall(r"`(\w+)`", "".join(re.findall(r"^\|[^|]*", text, re.MULTILINE))))


def test_our_own_variables_are_just_those_in_the_reference(documented_variables):
    ours = re.compile(r"\bTORCHKILN(?:_[A-Z]+)*\b")
    texts = texts_in(ROOT / "src", ROOT / "images")
    for path in (p for name in ("images", "scripts", ".github") for p in (ROOT / name).rglob("*")):
        if path.is_file() and path.suffix not in (".py", ".pyc"):
            texts.add(re.sub(r"(?m)^ *(#|--) .*", "", path.read_text()))
    used = {name for text in texts for name in ours.findall(text)}
    # `host_tools.program` puts these names together, and calls them TORCHKILN_NAME.
    used = used - {"TORCHKILN_NAME"} | {f"TORCHKILN_{name.upper()}" for name in host_tools.SPECS}
    documented = set(filter(ours.fullmatch, documented_variables))
    assert used == documented, "see scripts/reference/variables.py"


def test_the_variables_that_a_job_reads_or_sets_are_in_the_reference(documented_variables):
    ways = r"\b(?:environ|env)(?:\.get\(|\[)|_redirect\(job, |settings\.\w+\("
    access = re.compile(rf"[\w.]*(?:{ways})'([A-Z_]+)'")
    used = set()
    for _, node in nodes_in(*(CORE / name for name in ("startup", "cache", "patches", "host"))):
        if isinstance(node, ast.Call | ast.Subscript) and (
            found := access.match(ast.unparse(node))
        ):
            used.add(found[1])
    assert len(used) > 30
    assert used - documented_variables == set(), "see scripts/reference/variables.py"


def test_shell_scripts_pass_shellcheck():
    files = [p for name in ("scripts", "images", ".ci") for p in (ROOT / name).rglob("*")]
    scripts = [
        path
        for path in files
        if path.is_file() and (path.suffix == ".sh" or path.read_bytes().startswith(b"#!/bin/"))
    ]
    assert len(scripts) > 5
    shellcheck = Path(sys.executable).with_name("shellcheck")
    done = subprocess.run([shellcheck, "-x", *scripts], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
