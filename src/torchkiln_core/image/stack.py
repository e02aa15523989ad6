"""What the build recorded about the image's stack, so that start-up need not find it out."""

from __future__ import annotations

import glob
import hashlib
import json
import os
import re
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ..compat import ptxas
from ..host import cpu, probes
from ..util.versions import Version, numbers, release
from . import layout

_IN_KEYS = (".py", ".so", ".cpp", ".h", ".ld")  # what torch and Triton hash for their keys


class Stack(NamedTuple):
    site: str
    versions: dict[str, str]  # by distribution
    floors: dict[str, str]  # the oldest version of each that torch accepts
    cuda: str
    architectures: list[int]
    assemblers: list[probes.Ptxas]  # the toolkit's, Triton's own, and any that was added
    libraries: dict[str, str]  # a library's name, and our file of it
    newest_glibcxx: str
    toolchain: str  # changes whenever compiled code might
    surveys: dict[str, str]  # of torch and Triton, as they were when their keys were recorded

    @property
    def triton(self) -> tuple[int, int]:
        return release(self.versions["triton"])


def load() -> Stack:
    with open(layout.STACK) as file:
        fields = json.load(file)
    fields["assemblers"] = [
        probes.Ptxas(path, (version[0], version[1]), *rest)
        for path, version, *rest in fields["assemblers"]
    ]
    return Stack(**fields)


def normal_name(distribution: str) -> str:
    return re.sub(r"[-.]", "_", distribution).lower()


def files_in_key(package: str) -> Iterator[os.DirEntry[str]]:
    folders = [package]
    while folders:
        for entry in os.scandir(folders.pop()):
            if entry.name.endswith(_IN_KEYS):
                yield entry
            elif entry.is_dir() and entry.name not in ("__pycache__", "include"):
                folders.append(entry.path)


def survey(package: str) -> tuple[str, float]:
    """A hash of the names, sizes and times of a package's files, and the time of the newest.

    Only a `.py` file's time is hashed, since only those are the same in every build.
    """
    lines, newest = [], 0.0
    for entry in files_in_key(package):
        info = entry.stat()
        time = int(info.st_mtime) if entry.name.endswith(".py") else 0
        lines.append(f"{entry.path} {info.st_size} {time}")
        newest = max(newest, info.st_mtime)
    return hashlib.sha256("\n".join(sorted(lines)).encode()).hexdigest(), newest


def _keys() -> dict[str, dict[str, str]]:
    """The keys that images/scripts/stack/record-keys.py wrote, by package and then by module."""
    with open(layout.KEYS) as file:
        return dict(json.load(file))


def recorded_key(ours: Stack, package: str) -> str | None:
    """torch's or Triton's hash of itself, while every file that it was made from is as it was."""
    found, newest = survey(f"{ours.site}/{package}")
    is_unchanged = found == ours.surveys[package] and newest <= os.stat(layout.STACK).st_mtime
    return next(iter(_keys()[package].values()), None) if is_unchanged else None


def drop_outdated_keys(before: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    """Given two manifests' files, forget the key of each package that changed, and name those.

    This goes by content: a derived image's build may reset the times, and survey the files anew.
    """
    if not os.path.exists(layout.KEYS):
        return []
    changed = [path for path, _ in before.items() ^ now.items() if path.endswith(_IN_KEYS)]
    keys, site = _keys(), load().site
    outdated = [
        name
        for name, key in keys.items()
        if key and any(path.startswith(f"{site}/{name}/") for path in changed)
    ]
    if outdated:
        with open(layout.KEYS, "w") as file:
            json.dump(keys | {name: {} for name in outdated}, file, sort_keys=True)
    return outdated


def _assemblers(site: str, triton: Version) -> list[probes.Ptxas]:
    own = sorted(glob.glob(f"{site}/triton/**/ptxas*", recursive=True))  # then ptxas-blackwell
    variables = dict(zip(own, ptxas.variables(triton)))
    found = map(probes.examine_ptxas, [f"{layout.CUDA_HOME}/bin/ptxas", *own, layout.ADDED_PTXAS])
    return [each._replace(default_for=variables.get(each.path)) for each in found if each]


def _observe() -> Stack:
    from importlib import metadata

    with open(layout.VARIANT) as file:
        variant = json.load(file)
    site = sysconfig.get_paths()["purelib"]
    versions = {normal_name(d.metadata["Name"]): d.version for d in metadata.distributions()}
    floors = (
        re.match(r"([\w.-]+) ?\(?>=([\d.]+)\)?$", r) for r in metadata.requires("torch") or []
    )
    assemblers = _assemblers(site, release(versions["triton"]))
    # The CUDA libraries come first: torch's own need them.
    folders = (f"{layout.CUDA_HOME}/lib64", f"{site}/torch/lib")
    paths = [path for folder in folders for path in sorted(glob.glob(f"{folder}/lib*.so*"))]
    libraries = {os.path.basename(p): p for p in paths if not p.endswith(".so") or "/torch/" in p}
    ours = [f"{folder}/libstdc++.so.6" for folder in (f"{layout.PYTHON}/lib", cpu.SYSTEM_LIBRARIES)]
    libraries["libstdc++.so.6"] = next(path for path in ours if os.path.exists(path))
    with open(ours[1], "rb") as library:
        glibcxx = {name.decode() for name in re.findall(rb"GLIBCXX_3[.\d]+", library.read())}
    compiler = probes.run(["gcc", "--version"]).stdout
    held = {n: v for n, v in versions.items() if n.startswith(("torch", "triton", "nvidia"))}
    glibc = os.confstr("CS_GNU_LIBC_VERSION")
    # As the first release made it, so that its caches are found. A graph's own key names its ptxas.
    identity = json.dumps([held, compiler, sys.version, glibc], sort_keys=True)
    return Stack(
        site=site,
        versions=versions,
        floors={normal_name(floor[1]): floor[2] for floor in floors if floor},
        cuda=variant["cuda"],
        architectures=[int(name[3:]) for name in variant["architectures"]],
        assemblers=assemblers,
        libraries=libraries,
        newest_glibcxx=max(glibcxx, key=numbers),
        toolchain=f"{variant['name']}-{hashlib.sha256(identity.encode()).hexdigest()[:10]}",
        surveys={name: survey(f"{site}/{name}")[0] for name in ("torch", "triton")},
    )


def record() -> None:
    """Write stack.json. This is a step of the image's build."""
    text = json.dumps(_observe()._asdict(), indent=1, sort_keys=True)
    with open(layout.STACK, "w") as file:
        file.write(text)
