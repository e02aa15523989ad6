"""Without the patch `default-guards`, the second call gives the first one's result."""

import torch


@torch.compile
def apply(function, x):
    return function(x)


for offset in (1, 5):
    apply(lambda x, offset=offset: x + offset, torch.ones(3))
