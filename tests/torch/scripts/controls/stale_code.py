"""Controls of the patches that keep one job's graph from serving a job that would get another.

Each case is a job that runs twice on one cache: before an edit, and after it. Most compute only
matrix products, which need no generated kernel and so compile in a moment.
"""

import functools
import os
from unittest import mock

import torch
import torch.nn.functional as F

from controls.common import (
    TORCH,
    as_earlier_job,
    codecache,
    compiles_afresh,
    control,
    patch_torch_itself_again,
)

HAS_AUTOGRADS_CACHE = TORCH >= (2, 7)  # by default
# Each case is known to go wrong in this release, and so must be seen to without its patch.
ALL_BITE = TORCH == (2, 11)
aten = torch.ops.aten


def matrix():
    return torch.tensor([[2.0, 1.0], [0.0, 3.0]])


def power(x, is_edited):
    return x @ x @ x if is_edited else x @ x


def agrees(function, *inputs):
    """Whether the compiled function gives eager's result and gradient."""

    def outcome(function):
        copies = [each.detach().clone().requires_grad_(each.requires_grad) for each in inputs]
        result = function(*copies)
        if result.requires_grad:
            result.backward(torch.ones_like(result))
        return [result.dtype, result.tolist(), [x.grad.tolist() for x in copies if x.requires_grad]]

    return outcome(torch.compile(function, fullgraph=True)) == outcome(function)


def stale_among(cases):
    """The cases whose second job does not get the result of its own code."""
    # Some cases differ from eager on purpose, and in others it would hide the stale code.
    os.environ["TORCHKILN_SKIP"] += ",cross-check"
    patch_torch_itself_again()
    compiles_afresh(3)  # the first compile imports much, which the forks then need not
    stale = []
    for case in cases:
        assert as_earlier_job(functools.partial(case, False)), f"{case.__name__} is wrong at once"
        if not as_earlier_job(functools.partial(case, True)):
            stale.append(case.__name__)
    return stale


def as_words(cases):
    return f"stale: {', '.join(case.__name__ for case in cases) if ALL_BITE else ''}"


def backward_formula(is_edited, name="my::square"):
    @torch.library.custom_op(name, mutates_args=())
    def square(x: torch.Tensor) -> torch.Tensor:
        return x @ x

    square.register_fake(torch.empty_like)
    square.register_autograd(lambda _, gradient: power(gradient, is_edited))
    return agrees(lambda x: square(x), matrix().requires_grad_())


def operator_in_torchs_namespace(is_edited):
    return backward_formula(is_edited, "sparse::square")


def define_composite(is_edited):
    library = torch.library.Library("my", "FRAGMENT")
    library.define("composite(Tensor x) -> Tensor")
    library.impl("composite", lambda x: power(x, is_edited), "CompositeImplicitAutograd")
    return library


def composite_operator(is_edited):
    _library = define_composite(is_edited)
    return agrees(lambda x: torch.ops.my.composite(x), matrix())


def function_allowed_in_a_subgraph(is_edited):
    from torch.utils.checkpoint import checkpoint

    global allowed

    @torch.compiler.allow_in_graph
    def allowed(x):
        return power(x, is_edited)

    allowed.__qualname__ = "allowed"
    return agrees(lambda x: checkpoint(lambda y: allowed(y), x, use_reentrant=False), matrix())


def replaced_function(is_edited):
    """torch's own `F.normalize` calls it."""
    torch.Tensor.clamp_min = lambda x, _: x @ x.T @ x if is_edited else x
    return agrees(lambda x: F.normalize(x, p=1), torch.tensor([[1.0, 1.0], [0.0, 2.0]]))


def overridden_operator(is_edited):
    library = torch.library.Library("aten", "IMPL")
    if is_edited:
        for key in ("AutogradCPU", "CPU"):
            library.impl("matrix_power", lambda x, _: x @ x @ x, key)
    return agrees(lambda x: torch.matrix_power(x, 2), matrix())


def gives_the_edited_power(function, is_edited):
    """For code that only the compiler runs, so that eager can't be the judge."""
    return torch.equal(torch.compile(function)(matrix()), power(matrix(), is_edited))


def decomposition(is_edited):
    from torch._inductor import decomposition as table

    table.decompositions[aten.linalg_matrix_exp.default] = lambda x: power(x, is_edited)
    table.fast_random_decomps.cache_clear()
    return gives_the_edited_power(lambda x: torch.linalg.matrix_exp(x), is_edited)


def lowering(is_edited):
    from torch._inductor.lowering import lowerings, register_lowering

    def product(a, b):
        return lowerings[aten.mm.default](a, b)

    @register_lowering(aten.linalg_matrix_exp.default, type_promotion_kind=None)
    def lower(x):
        return product(product(x, x), x) if is_edited else product(x, x)

    return gives_the_edited_power(lambda x: torch.linalg.matrix_exp(x.T.T), is_edited)


def pattern(is_edited):
    from torch._inductor.fx_passes.post_grad import pass_patterns
    from torch._inductor.pattern_matcher import Arg, CallFunction, register_graph_pattern

    found = CallFunction(aten.linalg_matrix_exp.default, Arg())

    @register_graph_pattern(found, pass_dict=pass_patterns[1])
    def replace(match, x):
        match.replace_by_example(lambda x: power(x, is_edited), [x])

    return gives_the_edited_power(lambda x: torch.linalg.matrix_exp(x.t().t()), is_edited)


def tensor_subclass(is_edited):
    global Wrapper

    class Wrapper(torch.Tensor):
        def __new__(cls, inner):
            return torch.Tensor._make_wrapper_subclass(cls, inner.shape, dtype=inner.dtype)

        def __init__(self, inner):
            self.inner = inner

        def __repr__(self):
            return "Wrapper"

        def __tensor_flatten__(self):
            return ["inner"], None

        @staticmethod
        def __tensor_unflatten__(inner, *_):
            return Wrapper(inner["inner"])

        @classmethod
        def __torch_dispatch__(cls, operator, _types, arguments=(), _options=None):
            inner = arguments[0].inner
            if operator is aten.neg.default:
                return power(inner, is_edited)
            return Wrapper(operator(inner, *arguments[1:]))

    Wrapper.__qualname__ = "Wrapper"
    result = torch.compile(lambda x: x.neg(), fullgraph=True)(Wrapper(matrix()))
    return torch.equal(result, power(matrix(), is_edited))


TRACED = (
    *(backward_formula, composite_operator, function_allowed_in_a_subgraph, replaced_function),
    *(overridden_operator, decomposition, lowering, pattern, tensor_subclass),
    operator_in_torchs_namespace,
)


@control("traced-code", as_words(TRACED), exists=TORCH >= (2, 5))
def edited_code_is_traced_again():
    stale = stale_among(TRACED)
    assert not stale, f"stale: {', '.join(stale)}"


@control("traced-code", "stale", exists=TORCH < (2, 5))
def an_edited_lowering_is_used():
    assert not stale_among([lowering]), "stale"


@control("traced-code", "it had to be traced", exists=HAS_AUTOGRADS_CACHE, bites=False)
def a_plain_model_is_not_traced_again():
    def hits():
        layer = torch.nn.Linear(2, 2, bias=False)
        step = torch.compile(lambda x: layer(x) @ x)
        step(matrix()).backward(matrix())
        return torch._dynamo.utils.counters["aot_autograd"]["autograd_cache_hit"]

    assert [as_earlier_job(hits), as_earlier_job(hits)] == [0, 1], "it had to be traced"


def without_generated_kernels():
    """Where Inductor can call eager's kernels instead, a control need not wait for g++."""
    if hasattr(config := codecache().config, "fallback_by_default"):
        config.fallback_by_default = True


def autocast_dtype(is_edited):
    with torch.autocast("cpu", dtype=torch.bfloat16 if is_edited else torch.float16):
        return agrees(lambda x: x @ x, matrix())


def default_dtype(is_edited):
    torch.set_default_dtype(torch.float64 if is_edited else torch.float32)
    return agrees(lambda x: x * torch.ones(2), torch.tensor([1, 2]))


def shared_memory(is_edited):
    def change_one(first, second):
        changed = first @ first @ first
        first.copy_(changed)
        return second @ second, changed

    first = torch.ones(2, 2)
    second = first.view(2, 2) if is_edited else torch.ones(2, 2)
    return torch.compile(change_one)(first, second)[0][0, 0].item() == (32 if is_edited else 2)


def fake_kernel(is_edited):
    rows = 1 if is_edited else 2

    @torch.library.custom_op("my::first_rows", mutates_args=())
    def first_rows(x: torch.Tensor) -> torch.Tensor:
        return x[:rows].clone()

    first_rows.register_fake(lambda x: x.new_empty(rows, 2))
    try:
        return agrees(lambda x: first_rows(x) @ x, matrix())
    except AssertionError:  # the graph checks the sizes that it was compiled for
        return False


def fallback(is_edited):
    from torch._inductor import lowering

    if hasattr(config := codecache().config, "fallback_by_default"):
        config.fallback_by_default = False
    if is_edited:
        with mock.patch.object(lowering, "decompositions", {}):  # it refuses to have both
            lowering.make_fallback(aten.mm.default, warn=False)
    _, sources = torch._inductor.utils.run_and_get_code(torch.compile(lambda x: x @ x), matrix())
    return ("extern_kernels.mm" in sources[0]) != is_edited


STATE = (autocast_dtype, default_dtype, shared_memory, fake_kernel, fallback)


@control("state-key", as_words(STATE), exists=TORCH >= (2, 5))
def another_state_gets_another_graph():
    without_generated_kernels()
    stale = stale_among(STATE)
    assert not stale, f"stale: {', '.join(stale)}"


@control("state-key", "stale", exists=TORCH < (2, 5), bites=False)
def another_default_dtype_gets_another_graph():
    assert not stale_among([default_dtype]), "stale"


@control(
    "float-arguments", "an earlier limit", exists=TORCH >= (2, 5), bites=(2, 7) <= TORCH <= (2, 11)
)
def a_float_argument_is_never_an_earlier_calls():
    def limited(x, limit):
        gate, linear = x.chunk(2)
        return gate.clamp(max=limit) * (linear.clamp(-limit, limit) + 1)

    without_generated_kernels()
    compiled, x = torch.compile(limited), torch.full((2,), 20.0, requires_grad=True)
    for limit in (7.0, 3.0, 10.0):
        result = compiled(x, limit)
        result.sum().backward()  # a graph is saved once its backward pass is compiled
        assert torch.equal(result, limited(x, limit)), "it kept an earlier limit"
