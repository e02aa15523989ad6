"""Build a project's image, with the stages `packages` and `code` of the one Dockerfile."""

import hashlib
import json
import shutil
import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from torchkiln.build.image import build_image, build_stage, copy_scripts
from torchkiln.build.project.lockfile import ProjectLock
from torchkiln.build.project.sources import Sources
from torchkiln.engines import Oci
from torchkiln.matrix import Variant
from torchkiln.matrix.project.files import Project
from torchkiln.matrix.project.packages import Package
from torchkiln.matrix.project.servers import Servers
from torchkiln.util import network, paths, process
from torchkiln_core.compat import arch_list
from torchkiln_core.image import layout
from torchkiln_core.util.errors import say
from torchkiln_core.util.files import sha256_of

_INPUTS = "torchkiln.packages"  # a label: the hash of all that the stage `packages` was made from
# uv's settings for builds from source. The others are for resolving, which is done.
_BUILD_SETTINGS = ("config-settings", "config-settings-package", "extra-build-variables")


@dataclass(frozen=True)
class Build:
    project: Project
    lock: ProjectLock
    variant: Variant
    tags: tuple[str, ...]
    env: Mapping[str, str]  # for builds from source
    base: str | None = None
    no_cache: bool = False
    locked: bool = False


def _hash(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def env_for_extensions(variant: Variant) -> dict[str, str]:
    """With no GPU in sight, an extension is built for all that the stack claims."""
    return {arch_list.VARIABLE: arch_list.text_for(variant.gpus), "FORCE_CUDA": "1"}


def _build_env(build: Build) -> dict[str, str]:
    return {**env_for_extensions(build.variant), **build.env}


def _toolchain(build: Build) -> str:
    """A hash of all that shapes a wheel which is built from source.

    uv's own cache would hand a wheel that was built for one torch to any other.
    """
    return _hash(build.lock.recipe, build.lock.stack, _build_env(build), _settings(build))


def _settings(build: Build) -> dict[str, object]:
    return {k: v for k, v in build.project.uv_settings.items() if k in _BUILD_SETTINGS}


def _inputs(build: Build, sources: Sources, files: Mapping[str, Path]) -> str:
    ours = (p for top in (paths.IMAGES, paths.CORE) for p in sorted(top.rglob("*")) if p.is_file())
    hashes = [sha256_of(path) for path in (*ours, *files.values()) if path.suffix != ".pyc"]
    packages = (build.lock.packages, sources.all, build.project.debian_packages)
    return _hash(_toolchain(build), build.variant.name, build.base, build.locked, packages, hashes)


def _released(package: Package, file: Path | None) -> dict[str, object]:
    pin = f"{package.name} @ file:///tmp/build/files/{file.name}" if file else package.pin
    return {"pin": pin, **package.model_dump(include={"index", "url", "hashes", "from_source"})}


def _fill_context(folder: Path, build: Build, sources: Sources, files: Mapping[str, Path]) -> None:
    (folder / "files").mkdir(parents=True)
    for file in files.values():
        shutil.copyfile(file, folder / "files" / file.name)
    sources.copy_checkouts_to(folder / "git")
    (folder / "debian-packages.txt").write_text(
        "".join(f"{n}\n" for n in build.project.debian_packages)
    )
    built = {source.package.name for source in sources.all}
    shared = {"toolchain": _toolchain(build), "settings": _settings(build)}
    plans = {
        "released": [
            _released(p, files.get(p.name)) for p in build.lock.packages if p.name not in built
        ],
        "local": [
            {"name": s.package.name, "editable": s.package.editable}
            | {"folder": s.folder, "key": _hash(s.folder, s.key), "version": s.version}
            for s in sources.all
        ],
    }
    for name, packages in plans.items():
        (folder / f"{name}.json").write_text(json.dumps(shared | {"packages": packages}, indent=1))


def _secrets(folder: Path, build: Build) -> dict[str, Path]:
    servers, packages = Servers(build.project), build.lock.packages
    addresses = {a: servers.private(a) for p in packages for a in (p.index, p.url) if a}
    (folder / "project").write_text(json.dumps({"addresses": addresses, "env": _build_env(build)}))
    logins = network.netrc()
    (folder / "netrc").write_bytes(logins.read_bytes() if logins else b"")
    return {name: folder / name for name in ("project", "netrc")}


def _say_what_is_left_out(sources: Sources) -> None:
    for selection in sources.trees.values():
        if data := selection.data:
            largest = max(data, key=data.__getitem__)
            say(
                f"{len(data)} data file(s), {sum(data.values()) / 1e6:.0f} MB, stay out of the "
                f"image, such as {largest}; a line `!{largest}` in .dockerignore would put it in"
            )


def build_project(engine: Oci, build: Build) -> str:
    """Returns the first tag. If only code has changed, only the last stage is built."""
    started, project, variant = time.monotonic(), build.project, build.variant
    sources = Sources(project, build.lock.packages)
    _say_what_is_left_out(sources)
    local = {p.name: project.root / p.path for p in build.lock.packages if p.path}
    files = {name: path for name, path in local.items() if path.is_file()}
    inputs = _inputs(build, sources, files)
    packages = f"{build.tags[-1]}-packages" if sources.trees else build.tags[0]
    labels = ((engine.inspect(packages) or {}).get("Config") or {}).get("Labels") or {}
    has_packages = labels.get(_INPUTS) == inputs and not build.no_cache
    if not has_packages:
        build_image(engine, variant, base=build.base, no_cache=build.no_cache, locked=build.locked)
    with process.logged(variant.name), tempfile.TemporaryDirectory(prefix="torchkiln-") as name:
        folder, context = Path(name), Path(name, "context")
        copy_scripts(context)
        sources.copy_code_to(context / "project/code")
        if not has_packages:
            _fill_context(context / "project", build, sources, files)
            secrets = network.write_secrets(folder, variant.stack.debian, "", None)
            flags = [f"--tag={packages}", f"--label={_INPUTS}={inputs}"]
            flags += ["--no-cache"] * build.no_cache
            say(f"adding the packages, with {engine.name}")
            arguments = {"BASE_IMAGE": variant.tag, "GCC": variant.stack.gcc}
            build_stage(
                engine, context, "packages", arguments, flags, secrets | _secrets(folder, build)
            )
        if sources.trees:
            say("adding the code")
            arguments = {
                "BASE_IMAGE": packages,
                "FOLDER": layout.PROJECT if project.is_whole else "/",
            }
            build_stage(engine, context, "code", arguments, [f"--tag={t}" for t in build.tags], {})
    say(f"built {build.tags[0]} in {time.monotonic() - started:.0f} s")
    return build.tags[0]
