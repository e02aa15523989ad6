"""Cards, which `torchkiln why` compares to say why a graph was not found in a cache.

A graph's card lists what torch made its cache key from, and where it was compiled. Cards lie in the
live cache as graphs/KEY.json, and so travel in snapshots.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import re
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

from ..host import cpu
from ..util.files import write_atomically
from . import roots
from .location import VARIABLES

FOLDER = "graphs"
_PART = re.compile(r"^\[(\w{20,})\] (\w+(?:\[[^\]\n]*\])?): ", re.MULTILINE)
_MOST_TEXT = 400
_SETTING = re.compile(
    r"(TORCHINDUCTOR|TORCHDYNAMO|TORCH_COMPILE|TORCH_ALLOW|TRITON|ATEN|NVIDIA_TF32)_\w+"
    r"|(OMP|MKL)_NUM_THREADS|CC|CXX"
)
_NEVER = re.compile(r".*(_DIR|_HOST|_PORT|_URL|_HOME|_TOKEN|COMPILE_THREADS|LIBCUDA_PATH)")


class GraphKey(NamedTuple):
    key: str
    made: float
    parts: dict[str, str]  # of the key
    variables: dict[str, str]
    cache: str  # the live cache's name, which stands for the toolchain and the CPU
    cpu: str
    stack: str  # torch, Triton and the compilers, in words

    @classmethod
    def parse(cls, text: str | bytes) -> GraphKey | None:
        with contextlib.suppress(ValueError, TypeError, KeyError, AttributeError):
            data = json.loads(text)
            tables = [{str(k): str(v) for k, v in data[n].items()} for n in ("parts", "variables")]
            texts = [str(data[name]) for name in ("key", "cache", "cpu", "stack")]
            return cls(texts[0], float(data["made"]), tables[0], tables[1], *texts[1:])
        return None


def parts_of(details: str) -> dict[str, str]:
    """The parts of a key, from torch's log, which has a line `[HASH] NAME: VALUE` for each.

    A value that is long, or is no text, is replaced by its hash. The graph's code stays whole.
    """
    _, *fields = _PART.split(details)
    parts = {}
    for digest, name, text in zip(fields[::3], fields[1::3], fields[2::3]):
        value = text.strip()
        is_plain = len(value) <= _MOST_TEXT and value.isprintable() and " at 0x" not in value
        keeps = is_plain or name == "gm" or value.startswith("TensorMetadata(")
        parts[name] = value if keeps else f"#{digest[:12]}"
    return parts


def _autograd_settings() -> dict[str, str]:
    """Autograd's settings by name. torch's log has them only as pickled bytes."""
    config: Any = sys.modules.get("torch._functorch.config")
    with contextlib.suppress(AttributeError):
        return {
            f"autograd_config[{name}]": repr(value)
            for name, value in config.get_config_copy().items()
            if isinstance(value, (bool, int, float, str))
        }
    return {}


def _cpu() -> str:
    features = hashlib.sha256(roots.cpu_type().encode()).hexdigest()[:6]
    return f"{cpu.name()} (features {features})"


def _stack(live: str) -> str:
    modules = (sys.modules.get(name) for name in ("torch", "triton"))
    versions = [f"{m.__name__} {getattr(m, '__version__', '')}" for m in modules if m]
    image = os.path.basename(live).partition("-")[2].rpartition("-")[0]
    return f"{', '.join(versions)}, image {image}"


def make(key: str, details: str, live: str) -> GraphKey:
    parts = parts_of(details)
    variables = {
        name: value
        for name, value in os.environ.items()
        if _SETTING.fullmatch(name) and not (_NEVER.fullmatch(name) or name in VARIABLES)
    }
    parts |= _autograd_settings() if "autograd_config" in parts else {}
    where = (os.path.basename(live), _cpu(), _stack(live))
    return GraphKey(key, time.time(), parts, variables, *where)


def keep(card: GraphKey, live: str) -> None:
    """The first card of a key stays: its time says since when the cache has had that graph."""
    if not (path := Path(live, FOLDER, f"{card.key}.json")).exists():
        write_atomically(path, json.dumps(card._asdict()))
