"""What the cross-check must do, and what a job must not notice of it.

Run it with the hook: `python cross_check_cases.py [--device cuda] [CASE ...]`. It needs no pytest.
Most faults here are planted in Inductor, so that the cases outlive the mending of any real one.
"""

import argparse
import contextlib
import functools
import os
import tempfile
import threading
import traceback

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch._inductor import config, lowering
from torch.utils.checkpoint import checkpoint

from torchkiln_core.crosscheck import memory
from torchkiln_core.startup.runner import this_runner

CASES = {}
CHECKS = this_runner().job.compiled.cross_checks
aten = torch.ops.aten
device = "cpu"


def case(function=None, *, needs_gpu=False):
    if function is None:
        return functools.partial(case, needs_gpu=needs_gpu)
    CASES[function.__name__] = function, needs_gpu
    return function


def statuses():
    return [each.status for each in CHECKS]


def assert_all_right():
    assert CHECKS and all(each.status == "right" and not each.detail for each in CHECKS), CHECKS


@contextlib.contextmanager
def planted(operator, instead, *, only_with_rewrites=False):
    """Inductor computes one operator as another."""
    right, wrong = lowering.lowerings[operator], lowering.lowerings[instead]

    def lower(*args):
        is_spared = only_with_rewrites and not config.pattern_matcher
        return (right if is_spared else wrong)(*args)

    lowering.lowerings[operator] = lower
    try:
        yield
    finally:
        lowering.lowerings[operator] = right


def wrong_output(**options):
    return planted(aten.sin.default, aten.tanh.default, **options)


def wrong_gradient(**options):
    """The gradient of a sine is a cosine."""
    return planted(aten.cos.default, aten.tanh.default, **options)


class Block(nn.Module):
    def __init__(self, dropout=0.0, norm=nn.Identity):
        super().__init__()
        self.linear, self.norm = nn.Linear(16, 16, device=device), norm(16).to(device)
        self.dropout = dropout

    def forward(self, x):
        return F.dropout(self.norm(self.linear(x)).sin(), self.dropout)


def train(wrap, make=Block, steps=3, micro_batches=1):
    """All that a job could see of some steps."""
    torch.manual_seed(0)
    model, seen = make(), []
    run, optimizer = wrap(model), torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(steps):
        optimizer.zero_grad()
        for _ in range(micro_batches):
            loss = run(torch.randn(8, 16, device=device, requires_grad=True)).square().mean()
            loss.backward()
            seen.append(loss.detach().clone())
        optimizer.step()
    return [*seen, *model.state_dict().values(), torch.rand(4), torch.rand(4, device=device)]


def assert_same_without_checks(seen, run):
    """The very same compiled code runs again, now that its checks are over."""
    before = [each.seconds for each in CHECKS]
    torch.testing.assert_close(seen, run(), rtol=0, atol=0)
    assert [each.seconds for each in CHECKS] == before


def eagerly(model):
    return model


@case
def a_right_graph_gives_the_same_bits_and_random_numbers_and_hooks_run_once():
    fired = []

    def make():
        model = Block(0.3, nn.BatchNorm1d)
        model.linear.weight.register_hook(lambda _: fired.append(1))
        return model

    threads = threading.active_count()
    seen = train(torch.compile, make, steps=5)
    assert_all_right()
    assert (len(fired), len(CHECKS)) == (5, 1)
    assert not [each for each in threading.enumerate()[threads:] if "cross-check" in each.name]
    assert_same_without_checks(seen, lambda: train(torch.compile, make, steps=5))


@case
def the_fastest_right_way_is_chosen_and_the_users_line_is_named():
    def wave(x):
        return x.sin()

    x = torch.randn(8, device=device)
    with wrong_output(only_with_rewrites=True):
        compiled = torch.compile(wave, dynamic=True)
        for each in (x, x, torch.cat([x, x]), x, x):
            torch.testing.assert_close(compiled(each), wave(each))
    [check] = CHECKS
    assert check.function == f"wave ({__file__}:{wave.__code__.co_firstlineno + 1})", check
    assert check.detail.endswith("it now runs compiled without Inductor's rewrites"), check


@case
def a_wrong_call_changes_its_inputs_only_as_eager_would():
    def update(weight, state):
        weight.sub_(state.add_(1).sin())

    weights = [nn.Parameter(torch.ones(8, device=device)) for _ in range(2)]
    states = torch.zeros(2, 8, device=device)
    with wrong_output(), torch.no_grad():
        for step, weight, state in zip(
            (torch.compile(update), update), weights, states, strict=True
        ):
            step(weight, state)
            step(weight, state)
    torch.testing.assert_close(*weights)
    assert states.eq(2).all() and statuses() == ["cured"]


@case
def a_compiled_optimizer_is_checked_and_cured():
    def weights_after_steps(wrap):
        weight = nn.Parameter(torch.ones(8, device=device))
        weight.grad = torch.full_like(weight, 0.3)
        step = wrap(torch.optim.Adam([weight], lr=0.1, foreach=False).step)
        for _ in range(3):
            step()
        return weight

    with planted(aten.sqrt.default, aten.exp.default):
        torch.testing.assert_close(weights_after_steps(torch.compile), weights_after_steps(eagerly))
    assert statuses() == ["cured"], CHECKS


@case
def a_backward_pass_inside_a_compiled_step_is_checked_and_nothing_of_ours_is_compiled():
    def step(x):
        x.sin().sum().backward()

    x, frames = torch.randn(8, device=device, requires_grad=True), torch._dynamo.utils
    frames.clear_compilation_metrics()
    with wrong_gradient():
        torch.compile(step)(x)
    torch.testing.assert_close(x.grad, x.cos())
    files = {each.co_filename for each in frames.get_compilation_metrics()}
    assert not [name for name in files if "torchkiln_core" in str(name)], files


def _blocks(use_reentrant):
    class Blocks(nn.Sequential):
        def forward(self, x):
            for block in self:
                x = checkpoint(block, x, use_reentrant=use_reentrant)
            return x

    return lambda: Blocks(Block(), Block(), Block())


def _each_compiled(model):
    for block in model:
        block.compile()
    return model


@case
def every_call_before_the_first_backward_pass_gets_right_gradients():
    make = _blocks(use_reentrant=False)
    with wrong_gradient():
        seen = train(_each_compiled, make, steps=4, micro_batches=2)
    assert statuses() == ["cured"], CHECKS
    torch.testing.assert_close(seen, train(eagerly, make, steps=4, micro_batches=2))


@case
def a_wrong_graph_inside_a_checkpoint_is_cured():
    for use_reentrant in (False, True):
        torch.compiler.reset()
        with wrong_output(only_with_rewrites=True):
            seen = train(_each_compiled, _blocks(use_reentrant))
        torch.testing.assert_close(seen, train(eagerly, _blocks(use_reentrant)))


@case
def a_checkpoint_with_dropout_inside_a_graph_is_checked():
    class Model(nn.Sequential):
        def forward(self, x):
            return self[2](checkpoint(self[1], self[0](x), use_reentrant=False))

    train(torch.compile, lambda: Model(Block(0.2), Block(0.3), Block(0.4)))
    assert_all_right()


@case
def dropout_hides_no_fault():
    for fault in (wrong_output, wrong_gradient):
        torch.compiler.reset()
        x = torch.rand(256, device=device).add(0.2).requires_grad_()
        with fault():
            output = torch.compile(lambda x: F.dropout(x.sin(), 0.5))(x)
            output.sum().backward()
        scale = 2.0 * (output != 0)
        torch.testing.assert_close((output, x.grad), (scale * x.sin(), scale * x.cos()))
    assert statuses() == ["cured", "cured"], CHECKS


@case
def each_kind_of_random_number_is_followed():
    def noisy(x):
        drawn = torch.randn_like(x.t()), torch.randint(3, 99, (7,), device=device), torch.rand(5)
        return F.dropout(x.bfloat16(), 0.1), *drawn, x.new_empty(9).bernoulli_(0.5)

    torch.compile(noisy)(torch.ones(300, 300, device=device))
    assert_all_right()


@case
def memory_that_nothing_wrote_raises_no_alarm():
    def padded(x):
        floats, integers = x.new_empty(16), x.new_empty(16, dtype=torch.int32)
        floats[:8], integers[:8] = x + 1, x.int()
        return floats, integers

    dirty = [torch.full((16,), 7.0, device=device) for _ in range(99)]
    del dirty
    torch.compile(padded)(torch.randn(8, device=device))
    assert_all_right()


@case
def a_graph_with_side_effects_runs_once():
    calls = []

    @torch.library.custom_op("cases::count", mutates_args=())
    def count(x: torch.Tensor) -> torch.Tensor:
        calls.append(1)
        return x.clone()

    count.register_fake(torch.empty_like)
    torch.compile(lambda x: count(x))(torch.ones(4, device=device))
    assert (calls, statuses()) == ([1], ["unchecked"])
    assert "cases::count" in CHECKS[0].detail


@case
def a_graph_that_does_not_fit_runs_unchecked():
    x = torch.randn(1 << 10, device=device)
    original, memory._MARGIN_ON_CPU = memory._MARGIN_ON_CPU, 1e9
    if device == "cuda":  # eager would need 4 TB
        x = torch.randn(1 << 20, device=device)
    try:
        assert torch.compile(lambda x: (x[:, None] - x).abs().amax(1))(x).isfinite().all()
    finally:
        memory._MARGIN_ON_CPU = original
    assert "does not fit" in CHECKS[0].detail, CHECKS


@case
def a_graph_may_be_retained_and_an_input_changed_before_the_backward_pass():
    model, x = Block(norm=nn.LayerNorm), torch.randn(8, 16, device=device)
    loss = torch.compile(model)(x).sum()
    model.linear.bias.data += 1
    loss.backward(retain_graph=True)
    loss.backward()
    assert statuses() == ["unchecked"] and "was changed" in CHECKS[0].detail, CHECKS


@case
def a_warm_job_checks_nothing_and_inherits_the_cure():
    def unfolded(signal):  # a real fault, since a graph with a planted one is not cached
        signal.unfold(0, 2, 6).mul_(3)

    seconds = []
    for _ in range(2):
        torch.compiler.reset()
        train(torch.compile)
        signal = torch.arange(20.0, device=device)
        torch.compile(unfolded)(signal)
        assert signal.sum() == 342
        seconds.append([each.seconds for each in CHECKS[-2:]])
    assert statuses() == ["right", "cured"] * 2, CHECKS
    assert all(seconds[0]) and not any(seconds[1]), seconds


@case
def a_warm_up_on_zeros_earns_no_lasting_pass():
    def unfolded(signal):
        signal.unfold(0, 3, 7).mul_(2)

    for signal in (torch.zeros(20, device=device), torch.arange(20.0, device=device)):
        torch.compiler.reset()
        expected = signal.clone()
        torch.compile(unfolded)(signal)
        unfolded(expected)
        assert signal.equal(expected)
    assert statuses() == ["right", "cured"], CHECKS


@case
def zero_gradients_earn_no_pass():
    compiled, x = torch.compile(lambda x: x.sin()), torch.randn(8, device=device).requires_grad_()
    with wrong_gradient():
        for gate in (0, 0, 0, 0, 1):
            (compiled(x).sum() * gate).backward()
    torch.testing.assert_close(x.grad, x.cos())


@case
def what_cannot_be_compared_still_runs_once_and_raises_no_alarm():
    hidden = torch.randn(8, device=device, requires_grad=True) * 2
    with torch.no_grad():
        target = hidden[1:]
    torch.compile(lambda a, b: (a - b).sum())(hidden[:-1], target).backward()

    weight = nn.Parameter(torch.zeros(4, device=device))
    region = torch.compiler.nested_compile_region(lambda: weight.add_(1) * 2)
    with torch.no_grad():
        torch.compile(lambda: region())()
    assert weight.eq(1).all()

    with torch.autograd.graph.saved_tensors_hooks(torch.Tensor.bfloat16, torch.Tensor.float):
        loss = torch.compile(lambda x: (9 * x).sin().sum())(hidden.detach().requires_grad_())
    loss.backward()
    assert "cured" not in statuses(), CHECKS


@case
def a_tensor_that_gets_other_memory_is_changed_once():
    def decay(average):
        average.data = average.data * 0.5

    average = torch.ones(4, device=device)
    with torch.autograd.graph.save_on_cpu():
        torch.compile(decay)(average)
    assert average.eq(0.5).all()


@contextlib.contextmanager
def process_group():
    with tempfile.TemporaryDirectory() as folder:
        backend = "nccl" if device == "cuda" else "gloo"
        dist.init_process_group(backend, f"file://{folder}/store", rank=0, world_size=1)
        try:
            yield
        finally:
            dist.destroy_process_group()


def _two_blocks():
    return nn.Sequential(Block(), Block())


@case
def ddp_works_with_a_graph_for_each_bucket():
    class Chain(nn.Sequential):
        def forward(self, x):
            return self[2](self[1](self[0](x)))

    def make():  # each of the wide layers fills a bucket
        wide = [nn.Linear(*sizes, device=device) for sizes in ((16, 1 << 14), (1 << 14, 16))]
        return Chain(*wide, Block())

    def wrap(model):
        return torch.compile(nn.parallel.DistributedDataParallel(model, bucket_cap_mb=1))

    with process_group():
        losses = train(wrap, make)[:3]
    assert_all_right()
    assert len(CHECKS) > 1
    torch.testing.assert_close(losses, train(eagerly, make)[:3])


@case
def a_collective_is_not_repeated():
    from torch.distributed._functional_collectives import all_reduce

    with process_group():
        torch.compile(lambda x: all_reduce(x, "sum", dist.group.WORLD).neg())(
            torch.ones(4, device=device)
        )
    assert statuses() == ["unchecked"] and "every rank" in CHECKS[0].detail, CHECKS


@case
def fsdp2_works_and_is_cured():
    from torch.distributed.fsdp import fully_shard

    def wrap(model):
        mesh = dist.init_device_mesh(device, (1,))
        for block in _each_compiled(model):
            fully_shard(block, mesh=mesh, reshard_after_forward=True)
        return fully_shard(model, mesh=mesh)

    with process_group(), wrong_gradient(only_with_rewrites=True):
        losses = train(wrap, _two_blocks)[:3]
    assert statuses() == ["cured"], CHECKS
    torch.testing.assert_close(losses, train(eagerly, _two_blocks)[:3])


@case(needs_gpu=True)
def cuda_graphs_give_the_same_bits():
    make = functools.partial(Block, 0.3, nn.BatchNorm1d)
    compile_model = functools.partial(torch.compile, mode="reduce-overhead")
    run = functools.partial(train, compile_model, make, steps=8)
    seen = run()
    assert_all_right()
    assert_same_without_checks(seen, run)
    assert not torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]


@case(needs_gpu=True)
def under_cuda_graphs_an_output_may_be_held_or_passed_back_and_gradients_add_up():
    compiled = torch.compile(lambda x: x + 1, mode="reduce-overhead")
    for _ in range(5):
        x = compiled(torch.zeros(8, device=device))
    for _ in range(5):
        x = compiled(x)
    assert x.eq(6).all()

    def accumulating(model):
        for parameter in model.parameters():
            parameter.grad = torch.zeros_like(parameter)
        run, batches = torch.compile(model, mode="reduce-overhead"), torch.randn(6, 8, 16).cuda()
        for batch in batches:
            run(batch).sum().backward()
        expected = torch.autograd.grad(model(batches).sum(), model.linear.weight)[0]
        torch.testing.assert_close(model.linear.weight.grad, expected)

    accumulating(Block())


@case(needs_gpu=True)
def a_job_that_fills_the_gpu_works():
    """The limit stands for a full card, and torch's count of free memory does not show it."""
    x = torch.randn(1 << 25, device=device, requires_grad=True)  # 128 MB
    compiled = torch.compile(lambda x: x.sin().cos().sin().cos().sin().cos().sum())
    torch.cuda.empty_cache()
    room = torch.cuda.memory_reserved() + (640 << 20)
    torch.cuda.set_per_process_memory_fraction(room / torch.cuda.mem_get_info()[1])
    try:
        for _ in range(3):
            x.grad = None
            compiled(x).backward()
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert statuses() == ["unchecked"] and "not fit" in CHECKS[0].detail, CHECKS


def main():
    global device
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("names", nargs="*", metavar="CASE")
    args = parser.parse_args()
    device = args.device
    os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = "lo"
    config.cpp.vec_isa_ok = False  # the same graphs then compile in a fraction of the time
    cache = tempfile.TemporaryDirectory()  # an earlier run's verdicts would spare the checks
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache.name
    all_passed = True
    for name in args.names or CASES:
        function, needs_gpu = CASES[name]
        if needs_gpu and device == "cpu":
            print(f"skipped {name}: it needs a GPU")
            continue
        torch.compiler.reset()
        CHECKS.clear()
        try:
            function()
            print(f"passed {name}", flush=True)
        except Exception:
            all_passed = False
            print(f"FAILED {name}\n{traceback.format_exc()}", flush=True)
    raise SystemExit(0 if all_passed else 1)


if __name__ == "__main__":
    main()
