"""Signatures and attestations, through the program cosign."""

import base64
import contextlib
import getpass
import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torchkiln.build import host_tools
from torchkiln.publish.artifacts import CERTIFICATE, SBOM, ArtifactKind
from torchkiln.publish.registry import OciManifest, Registry
from torchkiln.util import process
from torchkiln.util.process import ProgramFailed
from torchkiln_core.util.errors import KilnError, say

PREDICATES = {CERTIFICATE: "urn:torchkiln:certificate:v1", SBOM: "cyclonedx"}
GITHUB = "https://token.actions.githubusercontent.com"
# What lets cosign prove who we are with no key, and no browser.
_IDENTITY_TOKENS = ("ACTIONS_ID_TOKEN_REQUEST_URL", "SIGSTORE_ID_TOKEN")
# Signatures under tags, which registries without OCI's referrers take, and cosign 2 reads too.
_UNDER_TAGS = ("--new-bundle-format=false", "--use-signing-config=false", "--yes")
_NOT_SIGNED = re.compile(r"no signatures found|no matching (signatures|attestations)|none of the")


def _require_key(key: str, half: str) -> None:
    """A key may also be an address, such as that of a cloud's key service."""
    if "://" in key:
        return
    if not Path(key).is_file():
        raise KilnError(
            f"the key {key} does not exist", "Make one with `cosign generate-key-pair`."
        )
    if f"{half.upper()} KEY".encode() not in Path(key).read_bytes():
        usual = "cosign.key" if half == "private" else "cosign.pub"
        raise KilnError(f"{key} is no {half} key", f"Name the {half} one, such as {usual}.")


@dataclass(frozen=True)
class Trust:
    """Whose signatures count: a key's, or those of an identity that an issuer vouched for."""

    key: str | None = None
    identity: str | None = None
    issuer: str = GITHUB

    def __post_init__(self) -> None:
        if self.key is not None and self.identity is not None:
            raise KilnError("--key and --identity each name who signed", "Give one of them.")
        if not self.identity:
            _require_key(self.key or "", "public")

    def __str__(self) -> str:
        return self.key or self.identity or ""

    @property
    def flags(self) -> list[str]:
        if self.key:  # what a key signs is in no public log
            return [f"--key={self.key}", "--insecure-ignore-tlog"]
        return [
            f"--certificate-identity={self.identity}",
            f"--certificate-oidc-issuer={self.issuer}",
        ]


def _cosign(registry: Registry, digest: str, *arguments: str, password: str = "") -> str:
    command = [host_tools.program("cosign"), *arguments, registry.reference(digest)]
    if registry.plain_http:
        command.append("--allow-http-registry")
    env = {name: value for name, value in registry.env.items() if name != "COSIGN_KEY"}
    return process.run(command, f"cosign {arguments[0]}", env=env | {"COSIGN_PASSWORD": password})


def _verified(registry: Registry, digest: str, *arguments: str) -> str | None:
    try:
        return _cosign(registry, digest, *arguments)
    except ProgramFailed as failure:
        if _NOT_SIGNED.search(failure.output):
            return None
        raise


def is_signed(registry: Registry, digest: str, trust: Trust) -> bool:
    return _verified(registry, digest, "verify", *trust.flags) is not None


def attested(registry: Registry, digest: str, kind: ArtifactKind, trust: Trust) -> Iterator[Any]:
    """The content of each such attestation that the trusted one has made of that manifest."""
    flags = [f"--type={PREDICATES[kind]}", *trust.flags]
    for line in (_verified(registry, digest, "verify-attestation", *flags) or "").splitlines():
        with contextlib.suppress(ValueError, KeyError, TypeError):  # cosign's other messages
            yield json.loads(base64.b64decode(json.loads(line)["payload"]))["predicate"]


@dataclass(frozen=True)
class Signer:
    registry: Registry
    key: str | None  # None to sign with the identity of a CI job
    password: str = ""
    own: Trust | None = None  # what checks its own signatures

    def _run(self, action: str, manifest: OciManifest, *flags: str) -> None:
        with_key = [f"--key={self.key}", "--tlog-upload=false"] if self.key else []
        arguments = (action, *_UNDER_TAGS, *with_key, *flags)
        _cosign(self.registry, manifest.digest, *arguments, password=self.password)

    def sign(self, manifest: OciManifest) -> None:
        self._run("sign", manifest)

    def attest(self, manifest: OciManifest, kind: ArtifactKind, file: Path) -> None:
        self._run("attest", manifest, f"--type={PREDICATES[kind]}", f"--predicate={file}")

    def has_signed(self, digest: str) -> bool:
        return bool(self.own and is_signed(self.registry, digest, self.own))

    def sign_index(self, index: OciManifest, others: Sequence[str]) -> None:
        """Its signature vouches for the other platforms' images too, so those must be ours."""
        if all(map(self.has_signed, others)):
            self.sign(index)
        else:
            say("the index of platforms is not signed: another's image lacks our signature")


def signer_for(registry: Registry, key: str | None) -> Signer:
    """A wrong key or password is reported here, before any upload."""
    cosign = host_tools.program("cosign")
    if key is None:
        if not any(map(os.environ.get, _IDENTITY_TOKENS)):
            fix = "Give --key FILE; `cosign generate-key-pair` makes one."
            raise KilnError("--sign needs a key, or the identity token of a CI job", fix)
        workflow = os.environ.get("GITHUB_WORKFLOW_REF")
        identity = workflow and f"{os.environ.get('GITHUB_SERVER_URL')}/{workflow}"
        return Signer(registry, None, own=Trust(identity=identity) if identity else None)
    _require_key(key, "private")
    password = os.environ.get("COSIGN_PASSWORD")
    if password is None and os.isatty(0) and "://" not in key:
        password = getpass.getpass(f"The password of {key}: ")
    public = registry.scratch / "cosign.pub"
    try:
        command = [cosign, "public-key", f"--key={key}", f"--outfile={public}"]
        process.run(command, "", env=registry.env | {"COSIGN_PASSWORD": password or ""})
    except ProgramFailed as failure:
        cause = f"cosign can't open {key}: {failure.output.strip().splitlines()[-1]}"
        raise KilnError(cause, "Check the key, and set COSIGN_PASSWORD to its password.") from None
    return Signer(registry, key, password or "", Trust(str(public)))
