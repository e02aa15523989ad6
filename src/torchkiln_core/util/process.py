"""The one way to run another program, and to end it."""

from __future__ import annotations

import contextlib
import math
import os
import re
import selectors
import shlex
import signal
import subprocess
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Callable, NamedTuple, Union

from .errors import say

Command = Sequence[Union[str, "os.PathLike[str]"]]
NOT_STARTED = 127  # as a shell reports it
_POLL_SECONDS = 0.05
_EXCEPTION = re.compile(
    r"^(?:\[rank\d+\]: )?((?!\S*ChildFailed)[\w.]*(?:Error|Exception|Failed|Compiler)\b.*)", re.M
)

verbose = False  # `--verbose` sets it
stopping = threading.Event()  # while it is set, what other threads run is stopped


class Stopped(BaseException):
    """The command was interrupted. This unwinds a thread, as the signal unwinds the main one."""


def last_error(text: str) -> str:
    """The last exception in a Python's output, or else its last line that is not torchkiln's."""
    lines = [line for line in text.strip().splitlines() if not line.startswith("torchkiln: ")]
    return str((_EXCEPTION.findall(text) or lines or [""])[-1].strip()[:300])


class Result(NamedTuple):
    status: int | None  # None if it was stopped at its time limit
    stdout: str = ""
    stderr: str = ""
    seconds: float = 0.0

    @property
    def ok(self) -> bool:
        return self.status == 0

    @property
    def complaint(self) -> str:
        return (self.stderr or self.stdout).strip() or f"exit status {self.status}"

    @property
    def first_error(self) -> str:
        """The most telling line of a compiler's complaint."""
        lines = self.complaint.splitlines()
        own = (line for line in lines if not line.startswith((" ", "torchkiln: ", "collect2")))
        return next((line for line in own if "error" in line.lower()), lines[0]).strip()[:200]

    @property
    def ending(self) -> str:
        """Why a Python that failed came to its end."""
        if self.status is None:
            return f"stopped at its time limit of {self.seconds:.0f} s"
        if self.status < 0:
            return f"it was killed by {signal.Signals(-self.status).name}"
        return last_error(self.stderr) or f"it exited with {self.status}"

    @property
    def notices(self) -> list[str]:
        """What the start-up repairs said."""
        return [line for line in self.stderr.splitlines() if line.startswith("torchkiln: ")]


def without_credentials(text: str) -> str:
    return re.sub(r"(?<=://)[^/\s]*@", "***@", text)


def announce(command: Command) -> None:
    if verbose:
        words = shlex.join(map(str, command))
        say("+ " + without_credentials(words))


@contextlib.contextmanager
def started(command: Command, *, grace: float = 0, **options: Any) -> Iterator[Any]:
    """A process that does not outlive the block. `options` go to `subprocess.Popen`.

    It gets `grace` seconds to clean up after SIGTERM. If it leads a session of its own, whatever it
    has started, such as compile workers, is killed with it.
    """
    announce(command)
    child = subprocess.Popen(command, **options)
    try:
        yield child
    finally:
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.terminate()
            child.wait(grace)
        child.kill()
        if options.get("start_new_session"):
            with contextlib.suppress(OSError):
                os.killpg(child.pid, signal.SIGKILL)
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(5)  # one that is stuck in a driver can't be killed
        for pipe in filter(None, (child.stdout, child.stderr)):
            pipe.close()


def _output(child: Any) -> Iterator[tuple[Any, bytes]]:
    """Yield each piece of output with its pipe, until the process has ended.

    An empty piece comes now and then, so that the caller can check the time. The end of the pipes
    is not waited for, since a process that this one left behind may keep them open.
    """
    with selectors.DefaultSelector() as selector:
        for pipe in filter(None, (child.stdout, child.stderr)):
            selector.register(pipe, selectors.EVENT_READ)
        while selector.get_map():
            has_ended = child.poll() is not None
            if not (ready := selector.select(0 if has_ended else _POLL_SECONDS)) and has_ended:
                return
            yield None, b""
            for key, _ in ready:
                if not (piece := os.read(key.fd, 1 << 16)):
                    selector.unregister(key.fd)
                yield key.fileobj, piece
    while child.poll() is None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(_POLL_SECONDS)
        yield None, b""


def run(
    command: Command,
    env: Mapping[str, str] | None = None,
    *,
    timeout: float = math.inf,
    text: str = "",
    on_line: Callable[[str], object] | None = None,
    pause: Callable[[], object] | None = None,
    before_stop: Callable[[], object] = lambda: None,
    is_cleanup: bool = False,
    **options: Any,
) -> Result:
    """Run a program to its end, or to its time limit. `options` go to `started`.

    `text` is its input, and must be short. `on_line` gets each line of stderr, or of both streams
    if they are one. `pause` is called now and then, and the time that it takes does not count.
    A command that `is_cleanup` runs even while the others are being stopped.
    """
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    options = {"start_new_session": True, "env": env, **pipes, **options}
    began, deadline, unfinished = time.monotonic(), time.monotonic() + timeout, b""
    with contextlib.ExitStack() as stack:
        try:
            child = stack.enter_context(started(command, **options))
        except OSError as error:
            return Result(NOT_STARTED, stderr=str(error.strerror))
        stack.callback(lambda: child.poll() is None and before_stop())
        if child.stdin:
            with contextlib.suppress(BrokenPipeError), child.stdin:
                child.stdin.write(os.fsencode(text))
        pieces: dict[Any, list[bytes]] = {None: [], child.stdout: [], child.stderr: []}
        for pipe, piece in _output(child):
            if piece:
                pieces[pipe].append(piece)
            if on_line and pipe is (child.stderr or child.stdout):
                *lines, unfinished = (unfinished + piece).split(b"\n")
                for line in lines:
                    on_line(line.decode(errors="replace").rstrip())
            if stopping.is_set() and not is_cleanup:
                raise Stopped
            if pause:
                paused = time.monotonic()
                pause()
                deadline += time.monotonic() - paused
            if time.monotonic() > deadline:
                break
        status = child.poll()
    if on_line and unfinished:
        on_line(unfinished.decode(errors="replace"))
    out, err = (b"".join(pieces[p]).decode(errors="replace") for p in (child.stdout, child.stderr))
    return Result(status, out, err, timeout if status is None else time.monotonic() - began)
