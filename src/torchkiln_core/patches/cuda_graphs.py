"""A new step's CUDA graphs reuse the memory of the last step's outputs, even if they are held."""

from __future__ import annotations

import sys
from typing import Any

_KEPT = "torchkiln_kept_storages"  # an attribute of torch's manager of CUDA graphs
_OVERWRITTEN = (
    "Error: accessing tensor output of CUDAGraphs that has been overwritten by a subsequent run. "
    "Clone an output to keep it. To accumulate gradients, give each parameter a `.grad` of zeros "
    "before the first step, and use `zero_grad(set_to_none=False)`."
)


def _stop_reusing(node: Any, index: int) -> None:
    """A replay would hand out the very tensor that the job still holds."""
    cached = node.cached_tensor_outputs
    if cached and cached[index] is not None:
        sys.modules["torch"]._C._remove_cached_tensor(cached[index])
        cached[index] = None
        node.outputs_weakrefs[index].remove_extra_reference()


def note_kept_outputs(original: Any, manager: Any, *args: Any, **kwargs: Any) -> None:
    last = manager.current_node
    original(manager, *args, **kwargs)
    if last is None or manager.current_node is not None:
        return
    path, kept = list(last._path_from_root), vars(manager).setdefault(_KEPT, [])
    for depth, index in last.live_indices_after_graph:
        reference = path[depth].outputs_weakrefs[index]
        if reference is not None and (address := reference()) is not None:
            kept.append(sys.modules["torch"].UntypedStorage._new_with_weak_ptr(address))
            _stop_reusing(path[depth], index)


def invalidate_kept_outputs(original: Any, manager: Any, *args: Any, **kwargs: Any) -> Any:
    """Only after the run, since it may take one of them as an input, and copies that first."""
    outputs = original(manager, *args, **kwargs)
    for storage in vars(manager).pop(_KEPT, ()):
        sys.modules["torch"]._C._set_storage_data_ptr_access_error_msg(storage._cdata, _OVERWRITTEN)
    return outputs
