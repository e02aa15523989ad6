"""Usage: build.py FOLDER GPU. Runs in an image, and needs no GPU.

Builds the kernels with the ptxas that a job would get under each driver, with Triton's own and
with the toolkit's; and a CUDA program with nvcc. launch.py runs what this writes.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

from torchkiln_core.certify.facts import cuda_tool, cuda_tool_version
from torchkiln_core.certify.toolchain import cubins
from torchkiln_core.compat import ptxas, releases
from torchkiln_core.diagnose.doctor.python_probe import ptxas_for
from torchkiln_core.image import manifest, stack
from torchkiln_core.util.versions import release

INTEGERS, HALVES, FLOATS = ("*i32", "*i32"), ("*fp16", "*fp32"), ("*fp32", "*fp32")
# The types of the inputs and of the output, and N.
KERNELS = {
    **dict.fromkeys(("max_of_abs", "max_of_negated", "max_by_where"), (INTEGERS, 512)),
    "negative_quotient": (FLOATS, 1024),
    "matmul": (HALVES, 128),
    "attention": (HALVES, 64),
    "reduction": (FLOATS, 128),
}


def build_kernels(folder, gpu):
    import kernels

    from torchkiln_core.certify.toolchain import triton_steps

    launches = {}
    for name, ((inputs, output), size) in KERNELS.items():
        types = dict.fromkeys("xyz", inputs) | {"out": output}
        kernel = triton_steps.build(getattr(kernels, name), types, {"N": size}, gpu)
        (folder / f"{name}.cubin").write_bytes(kernel.cubin)
        launches[name] = {**kernel._asdict(), "cubin": f"{folder.name}/{name}.cubin", "size": size}
        launches[name]["types"] = inputs, output
    print(json.dumps({"ptxas": cuda_tool_version(ptxas_for(gpu)), "kernels": launches}))


def build_all(folder, gpu):
    ours = stack.load()
    settings = {"stock": {}}
    for major in range(release(ours.cuda)[0], max(releases.DRIVERS)[0] + 1):
        if ptxas.choose(ours.assemblers, [gpu], (major, 0), ours.triton):
            driver = f"driver-{releases.minimum_driver((major, 0))}"
            settings[driver] = cubins.settings_for(gpu, (major, 0))
    # As a control: where the toolkit's has the fault, these kernels must show it.
    if not ptxas.objection(ours.assemblers[0], gpu, None, ours.triton):
        settings["toolkit"] = dict.fromkeys(ptxas.variables(ours.triton), ours.assemblers[0].path)
    builds = {}
    for name, variables in settings.items():
        (folder / name).mkdir()
        env = os.environ | variables | {"TORCHKILN": "off", "HOME": "/tmp"}
        command = [sys.executable, __file__, folder / name, str(gpu), "kernels"]
        builds[name] = json.loads(subprocess.check_output(command, env=env).splitlines()[-1])
    nvcc, source = cuda_tool("nvcc"), Path(__file__).with_name("program.cu")
    subprocess.run([nvcc, f"-arch=sm_{gpu}", source, "-o", folder / "program"], check=True)
    variant = json.loads(Path("/opt/torchkiln/variant.json").read_text())
    record = {
        "variant": variant["name"],
        "recipe": variant["recipe"],
        "content_digest": manifest.load().digest(),
        "triton": ours.versions["triton"],
        "nvcc": cuda_tool_version(nvcc),
        "nvccs_ptxas": cuda_tool_version(ptxas.for_nvcc(ours.assemblers).path),
        "builds": builds,
    }
    (folder / "built.json").write_text(json.dumps(record))


if __name__ == "__main__":
    (build_kernels if sys.argv[3:] else build_all)(Path(sys.argv[1]), int(sys.argv[2]))
