"""It meets `average-pool-edge-gradient`."""

import torch


@torch.compile
def pool(image):
    return torch.nn.functional.avg_pool2d(image, 2, ceil_mode=True)


pool(torch.randn(1, 1, 5, 5, requires_grad=True)).sum().backward()
