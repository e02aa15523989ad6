"""A driver and GPUs: as a user names them, or as this machine has them."""

import contextlib
import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from torchkiln.util import platforms
from torchkiln.util.process import ask
from torchkiln_core.compat import releases
from torchkiln_core.host import driver
from torchkiln_core.util.errors import KilnError
from torchkiln_core.util.versions import release

# The first pattern found in a GPU's name gives its architecture.
_MODELS = (
    (r"G?B300", 103),
    (r"G?B[12]00", 100),
    (r"GB10|DGX SPARK", 121),
    (r"RTX ?50[5-9]0\w*|RTX ?PRO ?\d+|BLACKWELL", 120),
    (r"G?H[128]00|H20|HOPPER", 90),
    (r"ADA|L(2|4|20|40)S?|RTX ?40[5-9]0\w*", 89),
    (r"A(30|100|800)", 80),
    (r"A(2|10G?|16|40)|(RTX ?)?A[1-6][05]00|RTX ?30[5-9]0\w*", 86),
    (r"T4G?|RTX ?20[6-8]0\w*|GTX ?16\d0\w*|QUADRO RTX ?\d+|TITAN RTX|TURING", 75),
    (r"G?V100S?|TITAN V|VOLTA", 70),
    (r"G?P100", 60),
    (r"P40?|GTX ?10\d0\w*|TITAN XP|PASCAL", 61),
    (r"M[46]0|GTX ?9\d0\w*|MAXWELL", 52),
    (r"K[248]0\w?|KEPLER", 37),
)
# These are built into one module with an Arm CPU.
_WITH_ARM = re.compile(r"\b(GH200|GB[23]00|GB10|T4G|GRACE|SPARK)\b|^(SM|COMPUTE)? ?12\.?1[AF]?$")


class Machine(NamedTuple):
    cuda: tuple[int, int]  # the newest that its driver supports in full
    gpus: tuple[int, ...]
    platform: platforms.Platform = platforms.AMD64


def _plain(text: str) -> str:
    return " ".join(text.upper().replace("_", " ").replace("-", " ").split())


def parse_gpu(text: str) -> int:
    name = _plain(text)
    if number := re.fullmatch(r"(?:SM|COMPUTE)? ?([1-9][0-9]?)\.?([0-9])[AF]?", name):
        return int(number[1] + number[2])
    for pattern, gpu in _MODELS:
        if re.search(rf"\b({pattern})\b", name):
            return gpu
    raise KilnError(
        f"{text!r} is not a GPU that torchkiln knows",
        "Give its architecture, such as sm_80: `nvidia-smi --query-gpu=compute_cap --format=csv`.",
    )


def parse_gpus(text: str) -> set[int]:
    """One GPU or several, as in `V100,H100` or `sm_70 sm_90`. None is dropped in silence."""
    found = set()
    for part in filter(str.strip, re.split(r"[,;/+&|]|\b(?:and|or)\b", text)):
        # A word that names a model by itself, as a family's name or a number alone does not.
        words = [word for word in part.split() if re.search(r"[A-Za-z_].*\d|\d\.\d", word)]
        models = set()
        for word in words if len(words) > 1 else ():
            with contextlib.suppress(KilnError):
                models.add(parse_gpu(word))
        found |= models if len(models) > 1 else {parse_gpu(part)}
    return found or {parse_gpu(text)}


def parse_driver(text: str) -> tuple[int, int]:
    """From a driver's version, or from the CUDA version that nvidia-smi shows beside it."""
    text = text.strip()
    if branch := re.fullmatch(r"[Rr]?([3-9][0-9]{2})(\.[0-9]+){0,2}", text):
        return releases.cuda_of_driver(int(branch[1]))
    if re.fullmatch(r"1[0-9]\.[0-9]", text):
        return release(text)
    raise KilnError(
        f"{text!r} is not a driver's version", "Give it as nvidia-smi does, such as 550.54.15."
    )


def _queried(field: str) -> list[str]:
    return (ask("nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader") or "").splitlines()


def _this_driver() -> tuple[int, int]:
    if versions := _queried("driver_version"):
        return parse_driver(versions[0])
    if found := driver.find(os.environ, keep=False):
        return found.cuda
    raise KilnError(
        "this machine has no NVIDIA driver that answers",
        "Run this on a GPU node, or describe one: `torchkiln pick --driver 550 --gpu A100`.",
    )


def _these_gpus() -> list[int]:
    # Drivers before 510 don't know compute_cap.
    names = [each for each in _queried("compute_cap") if each[:1].isdigit()] or _queried("name")
    if gpus := [parse_gpu(name) for name in names] or driver.architectures():
        return gpus
    raise KilnError("this machine shows no GPU", "Name one, such as `--gpu A100` or `--gpu sm_80`.")


def platform_for(gpu_names: Sequence[str], asked: platforms.Platform | None) -> platforms.Platform:
    """arm64 if one of these GPUs comes only with that, and otherwise the one that was asked for."""
    parts = [part for name in gpu_names for part in re.split(r"[,;/+&|]", name)]
    if not (with_arm := [part.strip() for part in parts if _WITH_ARM.search(_plain(part))]):
        return asked or platforms.host()
    if asked not in (None, platforms.ARM64):
        raise KilnError(f"a {with_arm[0]} comes only with an arm64 CPU", "Leave --platform out.")
    return platforms.ARM64


def describe_machine(
    driver_text: str | None, gpu_names: Sequence[str], asked: platforms.Platform | None = None
) -> Machine:
    """What is not given is read from this machine."""
    gpus = [gpu for name in gpu_names for gpu in parse_gpus(name)]
    cuda = _this_driver() if driver_text is None else parse_driver(driver_text)
    return Machine(cuda, tuple(sorted(set(gpus or _these_gpus()))), platform_for(gpu_names, asked))
