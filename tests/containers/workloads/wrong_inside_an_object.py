"""Compiled, its first output is right, and the one inside a dataclass is not."""

from dataclasses import dataclass

import torch


@dataclass
class Details:
    scores: torch.Tensor


class Shifting(torch.nn.Module):
    def forward(self, x):
        return x.tanh(), Details(x.exp() + int(torch.compiler.is_compiling()))


def build(setting):
    return Shifting(), [torch.randn(4, 32)]
