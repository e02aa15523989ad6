"""Watch each function that the script compiles, and stop the script after a few steps."""

from __future__ import annotations

import contextlib
import functools
import io
import json
import os
import sys
import threading
import time
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, Callable, NoReturn

import torch

from ..cache.job_cache import JobCache
from ..util.files import write_atomically
from . import STEPS_FILE
from .checkpoints import Guard

_SECONDS_UNTIL_KILLED = 120
_PATIENCE = 4  # times the steps, that a function which is seldom called is waited for


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """What the script prints, it should print once."""
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


class Session:
    def __init__(self, cache: JobCache, folder: Path) -> None:
        self._cache, self._folder = cache, folder
        self._steps = int((folder / STEPS_FILE).read_text())
        self._compile_with_torch = torch.compile
        self._watched: list[Any] = []
        self._obstacles: Any = None
        self._lock = threading.RLock()
        self._depth, self._is_eager = 0, False
        self._guard = Guard(self.stop)
        torch.compile = functools.wraps(torch.compile)(lambda *a, **k: self._compile(*a, **k))

    def _write(self, stopped: str | None = None) -> None:
        found = {
            "pid": os.getpid(),
            "rank": os.environ.get("RANK"),
            "stopped": stopped,
            "functions": [asdict(each.findings) for each in self._watched],
            "obstacles": list(map(asdict, self._obstacles.by_cost())) if self._obstacles else [],
        }
        write_atomically(self._folder / f"{os.getpid()}.json", json.dumps(found))

    def stop(self, why: str) -> NoReturn:
        """No `finally`, `atexit` or signal handler may run, since that is where scripts save.

        Nor may it exit, since a launcher would go on. `check` kills it with all that started it.
        """
        self._write(why)
        for stream in filter(None, (sys.__stdout__, sys.__stderr__)):
            stream.flush()
        end = time.monotonic() + _SECONDS_UNTIL_KILLED
        while time.monotonic() < end and self._folder.exists():
            time.sleep(0.1)
        os._exit(1)

    def _compile(self, model: Any = None, **keywords: Any) -> Any:
        from .function import Watched

        if model is None:
            return functools.partial(self._compile, **keywords)
        compiled = self._compile_with_torch(model, **keywords)
        is_inductors = keywords.get("backend", "inductor") == "inductor"
        if not is_inductors or keywords.get("disable") or isinstance(model, type):
            return compiled
        frame = sys._getframe(1)
        while frame.f_back and frame.f_globals["__name__"].startswith(("torch.", __package__)):
            frame = frame.f_back
        caller = f"{frame.f_code.co_filename}:{frame.f_lineno}"
        is_a_module = isinstance(compiled, torch.nn.Module)
        function = compiled.forward if is_a_module else compiled
        watched = Watched(self._compile_with_torch, model, keywords, function, caller)
        self._watched.append(watched)

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            if torch._dynamo.is_compiling():
                return function(*args, **kwargs)
            return self._call(watched, args, kwargs)

        if is_a_module:
            compiled.forward = call
        return compiled if is_a_module else call

    def _eagerly(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """With the compiled functions that it calls."""

        def call(*args: Any, **kwargs: Any) -> Any:
            before, self._is_eager = self._is_eager, True
            try:
                return function(*args, **kwargs)
            finally:
                self._is_eager = before

        return call

    @contextlib.contextmanager
    def _accounting(self, watched: Any) -> Iterator[None]:
        count = len(self._cache.cross_checks)
        with self._cache.listening() as reports:
            try:
                yield
            finally:
                watched.findings.compile_seconds += self._obstacles.gather(reports)
                watched.cross_checks += self._cache.cross_checks[count:]

    def _has_seen_enough(self) -> bool:
        called = [each for each in self._watched if each.findings.calls]
        most = max((each.findings.calls for each in called), default=0)
        is_waiting = any(each.is_being_compared for each in called)
        return bool(most >= (_PATIENCE if is_waiting else 1) * self._steps)

    def _call(self, watched: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        from .obstacles import Obstacles

        # A backward pass may call it from another thread, to recompute a checkpoint.
        if self._depth or torch._C._current_graph_task_id() != -1:
            return (watched.eager if self._is_eager else watched.compiled)(*args, **kwargs)
        with self._lock:
            if self._has_seen_enough():
                most = max(each.findings.calls for each in self._watched)
                self.stop(f"after {most} calls")
            self._obstacles = self._obstacles or Obstacles()
            self._guard.cover_safetensors()
            self._depth += 1
            try:
                if watched.is_being_compared:
                    self._compare(watched, args, kwargs)
                with self._accounting(watched):
                    return watched.compiled(*args, **kwargs)
            finally:
                self._depth -= 1
                watched.findings.calls += 1
                self._note_cured_graphs()
                self._write()

    def _note_cured_graphs(self) -> None:
        """The cross-check also sees functions that can't be run again, and later calls."""
        for each in self._watched:
            if not each.findings.fault and (cured := each.cured_graph()):
                each.give_up("")
                each.diagnose(cured.detail.rpartition("; it now runs")[0], [])

    def _compare(self, watched: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        from ..crosscheck import safety
        from .function import require_one_process
        from .step import Step

        findings = watched.findings
        try:
            require_one_process()
            if safety.has_saved_tensor_hooks():
                raise safety.Unchecked("it is called inside a checkpoint, so it can't be run again")
            # The script may keep its graph for a second backward pass, although ours does not.
            with contextlib.suppress(AttributeError):
                torch._functorch.config.donated_buffer = False
            with _quietly():
                step = Step(watched.eager, self._eagerly(watched.eager), args, kwargs)
                if not step.prepare():
                    return
                with self._accounting(watched):
                    results = step.run(watched.compiled)
                fault = watched.compare(step, results)
                findings.eager_seconds, findings.compiled_seconds = step.time(watched.compiled)
                if fault:
                    try:
                        watched.diagnose(fault, self._cache.cross_checks)
                    finally:
                        step.restore()
        except safety.Unchecked as reason:
            watched.give_up(str(reason))
        # If the fault is the script's, its own call will raise the same.
        except Exception as error:
            watched.give_up(f"it could not be run again: {safety.described(error)}")
