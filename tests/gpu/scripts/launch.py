"""Usage: launch.py FOLDER. Runs what build.py wrote there on the GPU, with any torch that sees it.

Prints JSON: for each build and kernel, how many values are wrong.
"""

import ctypes
import datetime
import json
import subprocess
import sys
from pathlib import Path

import torch
from torch.nn.functional import scaled_dot_product_attention

DTYPES = {"*i32": torch.int32, "*fp16": torch.float16, "*fp32": torch.float32}
MOST_DYNAMIC_SHARED_MEMORY = 8  # a CUfunction_attribute


def expected(name, x, y, z):
    size = len(x)
    if name == "max_of_abs":
        return torch.maximum(x[0].abs(), y[0])
    if name in ("max_of_negated", "max_by_where"):
        return torch.maximum(torch.maximum(-x[0], y[0]), z[0])
    if name == "negative_quotient":
        return x[0][32 + (torch.arange(size) - size // 2).div(32, rounding_mode="trunc")]
    if name == "matmul":
        return x @ y
    if name == "attention":
        return scaled_dot_product_attention(x, y, z, is_causal=True, scale=0.125)
    return x.logsumexp(1)


def call(function, *arguments):
    if status := getattr(ctypes.CDLL("libcuda.so.1"), function)(*arguments):
        raise RuntimeError(f"{function} failed with {status}")


def launch(cubin, kernel, tensors):
    module, function = ctypes.c_void_p(), ctypes.c_void_p()
    call("cuModuleLoadData", ctypes.byref(module), cubin)
    call("cuModuleGetFunction", ctypes.byref(function), module, kernel["name"].encode())
    call("cuFuncSetAttribute", function, MOST_DYNAMIC_SHARED_MEMORY, kernel["shared_bytes"])
    # Later Tritons take up to two more pointers, to scratch memory that these kernels do not use.
    values = [ctypes.c_void_p(address) for address in (*(t.data_ptr() for t in tensors), 0, 0)]
    parameters = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
    shape = 1, 1, 1, 32 * kernel["warps"], 1, 1
    call("cuLaunchKernel", function, *shape, kernel["shared_bytes"], None, parameters, None)
    torch.cuda.synchronize()


def count_wrong(folder, name, kernel):
    torch.manual_seed(0)
    given, returned = (DTYPES[each] for each in kernel["types"])
    spread = 1 if given.is_floating_point else 100
    inputs = [(spread * torch.randn(kernel["size"], kernel["size"])).to(given) for _ in range(3)]
    wanted = expected(name, *(each.double() for each in inputs))  # on the CPU
    out = torch.full(wanted.shape, 12345, dtype=returned, device="cuda")
    launch((folder / kernel["cubin"]).read_bytes(), kernel, [*(t.cuda() for t in inputs), out])
    return int((~torch.isclose(out.cpu().double(), wanted, rtol=0, atol=3e-3)).sum())


def main(folder):
    record = json.loads((folder / "built.json").read_text())
    for build in record["builds"].values():
        kernels = build.pop("kernels")
        build["wrong"] = {name: count_wrong(folder, name, each) for name, each in kernels.items()}
    record["nvcc_wrong"] = json.loads(subprocess.check_output([folder / "program"]))
    query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    record["launched"] = {
        "gpu": torch.cuda.get_device_name(),
        "architecture": "sm_{}{}".format(*torch.cuda.get_device_capability()),
        "driver": subprocess.check_output(query, text=True).split()[0],
        "date": datetime.date.today().isoformat(),
    }
    print(json.dumps(record, indent=1))


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
