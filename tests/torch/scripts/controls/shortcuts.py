"""Controls of the shortcuts. Each returns the work that it counted, and its answer."""

import importlib
import os
import re
import subprocess
import sys
from pathlib import Path

from controls.common import (
    ANSWER,
    THOROUGH,
    TORCH,
    TRITON,
    codecache,
    control,
    inductors_folder,
    patch_torch_itself_again,
)
from torchkiln_core.patches.shortcuts import ISA_PROBES


@control("import-gc")
def collections_during_the_import():
    code = (
        "import gc; runs = []; gc.callbacks.append(lambda *_: runs.append(1)); import torch; "
        "print(len(runs) // 2, gc.isenabled(), gc.get_threshold())"
    )
    count, state = subprocess.check_output([sys.executable, "-c", code], text=True).split(" ", 1)
    return int(count), state


@control("compile-gc")
def full_collections_during_a_compile():
    code = """if True:
        import gc, torch, torch._dynamo
        def makes_many_objects(graph, inputs):
            graph.objects = [[] for _ in range(1_000_000)]
            return graph.forward
        compiled, runs = torch.compile(lambda x: x + 1, backend=makes_many_objects), []
        gc.callbacks.append(lambda _, info: runs.append(info["generation"]))
        result = compiled(torch.ones(1))
        print(runs.count(2) // 2, result, gc.get_threshold())
    """
    count, state = subprocess.check_output([sys.executable, "-c", code], text=True).split(" ", 1)
    return int(count), state


def bytes_read_by(function):
    def total():
        return int(re.search(r"rchar: (\d+)", Path("/proc/self/io").read_text())[1])

    before, answer = total(), str(function())
    return total() - before, answer


@control("triton-key", exists=TRITON >= (3, 0))
def bytes_read_for_tritons_key():
    name = "triton.runtime.cache" if TRITON >= (3, 5) else "triton.compiler.compiler"
    return bytes_read_by(importlib.import_module(name).triton_key)


@control("isa-probes", exists=TORCH >= (2, 5))
def probes_built_and_pythons_started():
    from torch._inductor import cpu_vec_isa

    commands = []
    sys.addaudithook(lambda event, args: event == "subprocess.Popen" and commands.append(args[1]))
    answers = [bool(cpu_vec_isa.VecAVX2())]
    if THOROUGH:
        answers += [[str(s), s.build_arch_flags()] for s in cpu_vec_isa.valid_vec_isa_list()]
        # Those of CPUs that this machine lacks, too: a probe is built and loaded, but never run.
        for name, flag in list(ISA_PROBES.items())[1:]:
            probe = cpu_vec_isa.VecAMX()
            probe._arch_flags += f" {flag}"
            if code := getattr(probe, name, None):
                answers.append(probe.check_build(code))
    return sum(sys.executable in each or "-shared" in each for each in commands), answers


@control("lazy-header", exists=TORCH >= (2, 8))
def headers_precompiled_for_one_kernel():
    class Kernels(codecache().CppCodeCache):
        _get_uncompiled_header = classmethod(lambda *_: "cstdint")  # torch's takes ten seconds

    def headers():
        return len(list(inductors_folder().rglob("*.gch")))

    codecache().config.cpp.vec_isa_ok = False
    answer, for_one = Kernels.load(f"{ANSWER} // 0").answer(), headers()
    for number in (1, 2):
        Kernels.load(f"{ANSWER} // {number}")
    assert headers() == 1, "three kernels get a header"
    return for_one, answer


@control("idle-workers", exists=TORCH >= (2, 5))
def milliseconds_of_cpu_that_an_unused_pool_takes():
    from torch._inductor.compile_worker.subproc_pool import SubprocPool

    pool, before = SubprocPool(2), os.times().children_user
    pool.shutdown()
    return round(1000 * (os.times().children_user - before)), pool.process.poll() is not None


@control("regional", exists=TORCH >= (2, 5))
def operations_compiled_for_twelve_like_blocks():
    import torch

    os.environ["TORCHKILN_REGIONAL"] = "1"
    patch_torch_itself_again()
    sizes = []

    def count(_back_end, graph, _inputs):
        sizes.append(len(graph.graph.nodes))
        return graph

    torch._TorchCompileInductorWrapper.__call__ = count
    blocks = (torch.nn.Sequential(torch.nn.Tanh(), torch.nn.Softsign()) for _ in range(12))
    answer = torch.compile(torch.nn.Sequential(*blocks))(torch.ones(1)).item()
    return sum(sizes), answer
