"""How the time of `explain` grows on hostile logs. A ratio near 4, or below it, is linear.

python benchmarks/explain.py
"""

import itertools
import string
import time

from torchkiln_core.failures.catalog import KINDS
from torchkiln_core.failures.match import find_in_text

SMALL, LARGE = 1_200_000, 4_800_000
EVERY_MESSAGE = sorted({sign.text for kind in KINDS.values() for sign in kind.signs})
# Each is repeated, with a new word in place of the @ each time.
LOGS = {
    "an ordinary log": "[rank3]: step 100, loss 0.25, sample @\n",
    "one repetitive line": "No such file or directory: '/triton/inductor",
    "one line of near-matches": "fatal error: @ undefined symbol: Permission denied: '",
    "many lines of near-matches": "OSError: Stale file handle: @\n",
    "empty lines": "\n",
    "unfinished colour codes": "\x1b[1;1;1;1;",
    "every message, a line each": " @\n".join(EVERY_MESSAGE),
    "every message, in one line": " @ ".join(EVERY_MESSAGE),
}


def log_of(unit: str, size: int) -> str:
    first, *rest = (unit * (size // len(unit) + 1)).split("@")
    words = map("".join, itertools.product(string.ascii_lowercase, repeat=4))
    return (first + "".join(next(words) + part for part in rest))[:size]


def seconds(log: str) -> float:
    started = time.process_time()
    find_in_text(log)
    return time.process_time() - started


def main() -> None:
    seconds(" ".join(EVERY_MESSAGE))  # compiles the patterns
    print(f"{'CPU seconds':28} {SMALL / 1e6:4} MB {LARGE / 1e6:4} MB  ratio")
    for name, unit in LOGS.items():
        small, large = (seconds(log_of(unit, size)) for size in (SMALL, LARGE))
        print(f"{name:28} {small:7.2f} {large:7.2f} {large / small:6.1f}", flush=True)


if __name__ == "__main__":
    main()
