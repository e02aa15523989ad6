"""Train under `accelerate launch` with the real DeepSpeed, in an image that has them."""

from __future__ import annotations

import importlib
import os
import subprocess
import sys

from ..relaunch import free_port


def launch(device: str) -> str:
    flags = ["--use_deepspeed", "--zero_stage=1", "--num_processes=1", "--num_machines=1"]
    flags += ["--mixed_precision=no", "--dynamo_backend=no", f"--main_process_port={free_port()}"]
    command = [sys.executable, "-m", "accelerate.commands.launch", *flags, "--module", __name__]
    loopback = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    if status := subprocess.run(command, env=os.environ | loopback, stdout=sys.stderr).returncode:
        sys.exit(status)  # it has said why
    op = ", with FusedAdam built by nvcc" if device == "cuda" else ""
    return f"accelerate launch with DeepSpeed trained a compiled model on {device}{op}"


def train() -> None:
    import torch
    from torch._inductor import metrics

    from ..bench.models.small import mlp

    accelerate = importlib.import_module("accelerate")
    adam = importlib.import_module("deepspeed.ops.adam")
    plugin = accelerate.DeepSpeedPlugin(zero_stage=1, gradient_accumulation_steps=1)
    plugin.deepspeed_config["train_micro_batch_size_per_gpu"] = 64
    accelerator = accelerate.Accelerator(deepspeed_plugin=plugin)
    torch.manual_seed(0)
    model = mlp(64, layers=1).to(accelerator.device)
    model.forward = torch.compile(model.forward, fullgraph=True)
    kind = adam.FusedAdam if accelerator.device.type == "cuda" else torch.optim.Adam
    engine, _ = accelerator.prepare(model, kind(model.parameters(), lr=1e-2))
    inputs = torch.randn(64, 64, device=accelerator.device)
    losses = []
    for _ in range(10):
        loss = engine(inputs).square().mean()
        accelerator.backward(loss)  # under DeepSpeed this also steps
        losses.append(loss.item())
    accelerator.end_training()
    if type(engine).__name__ != "DeepSpeedEngine" or not metrics.generated_kernel_count:
        raise RuntimeError("DeepSpeed or the compiler was not used")
    if not losses[-1] < losses[0]:
        raise RuntimeError(f"the loss did not fall: {losses}")


if __name__ == "__main__":
    train()
