"""Controls of the patches that keep secrets and parameters out of the cache."""

import os
import tempfile
from pathlib import Path

import torch

from controls.common import TORCH, codecache, compiles_afresh, control, jobs_cache


def holding(folder, text):
    return [path.name for path in folder.rglob("*") if path.is_file() and text in path.read_bytes()]


def new_live_cache():
    live = jobs_cache("live").live
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = f"{live}/inductor"
    getattr(codecache().cache_dir, "cache_clear", lambda: None)()
    return live


@control("variables-stay-out", "a secret is in", exists=TORCH >= (2, 7))
def no_variable_is_written_into_the_cache():
    os.environ["DYNAMODB_SECRET_ACCESS_KEY"] = os.environ["TORCHSERVE_URL"] = "MADEUP"
    live = new_live_cache()
    # Without this, torch 2.16 writes no script. With it, every release writes one to a file too.
    codecache().config.trace.enabled = True
    codecache().config.trace.debug_dir = f"{live}/inductor"
    assert compiles_afresh(31)
    assert not (found := holding(live, b"MADEUP")), f"a secret is in {found}"


@control("parameters-stay-out", "a parameter is in")
def no_frozen_parameter_is_written_into_the_cache():
    live = new_live_cache()
    codecache().config.freezing = True
    model = torch.nn.PReLU(2).eval()
    model.weight.data = torch.tensor([1234.5, 4321.75])
    with torch.no_grad():
        assert torch.compile(lambda x: x * model.weight)(torch.ones(2)).tolist() == [
            1234.5,
            4321.75,
        ]
    assert not (found := holding(live, b"1234.5")), f"a parameter is in {found}"
    assert holding(Path(tempfile.gettempdir()), b"1234.5"), "this graph would not have shown one"
