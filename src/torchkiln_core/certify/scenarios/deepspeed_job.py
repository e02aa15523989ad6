"""Train a compiled model with the real DeepSpeed, under accelerate if the image has that."""

from __future__ import annotations

import importlib
import importlib.util
import os
import subprocess
import sys
from collections.abc import Mapping
from typing import Any

from ...image import layout
from ...util.relaunch import free_port

_BATCH = 64


def _has(*packages: str) -> bool:
    return all(map(importlib.util.find_spec, packages))


def is_available() -> bool:
    return _has("deepspeed") or os.path.isdir(layout.DEEPSPEED)


def _builds_an_op(device: str, env: Mapping[str, str]) -> bool:
    """Whether to build FusedAdam, which takes a minute.

    That is worth it only with a DeepSpeed that jobs will use, not with the one kept for certifying.
    """
    return device == "cuda" and env.get("PYTHONPATH") != layout.DEEPSPEED


def launch(device: str) -> str:
    env = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    port = str(free_port())
    if _has("deepspeed", "accelerate", "transformers"):
        flags = ["--use_deepspeed", "--zero_stage=1", "--num_processes=1", "--num_machines=1"]
        flags += ["--mixed_precision=no", "--dynamo_backend=no", f"--main_process_port={port}"]
        command, who = ["accelerate.commands.launch", *flags, "--module"], "accelerate launch with "
    else:
        command, who = [], ""
        env |= {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1"}
        env |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
    if not _has("deepspeed"):
        env["PYTHONPATH"] = layout.DEEPSPEED
    done = subprocess.run([sys.executable, "-m", *command, __name__], env=env, stdout=sys.stderr)
    if done.returncode:
        sys.exit(done.returncode)  # it has said why
    op = ", with FusedAdam built by nvcc" if _builds_an_op(device, env) else ""
    return f"{who}DeepSpeed trained a compiled model on {device}{op}"


def _engine(model: Any, optimizer: Any) -> Any:
    if not os.environ.get("ACCELERATE_USE_DEEPSPEED"):
        config = {"train_micro_batch_size_per_gpu": _BATCH, "zero_optimization": {"stage": 1}}
        initialize = importlib.import_module("deepspeed").initialize
        return initialize(model=model, optimizer=optimizer, config=config)[0]
    accelerate = importlib.import_module("accelerate")
    plugin = accelerate.DeepSpeedPlugin(zero_stage=1, gradient_accumulation_steps=1)
    plugin.deepspeed_config["train_micro_batch_size_per_gpu"] = _BATCH
    return accelerate.Accelerator(deepspeed_plugin=plugin).prepare(model, optimizer)[0]


def train() -> None:
    import torch
    from torch._inductor import metrics

    from ..workloads.models.small import mlp

    if os.environ.get("PYTHONPATH") == layout.DEEPSPEED:
        # On a CPU it would take a minute to build an all-reduce, which one rank does not need.
        importlib.import_module("deepspeed.ops").__compatible_ops__["deepspeed_shm_comm"] = False
    adam = importlib.import_module("deepspeed.ops.adam")
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(0)
    model = mlp(64, layers=1).to(device)
    model.forward = torch.compile(model.forward, fullgraph=True)
    kind = adam.FusedAdam if _builds_an_op(device, os.environ) else torch.optim.Adam
    engine = _engine(model, kind(model.parameters(), lr=1e-2))
    inputs = torch.randn(_BATCH, 64, device=device)
    losses = []
    for _ in range(10):
        loss = engine(inputs).square().mean()
        engine.backward(loss)
        engine.step()
        losses.append(loss.item())
    torch.distributed.destroy_process_group()
    if type(engine).__name__ != "DeepSpeedEngine" or not metrics.generated_kernel_count:
        raise RuntimeError("DeepSpeed or the compiler was not used")
    if not losses[-1] < losses[0]:
        raise RuntimeError(f"the loss did not fall: {losses}")


if __name__ == "__main__":
    train()
