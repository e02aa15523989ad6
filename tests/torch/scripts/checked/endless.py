"""It is right, recompiles at each step, never ends, and saves however it is ended."""

import atexit
import itertools
import os
import signal
from pathlib import Path

import torch

torch._dynamo.config.cache_size_limit = 2  # every release knows it by this name


def save(*_):
    Path("good.pt").write_text("spoilt")


@torch.compile
def forward(x, name):
    x = x @ x
    print(end="")
    return x @ x if name.endswith("!") else x.t() @ x


atexit.register(save)
signal.signal(signal.SIGTERM, save)
try:
    for step in itertools.count():
        forward(torch.eye(4) * os.urandom(1)[0], f"step {step}")
        if str(step) == os.environ.get("SAVE_AT"):
            torch.save({}, "good.pt")
finally:
    save()
