"""Print the key that Triton would work out in every process, by its own code."""

import importlib
import json

key = {}
for name in ("triton.runtime.cache", "triton.compiler.compiler"):  # Triton 3.5 moved it
    if function := getattr(importlib.import_module(name), "triton_key", None):
        key = {name: function()}
        break
print(json.dumps({"triton": key}))
