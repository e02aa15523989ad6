"""The host's NVIDIA driver and GPUs, read without initialising CUDA.

A script may still set CUDA_VISIBLE_DEVICES or fork after it has imported torch.
"""

from __future__ import annotations

import _ctypes
import ctypes
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from ..util.errors import Problem
from ..util.versions import Version, numbers
from . import elf
from .cpu import SYSTEM_LIBRARIES

LIBCUDA, NVML = "libcuda.so.1", "libnvidia-ml.so.1"
# Where runtimes put the driver without telling the loader: Apptainer, GKE, WSL, NixOS, others.
FOLDERS = (
    "/.singularity.d/libs",
    "/usr/local/nvidia/lib64",
    "/usr/lib/wsl/lib",
    "/run/opengl-driver/lib",
    f"/run/nvidia/driver{SYSTEM_LIBRARIES}",
    "/usr/lib64",
)


class Driver(NamedTuple):
    path: str
    cuda: tuple[int, int]  # the newest CUDA that it supports
    on_loader_path: bool
    rejected: tuple[str, ...]  # each unusable libcuda that comes before it, with its problem


def _kernel_version() -> tuple[int, ...]:
    try:
        with open("/proc/driver/nvidia/version") as file:
            found = re.search(r" (\d+\.\d+[.\d]*) ", file.read())
    except OSError:
        return ()
    return numbers(found[1]) if found else ()


def older_than_kernel(real_name: str, kernel: tuple[int, ...]) -> bool:
    """A forward-compatibility libcuda works only on an older kernel driver (error 803)."""
    version = numbers(real_name.rpartition(".so.")[2])
    return len(version) >= 2 and version < kernel


def _load(path: str, keep: bool = True) -> Version | Problem:
    """Load a libcuda and return its CUDA version, or say what is wrong with it."""
    if os.path.isabs(path):
        if not elf.is_whole_file(path):
            return Problem("not-a-driver", "is not a library")
        if older_than_kernel(os.path.realpath(path), _kernel_version()):
            return Problem("outdated", "is older than the kernel's driver")
    try:
        library = ctypes.CDLL(path)
    except OSError as error:
        return Problem("not-a-driver", f"does not load ({error})")
    version = ctypes.c_int()
    ask = getattr(library, "cuDriverGetVersion", None)
    is_stub = ask is None or ask(ctypes.byref(version))
    if is_stub or not keep:
        _ctypes.dlclose(library._handle)
    if is_stub:
        return Problem("not-a-driver", "is a stub")
    return version.value // 1000, version.value % 1000 // 10


def _loaded_path() -> str:
    with open("/proc/self/maps") as maps:
        found = re.search(r"(/.*)/libcuda\.so[.\d]*$", maps.read(), re.MULTILINE)
    return os.path.join(found[1] if found else "", LIBCUDA)


def _in_folders(folders: list[str]) -> Iterator[str]:
    paths = (os.path.abspath(os.path.join(folder, LIBCUDA)) for folder in folders if folder)
    return (path for path in paths if os.path.exists(path))


def find(env: Mapping[str, str], *, keep: bool) -> Driver | None:
    """The first libcuda that works, in the loader's own order and then in the known places.

    With `keep` it stays loaded, so every later `dlopen("libcuda.so.1")` in this process gets it.
    """
    rejected: list[str] = []
    for path in _in_folders(env.get("LD_LIBRARY_PATH", "").split(":")):
        if not isinstance(result := _load(path, keep), Problem):
            return Driver(path, result, True, tuple(rejected))
        rejected.append(f"{path} {result}")
    if not rejected and not isinstance(result := _load(LIBCUDA), Problem):
        return Driver(_loaded_path(), result, True, ())
    named = [env.get("NVIDIA_CTK_LIBCUDA_DIR", ""), env.get("TRITON_LIBCUDA_PATH", "")]
    for path in _in_folders([*FOLDERS, SYSTEM_LIBRARIES, *named]):
        if not isinstance(result := _load(path, keep), Problem):
            return Driver(path, result, path.startswith(SYSTEM_LIBRARIES), tuple(rejected))
    return None


def bad_libcuda(env: Mapping[str, str]) -> tuple[str, Problem] | None:
    """The libcuda that LD_LIBRARY_PATH puts first, if it is no driver; and what is wrong."""
    for path in list(_in_folders(env.get("LD_LIBRARY_PATH", "").split(":")))[:1]:
        if isinstance(result := _load(path, keep=False), Problem):
            return path, result
    return None


def gpus_hidden(env: Mapping[str, str]) -> bool:
    return env.get("CUDA_VISIBLE_DEVICES", "0").strip() in ("", "-1", "NoDevFiles")


def has_device() -> bool:
    """A Slurm job without GPUs sees their device files, but may not open them."""
    names = (name for name in os.listdir("/dev") if re.fullmatch(r"nvidia\d+", name))
    return any(os.access(f"/dev/{name}", os.R_OK) for name in names)


class Gpu(NamedTuple):
    architecture: int  # its compute capability, such as 90
    uuid: str


def installed(folder: str = "") -> list[Gpu]:
    """The GPUs in the order of the PCI bus, by NVML. That takes tens of milliseconds.

    `folder` is the driver's, which the loader may not know.
    """
    beside_driver = os.path.join(folder, NVML)
    try:
        nvml = ctypes.CDLL(beside_driver if folder and os.path.exists(beside_driver) else NVML)
    except OSError:
        return []
    if nvml.nvmlInit_v2():
        return []
    count, major, minor, device = ctypes.c_uint(), ctypes.c_int(), ctypes.c_int(), ctypes.c_void_p()
    uuid = ctypes.create_string_buffer(96)
    nvml.nvmlDeviceGetCount_v2(ctypes.byref(count))
    found = []
    for index in range(count.value):
        if not (
            nvml.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(device))
            or nvml.nvmlDeviceGetCudaComputeCapability(
                device, ctypes.byref(major), ctypes.byref(minor)
            )
        ):
            nvml.nvmlDeviceGetUUID(device, uuid, len(uuid))
            found.append(Gpu(10 * major.value + minor.value, uuid.value.decode()))
    nvml.nvmlShutdown()
    return found


def visible_among(gpus: Sequence[Gpu], env: Mapping[str, str]) -> list[Gpu]:
    """Those that CUDA_VISIBLE_DEVICES names; all of them if it names one that NVML does not list.

    CUDA numbers the fastest GPU first, which is taken to be the newest.
    """
    numbered = list(gpus)
    if env.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID":
        numbered.sort(key=lambda gpu: -gpu.architecture)
    visible = []
    for name in map(str.strip, env.get("CUDA_VISIBLE_DEVICES", "").split(",")):
        named = [
            gpu
            for number, gpu in enumerate(numbered)
            if name == str(number) or (name.startswith("GPU-") and gpu.uuid.startswith(name))
        ]
        if not named:
            return list(gpus)
        visible += named
    return visible


def architectures() -> list[int]:
    return sorted({gpu.architecture for gpu in installed()})


@dataclass
class Gpus:
    """The driver and the GPUs that a job can use. Each is looked for when it is first needed."""

    env: Mapping[str, str]
    keep_loaded: bool

    @cached_property
    def driver(self) -> Driver | None:
        return find(self.env, keep=self.keep_loaded)

    @cached_property
    def are_visible(self) -> bool:
        on_wsl = os.path.exists("/dev/dxg")
        return (on_wsl or has_device()) and not gpus_hidden(self.env) and bool(self.driver)

    @cached_property
    def architectures(self) -> list[int]:
        if not (self.are_visible and self.driver):
            return []
        gpus = visible_among(installed(os.path.dirname(self.driver.path)), self.env)
        return sorted({gpu.architecture for gpu in gpus})
