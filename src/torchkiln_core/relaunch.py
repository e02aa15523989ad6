"""Commands that run parts of this package in new interpreters."""

from __future__ import annotations

import os
import socket
import sys

PACKAGE = __name__.rpartition(".")[0]
ROOT = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))


def python_calling(module: str, function: str) -> list[str]:
    """It works wherever the package lies: installed, mounted or zipped."""
    call = f"from {PACKAGE}.{module} import {function}; {function}()"
    return [sys.executable, "-c", f"import sys; sys.path.append({ROOT!r}); {call}"]


def free_port() -> int:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return int(listener.getsockname()[1])


def torchrun(ranks: int) -> list[str]:
    """What to put before a command to run it as ranks on this node."""
    flags = [f"--nproc-per-node={ranks}", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    return [sys.executable, "-m", "torch.distributed.run", *flags, "--no-python"]
