"""Print the list of the blocks that importing torch and its compiler reads: see image/reads.py.

Which pages of a library a process touches differs from run to run. So that builds are reproducible,
this names instead the parts that the loader reads of each.
"""

import importlib
import os
import struct
from pathlib import Path

from torchkiln_core.image import block_lists, stack, triton_key

STAGES = ("torch", "torch._dynamo", "torch._inductor.compile_fx", "triton")
LOADED = (".dyn", ".gnu.hash", ".gnu.version", ".rela", ".data", ".init", ".got", ".plt", ".tdata")


def read_by_the_loader(path: str) -> set[int]:
    with open(path, "rb") as file:
        if (header := file.read(64))[:4] != b"\x7fELF":
            return set()
        start, size, count, names_at = struct.unpack_from("<Q10xHHH", header, 40)
        table = os.pread(file.fileno(), size * count, start)
        sections = [struct.unpack_from("<I20xQQ", table, n * size) for n in range(count)]
        names = os.pread(file.fileno(), sections[names_at][2], sections[names_at][1])
    blocks = {0}
    for name, offset, length in sections:
        if names[name:].decode(errors="replace").startswith(LOADED):
            blocks.update(
                range(offset // block_lists.BLOCK, (offset + length) // block_lists.BLOCK + 1)
            )
    return blocks


listed: dict[str, set[int]] = {}
for stage in STAGES:
    importlib.import_module(stage)
    libraries = sorted({path for path, *_ in block_lists.mappings() if Path(path).is_file()})
    listed |= {path: read_by_the_loader(path) for path in libraries if path not in listed}
    listed |= {path: set(blocks) for path, blocks in sorted(block_lists.of_modules().items())}
# The patch triton-key looks at each of these, to see that none has changed.
for path in sorted(each.path for each in triton_key.hashed_files(stack.load().site)):
    listed.setdefault(path, set())
print(block_lists.text_of(listed), end="")
