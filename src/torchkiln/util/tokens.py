"""The parts of an address that may be a secret: its login, and a token in its path or query."""

import os
import re
from collections.abc import Callable
from urllib.parse import unquote

from torchkiln_core.util.process import without_credentials

MASK = "***"
# A `${VARIABLE}` may stand in an address. The last character is not a sentence's punctuation.
URL = re.compile(r"https?://[^\s\"'`<>\\]*[^\s\"'`<>\\),.:;\]]")
_PARTS = re.compile(r"(\w[\w+]*://)(?:[^/]*@)?([^/?#]*)([^?#]*)([^#]*)(.*)", re.DOTALL)
_USUAL_FOLDER = re.compile(r"\+?simple|pypi|python|whl|packages|cu\d+|cpu")
_PACKAGE_FILE = re.compile(r".*\.(whl|zip|tar|tgz|gz|bz2|xz|git|html|metadata|conda|deb)(@.*)?")
_COMMIT = re.compile(r"/(archive|resolve|raw|blob|tree|commit)/[0-9a-f]{40}(?=/|$)")


def looks_random(text: str, longest_pieces: float = 3.5) -> bool:
    """Whether letters, capitals and digits alternate in it faster than they do in words."""
    for run in re.findall(r"[A-Za-z0-9]{10,}", text):
        pieces = re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+", run)
        if len(run) / len(pieces) < longest_pieces or len(run) >= 32:
            return True
    return False


def looks_like_token(part: str) -> bool:
    """Of a folder in an address."""
    if "${" in part:
        return False
    telling = r"[A-Za-z0-9]{20}|[A-Z]{10}|TOKEN|SECRET|\w{8}(-\w{4}){3}-\w{12}"
    if re.search(telling, part) or looks_random(part):
        return True
    # A token may have a dash in it. So has a name such as Llama-3-8B, whose pieces are longer.
    is_mixed = part != part.lower() and part != part.upper()
    return is_mixed and looks_random(re.sub("[-_]", "", part), longest_pieces=2.5)


def server_of(url: str) -> str:
    found = _PARTS.fullmatch(url)
    return found[2].lower() if found else ""


def _folders(path: str) -> list[str]:
    names = _COMMIT.sub("", path).split("/")
    return [name for name in names if name and not _PACKAGE_FILE.fullmatch(name)]


def tokens_in(url: str, *, is_private: bool) -> set[str]:
    """An address `is_private` if it is a setting of this host, and not written in a project.

    Any folder of such an address may be a token, whatever it looks like.
    """
    if not (found := _PARTS.fullmatch(url)):
        return set()
    folders = [name for name in _folders(found[3]) if not _USUAL_FOLDER.fullmatch(name)]
    values = [pair.split("=", 1)[-1] for pair in found[4][1:].split("&")]
    tokens = {name for name in folders if is_private or looks_like_token(name)}
    tokens |= {value for value in values if len(value) >= 6 and "${" not in value}
    return {unquote(token) for token in tokens} - {MASK}


def masked(url: str, is_token: Callable[[str], bool]) -> str:
    """With MASK for each folder of its path, and each value of its query, that is a token."""
    if not (found := _PARTS.fullmatch(url)):
        return url

    def mask(part: re.Match[str]) -> str:
        return MASK if is_token(unquote(part[0])) else part[0]

    path = re.sub(r"[^/]+", mask, found[3])
    query = re.sub(r"(?<==)[^&]+|(?<=[?&])[^=&]+(?=&|$)", mask, found[4])
    return url[: found.start(3)] + path + query + found[5]


def hidden(text: str) -> str:
    """Another program's output, fit for a log or a message."""

    def hide(found: re.Match[str]) -> str:
        tokens = tokens_in(found[0], is_private=False)
        for name, value in os.environ.items():
            if len(value) >= 8:  # it may have stood in the address as ${VARIABLE}
                tokens.add(value)
            is_setting = name.startswith(("PIP_", "UV_")) or URL.fullmatch(value)
            for url in URL.findall(value):
                if is_setting and server_of(url) == server_of(found[0]):
                    tokens |= tokens_in(url, is_private=True)
        return masked(found[0], tokens.__contains__)

    return without_credentials(URL.sub(hide, text))
