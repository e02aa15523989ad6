"""Pushing the image itself, which its engine does; and one tag for several platforms."""

import json
import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from torchkiln.engines import Oci
from torchkiln.engines.launch import container_name
from torchkiln.publish.registry import OCI_INDEX, Descriptor, OciManifest, Registry
from torchkiln.util import platforms, process
from torchkiln_core.util.errors import KilnError, say

DOCKER_MANIFEST = "application/vnd.docker.distribution.manifest.v2+json"
DOCKER_LIST = "application/vnd.docker.distribution.manifest.list.v2+json"


@contextmanager
def temporary_tag(engine: Oci) -> Iterator[str]:
    """A new name for the block to give to an image. It is removed at the end of the block."""
    name = f"torchkiln-publishing:{container_name()}"
    try:
        yield name
    finally:
        process.ask(engine.program, "rmi", name)


@contextmanager
def _labelled(engine: Oci, image: str, labels: Mapping[str, str]) -> Iterator[str]:
    """A temporary image with these labels. Its files and ENV, and so its content digest, stay."""
    with temporary_tag(engine) as tag, tempfile.TemporaryDirectory(prefix="torchkiln-") as context:
        lines = (f"LABEL {name}={json.dumps(value)}" for name, value in labels.items())
        engine.derive(image, tag, Path(context), *lines)
        yield tag


def _send(engine: Oci, image: str, registry: Registry, tag: str) -> str | None:
    """Push the image, and return its manifest's digest.

    That is taken from the engine and not from the tag, which someone could move meanwhile.
    """
    say(f"pushing {(reference := registry.reference(tag))}")
    doing = f"pushing {reference}"
    if engine.name == "podman":
        flags = [f"--digestfile={(file := registry.scratch / 'digest')}"]
        if registry.plain_http:
            flags.append("--tls-verify=false")
        process.run([engine.program, "push", *flags, image, reference], doing)
        return file.read_text().strip()
    process.run([engine.program, "tag", image, reference], doing)
    try:
        said = process.run([engine.program, "push", reference], doing)
    finally:
        process.ask(engine.program, "rmi", reference)
    return found[1] if (found := re.search(r"digest: (sha256:\w{64})", said)) else None


def for_platform(
    registry: Registry, found: OciManifest, platform: platforms.Platform
) -> OciManifest | None:
    """The manifest itself, unless it is an index of several."""
    if "manifests" not in found.body:
        return found
    ours = (e for e in found.body["manifests"] if _architecture(e) == platform.architecture)
    return next((registry.manifest(entry["digest"]) for entry in ours), None)


def push(
    engine: Oci, image: str, registry: Registry, tag: str, labels: Mapping[str, str]
) -> tuple[str, OciManifest]:
    """Push the image with these labels, and return its tag and manifest.

    If `tag` holds another build of the same content, that stays, and this one gets a longer tag.
    """
    with _labelled(engine, image, labels) as labelled:
        identity = engine.id_of(labelled)
        old = registry.manifest(tag)
        if old and identity not in (old.digest, old.body.get("config", {}).get("digest")):
            tag += f"-{identity[7:19]}"
        digest = _send(engine, labelled, registry, tag)
    sent = registry.manifest(digest) if digest else None
    # With containerd's store, Docker wraps an image in an index.
    if not (manifest := sent and for_platform(registry, sent, engine.platform_of(image))):
        raise KilnError(f"{tag} was pushed, and is not there", "Check the engine's mirrors.")
    return tag, manifest


def _architecture(entry: Descriptor) -> str | None:
    return dict(entry.get("platform") or {}).get("architecture")


def _entry(manifest: OciManifest, architecture: str) -> Descriptor:
    described = {"digest": manifest.digest, "size": len(manifest.raw)}
    platform = {"architecture": architecture, "os": "linux"}
    return {"mediaType": manifest.media_type, **described, "platform": platform}


def _entries(registry: Registry, old: OciManifest) -> list[Descriptor]:
    if "manifests" in old.body:
        return list(old.body["manifests"])
    try:
        return [_entry(old, json.loads(registry.download(old.body["config"]))["architecture"])]
    except (ValueError, KeyError, TypeError):  # it is no image
        return []


def with_other_platforms(
    registry: Registry, tag: str, image: OciManifest, platform: platforms.Platform
) -> tuple[OciManifest, list[str]]:
    """What the tag is to hold, and the digests of the other platforms' images that stay in it."""
    rest = {each.architecture for each in platforms.ALL if each != platform}
    old = _entries(registry, found) if (found := registry.manifest(tag)) else []
    others = [entry for entry in old if _architecture(entry) in rest]
    if not others and platform == platforms.AMD64:
        return image, []
    entries = sorted(
        [_entry(image, platform.architecture), *others], key=lambda e: str(_architecture(e))
    )
    kind = (
        DOCKER_LIST if {entry["mediaType"] for entry in entries} == {DOCKER_MANIFEST} else OCI_INDEX
    )
    return OciManifest.of({"mediaType": kind, "manifests": entries}), [e["digest"] for e in others]
