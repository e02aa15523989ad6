"""Compile the bytecode of some files and folders, to the same bytes in every build.

Sources get one fixed time, which the bytecode records: unlike a hash, that costs nothing to check,
and an edited source is still noticed. Each file is compiled in a fork of its own, because marshal's
output depends on which strings the process has interned before.
"""

import marshal
import os
import struct
import sys
import warnings
from importlib.util import MAGIC_NUMBER, cache_from_source
from types import CodeType
from typing import Any

EPOCH = 1_700_000_000


def _in_order(items: frozenset[Any]) -> bytes:
    """What follows a set's type in marshal's format. Its version 2 has no back references."""
    return struct.pack("<I", len(items)) + b"".join(sorted(marshal.dumps(i, 2) for i in items))


def _without_sets(value: object, sets: dict[bytes, frozenset[object]]) -> Any:
    """Each set of constants gives way to a marker, under which `sets` then has it."""
    if isinstance(value, CodeType):
        return value.replace(co_consts=tuple(_without_sets(c, sets) for c in value.co_consts))
    if isinstance(value, frozenset):
        sets[marker := b"\0precompile: set %08d" % len(sets)] = value
        return marker
    return value


def dumps(code: CodeType) -> bytes:
    """As marshal's, without two things that differ from run to run before Python 3.12."""
    if sys.version_info >= (3, 12):
        return marshal.dumps(code)
    # It flags each name that something else refers to. With this copy, that is every name.
    _copy = marshal.loads(marshal.dumps(code))
    # It writes a set in the order of its hashes, and None's is its address.
    sets: dict[bytes, frozenset[object]] = {}
    data = marshal.dumps(_without_sets(code, sets))
    for marker, items in sets.items():
        before, _, after = data.partition(struct.pack("<I", len(marker)) + marker)
        kind = before[-1] & 0x80 | ord(">")  # the high bit says that it can be referred to
        data = before[:-1] + bytes([kind]) + _in_order(items) + after
    return data


def compile_one(source: str, target: str, header: bytes) -> None:
    with open(source, "rb") as file:
        try:
            code = compile(file.read(), source, "exec", dont_inherit=True)
        except (SyntaxError, ValueError):
            return  # a template, or written for another Python
    with open(target, "wb") as out:
        out.write(header + dumps(code))


def is_current(source: str, target: str, header: bytes) -> bool:
    if os.stat(source).st_mtime != EPOCH or not os.path.exists(target):
        return False
    with open(target, "rb") as file:
        return file.read(len(header)) == header


def wait_for_one() -> None:
    if os.wait()[1]:
        sys.exit("precompile: a file could not be written")


def main(roots: list[str]) -> None:
    warnings.simplefilter("ignore")
    running = 0
    for root in {os.path.realpath(root) for root in roots}:
        one_file = [(os.path.dirname(root), [""], [os.path.basename(root)])]
        for folder, _, names in os.walk(root) if os.path.isdir(root) else one_file:
            for source in (os.path.join(folder, name) for name in names if name.endswith(".py")):
                target = cache_from_source(source)
                header = MAGIC_NUMBER + struct.pack("<III", 0, EPOCH, os.stat(source).st_size)
                if is_current(source, target, header):
                    continue
                os.utime(source, (EPOCH, EPOCH))
                os.makedirs(os.path.dirname(target), exist_ok=True)
                if os.fork() == 0:
                    compile_one(source, target, header)
                    os._exit(0)
                running += 1
                if running > len(os.sched_getaffinity(0)):
                    wait_for_one()
                    running -= 1
    for _ in range(running):
        wait_for_one()


if __name__ == "__main__":
    main(sys.argv[1:])
