"""The workloads that run a whole network. Only a workload's own process imports this."""

from __future__ import annotations

from importlib.util import find_spec

import torch
from torch import distributed

from .declare import Case, Setting, compiled
from .models.llama import Llama, decode
from .models.small import mlp
from .models.transformer import GPT, Transformer
from .models.unet import UNet


def bert_dynamic(setting: Setting) -> Case:
    """Inference of a BERT-base-sized encoder on three shapes, with one dynamic graph."""
    layers, width, vocabulary = (1, 128, 512) if setting.small else (12, 768, 30522)
    shapes = [(4, 24), (3, 40), (5, 17)] if setting.small else [(32, 128), (7, 384), (19, 77)]
    dtype = torch.float32 if setting.small else setting.half
    with torch.device(setting.device):
        model = Transformer(layers, width, vocabulary).to(dtype)
        inputs = [(torch.randint(vocabulary, shape),) for shape in shapes]
    return Case(model, inputs, compile=compiled(dynamic=True), graphs=1)


def cpu_graph(setting: Setting) -> Case:
    """An MLP through Inductor's C++ back end, on the CPU even where there is a GPU."""
    width = 256 if setting.small else 1024
    return Case(mlp(width, layers=4), [(torch.randn(width, width),)])


def ddp(setting: Setting) -> Case:
    """A compiled DistributedDataParallel step: NCCL across several GPUs, otherwise gloo."""
    gpus = torch.cuda.device_count() if setting.device == "cuda" else 0
    # NCCL refuses two ranks on one GPU.
    distributed.init_process_group("nccl" if gpus > 1 else "gloo")
    if gpus:
        torch.cuda.set_device(distributed.get_rank() % gpus)

    layers, width, vocabulary = (1, 64, 256) if setting.small else (4, 512, 8192)
    shape = (2, 16) if setting.small else (8, 256)
    with torch.device(setting.device):
        model = GPT(layers, width, vocabulary)
        # Each rank has its own data, so gradients that were not averaged differ from eager's.
        torch.manual_seed(1 + distributed.get_rank())
        inputs = (torch.randint(vocabulary, shape), torch.randint(vocabulary, shape))
    wrap = torch.nn.parallel.DistributedDataParallel
    # Dynamo breaks the graph at DDP's own code on purpose.
    compile_ddp = compiled(fullgraph=False)
    return Case(model, [inputs], compile=lambda m: compile_ddp(wrap(m)), eager=wrap, train=True)


def gpt_train(setting: Setting) -> Case:
    """A training step of GPT-2 small on 4 rows of 512 tokens, under bfloat16 autocast."""
    layers, width, vocabulary = (1, 128, 512) if setting.small else (12, 768, 50304)
    shape = (2, 32) if setting.small else (4, 512)
    with torch.device(setting.device):
        inputs = (torch.randint(vocabulary, shape), torch.randint(vocabulary, shape))
        return Case(GPT(layers, width, vocabulary), [inputs], train=True, autocast=torch.bfloat16)


def llama_decode(setting: Setting) -> Case:
    """Eight tokens from a Llama-style model of a billion parameters, with a KV cache."""
    layers, width, vocabulary, context = (
        (1, 256, 512, 32) if setting.small else (16, 2048, 32000, 512)
    )
    batch, steps = 4, 8
    with torch.device(setting.device):
        model = Llama(layers, width, vocabulary, batch, context)
        tokens = torch.randint(vocabulary, (steps, batch, 1))
        positions = torch.arange(context - steps, context)[:, None]
    dtype = torch.float32 if setting.small else setting.half
    return Case(model.to(dtype), [(tokens, positions)], call=decode, graphs=1)


def resnet18(setting: Setting) -> Case:
    """ResNet-18 inference on a batch of 16 with `reduce-overhead`, as in torch's tutorial."""
    if find_spec("torchvision"):
        from torchvision.models import resnet18 as network
    else:  # a project's image need not have it
        from .models.resnet import resnet18 as network

    shape = (2, 3, 64, 64) if setting.small else (16, 3, 224, 224)
    return Case(
        network().to(setting.device),
        [(torch.randn(shape, device=setting.device),)],
        compile=compiled(mode="reduce-overhead"),
        cuda_graphs=True,
        tf32=True,
    )


def unet_train(setting: Setting) -> Case:
    """A training step of a UNet of the original paper's widths. Version 1 takes 4 images of 128²
    in float32, and version 2 takes 8 of 256² under bfloat16 autocast.
    """
    widths, batch, side = (
        ((16, 32), 2, 32) if setting.small else ((64, 128, 256, 512, 1024), 4, 128)
    )
    autocast = None
    if setting.large:
        batch, side, autocast = 8, 256, torch.bfloat16
    with torch.device(setting.device):
        inputs = (torch.randn(batch, 3, side, side), torch.randint(8, (batch, side, side)))
        return Case(UNet(widths, classes=8), [inputs], train=True, autocast=autocast)
