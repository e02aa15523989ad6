"""One repository of a registry, through the program oras."""

import hashlib
import json
import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from torchkiln.build import host_tools
from torchkiln.publish.logins import find_login
from torchkiln.publish.repository import Repository
from torchkiln.util import network, process
from torchkiln.util.process import ProgramFailed
from torchkiln_core.util.errors import KilnError
from torchkiln_core.util.files import sha256_of

OCI_MANIFEST = "application/vnd.oci.image.manifest.v1+json"
OCI_INDEX = "application/vnd.oci.image.index.v1+json"
Descriptor = dict[str, Any]

_LOGIN = {
    "docker": "docker login ",
    "podman": "podman login ",
    "apptainer": "apptainer registry login -u USER oras://",
}
_NO_TLS = "server gave HTTP response to HTTPS client|does not look like a TLS handshake"


class OciManifest(NamedTuple):
    raw: bytes

    @classmethod
    def of(cls, body: Mapping[str, Any]) -> "OciManifest":
        return cls(json.dumps({"schemaVersion": 2, **body}).encode())

    @property
    def body(self) -> dict[str, Any]:
        return dict(json.loads(self.raw))

    @property
    def digest(self) -> str:
        return f"sha256:{hashlib.sha256(self.raw).hexdigest()}"

    @property
    def media_type(self) -> str:
        body = self.body  # OCI lets a manifest leave its type out
        return str(body.get("mediaType") or (OCI_INDEX if "manifests" in body else OCI_MANIFEST))


class Absent(KilnError):
    """The registry has nothing of that name."""


class Refused(KilnError):
    """The registry does not take a manifest of that form."""


class Registry:
    def __init__(self, repository: Repository, engine: str, scratch: Path, plain_http: bool):
        self.repository, self.plain_http, self.scratch = repository, plain_http, scratch
        self._engine, self._oras = engine, host_tools.program("oras")
        (scratch / "config.json").write_text(json.dumps(find_login(engine, repository)))
        # For oras and cosign.
        self.env = os.environ | {"DOCKER_CONFIG": str(scratch)}
        self.env |= {"SSL_CERT_FILE": str(bundle)} if (bundle := network.ca_bundle()) else {}

    def reference(self, name: str) -> str:
        """Of a tag or a digest."""
        return f"{self.repository}{'@' if ':' in name else ':'}{name}"

    def _explained(self, failure: ProgramFailed) -> KilnError:
        host = self.repository.host
        # The text may hold a signed URL.
        said = re.sub(r"\?[^\s\"]+", "", failure.output).strip().removeprefix("Error")[:600]
        for pattern, kind, cause, fix in (
            (
                r"credential not found|unauthorized|denied|code 40[13]",
                KilnError,
                f"{host} denies access to {self.repository.name}",
                f"Run `{_LOGIN[self._engine]}{host}`, and check your rights.",
            ),
            (
                r"manifest.invalid|unsupported|media ?type|code 415",
                Refused,
                f"{host} refused a manifest",
                "Have its administrator allow these media types, or use another registry.",
            ),
            (
                r"(sha256:\w+|:[\w.-]+): not found$|name unknown",
                Absent,
                f"{self.repository} lacks something",
                "Check the repository's name, or publish again.",
            ),
            (
                rf"x509|tls: |{_NO_TLS}",
                KilnError,
                f"no trusted TLS connection to {host}",
                "Set SSL_CERT_FILE to your CA bundle; if it has no TLS, pass --plain-http.",
            ),
        ):
            if re.search(pattern, said, re.IGNORECASE | re.MULTILINE):
                return kind(f"{cause}\n  | oras{said}", fix)
        fix = "Check its name, the network, https_proxy and the repository's quota, and try again."
        return KilnError(f"a request to {host} failed\n  | oras{said}", fix)

    def _run(self, *arguments: str | Path) -> None:
        command = [self._oras, *arguments, f"--plain-http={self.plain_http}".lower()]
        try:
            process.run(command, "oras", env=self.env)
        except ProgramFailed as failure:
            # As for Docker, a registry on this machine need not speak TLS.
            has_no_tls = self.repository.is_local and re.search(_NO_TLS, failure.output)
            if self.plain_http or not has_no_tls:
                raise self._explained(failure) from None
            self.plain_http = True
            self._run(*arguments)

    def _fetch(self, kind: str, name: str) -> bytes:
        """oras checks what it gets against the digest."""
        self._run(kind, "fetch", f"--output={self.scratch / 'fetched'}", self.reference(name))
        return (self.scratch / "fetched").read_bytes()

    def manifest(self, name: str) -> OciManifest | None:
        try:
            found = OciManifest(self._fetch("manifest", name))
            if found.body.get("schemaVersion"):
                return found
        except Absent:
            return None
        except (ValueError, TypeError):
            pass
        raise KilnError(f"{self.repository.host} does not answer as a registry", "Check its name.")

    def download(self, descriptor: Descriptor) -> bytes:
        return self._fetch("blob", descriptor["digest"])

    def tag(self, manifest: OciManifest, tag: str) -> None:
        """One request: the tag names the old manifest or the new one, never a part."""
        (file := self.scratch / "manifest").write_bytes(manifest.raw)
        kind = f"--media-type={manifest.media_type}"
        self._run("manifest", "push", kind, self.reference(tag), file)

    def upload(self, file: Path) -> Descriptor:
        """It sends nothing if the registry has the file."""
        digest = f"sha256:{sha256_of(file)}"
        self._run("blob", "push", self.reference(digest), file.absolute())
        return {"digest": digest, "size": file.stat().st_size}


@contextmanager
def connect(repository: Repository, engine: str, *, plain_http: bool = False) -> Iterator[Registry]:
    with tempfile.TemporaryDirectory(prefix="torchkiln-") as folder:  # private: it holds the login
        yield Registry(repository, engine, Path(folder), plain_http)
