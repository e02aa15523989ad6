"""A right training step, whose compiled code draws other random numbers than eager."""

import os
from pathlib import Path

import torch

from torchkiln_core.bench.declare import Case


class Noisy(torch.nn.Linear):
    def forward(self, x):
        return torch.nn.functional.dropout(super().forward(x), 0.2).square().mean()


def build(setting):
    width = int(Path(os.environ["HF_HOME"], "width.txt").read_text())
    model = Noisy(width, width, device=setting.device)
    return Case(model, [(torch.randn(8, width, device=setting.device),)], train=True)
