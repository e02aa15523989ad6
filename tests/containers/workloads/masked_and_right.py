"""Its right result holds minus infinity."""

import torch


class Masking(torch.nn.Module):
    def forward(self, scores):
        return torch.where(scores > 0, scores + 1, -torch.inf)


def build(setting):
    return Masking(), [torch.randn(4, 32)]
