"""The indexes that a project names, and their credentials, which no lock or image may hold."""

import os
import re
from functools import cache, cached_property
from urllib.parse import quote, urlsplit

from torchkiln.matrix.project.files import Project
from torchkiln.util import network, uv

_INDEX_OPTION = re.compile(r"(?:-i\s*|--(?:extra-)?index-url[=\s]+)(\S+)")
_VARIABLE = re.compile(r"\$\{([A-Z0-9_]+)\}")  # as pip and uv expand them
_LOGIN = re.compile(r"(?<=://)(?!git@)[^/\s\"']*@")
_URL = re.compile(r"https?://[^\s\"']+")


def without_logins(text: str) -> str:
    """The user `git`, as in ssh://git@HOST, is no secret, and is needed."""
    return _LOGIN.sub("", text)


def expanded(text: str) -> str:
    return _VARIABLE.sub(lambda found: os.environ.get(found[1], found[0]), text)


@cache
def _uvs_own_index() -> str:
    arguments = ["pip", "compile", os.devnull, "--emit-index-url", "--no-config", "--no-header"]
    said = uv.run(
        arguments, "asking uv for its index", {"UV_DEFAULT_INDEX": "", "UV_INDEX_URL": ""}
    )
    return "".join(_INDEX_OPTION.findall(said)[:1])


def is_usual(index: str) -> bool:
    """Whether this is PyPI, or this host's mirror of it.

    A lock names no index for such packages, so that each machine takes them from its own mirror.
    """
    usual = (network.wheel_index() or "", _uvs_own_index())
    return without_logins(index).rstrip("/") in (without_logins(u).rstrip("/") for u in usual)


class Servers:
    def __init__(self, project: Project) -> None:
        self._project = project

    @cached_property
    def indexes(self) -> list[str]:
        """The addresses of the project's indexes, with their logins."""
        settings, found = self._project.uv_settings, network.further_wheel_indexes()
        for index in settings.get("index", []):
            prefix = "UV_INDEX_" + re.sub(r"\W", "_", index.get("name", "")).upper()
            parts = [os.environ.get(f"{prefix}_{part}", "") for part in ("USERNAME", "PASSWORD")]
            login = ":".join(quote(part, safe="") for part in parts) + "@" if any(parts) else ""
            found.append(index.get("url", "").replace("://", f"://{login}", 1))
        options = (_INDEX_OPTION.fullmatch(line.text) for line in self._project.statements())
        return found + [expanded(option[1]) for option in options if option]

    def public(self, url: str) -> str:
        """The address as a lock may hold it: with no login, and with `${NAME}` where that stood."""
        url = without_logins(url)
        for written in _URL.findall("\n".join(self._project.texts)):
            template = without_logins(written).partition("#")[0].rstrip("/")
            if _VARIABLE.search(template):
                url = url.replace(expanded(template), template)
        return url

    def private(self, url: str) -> str:
        """The address with a login, taken from the most similar address on the same server."""
        url = expanded(url)
        written = map(expanded, _URL.findall("\n".join(self._project.texts)))
        fitting = [
            (len(os.path.commonpath([url, without_logins(each)])), login[0])
            for each in (*self.indexes, *written)
            if (login := _LOGIN.search(each))
            and urlsplit(without_logins(each))[:2] == urlsplit(url)[:2]
        ]
        return url.replace("://", f"://{max(fitting)[1]}", 1) if fitting else url
