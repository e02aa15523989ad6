"""Print the keys that torch and Triton would work out in every process, by their own code."""

import importlib
import json
from typing import Any


def ask(function: str, *modules: str) -> dict[str, Any]:
    for name in modules:
        found = getattr(importlib.import_module(name), function, None)
        if found:
            key = found()
            return {name: key.hex() if isinstance(key, bytes) else key}
    return {}


keys = {
    "torch": ask("torch_key", "torch._inductor.codecache"),
    "triton": ask("triton_key", "triton.runtime.cache", "triton.compiler.compiler"),
}
print(json.dumps(keys, sort_keys=True))
