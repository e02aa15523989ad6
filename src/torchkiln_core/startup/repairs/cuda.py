"""The driver's library, the toolkit, ptxas, and the architectures to build for."""

from __future__ import annotations

import contextlib
import os
from functools import partial

from ... import compat, driver, layout, probes, ptxas
from ..session import Session, token
from .compilers import nvcc_problem

# What libcuda and torch open by name, from the driver's folder.
_COMPANIONS = ("libnvidia-ml.so.1", "libnvidia-ptxjitcompiler.so.1")


def _folder_of_one(session: Session, library: str) -> str:
    """A folder with this library alone: its neighbours must not shadow a site's MPI or RDMA."""
    if session.private is None:
        return os.path.dirname(library)
    folder = session.make_folder(f"{session.private.path}/libcuda-{token(library)}")
    if session.act:
        with contextlib.suppress(FileExistsError):
            os.symlink(library, f"{folder}/{driver.LIBCUDA}")
    return folder


def find_libcuda(session: Session) -> None:
    found = session.driver
    if found and (found.impostors or not found.on_loader_path):
        folder = os.path.dirname(found.path)
        for name in _COMPANIONS:
            with contextlib.suppress(OSError):
                session.preload(f"{folder}/{name}")
        if not found.on_loader_path:
            entries = filter(None, [session.env.get("LD_LIBRARY_PATH"), folder])
            why = "the runtime put the driver where the loader does not look"
            session.change("LD_LIBRARY_PATH", ":".join(entries), why, loud=False)
        if found.impostors:
            session.prepend(
                "LD_LIBRARY_PATH", _folder_of_one(session, found.path), found.impostors[0]
            )
    # Triton only links against this; the loader finds the real one. So it needs no ldconfig, and
    # no unversioned name from the host.
    why = "a libcuda to link against, whatever the host provides"
    session.settle("TRITON_LIBCUDA_PATH", layout.LINK_LIBCUDA, why, probes.link_problem)
    if found and session.stack_is_ours and found.cuda[0] < compat.release(session.stack.cuda)[0]:
        session.warn(
            f"this driver supports CUDA {compat.dotted(found.cuda)}, and this image's torch needs "
            f"{session.stack.cuda}: it will see no GPU. "
            + compat.advice(driver.architectures(), found.cuda)
        )


def _toolkit_problem(session: Session, home: str) -> str | None:
    if os.path.realpath(home) == layout.CUDA_HOME:
        return None
    problem = session.probe([home], partial(nvcc_problem, session, f"{home}/bin/nvcc"))
    if not problem and not os.path.exists(f"{home}/include/cuda_runtime.h"):
        return "has no headers"
    return problem


def check_cuda_home(session: Session) -> None:
    why = "the toolkit of torch's own CUDA release"
    session.settle("CUDA_HOME", layout.CUDA_HOME, why, partial(_toolkit_problem, session))
    if "CUDA_PATH" in session.env:
        session.settle("CUDA_PATH", layout.CUDA_HOME, why, partial(_toolkit_problem, session))


def _present(session: Session, served: range) -> list[int]:
    return [gpu for gpu in session.gpus if gpu in served]


def _ptxas_problem(session: Session, served: range, claimed: list[int], path: str) -> str | None:
    def attempt() -> str | None:
        if not (theirs := ptxas.examine(path)):
            return "is not a ptxas that runs"
        cuda = session.driver.cuda if session.driver else None
        gpus = _present(session, served)
        if fault := ptxas.fault_among(theirs, gpus, claimed, cuda, session.stack.triton):
            return fault.text
        if wrong := [gpu for gpu in gpus if ptxas.miscompiles(theirs.version, gpu)]:
            session.warn(f"{_miscompiles(theirs, wrong[0])}. It stays, since you chose it")
        return None

    return session.probe([path, str(served)], attempt)


def _miscompiles(assembler: ptxas.Ptxas, gpu: int) -> str:
    return (
        f"{assembler.path} is CUDA {compat.dotted(assembler.version)}, which on sm_{gpu} can "
        f"compute the maximum or minimum of three integers wrongly ({ptxas.INTEGER_MAX})"
    )


def choose_ptxas(session: Session) -> None:
    stack = session.stack
    if not session.stack_is_ours:
        for name in ptxas.variables(stack.triton):
            session.withdraw(name, "this Triton is not the image's, and brings its own ptxas")
        return
    cuda = session.driver.cuda if session.driver else None
    choose = partial(ptxas.choose, stack.assemblers, driver=cuda, triton=stack.triton)
    for name, served in ptxas.variables(stack.triton).items():
        claimed = [gpu for gpu in stack.architectures if gpu in served]
        if not claimed:
            continue
        # Asking for the GPU is slow, and needless if every architecture would get the same.
        depends = len({each and each.path for each in (choose([gpu]) for gpu in claimed)}) > 1
        chosen = choose((depends and _present(session, served)) or claimed)
        path = (chosen or stack.assemblers[0]).path
        why = "Triton's own, unless that can't serve this GPU and driver, or is known to be wrong"
        session.settle(name, path, why, partial(_ptxas_problem, session, served, claimed))


def check_gpus(session: Session) -> None:
    """Asking for the GPUs is slow, so this waits until Triton is imported."""
    stack, found = session.stack, session.driver
    if not (found and session.has_gpu and session.stack_is_ours):
        return
    if found.cuda[0] < compat.release(stack.cuda)[0]:
        return  # find_libcuda has said so

    def attempt() -> str | None:
        for gpu in session.gpus:
            if not ptxas.choose(stack.assemblers, [gpu], found.cuda, stack.triton):
                reason = ptxas.objection(stack.assemblers[0], gpu, found.cuda, stack.triton)
                advice = compat.advice([gpu], found.cuda)
                return f"no ptxas here works for sm_{gpu}: the toolkit's {reason}. {advice}"
            variable = ptxas.variable_for(gpu, stack.triton)
            for each in stack.assemblers:
                is_our_choice = session.env.get(variable) == each.path
                is_our_choice &= session.users(variable) is None
                if is_our_choice and ptxas.miscompiles(each.version, gpu):
                    return f"{_miscompiles(each, gpu)}. `torchkiln pick` says what would avoid that"
        return None

    if problem := session.probe(["the GPUs"], attempt):
        session.warn(problem)


def list_architectures(session: Session) -> None:
    name = "TORCH_CUDA_ARCH_LIST"
    if session.users(name):
        return
    if not session.has_gpu:
        listed = ";".join(f"{gpu // 10}.{gpu % 10}" for gpu in session.stack.architectures)
        session.default(name, listed + "+PTX", "no GPU is visible for extensions to be built for")
    else:
        session.withdraw(name, "it was set where no GPU was visible")
