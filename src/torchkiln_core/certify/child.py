"""Run one function in a child process, under a time limit. Both sides of that are here.

The two talk through files in the child's folder, which works under torchrun too.
"""

from __future__ import annotations

import ctypes
import importlib
import json
import os
import re
import signal
import sys
import time
import traceback
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Callable

from ..util import process
from ..util.check import Failed
from ..util.files import write_atomically
from ..util.relaunch import python_calling

_POLL_SECONDS = 0.05
_PR_SET_PDEATHSIG = 1
_TOOL_ERROR = re.compile(r"^.*(?:\berror\s*:|\bfatal\s*:|\bld: |undefined reference).*$", re.M)


class Alarm(Failed):
    """The child was ended by an alarm that it had set for itself."""


def name_cause(error: str, log: str) -> str:
    """One line for the certificate. A compiler's own words say more than the exception's."""
    said = _TOOL_ERROR.search(f"{log}\n{error}")
    first = " ".join([line for line in error.splitlines() if line.strip()][:2])
    parts = [said[0]] if said and said[0] not in first else []
    # Temporary paths say nothing, and are not for a public certificate.
    line = re.sub(r"/[^\s'\"]*/torchkiln-bench-[^\s'\"]*/", "", "; ".join([*parts, first[:300]]))
    return " ".join(line.split())[:600]


def run(
    target: str,
    arguments: Mapping[str, Any],
    folder: Path,
    limit: float,
    env: Mapping[str, str] | None = None,
    python: str = sys.executable,
    launcher: Sequence[str] = (),
    get_turn: Callable[[], None] = lambda: None,
) -> Any:
    """Call `target` ("module:function") and return its result, or raise Failed with the cause.

    `get_turn` blocks until a child that has called `wait_for_turn` may go on. That wait does not
    count against the limit.
    """
    folder.mkdir(parents=True)
    (folder / "call.json").write_text(json.dumps([target, arguments]))

    def give_turn() -> None:
        if (folder / "ready").exists() and not (folder / "go").exists():
            get_turn()
            (folder / "go").touch()

    command = [*launcher, *python_calling(__name__, "main", python)]
    result = process.run(command, env, cwd=folder, timeout=limit, pause=give_turn)
    log = result.stdout + result.stderr
    if errors := sorted(folder.glob("error-*.json"), key=lambda path: path.stat().st_mtime):
        error = json.loads(errors[0].read_text())
        raise Failed(name_cause(error["text"], "" if error["own"] else log))
    if not (result.ok and (folder / "result.json").exists()):
        failure = Alarm if result.status == -signal.SIGALRM else Failed
        raise failure(name_cause(result.ending, log))
    return json.loads((folder / "result.json").read_text())


def _rank() -> int:
    return int((os.environ.get("TORCHELASTIC_RUN_ID") and os.environ["RANK"]) or 0)


def wait_for_turn() -> None:
    """In the child: wait until nothing else of the suite is running."""
    Path("ready").touch()
    while not Path("go").exists():
        time.sleep(_POLL_SECONDS)


def function_named(target: str) -> Any:
    module, _, function = target.partition(":")
    return getattr(importlib.import_module(module, __package__), function)


def main() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    folder = Path.cwd()
    target, arguments = json.loads((folder / "call.json").read_text())
    try:
        result = function_named(target)(**arguments)
    except Exception as error:
        traceback.print_exc()
        own = isinstance(error, Failed)
        text = str(error) if own else f"{type(error).__name__}: {error}"
        write_atomically(folder / f"error-{_rank()}.json", json.dumps({"own": own, "text": text}))
        sys.exit(1)
    if _rank() == 0:
        write_atomically(folder / "result.json", json.dumps(result))
