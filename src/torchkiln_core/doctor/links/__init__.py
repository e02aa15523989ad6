"""The chain, roots first. A link yields its findings, and last what held or why it was skipped."""

from __future__ import annotations

from typing import Callable, NamedTuple

from ..finding import Reports
from ..subject import Subject
from . import compilers, compiling, driver, folders, imports, python, state, toolkit


class Link(NamedTuple):
    name: str
    run: Callable[[Subject], Reports]
    stage: str  # python, before, import, tools (tried beside the import), after, compile


CHAIN = (
    Link("python", python.interpreter, "python"),
    Link("user", python.user, "before"),
    Link("folders", folders.check, "before"),
    Link("driver", driver.library, "before"),
    Link("compile workers", state.compile_workers, "before"),
    Link("torch", imports.stack, "import"),
    Link("triton", imports.pair, "import"),
    Link("gpu", driver.gpus, "import"),
    Link("C compiler", compilers.c, "tools"),
    Link("C++ compiler", compilers.cxx, "tools"),
    Link("nvcc", toolkit.nvcc, "tools"),
    Link("ninja", toolkit.ninja, "tools"),
    Link("libaio", toolkit.libaio, "tools"),
    Link("caches", state.caches, "tools"),
    Link("loading", compilers.loading, "after"),
    Link("inductor", compilers.inductor_needs, "after"),
    Link("libcuda", driver.linking, "after"),
    Link("ptxas", toolkit.assembler, "after"),
    Link("shared memory", state.shared_memory, "after"),
    Link("compile", compiling.check, "compile"),
)
