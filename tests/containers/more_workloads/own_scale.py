"""On the CPU it meets `attention-scale-ignored`, and compiles into no kernel of its own."""

import torch


class Scores(torch.nn.Module):
    def forward(self, query, key, value, bias):
        return (query @ key.transpose(-2, -1) / 2.5 + bias).softmax(-1) @ value


def build(setting):
    return Scores(), [*(torch.randn(2, 3, 5, 32) for _ in range(3)), torch.randn(5, 5)]
