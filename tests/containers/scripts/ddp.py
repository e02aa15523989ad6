"""A compiled DDP step under torchrun, over gloo."""

import os

import torch
from torch import distributed
from torch._inductor import metrics


class Scale(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(64))

    def forward(self, x):
        return (x * self.weight).sum()


distributed.init_process_group("gloo")
rank, ranks = distributed.get_rank(), distributed.get_world_size()
model = torch.nn.parallel.DistributedDataParallel(Scale())
torch.compile(model)(torch.full((64,), rank + 1.0)).backward()
torch.testing.assert_close(model.module.weight.grad, torch.full((64,), (ranks + 1) / 2))
assert metrics.generated_kernel_count or torch._dynamo.utils.counters["inductor"]
print(f"rank {rank} of {ranks} on {os.environ['SLURMD_NODENAME']} has the mean gradient")
distributed.destroy_process_group()
