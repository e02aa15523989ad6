"""Files as OCI artifacts, and the tags under which they are published."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from torchkiln.publish.registry import OCI_MANIFEST, Descriptor, OciManifest, Refused, Registry
from torchkiln_core.util.errors import KilnError

LEVEL = "torchkiln.level"
CONTENT_DIGEST = "torchkiln.content-digest"
_TITLE = "org.opencontainers.image.title"
# An image's own types, which every registry takes.
PLAIN_CONFIG = "application/vnd.oci.image.config.v1+json"
PLAIN_LAYER = "application/vnd.oci.image.layer.v1.tar"


class ArtifactKind(NamedTuple):
    name: str
    file_name: str
    config_type: str
    layer_type: str


# The SIF's types are those that `apptainer pull oras://` looks for.
SIF = ArtifactKind(
    "sif",
    "torchkiln.sif",
    "application/vnd.sylabs.sif.config.v1+json",
    "application/vnd.sylabs.sif.layer.v1.sif",
)
CERTIFICATE = ArtifactKind(
    "certificate",
    "certificate.json",
    "application/vnd.torchkiln.certificate.config.v1+json",
    "application/vnd.torchkiln.certificate.v1+json",
)
SBOM = ArtifactKind(
    "sbom",
    "sbom.cdx.json",
    "application/vnd.torchkiln.sbom.config.v1+json",
    "application/vnd.cyclonedx+json",
)


def lookup_tag(kind: ArtifactKind, content_digest: str) -> str:
    """The tag by which `verify` finds a certificate or an SBOM.

    It names only the content, so that an image, its SIF and a renamed copy all find it.
    """
    return f"{kind.name}-{content_digest.removeprefix('sha256:')}"


def signed_tag(digest: str) -> str:
    """The tag by which `verify` finds the signed manifest of a user's copy.

    `digest` is what that copy can be told by: the hash of a SIF, or of an image's configuration.
    """
    return f"signed-{digest.removeprefix('sha256:')}"


def _manifest(
    registry: Registry, kind: ArtifactKind, layer: Descriptor, notes: Mapping[str, str]
) -> OciManifest:
    # Quay reads whatever is called an image's configuration, and wants these fields.
    files = {"type": "layers", "diff_ids": [layer["digest"]]}
    plain = {"architecture": "", "os": "", "config": {}, "history": [{}], "rootfs": files}
    (file := registry.scratch / "config").write_text(
        json.dumps(plain if kind.config_type == PLAIN_CONFIG else {})
    )
    title = {"annotations": {_TITLE: kind.file_name}}
    return OciManifest.of(
        {
            "mediaType": OCI_MANIFEST,
            "config": {"mediaType": kind.config_type, **registry.upload(file)},
            "layers": [{"mediaType": kind.layer_type, **layer, **title}],
            "annotations": dict(notes),
        }
    )


def upload(
    registry: Registry, kind: ArtifactKind, file: Path, notes: Mapping[str, str]
) -> OciManifest:
    return _manifest(registry, kind, registry.upload(file), notes)


def accepted_form(registry: Registry, kind: ArtifactKind) -> ArtifactKind:
    """The kind, with the first media types that the registry takes. Some have a list of them.

    It is tried with a file of two bytes, so that a refusal comes before any large upload.
    """
    forms = [kind, kind._replace(config_type=PLAIN_CONFIG)]
    if kind != SIF:  # Apptainer goes by the layer's type
        forms.append(forms[1]._replace(layer_type=PLAIN_LAYER))
    (file := registry.scratch / "trial").write_text("{}")
    layer = registry.upload(file)
    for form in forms:
        try:
            registry.tag(trial := _manifest(registry, form, layer, {}), trial.digest)
            return form
        except Refused as error:
            cause, fix = error.cause, error.fix
    raise KilnError(f"the {kind.name}, of the type {kind.layer_type}, can't be sent: {cause}", fix)


def only_layer(manifest: OciManifest) -> Descriptor | None:
    layers = manifest.body.get("layers")
    is_one = isinstance(layers, list) and len(layers) == 1 and isinstance(layers[0], dict)
    return layers[0] if layers and is_one and "digest" in layers[0] else None


class OtherKind(Exception):
    """A tag holds something else than its name says."""


class Fetched(NamedTuple):
    manifest: OciManifest
    content: bytes


def fetch(registry: Registry, kind: ArtifactKind, content_digest: str) -> Fetched | None:
    tag = lookup_tag(kind, content_digest)
    if not (manifest := registry.manifest(tag)):
        return None
    layer = only_layer(manifest)
    if not layer or layer.get("annotations") != {_TITLE: kind.file_name}:
        raise OtherKind(f"{registry.repository}:{tag} is no {kind.name}: publish again")
    return Fetched(manifest, registry.download(layer))
