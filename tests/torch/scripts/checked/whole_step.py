"""Right: dropout, a batch norm, the backward pass and the optimizer, all in one function."""

import torch
from torch import nn

model = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(0.2))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)


@torch.compile
def step(batch):
    model(batch).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()


for _ in range(1000):
    step(torch.randn(16, 8))
