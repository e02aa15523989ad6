"""Change one thing in a warm job, and check that `torchkiln why` names that thing and no other.

Run it with the hook, as in an image: `python changes.py [CHANGE ...]`. It needs no pytest.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

JOB = """
import sys
size, dtype, grad, layout = 2, "float32", False, lambda x: x
def model(x, w): return x @ w
{before}
import torch, torch._inductor.config
{after}
x = layout(torch.ones(size, 8, dtype=getattr(torch, dtype)))
w = torch.ones(8, 8, dtype=x.dtype, requires_grad=grad)
torch.compile(model, dynamic=False)(x, w)
"""
# The one thing that is faked: a node with another processor.
OTHER_CPU = "from torchkiln_core.host import cpu; cpu.identity = lambda: 'another'"
OWN_PASS = "torch._inductor.config.post_grad_custom_post_pass = lambda graph: None"
# What changes; the kinds of difference that may be named; and words that must be there.
CHANGES = {
    "batch": ({"before": "size = 4"}, "shape", r"size 0 of input 0 was 2, now 4"),
    "dtype": ({"before": "dtype = 'float64'"}, "dtype", r"was torch.float32, now torch.float64"),
    "layout": ({"before": "layout = lambda x: x.T.contiguous().T"}, "input", r"stride of input 0"),
    "gradient": ({"before": "grad = True"}, "input setting code", r"requires_grad of input 1"),
    "code": ({"before": "def model(x, w): return x @ w @ w"}, "code", r"the code differs"),
    "setting": (
        {"after": "torch._inductor.config.epilogue_fusion = False"},
        "setting",
        r"epilogue_fusion was True, now False",
    ),
    "variable": (
        {"env": {"TORCHINDUCTOR_SIZE_ASSERTS": "0"}},
        "setting",
        r"TORCHINDUCTOR_SIZE_ASSERTS was unset, now 0",
    ),
    "threads": ({"env": {"OMP_NUM_THREADS": "1"}}, "threads", r"OMP_NUM_THREADS was 2, now 1"),
    "cpu": ({"before": OTHER_CPU}, "cpu", r"the CPU was .*, now"),
    "toolchain": ({"env": {"CXX": "{folder}/site-g++"}}, "toolchain setting", r"CXX was .*site-g"),
    "uncached": ({"after": OWN_PASS}, "uncached", r"it is not cached: .*(pass|lambda)"),
}


def why_after(cache, before="", after="", env=()):
    given = {name: value.format(folder=cache.parent) for name, value in dict(env).items()}
    settings = os.environ | {"TORCHKILN_CACHE": str(cache), "OMP_NUM_THREADS": "2"}
    job = JOB.format(before=before, after=after)
    subprocess.run([sys.executable, "-c", job], env=settings | given, check=True)
    why = [sys.executable, "-m", "torchkiln_core", "why", "--json"]
    return json.loads(subprocess.check_output(why, env=settings))


def main(folder, names):
    (folder / "site-g++").write_text('#!/bin/sh\nexec g++ "$@"\n')
    (folder / "site-g++").chmod(0o755)
    cache, failures = folder / "cache", []
    [first] = why_after(cache)["graphs"]
    assert [each["kind"] for each in first["differences"]] == ["new"], first
    same = why_after(cache)
    assert (same["hits"], same["misses"]) == (1, 0), same
    shutil.copytree(cache, folder / "warm", symlinks=True)
    for name in names:
        change, kinds, words = CHANGES[name]
        [graph] = why_after(cache, **change)["graphs"]
        text = "; ".join(each["text"] for each in graph["differences"])
        is_right = {each["kind"] for each in graph["differences"]} <= set(kinds.split())
        is_right = is_right and re.search(words, text) and graph["seconds"] and graph["advice"]
        if not is_right:
            failures.append(name)
        print("passed" if is_right else "FAILED", name, f"{graph['seconds']} s:", text, flush=True)
        shutil.rmtree(cache)
        shutil.copytree(folder / "warm", cache, symlinks=True)
    sys.exit(bool(failures))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), sys.argv[1:] or CHANGES)
