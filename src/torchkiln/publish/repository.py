"""The names of repositories."""

import re
from typing import NamedTuple

from torchkiln_core.util.errors import KilnError

_PART = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_HOST = r"localhost(?::\d+)?|\w[\w-]*(?:\.[\w-]+)+(?::\d+)?|\w[\w-]*:\d+"
_REPOSITORY = re.compile(rf"({_HOST})/({_PART}(?:/{_PART})*)", re.ASCII)


class Repository(NamedTuple):
    host: str
    name: str

    def __str__(self) -> str:
        return f"{self.host}/{self.name}"

    @property
    def is_local(self) -> bool:
        return bool(re.fullmatch(r"(localhost|127(\.\d+){3})(:\d+)?", self.host))


def short_host(host: str) -> str:
    """Docker Hub has three host names. Only by the shortest do all programs find its login."""
    return re.sub(r"^(?:index\.|registry-1\.)?(docker\.[a-z]+)(?::443)?$", r"\1", host)


def is_docker_hub(host: str) -> bool:
    return short_host(f"index.{host}") == host


def parse_repository(text: str) -> Repository:
    if not (match := _REPOSITORY.fullmatch(text)):
        shown = re.sub(r"[^/]*@", "***@", text)
        raise KilnError(
            f"{shown!r} is not a repository",
            "Use the form HOST/NAME, in lower case, with no scheme, login or tag.",
        )
    return Repository(short_host(match[1]), match[2])


def repository_of(reference: str) -> Repository:
    bare = re.sub(r"(:[\w.-]+)?(@sha256:\w+)?$", "", re.sub(r"^(oras|docker)://", "", reference))
    try:
        return parse_repository(bare)
    except KilnError:
        fix = "Name the repository that it came from: `--from HOST/NAME`."
        raise KilnError(f"{reference} does not say where it was published", fix) from None


def names_repository(reference: str) -> bool:
    try:
        return bool(repository_of(reference))
    except KilnError:
        return False
