"""Commands that run parts of this package in new interpreters."""

from __future__ import annotations

import os
import socket
import sys

PACKAGE = __name__.rpartition(".")[0]
ROOT = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))


def python_calling(module: str, function: str, python: str = sys.executable) -> list[str]:
    """It works wherever the package lies: installed, mounted or zipped.

    The package's neighbours stay out of sight, since they may be made for another Python.
    """
    find = f"import sys; sys.path.append({ROOT!r}); import {PACKAGE}; sys.path.pop()"
    return [python, "-c", f"{find}; from {PACKAGE}.{module} import {function}; {function}()"]


def free_port() -> int:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return int(listener.getsockname()[1])


def torchrun(ranks: int) -> list[str]:
    """What to put before a command to run it as ranks on this node."""
    flags = [f"--nproc-per-node={ranks}", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    return [sys.executable, "-m", "torch.distributed.run", *flags, "--no-python"]
