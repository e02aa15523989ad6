"""Runs in the image: the accuracy rule must refuse each kind of wrong result."""

import torch

from torchkiln_core.bench.accuracy import FULL, judge
from torchkiln_core.bench.declare import Failed

torch.manual_seed(0)
exact = {"output 0": torch.randn(100).double(), "gradient of w": 1e-7 * torch.randn(100).double()}
eager = {name: tensor.float() for name, tensor in exact.items()}
assert judge(eager, eager, exact, FULL) == 0

refused = 0
for wrong in (
    eager | {"output 0": eager["output 0"] * 1.01},
    eager | {"output 0": eager["output 0"].index_fill(0, torch.tensor([3]), torch.nan)},
    eager | {"gradient of w": torch.zeros(100)},
    {"output 0": eager["output 0"]},
):
    try:
        judge(eager, wrong, exact, FULL)
    except Failed:
        refused += 1
print(refused, "wrong results refused")
