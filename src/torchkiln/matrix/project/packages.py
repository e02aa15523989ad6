"""The packages of a pylock.toml, for one Python in our images. uv writes every result that way."""

import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from packaging import tags
from packaging.markers import Marker
from packaging.utils import canonicalize_name, parse_wheel_filename
from pydantic import BaseModel, ConfigDict

from torchkiln.matrix.project.servers import Servers, is_usual
from torchkiln.util.platforms import Platform
from torchkiln_core.util.errors import KilnError
from torchkiln_core.util.versions import release

GLIBC = 36  # the minor version, in Debian bookworm
_ON_PYPI = re.compile(r"/packages/\w\w/\w\w/\w{60}/")  # how it, and its mirrors, name their files


class Package(BaseModel):
    """It comes from an index, unless it has a `url`, a `git` or a `path`."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    name: str
    version: str | None = None
    index: str | None = None  # None for PyPI, or the host's mirror of it
    url: str | None = None
    git: str | None = None
    commit: str | None = None
    path: str | None = None  # a folder or a file, from the project's folder
    subdirectory: str | None = None
    editable: bool = False
    from_source: bool = False  # it has no wheel for this Python
    hashes: tuple[str, ...] = ()

    @property
    def pin(self) -> str:
        if not self.url:
            return f"{self.name}=={self.version}"
        if self.subdirectory:
            return f"{self.name} @ {self.url}#subdirectory={self.subdirectory}"
        return f"{self.name} @ {self.url}"

    def with_addresses(self, change: Callable[[str], str]) -> "Package":
        addresses = {"index": self.index, "url": self.url}
        return self.model_copy(update={key: change(url) for key, url in addresses.items() if url})

    def public(self, servers: Servers) -> "Package":
        """With addresses that are fit for a lock."""
        if self.git:  # git's servers take a token only as a login
            return self.model_copy(update={"git": servers.as_written(self.git)})
        return self.with_addresses(servers.public)


class Unusable(KilnError):
    """A locked package has no file for this Python. Another Python may do."""


def platform_for_uv(platform: Platform) -> str:
    return f"{platform.machine}-manylinux_2_{GLIBC}"


def newest_patch(python: str) -> str:
    """The image has the newest patch release of its Python, whereas uv reads 3.12 as 3.12.0."""
    return f"{python}.99"


@cache
def _tags(python: str, machine: str) -> frozenset[tags.Tag]:
    names = ["linux", "manylinux1", "manylinux2010", "manylinux2014"]
    names += [f"manylinux_2_{minor}" for minor in range(5, GLIBC + 1)]
    platforms, abi = [f"{name}_{machine}" for name in names], "cp" + python.replace(".", "")
    built = tags.cpython_tags(release(python), [abi], platforms)
    return frozenset([*built, *tags.compatible_tags(release(python), abi, platforms)])


def _markers(
    python: str, platform: Platform, extras: Collection[str], groups: Collection[str]
) -> dict[str, Any]:
    newest = newest_patch(python)
    return {
        "python_version": python,
        "python_full_version": newest,
        "os_name": "posix",
        "implementation_name": "cpython",
        "implementation_version": newest,
        "platform_machine": platform.machine,
        "platform_system": "Linux",
        "sys_platform": "linux",
        "platform_python_implementation": "CPython",
        "extras": frozenset(extras),
        "dependency_groups": frozenset(groups),
    }


def _file_name(file: Mapping[str, Any]) -> str:
    place = file.get("path") or unquote(urlsplit(file.get("url", "")).path)
    return str(file.get("name") or os.path.basename(place))


def _from_files(
    entry: Mapping[str, Any], python: str, platform: Platform, index: str | None
) -> dict[str, Any]:
    wheels = entry.get("wheels", [])
    files = [
        w
        for w in wheels
        if _tags(python, platform.machine) & parse_wheel_filename(_file_name(w))[3]
    ]
    files = files or [file for file in [entry.get("sdist") or entry.get("archive")] if file]
    if not files:
        cause = f"{entry['name']} {entry.get('version')} has no file for Python {python} on Linux"
        raise Unusable(cause, "Lock a release that has one, or allow another Python.")
    first, url = files[0], files[0].get("url", "")
    fields = {
        "hashes": [f"sha256:{h}" for f in files if (h := f.get("hashes", {}).get("sha256"))],
        "from_source": not _file_name(first).endswith(".whl"),
        "subdirectory": first.get("subdirectory"),
    }
    if not url or url.startswith("file:"):
        return fields | {"path": first.get("path") or unquote(urlsplit(url).path)}
    if "archive" not in entry and index:
        return fields | {"index": None if is_usual(index) else index}
    return fields if "archive" not in entry and _ON_PYPI.search(url) else fields | {"url": url}


def read_packages(
    pylock: Mapping[str, Any],
    python: str,
    platform: Platform,
    *,
    folder: Path,
    root: Path,
    indexes: Mapping[str, str] = {},
    extras: Collection[str] = (),
    groups: Collection[str] = (),
) -> Iterator[Package]:
    """The file's paths start from `folder`, and ours from `root`. `indexes` is by package."""
    markers = _markers(python, platform, extras, groups or pylock.get("default-groups", ()))
    for entry in pylock.get("packages", []):
        if "marker" in entry and not Marker(entry["marker"]).evaluate(markers, "lock_file"):
            continue
        name = canonicalize_name(entry["name"])
        if local := entry.get("directory"):
            fields = {
                key: local[key] for key in ("path", "editable", "subdirectory") if key in local
            }
        elif vcs := entry.get("vcs"):
            fields = {"git": vcs.get("url") or vcs["path"], "commit": vcs["commit-id"]}
            fields["subdirectory"] = vcs.get("subdirectory")
        else:
            fields = _from_files(entry, python, platform, entry.get("index") or indexes.get(name))
        if "path" in fields:
            fields["path"] = os.path.relpath(folder / fields["path"], root)
        yield Package(name=name, version=entry.get("version"), **fields)
