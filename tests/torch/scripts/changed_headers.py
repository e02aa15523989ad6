"""Build extensions whose value comes from a file that no command names. Prints the stale ones.

Usage: changed_headers.py cpp|cu VALUE. Run it with 1 and then with 2, in the same folder.
"""

import ctypes
import json
import os
import subprocess
import sys
from pathlib import Path

from torch.utils.cpp_extension import load

LANGUAGE, VALUE = sys.argv[1], int(sys.argv[2])
OPTIONAL = "#if __has_include(<optional.h>)\n#include <optional.h>\n#else\n#define V 1\n#endif"
CASES = {
    **{name: f"#include <{name}.h>" for name in ("plain", "isystem", "variable", "hidden")},
    "optional": OPTIONAL,
    "library": 'extern "C" int from_library();\n#define V from_library()',
}
if LANGUAGE == "cu":
    CASES = {"hidden": CASES["hidden"]}
    CASES["host_only"] = "#ifdef __CUDA_ARCH__\n#define V 0\n#else\n#include <plain.h>\n#endif"


def put(path, text):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(f"{text}\n")
    os.utime(path, (1, 1))  # as an installer may leave it


for path in ("include/plain.h", "third/isystem.h", "module/variable.h"):
    put(path, f"#define V {VALUE}")
put("defaults/hidden.h", "#define V 1")
for name in ("hidden.h", "optional.h") if VALUE == 2 else ():
    put(f"site/{name}", f"#define V {VALUE}")
put("module/mine.c", f"int from_library(void) {{ return {VALUE}; }}")
subprocess.run(
    "gcc -fPIC -c mine.c && ar rcs libmine.a mine.o", shell=True, cwd="module", check=True
)
os.environ["CPLUS_INCLUDE_PATH"] = os.environ["LIBRARY_PATH"] = os.path.abspath("module")
os.environ["TORCH_CUDA_ARCH_LIST"] = "8.0"


def value_of(name):
    put(source := f"{name}.{LANGUAGE}", f'{CASES[name]}\nextern "C" int answer() {{ return V; }}')
    library = load(
        name,
        [source],
        extra_include_paths=["include", "site", "defaults"],
        extra_cflags=["-isystem", os.path.abspath("third")],
        extra_ldflags=["-lmine"],
        is_python_module=False,
    )
    return ctypes.CDLL(library).answer()


print(json.dumps([name for name in CASES if value_of(name) != VALUE]))
