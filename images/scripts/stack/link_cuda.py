"""Make a conventional /usr/local/cuda out of links into NVIDIA's wheels."""

import re
import shutil
import sysconfig
from pathlib import Path

CUDA = Path("/usr/local/cuda")
SITE = Path(sysconfig.get_paths()["purelib"])
FOLDERS = {"bin": "bin", "include": "include", "lib": "lib64", "nvvm": "nvvm"}


def link(name: Path, target: Path) -> None:
    if not name.is_symlink() and not name.exists():
        name.parent.mkdir(parents=True, exist_ok=True)
        name.symlink_to(target)


def main() -> None:
    for package in sorted((SITE / "nvidia").iterdir()):
        for theirs, ours in FOLDERS.items():
            for path in sorted((package / theirs).rglob("*")):
                if path.is_file() and path.suffix not in (".py", ".pyc"):
                    link(CUDA / ours / path.relative_to(package / theirs), path)
    # The wheels have no unversioned names, which -lcublas needs.
    for path in sorted((CUDA / "lib64").iterdir()):
        if versioned := re.fullmatch(r"(.+\.so)\.[\d.]+", path.name):
            link(path.with_name(versioned[1]), Path(path.name))
    link(CUDA / "lib", Path("lib64"))
    for tool in ("cuobjdump", "nvdisasm"):
        if (bundled := SITE / "triton/backends/nvidia/bin" / tool).exists():
            link(CUDA / "bin" / tool, bundled)
    # nvcc finds headers and libraries from where its file really is: that file moves here.
    nvcc = CUDA / "bin/nvcc"
    in_wheel = nvcc.resolve(strict=True)
    nvcc.unlink()
    shutil.move(in_wheel, nvcc)
    in_wheel.symlink_to(nvcc)


if __name__ == "__main__":
    main()
