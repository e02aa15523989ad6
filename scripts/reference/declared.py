"""The pages that are made from docstrings and fields: repairs, checks, and the matrix's keys."""

import ast
import inspect
from collections import defaultdict
from collections.abc import Callable, Iterator

from torchkiln.build import lockfile
from torchkiln.matrix.model import Entry
from torchkiln.util import paths
from torchkiln_core.accuracy import rule
from torchkiln_core.certify.toolchain.checks import PROBES
from torchkiln_core.certify.workloads import declare
from torchkiln_core.certify.workloads.catalog import WORKLOADS
from torchkiln_core.diagnose.doctor.checks import CHECKS
from torchkiln_core.startup.repairs import REPAIRS, RESULTS
from torchkiln_core.util.errors import KilnError

from .markdown import code, document, paragraph, plain, table


def _first_paragraph(docstring: str | None, subject: str) -> str:
    if not docstring:
        raise KilnError(f"{subject} has no docstring", "Give it one: it is its reference too.")
    return plain(" ".join(docstring.partition("\n\n")[0].split()))


def _summary(function: Callable[..., object]) -> str:
    return _first_paragraph(inspect.getdoc(function), function.__qualname__)


def repairs() -> str:
    said = defaultdict(list)
    for repair in REPAIRS:
        said[repair.name].append(_summary(repair.run))
    first = [repair.name for repair in REPAIRS if repair.stage == RESULTS]
    return document(
        "List of repairs",
        "the repairs' docstrings",
        paragraph(
            f"""The [repairs](../startup.md#repairs) run in this order, and `TORCHKILN_SKIP` takes
            their ids. These have no deadline: {code(*first)}."""
        ),
        table(("id", "what it does"), ((code(name), " ".join(s)) for name, s in said.items())),
    )


def _workloads() -> Iterator[tuple[str, str]]:
    """Their modules import torch, so they are only parsed."""
    docstrings: dict[str, str | None] = {}
    for module in ("networks", "features"):
        tree = ast.parse((paths.CORE / f"certify/workloads/{module}.py").read_text())
        functions = (node for node in tree.body if isinstance(node, ast.FunctionDef))
        docstrings |= {function.name: ast.get_docstring(function) for function in functions}
    for name in WORKLOADS:
        yield code(name), _first_paragraph(docstrings[name.replace("-", "_")], name)


def checks() -> str:
    quick = [name for name, workload in WORKLOADS.items() if workload.quick]
    return document(
        "List of checks",
        "the checks' docstrings",
        "These are [a certification's](../certification.md#the-suite) checks, and the doctor's.",
        "## Toolchain checks",
        table(("id", "what it shows"), ((code(n), _summary(each)) for n, each in PROBES.items())),
        "## Workloads",
        paragraph(
            f"""The sizes are those on a GPU. A version 2 runs from sm_80 on, with
            {declare.LARGE_FROM_GB} GB free. `--quick` runs {code(*quick)}, which every certificate
            requires. `matmul-autotune`, and `ddp` on one GPU, show that the feature works, and
            give no speed-up."""
        ),
        table(("id", "what runs"), _workloads()),
        "## Special cases of the rule",
        "These add to [the rule for a right result](../certification.md#when-a-result-is-right):",
        str(rule.__doc__).partition("Special cases:")[2].strip(),
        "## The doctor's checks",
        table(("check", "passes if"), ((each.name, _summary(each.run)) for each in CHECKS)),
    )


def matrix() -> str:
    keys = Entry.model_fields.items()
    return document(
        "Keys of the matrix",
        "the matrix's model",
        paragraph(
            """These are the keys of a variant in [a matrix](../variants.md#a-matrix-of-your-own).
            Only `torch` is required. A version of two numbers means the newest that starts so."""
        ),
        table(("key", "meaning"), ((code(n), _first_paragraph(f.description, n)) for n, f in keys)),
        "## A recipe's locks",
        str(lockfile.__doc__).partition("\n\n")[2].strip(),
    )
