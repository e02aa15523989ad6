"""Whether this host offers a GPU."""

import os
import re
from pathlib import Path

from torchkiln.process import ask


def gpus_hidden() -> bool:
    return os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip() in ("", "-1", "NoDevFiles")


def _opens(device: Path) -> bool:
    """A Slurm job without GPUs sees their device files, but may not open them."""
    try:
        os.close(os.open(device, os.O_RDONLY))
    except OSError:
        return False
    return True


def has_gpu() -> bool:
    if gpus_hidden():
        return False
    devices = (path for path in Path("/dev").iterdir() if re.fullmatch(r"nvidia\d+", path.name))
    return (ask("nvidia-smi", "-L") or "").startswith("GPU ") or any(map(_opens, devices))
