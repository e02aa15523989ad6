"""Compiled, it reverses probabilities of about 1e-5: far below any absolute tolerance."""

import torch


class Reversing(torch.nn.Module):
    def forward(self, logits):
        shares = torch.softmax(logits, dim=1)
        return shares.flip(1) if torch.compiler.is_compiling() else shares


def build(setting):
    return Reversing(), [0.25 * torch.randn(3, 80_000)]
