"""What may be run a second time, and a thread in which that run can't disturb the job."""

from __future__ import annotations

import contextlib
import sys
import threading
import warnings
from collections.abc import Iterator
from typing import Any, Callable, TypeVar

import torch

Result = TypeVar("Result")

_PURE_LIBRARIES = {"aten", "prim", "prims", "quantized", "mkldnn", "profiler", "torchvision"}
_COLLECTIVES = ("c10d", "_c10d", "_dtensor", "symm_mem", "fsdp")
_PURE_HIGHER_ORDER = {
    *("autograd_function_apply", "tag_activation_checkpoint", "invoke_subgraph", "invoke_quant"),
    *("cond", "while_loop", "while_loop_stack_output", "map_impl", "scan", "associative_scan"),
    *("flex_attention", "flex_attention_backward", "triton_kernel_wrapper_mutation"),
    *("wrap", "hints_wrapper", "out_dtype"),
}
# Functions in Dynamo's graphs that change the whole process. A run that failed would leave it so.
_CHANGE_THE_PROCESS = ("dual_level", "deterministic_algorithms", "_set_cudnn", "stream")
_ATTENTION_KERNELS = ("flash", "mem_efficient", "math", "cudnn")


class Unchecked(Exception):
    """Why a graph can't be compared with eager, in words for `torchkiln why`."""


def require_repeatable(target: Any) -> None:
    """Raise Unchecked if calling this twice might do more than compute the same again."""
    if isinstance(target, torch._ops.HigherOrderOperator):
        if target.name() not in _PURE_HIGHER_ORDER:
            raise Unchecked(f"it calls {target.name()}, which may have side effects")
    elif isinstance(target, (torch._ops.OpOverload, torch._ops.OpOverloadPacket)):
        name = getattr(target, "overloadpacket", target)._qualified_op_name
        if name.startswith(_COLLECTIVES):
            raise Unchecked(f"it calls {name}, which every rank would have to repeat")
        triton = getattr(sys.modules.get("torch._library.triton"), "triton_ops_to_kernels", ())
        if name.partition("::")[0] not in _PURE_LIBRARIES and name not in triton:
            raise Unchecked(f"it calls the operator {name}, which may have side effects")
    elif any(word in getattr(target, "__name__", "") for word in _CHANGE_THE_PROCESS):
        raise Unchecked(f"it calls {target.__name__}, which changes the state of the process")


def described(error: BaseException) -> str:
    first_line = str(error).strip().partition("\n")[0][:200]
    return f"{type(error).__name__}: {first_line}"


@contextlib.contextmanager
def harmless() -> Iterator[None]:
    """For our own steps in the job's thread, which another release of torch might break."""
    try:
        yield
    except (AssertionError, AttributeError, TypeError, LookupError, RuntimeError) as error:
        raise Unchecked(f"the cross-check failed: {described(error)}") from None


def has_saved_tensor_hooks() -> bool:
    """As inside a checkpoint, which counts the tensors that are saved."""
    try:
        with torch.autograd.graph.disable_saved_tensors_hooks(""):
            return False
    except RuntimeError:
        return True


def may_alter_saved_tensors() -> bool:
    """torch's own hooks give back the same values. A job's own may compress them."""
    if not has_saved_tensor_hooks():
        return False
    ask = getattr(torch._C._autograd, "_top_saved_tensors_default_hooks", None)  # from torch 2.8
    return not (ask and str(getattr(ask(True)[0], "__module__", "")).startswith("torch."))


@contextlib.contextmanager
def _keeping_attention_kernels() -> Iterator[None]:
    """A graph may choose among them, for the whole process, and fail before it has chosen back."""
    cuda = torch.backends.cuda
    names = [each for each in _ATTENTION_KERNELS if hasattr(cuda, f"enable_{each}_sdp")]
    before = {name: getattr(cuda, f"{name}_sdp_enabled")() for name in names}
    try:
        yield
    finally:
        for name, is_enabled in before.items():
            getattr(cuda, f"enable_{name}_sdp")(is_enabled)


def apart(gpus: list[Any], work: Callable[[], Result]) -> Result:
    """Do it in a new thread, on the caller's CUDA streams. Whatever goes wrong is Unchecked.

    torch keeps autocast, hooks, modes, the profiler and cuDNN's choices for each thread. So the
    work meets none of the job's, and leaves nothing behind even if it fails half-way.
    """
    streams = [torch.cuda.current_stream(each) for each in gpus]
    current = torch.cuda.current_device() if gpus else -1
    results: list[Result] = []
    reasons: list[str] = []
    is_done = threading.Event()

    def run() -> None:
        try:
            for stream in streams:
                torch.cuda.set_stream(stream)
            torch.cuda.set_device(current)
            torch.autograd.set_multithreading_enabled(False)  # so that backward passes run here
            torch.set_grad_enabled(False)
            with _keeping_attention_kernels(), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                results.append(work())
        # Only the text is kept, since a traceback would keep the run's tensors alive.
        except Unchecked as reason:
            reasons.append(str(reason))
        except (torch.cuda.OutOfMemoryError, MemoryError):
            reasons.append("an eager run of it does not fit in memory")
        except BaseException as error:
            reasons.append(f"an eager run of it failed: {described(error)}")
        finally:
            is_done.set()

    thread = threading.Thread(target=run, name="torchkiln-cross-check")
    try:
        thread.start()
    except RuntimeError as error:
        raise Unchecked(f"no thread could be started for it: {error}") from None
    try:
        is_done.wait()
    finally:  # after Ctrl-C too, or the job would go on with our random numbers
        thread.join()
    if reasons:
        raise Unchecked(reasons[0])
    return results[0]
