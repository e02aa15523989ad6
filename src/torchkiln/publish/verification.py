"""`torchkiln verify` on the host: is what was pulled the image that was certified, and signed?"""

from pathlib import Path

from torchkiln.certificate import certified, stored
from torchkiln.container.core_in_image import look_inside, verify
from torchkiln.container.target import Target
from torchkiln.engines import Oci
from torchkiln.publish import artifacts, signatures
from torchkiln.publish.artifacts import CERTIFICATE, SBOM, ArtifactKind, Fetched
from torchkiln.publish.registry import OciManifest, Registry
from torchkiln.publish.signatures import Trust
from torchkiln_core.certify.table import verdict
from torchkiln_core.util.files import sha256_of, write_atomically


class Unproven(Exception):
    """What the registry holds does not vouch for the target."""


def _image_as_published(engine: Oci, image: str, registry: Registry) -> list[OciManifest | None]:
    identity, pulled_by = engine.id_of(image), engine.manifests_of(image)
    if identity in pulled_by:  # in containerd's store, the id is of a manifest or of an index
        found = registry.manifest(identity)
        # We can't tell which of an index's images the engine runs, so each must be signed.
        entries = found.body.get("manifests") if found else None
        return [registry.manifest(entry["digest"]) for entry in entries] if entries else [found]
    tagged = registry.manifest(artifacts.signed_tag(identity))
    if not tagged or tagged.body.get("config", {}).get("digest") != identity:
        return [None]
    # The id covers the layers. But Podman before 5.4 does not check them against it as it pulls.
    return [tagged if engine.name == "docker" or tagged.digest in pulled_by else None]


def _sif_as_published(sif: Path, registry: Registry) -> OciManifest | None:
    if not sif.is_file():
        return None
    identity = f"sha256:{sha256_of(sif)}"
    tagged = registry.manifest(artifacts.signed_tag(identity))
    is_this = tagged and (artifacts.only_layer(tagged) or {}).get("digest") == identity
    return tagged if is_this else None


def _signed_manifests(target: Target, registry: Registry, trust: Trust) -> list[OciManifest]:
    """The signed manifests of exactly these bytes. Raises Unproven if there are none.

    A tag only helps to find them. Nothing of the image is run, since a forged one's Python could
    print any content digest.
    """
    if isinstance(target.engine, Oci):
        found = _image_as_published(target.engine, target.image, registry)
    else:
        found = [_sif_as_published(Path(target.image), registry)]
    if None in found:
        raise Unproven(
            f"{registry.repository} has no signature for {target.image}. A signature is for the "
            "image or SIF as it was published, and not for one that was rebuilt or converted"
        )
    manifests = [each for each in found if each]
    if not all(signatures.is_signed(registry, each.digest, trust) for each in manifests):
        raise Unproven(f"{target.image} is not signed by {trust}")
    return manifests


def _require_signed_papers(
    registry: Registry,
    signed: list[OciManifest],
    papers: dict[ArtifactKind, Fetched],
    digest: str,
    trust: Trust,
) -> None:
    for kind in (CERTIFICATE, SBOM):
        found = papers.get(kind)
        if not (found and signatures.is_signed(registry, found.manifest.digest, trust)):
            raise Unproven(f"its {kind.name} is not signed by {trust}")
        if found.manifest.body.get("annotations", {}).get(artifacts.CONTENT_DIGEST) != digest:
            raise Unproven(f"the {kind.name} that was found is for another image")
        if not all(any(signatures.attested(registry, m.digest, kind, trust)) for m in signed):
            raise Unproven(f"it has no attestation of its {kind.name} by {trust}")
    print(f"it is signed by {trust}, and so are its certificate and SBOM")


def _check(
    target: Target, registry: Registry, trust: Trust | None, allow_no_gpu: bool, out: Path | None
) -> None:
    registry.manifest("latest")  # a registry that is out of reach is reported before the slow part
    signed = _signed_manifests(target, registry, trust) if trust else None
    with look_inside(target) as inside:
        files = verify(target, inside)
    digest, detail = files.digest, files.check.detail
    print(f"{target.image}: {digest}")
    kinds = [CERTIFICATE, SBOM] if out or trust else [CERTIFICATE]
    papers = {kind: found for kind in kinds if (found := artifacts.fetch(registry, kind, digest))}
    if CERTIFICATE not in papers:
        raise Unproven(f"{registry.repository} has no certificate for this content; {detail}")
    if signed and trust:
        _require_signed_papers(registry, signed, papers, digest, trust)
    certificate = stored.parse(
        papers[CERTIFICATE].content, f"the certificate in {registry.repository}"
    )
    if certificate.content_digest != digest:
        raise Unproven(f"the certificate that was found is for {certificate.content_digest}")
    outcome = verdict(certificate.report)
    print(f"its {certificate.scope} certificate of {certificate.created}: {outcome}")
    for kind, found in papers.items():
        if out:
            write_atomically(out / kind.file_name, found.content.decode())
    if reason := certified.objection(certificate, stored.nearby(), allow_no_gpu=True):
        raise Unproven(f"that certificate {reason}")
    if reason := certified.objection(certificate, allow_no_gpu=allow_no_gpu):
        raise Unproven(f"that certificate {reason} (--allow-no-gpu accepts it)")


def check(
    target: Target, registry: Registry, trust: Trust | None, *, allow_no_gpu: bool, out: Path | None
) -> bool:
    try:
        _check(target, registry, trust, allow_no_gpu, out)
    except (Unproven, artifacts.OtherKind) as reason:
        print(f"FAILED: {reason}")
        return False
    return True
