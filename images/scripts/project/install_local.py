"""Install the packages that come from a folder or from git. Each build is kept for the next time.

The code itself comes in a later layer, so that a change to it redoes nothing here. What a build
adds to an editable package's folder, such as an extension, goes to layout.BUILT, and leaves a link.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import shutil
import sys
import sysconfig
from dataclasses import asdict
from pathlib import Path
from typing import Any

from installer import Installer, remove_logins_from_metadata
from opened_files import opened_among

from torchkiln_core.image import layout
from torchkiln_core.image.build_inputs import Build, digest, files_below, is_below, is_current

TOPS = (layout.PROJECT, layout.NEIGHBOURS)
CODE = "/tmp/build/code"  # as the host gave it, where no build changes it
ORIGINALS = {top: CODE + top for top in TOPS}
MOST_KEPT = 4  # builds of one package, as for several branches
_BY_PRODUCTS = re.compile(r"(.*/)?(build|\.eggs|__pycache__|[^/]*\.egg-info)/.*")
# The folder has no git history, from which some builds would take their version.
_VERSION_VARIABLES = (
    "SETUPTOOLS_SCM_PRETEND_VERSION",
    "PDM_BUILD_SCM_VERSION",
    "UV_DYNAMIC_VERSIONING_BYPASS",
)


def _hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def _code() -> dict[str, int]:
    """Each file of the code as it is now, with the time at which it was last written."""
    return {file: os.lstat(file).st_mtime_ns for top in TOPS for file in files_below(top)}


def _is_product(file: str, folder: str) -> bool:
    """Cargo marks its folder of intermediate files with CACHEDIR.TAG."""
    if any((each / "CACHEDIR.TAG").exists() for each in Path(file).parents):
        return False
    return os.path.isfile(file) and not _BY_PRODUCTS.fullmatch(os.path.relpath(file, folder))


def _module_of(file: Path) -> str | None:
    """Its name for `import`, if it is a module."""
    if file.suffix not in (".so", ".py"):
        return None
    names = [file.name.partition(".")[0]]
    for folder in file.parents:
        if not (folder / "__init__.py").exists():
            break
        names.insert(0, folder.name)
    return ".".join(names)


def _imports(made: list[str], installed: Path) -> list[str]:
    """The top-level modules that hold something which was built or copied from the sources."""
    names = set()
    for file in map(Path, made):
        if file.name in ("_version.py", "version.py"):  # from the git tag, and not from a source
            continue
        names.add(_module_of(file))
        # A library may be loaded by its path, and a package need not have an __init__.py.
        for folder in file.parents:
            if any(is_below(str(folder.parent), top) for top in TOPS):
                names.add(folder.name)
    for entry in installed.glob("lib/python3*/site-packages/*"):
        if entry.suffix not in (".pth", ".dist-info") and "editable" not in entry.name:
            names.add(entry.name)
    return sorted({name.partition(".")[0] for name in names if name} - {"__pycache__"})


def _build(installer: Installer, package: dict[str, Any], new: Path) -> Build:
    print(f"==> building {package['name']}", flush=True)
    folder, editable = package["folder"], package["editable"]
    # With --reinstall, uv does not take a wheel that it built before from its own cache.
    flags = ["--no-deps", "--no-sources", "--reinstall", "--prefix", str(new / "installed")]
    if editable:
        flags.append("--editable")
    before = _code()
    with opened_among(before.keys()) as opened:
        env = dict.fromkeys(_VERSION_VARIABLES, package["version"])
        installer.uv("install", *flags, folder, env=env)
    (new / "installed/.lock").unlink(missing_ok=True)
    written = [file for file, time in _code().items() if before.get(file) != time]
    made = sorted(file for file in written if editable and _is_product(file, folder))
    for file in made:
        (copy := new / "made" / file[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, copy)
    present = sorted(file[len(CODE) :] for file in files_below(CODE))
    if package["commit"]:
        present = []
    read = [file for file in present if file in opened or os.path.islink(CODE + file)]
    if not editable:
        read += [file for file in present if is_below(file, folder)]
    digests = {file: digest(CODE + file) for file in sorted(read)}
    imports = _imports(made, new / "installed")
    return Build(package["name"], folder, editable, digests, present, made, imports)


def _kept_or_new(installer: Installer, package: dict[str, Any], pins: set[str]) -> Path:
    """`pins` name all that is installed. A build may have used any of it, such as for headers."""
    home = installer.cache / "built" / _hash(package)
    home.mkdir(parents=True, exist_ok=True)
    newest_first = sorted(home.glob("kept-*"), key=os.path.getmtime, reverse=True)
    for kept in [] if installer.plan["afresh"] else newest_first:
        record = json.loads((kept / "record.json").read_text())
        has_its_code = package["commit"] or is_current(Build(**record["build"]), ORIGINALS)
        if has_its_code and pins.issuperset(record["pins"]):
            kept.touch()
            return kept
    shutil.rmtree(new := home / "new", ignore_errors=True)
    record = {"build": asdict(_build(installer, package, new)), "pins": sorted(pins)}
    (new / "record.json").write_text(json.dumps(record))
    kept = home / f"kept-{_hash(record)}"
    for old in [kept, *newest_first[MOST_KEPT - 1 :]]:
        shutil.rmtree(old, ignore_errors=True)
    return new.rename(kept)


def _copy_code(times: dict[str, int]) -> None:
    for top, original in ORIGINALS.items():
        shutil.copytree(original, top, symlinks=True, dirs_exist_ok=True)
    # Cython and make go by these, to tell whether a generated file is older than its source.
    for file, time in times.items():
        os.utime(file, ns=(time, time))
    shutil.copytree("/tmp/build/git", "/tmp/git", symlinks=True)


def _install(installer: Installer, build: Build, kept: Path) -> dict[Path, Path]:
    """Returns, by its place among the code, where each file that the build made now is."""
    installer.uv("uninstall", "--quiet", build.name)
    shutil.copytree(kept / "installed", sys.prefix, symlinks=True, dirs_exist_ok=True)
    made = {}
    for place in map(Path, build.made):
        file, copy = kept / "made" / place.relative_to("/"), Path(layout.BUILT, *place.parts[1:])
        for target in (copy, place):  # the next package's build may import this one
            target.parent.mkdir(parents=True, exist_ok=True)
            target.unlink(missing_ok=True)
            shutil.copy(file, target)
        made[place] = copy
    return made


def _let_python_find(modules: dict[str, list[str]], watched: list[str]) -> None:
    if modules or watched:
        arguments = json.dumps([modules, watched], sort_keys=True)
        Path(sysconfig.get_paths()["purelib"], "torchkiln-built.pth").write_text(
            f"import torchkiln_core.startup.built as built; built.install(*{arguments})\n"
        )


def main() -> None:
    installer = Installer("/tmp/build/local.json")
    plan = installer.plan
    if not plan["packages"]:
        return
    _copy_code(plan["times"])
    pins, builds = set(plan["pins"]), []
    made: dict[Path, Path] = {}
    watched = set(plan["neighbour_modules"])
    for package in plan["packages"]:
        kept = _kept_or_new(installer, package, pins)
        build = Build(**json.loads((kept / "record.json").read_text())["build"])
        made |= _install(installer, build, kept)
        if build.imports:
            pins.add(f"{build.name} {package['commit'] or _hash(build.read)}")
        if not package["commit"]:
            builds.append(asdict(build))
            watched.update(build.imports)
    modules = {name: [str(p), str(file)] for p, file in made.items() if (name := _module_of(p))}
    for top in (*TOPS, "/tmp/git"):
        shutil.rmtree(top)
    for place, file in made.items():
        place.parent.mkdir(parents=True, exist_ok=True)
        place.symlink_to(file)
    if builds:
        Path(layout.NEIGHBOURS).mkdir(exist_ok=True)
        Path(layout.BUILDS).write_text(json.dumps(builds))
    remove_logins_from_metadata()
    _let_python_find(modules, sorted(watched))


if __name__ == "__main__":
    main()
