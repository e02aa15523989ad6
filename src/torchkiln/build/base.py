"""A plain Debian, in which apt fetches the image's packages; or the user's own base.

The plain one is bootstrapped where mmdebstrap is installed, and otherwise pulled.
"""

import os
import shutil
import tempfile
from pathlib import Path

from torchkiln.engines import Oci
from torchkiln.util import network, platforms, process
from torchkiln_core.util.errors import KilnError, say

KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")
_MERGED_USR = Path("/usr/share/mmdebstrap/hooks/merged-usr")


def _bootstrap(engine: Oci, suite: str, tag: str) -> None:
    if not KEYRING.exists():
        raise KilnError(
            "mmdebstrap is installed, but Debian's archive keys are not",
            f"Install debian-archive-keyring, or pass `--base debian:{suite}-slim`.",
        )
    say(f"bootstrapping Debian {suite}")
    options = [
        "--variant=apt",
        f"--keyring={KEYRING}",
        "--dpkgopt=force-unsafe-io",
        # mmdebstrap copies in the host's name, resolver, proxy and mirrors. apt's own example is
        # the stock list of sources.
        '--customize-hook=cd "$1" && rm -f etc/hostname etc/resolv.conf etc/apt/sources.list.d/*'
        " etc/apt/apt.conf.d/99mmdebstrap etc/dpkg/dpkg.cfg.d/99mmdebstrap"
        " && grep ^deb usr/share/doc/apt/examples/sources.list > etc/apt/sources.list",
    ]
    if _MERGED_USR.is_dir():  # otherwise usrmerge is chosen, which pulls in Perl
        options += ["--include=usr-is-merged", f"--hook-dir={_MERGED_USR}"]
    if bundle := network.ca_bundle():
        options.append(f'--aptopt=Acquire::https::CaInfo "{bundle}"')
    if proxy := network.apt_proxy():
        options.append(f'--aptopt=Acquire::http::Proxy "{proxy}"')
    with tempfile.TemporaryDirectory(prefix="torchkiln-") as folder:
        tar = Path(folder, "base.tar")
        process.run(
            ["mmdebstrap", *options, suite, tar, *network.debian_sources(suite)],
            "bootstrapping the base (`--base IMAGE` skips this)",
            env=os.environ | network.download_env(),
        )
        process.run([engine.program, "import", tar, tag], "importing the base")


def ensure_base(
    engine: Oci, suite: str, named: str | None, platform: platforms.Platform | None = None
) -> str:
    """The base's reference, once the engine has it. `platform` is that of a named base."""
    if named is None and shutil.which("mmdebstrap"):
        tag = f"torchkiln-base:{suite}"
        if not engine.inspect(tag):
            _bootstrap(engine, suite, tag)
        return tag
    reference = named or f"debian:{suite}-slim"
    if not engine.inspect(reference):
        say(f"pulling {reference}")
        doing = f"pulling {reference} (with mmdebstrap installed, no registry is needed)"
        wanted = platform if named and platform else platforms.host()
        pull = [engine.program, "pull", f"--platform={wanted}", "--", reference]
        process.run(pull, doing)
    return reference
