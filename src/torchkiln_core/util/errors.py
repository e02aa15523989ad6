"""The one error that reaches users, and how a command ends."""

from __future__ import annotations

import contextlib
import errno
import io
import os
import signal
import sys
from typing import Callable, NamedTuple, NoReturn

CHECK_FAILED = 1
BAD_INPUT = 2


class KilnError(Exception):
    """Bad input or a missing tool: what is wrong, and what to do next."""

    status = BAD_INPUT

    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(f"{cause}\n{fix}")
        self.cause = cause
        self.fix = fix


class CheckFailed(KilnError):
    """The input was fine, but something that the command checks was not."""

    status = CHECK_FAILED


class Problem(NamedTuple):
    """What a probe found. Code branches on the id, and people read the text."""

    id: str
    text: str

    def __str__(self) -> str:
        return self.text


def say(text: str) -> None:
    """Report progress. Stdout is kept for results."""
    if sys.stderr is not None:  # closed at the start; `print` would take stdout instead
        with contextlib.suppress(OSError, ValueError):
            print(text, file=sys.stderr, flush=True)


def from_os_error(error: OSError) -> KilnError:
    where = f": {error.filename}" if error.filename else ""
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return KilnError(f"the disk is full{where}", "Free some space there, and try again.")
    return KilnError(f"{error.strerror or error}{where}", "Check the path and its permissions.")


def _interrupt(number: int, _frame: object) -> None:
    # A second Ctrl-C must not cut the clean-up short.
    for each in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(each, lambda *_: None)
    say("torchkiln: interrupted; cleaning up")
    raise SystemExit(128 + number)


def _fill_closed_streams() -> None:
    """Open /dev/null in place of a closed stdin, stdout or stderr.

    Otherwise the next file that we open would get its descriptor, and with it our output.
    """
    with contextlib.suppress(OSError):
        while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
            os.set_inheritable(descriptor, True)
        os.close(descriptor)


def run_command(command: Callable[[], int]) -> NoReturn:
    """Run a command line's work: signals unwind the stack, and errors end without a traceback."""
    _fill_closed_streams()
    if isinstance(sys.stdout, io.TextIOWrapper):  # a file's name may be in no encoding at all
        sys.stdout.reconfigure(errors="surrogateescape")
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
            signal.signal(number, _interrupt)
    try:
        sys.exit(command())
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        sys.exit(128 + signal.SIGPIPE)
    except (KilnError, OSError) as error:
        failure = error if isinstance(error, KilnError) else from_os_error(error)
        say(f"torchkiln: {failure}")
        sys.exit(failure.status)
