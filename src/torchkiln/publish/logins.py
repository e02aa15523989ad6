"""The login that Docker, Podman or Apptainer has stored, in the form that oras and cosign read."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from torchkiln.publish.repository import Repository, is_docker_hub, short_host
from torchkiln_core.util.errors import KilnError

Config = dict[str, Any]  # as Docker's config.json


def _files(engine: str) -> Iterator[Path]:
    """That engine's own first."""
    env, home = os.environ, Path.home()
    runtime = env.get("XDG_RUNTIME_DIR")
    config = Path(env.get("XDG_CONFIG_HOME") or home / ".config")
    files = {
        "docker": [Path(env.get("DOCKER_CONFIG") or home / ".docker", "config.json")],
        "podman": [
            *(Path(env[name]) for name in ["REGISTRY_AUTH_FILE"] if env.get(name)),
            Path(
                f"{runtime}/containers" if runtime else f"/run/containers/{os.getuid()}",
                "auth.json",
            ),
            config / "containers/auth.json",
        ],
        "apptainer": [home / ".apptainer/docker-config.json"],
    }
    for name in sorted(files, key=lambda name: name != engine):
        yield from filter(os.path.isfile, files[name])


def _place(key: str) -> str:
    """Docker may keep a login under an address, and Podman under a part of a registry."""
    host, slash, path = re.sub(r"^\w+://([^/]+).*", r"\1", key).rstrip("/").partition("/")
    return short_host(host.removesuffix(":443")) + slash + path


def _best(entries: Mapping[str, Any], repository: Repository) -> Any:
    """Of those that fit, the one for the longest path."""
    wanted = _place(str(repository)) + "/"
    fitting = [key for key in entries if wanted.startswith(_place(key) + "/")]
    return entries[max(fitting, key=lambda key: len(_place(key)))] if fitting else None


def login_in(config: Mapping[str, Any], repository: Repository) -> Config | None:
    host = repository.host
    keys = [host, f"https://index.{host}/v1/"] if is_docker_hub(host) else [host]
    entry = _best(config.get("auths", {}), repository)
    if helper := _best(config.get("credHelpers", {}), repository):
        return {"credsStore": helper}
    if entry and (entry.get("auth") or entry.get("identitytoken") or entry.get("registrytoken")):
        return {"auths": dict.fromkeys(keys, entry)}
    # Docker leaves an empty entry for each login that it has handed to its store.
    has_stored = entry is not None and config.get("credsStore")
    return {"credsStore": config["credsStore"]} if has_stored else None


def find_login(engine: str, repository: Repository) -> Config:
    any_store = {}
    for path in _files(engine):
        try:
            if login := login_in(config := json.loads(path.read_bytes()), repository):
                return login
            if config.get("credsStore"):  # one that needs no login, as a cloud's
                any_store = {"credsStore": config["credsStore"]}
        except (ValueError, AttributeError, TypeError):
            # Not the error's own text: that could quote a secret.
            raise KilnError(f"{path} is damaged", f"Log in to {repository.host} again.") from None
    return any_store or {"auths": {}}
