"""What torch would write into a lasting cache, and must not be there: secrets and parameters."""

from __future__ import annotations

import functools
import os
import sys
import tempfile
from typing import Any

from ..cache.confidential import ONLY_LITERALS, is_plain_setting
from ..cache.job_cache import JobCache
from ..cache.known import FOR_GRAPHS
from ..cache.reports import Report
from ..util.files import remove_at_exit
from ..util.graphs import nodes_of
from .cleaners import compile_in
from .declare import CONFIDENTIAL, Patch, Target
from .inductor_cache import CODECACHE, codecache

_COMPILE = "torch._inductor.compile_fx"
_WHY = "its code holds a model's parameters, which no cache of torchkiln's keeps"


def _only_plain_settings(_original: Any, *_args: Any, **_kwargs: Any) -> str:
    settings = (
        f"os.environ[{n!r}] = {v!r}" for n, v in os.environ.items() if is_plain_setting(n, v)
    )
    return "\n".join(["import os", *settings, ""])


def _is_a_weight(node: Any) -> bool:
    """Whether this node brings a tensor's values into the graph, other than a literal's."""
    torch = sys.modules["torch"]
    value = functools.reduce(getattr, node.target.split("."), node.graph.owning_module)
    if not isinstance(value, torch.Tensor):
        return False
    is_a_literal = all("lift_fresh" in str(user.target) for user in node.users)
    could_be_one = value.dim() > 0 and (value.is_floating_point() or value.element_size() == 1)
    return isinstance(value, torch.nn.Parameter) or (could_be_one and not is_a_literal)


def _compile_apart(cache: JobCache, original: Any, gm: Any, *args: Any, **kwargs: Any) -> Any:
    """Small weights end up in the kernels' own source, so the kernels must stay out as well."""
    is_frozen = codecache().config.freezing and not sys.modules["torch"].is_grad_enabled()
    constants = (node for node in nodes_of(gm) if node.op == "get_attr")
    ours = [name for name in FOR_GRAPHS if cache.holds(os.environ.get(name, "/"))]
    if ours and (is_frozen or any(map(_is_a_weight, constants))):
        folder = tempfile.mkdtemp(prefix="torchkiln-job-")
        if not sys.modules[_COMPILE].V.aot_compilation:  # AOTInductor's result is for later jobs
            remove_at_exit(folder)
        compile_in(folder, ours)
        cache.keeps_graphs = False
    if not cache.keeps_graphs:
        cache.hear(Report("inductor", "bypass", "", _WHY))
    return original(gm, *args, **kwargs)


def _mark_literals(cache: JobCache, original: Any, key: str, graph: Any, *a: Any, **k: Any) -> Any:
    """Without this mark, no snapshot takes a graph that holds a tensor."""
    if cache.keeps_graphs and cache.holds(codecache().cache_dir()):
        setattr(graph, ONLY_LITERALS, True)
    return original(key, graph, *a, **k)


PATCHES = [
    Patch(
        "variables-stay-out",
        CONFIDENTIAL,
        changes="The script that torch keeps for reproducing a graph sets only torch's switches.",
        why="It would hold every variable with TORCH, DYNAMO, INDUCTOR or TRITON in its name, such "
        "as DYNAMODB_SECRET_ACCESS_KEY.",
        upstream=None,
        targets=[
            Target(
                "torch._dynamo.debug_utils",
                "generate_env_vars_string",
                _only_plain_settings,
                (2, 7),
            )
        ],
        in_any_release=True,
    ),
    Patch(
        "parameters-stay-out",
        CONFIDENTIAL,
        changes="Once a job compiles parameters into a graph, it compiles in a temporary folder.",
        why="Freezing and AOTInductor write weights into cached graphs and kernels.",
        upstream=None,
        targets=[
            Target(
                _COMPILE, "fx_codegen_and_compile", _compile_apart, before=(2, 5), takes_cache=True
            ),
            Target(_COMPILE, "_compile_fx_inner", _compile_apart, since=(2, 5), takes_cache=True),
            Target(CODECACHE, "FxGraphCache._save_graph", _mark_literals, takes_cache=True),
        ],
        in_any_release=True,
    ),
]
