"""`torchkiln publish`. All is pushed and signed under immutable tags; the moving ones move last."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from torchkiln.build.sif import make_sif
from torchkiln.certificate import stored
from torchkiln.container.core_in_image import look_inside, verify
from torchkiln.container.target import Target, apptainer_target
from torchkiln.engines import Oci, find_apptainer
from torchkiln.publish import artifacts, images, sbom
from torchkiln.publish.artifacts import CERTIFICATE, SBOM, SIF, ArtifactKind
from torchkiln.publish.choose_certificate import PublishRequest, choose
from torchkiln.publish.registry import OciManifest, Registry
from torchkiln.publish.signatures import Signer
from torchkiln.util import paths, platforms, process
from torchkiln_core.util.errors import CheckFailed, say


class Pushed(NamedTuple):
    tag: str  # the immutable one
    manifest: OciManifest


def _digest_of(target: Target) -> str:
    with look_inside(target) as inside:
        return verify(target, inside).digest


def _ready_sif(target: Target, engine: Oci, named: Path | None, digest: str, spare: Path) -> Path:
    """Unless the user names one, it is compressed with gzip, which every Apptainer can open."""
    apptainer, path = find_apptainer(), named or paths.sif_of(target.label)
    is_zstd = path.is_file() and apptainer.is_zstd(path)
    if named or (path.exists() and not is_zstd):
        if path.is_file() and _digest_of(apptainer_target(path)) == digest:
            if is_zstd:
                say(f"{path} needs Apptainer 1.4; without --sif, one is made that any can open")
            return path
        if named:
            fix = "Make it again with `torchkiln sif`, or leave --sif out."
            raise CheckFailed(f"{named} is not a SIF of {target.image}", fix)
        say(f"{path} is of another image; making a SIF of this one")
    make_sif(engine, apptainer, target.image, spare, compression="gzip")
    return spare


@contextmanager
def _held(engine: Oci, target: Target) -> Iterator[Target]:
    """The target under a temporary tag, so that a new build can't change what is pushed."""
    with images.temporary_tag(engine) as name:
        process.run([engine.program, "tag", target.image, name], f"tagging {target.image}")
        yield Target(engine, name, target.label)


def _push_file(
    registry: Registry, kind: ArtifactKind, file: Path, tag: str, notes: dict[str, str]
) -> Pushed:
    """Push a file under an immutable tag. If that holds another file, the tag gets a suffix."""
    say(f"pushing the {kind.name}")
    manifest = artifacts.upload(registry, kind, file, notes)
    if registry.manifest(tag) not in (None, manifest):
        tag += f"-{manifest.digest[7:19]}"
    registry.tag(manifest, tag)
    return Pushed(tag, manifest)


def _sign(
    signer: Signer,
    image: OciManifest,
    pushed: dict[ArtifactKind, Pushed],
    files: dict[ArtifactKind, Path],
) -> None:
    say("signing")
    for kind in (CERTIFICATE, SBOM):
        signer.sign(pushed[kind].manifest)
    sif = pushed[SIF].manifest
    for subject, known_by in ((image, image.body["config"]), (sif, sif.body["layers"][0])):
        signer.sign(subject)
        for kind in (CERTIFICATE, SBOM):
            signer.attest(subject, kind, files[kind])
        signer.registry.tag(subject, artifacts.signed_tag(known_by["digest"]))


def _shows_more(old: OciManifest | None, signer: Signer | None) -> bool:
    """Whether the published certificate or SBOM is of the level gpu, and so stays.

    When we sign, one that lacks our signature is replaced all the same.
    """
    if not old or old.body.get("annotations", {}).get(artifacts.LEVEL) != "gpu":
        return False
    return not signer or signer.has_signed(old.digest)


def publish(
    engine: Oci,
    target: Target,
    registry: Registry,
    request: PublishRequest,
    signer: Signer | None = None,
) -> list[str]:
    """Returns the tags. A rerun sends only what is missing."""
    forms = {kind: artifacts.accepted_form(registry, kind) for kind in (CERTIFICATE, SBOM, SIF)}
    platform = engine.platform_of(target.image)
    for_all = target.label.removesuffix(f"-{platform.architecture}")
    label = for_all if platform == platforms.AMD64 else f"{for_all}-{platform.architecture}"
    # The scratch folder is in dist/, since a SIF may be too large for /tmp.
    paths.DIST.mkdir(exist_ok=True)
    with (
        _held(engine, target) as held,
        tempfile.TemporaryDirectory(prefix=".publish-", dir=paths.DIST) as scratch,
    ):
        with look_inside(held) as inside:
            digest = verify(held, inside).digest
        source, raw = choose(request, digest)
        level = stored.parse(raw, source).level
        notes = {artifacts.LEVEL: level, artifacts.CONTENT_DIGEST: digest}
        fixed = f"{label}-{digest[7:23]}" + ("" if level == "gpu" else "-no-gpu")
        files = {kind: Path(scratch, kind.file_name) for kind in forms}
        files[CERTIFICATE].write_text(json.dumps(json.loads(raw), indent=1) + "\n")
        files[SBOM].write_text(json.dumps(sbom.of_image(held, inside.python, digest), indent=1))
        say(f"publishing {target.label} with {source}, level {level}")

        # What has this tag already need not be sent again, unless we sign: anyone could have put it
        # there.
        old_sif = None if signer or request.sif else registry.manifest(f"{fixed}-sif")
        old_image = None if signer else registry.manifest(fixed)
        if not old_sif:
            files[SIF] = _ready_sif(held, engine, request.sif, digest, files[SIF])

        def push(kind: ArtifactKind) -> Pushed:
            return _push_file(registry, forms[kind], files[kind], f"{fixed}-{kind.name}", notes)

        pushed = {kind: push(kind) for kind in (CERTIFICATE, SBOM)}
        if old_image:
            image = Pushed(fixed, old_image)
        else:
            image = Pushed(*images.push(engine, held.image, registry, fixed, notes))
        pushed[SIF] = Pushed(f"{fixed}-sif", old_sif) if old_sif else push(SIF)
        if signer:
            _sign(signer, image.manifest, pushed, files)

    for kind in (CERTIFICATE, SBOM):
        lookup = artifacts.lookup_tag(kind, digest)
        if level == "gpu" or not _shows_more(registry.manifest(lookup), signer):
            registry.tag(pushed[kind].manifest, lookup)
    moves = {f"{label}-{kind.name}": each for kind, each in pushed.items()} | {label: image}
    combined, others = images.with_other_platforms(registry, for_all, image.manifest, platform)
    if combined != image.manifest:
        registry.tag(combined, combined.digest)
        if signer:
            signer.sign_index(combined, others)
    moves[for_all] = Pushed(image.tag, combined)
    for tag, each in moves.items():
        registry.tag(each.manifest, tag)
    return list(dict.fromkeys(t for tag in reversed(moves) for t in (tag, moves[tag].tag)))
