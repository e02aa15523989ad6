"""Turn an OCI image into a SIF, a sandbox folder, or a squashfs for Enroot.

`apptainer build` on the whole image takes minutes. Here Apptainer converts only an empty image with
the same configuration, which gives its own ENV, label and run scripts; the files come from the
engine's export.
"""

import hashlib
import io
import json
import os
import shutil
import subprocess
import tarfile
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from torchkiln.build import enroot, trees
from torchkiln.build.sandbox import record, require_untouched
from torchkiln.engines import Apptainer, Builder, Sandboxes
from torchkiln.util import platforms, process
from torchkiln_core.util.errors import KilnError, say
from torchkiln_core.util.files import is_stream, real, staged
from torchkiln_core.util.process import Command, run, started

# mksquashfs's own levels are much slower: gzip's takes over twice as long, to save 0.2%.
# Other sizes of block start a job no sooner. lz4 does, by a tenth, but makes the file 17% larger.
COMPRESSION = {
    name: ("-comp", name, "-Xcompression-level", level)
    for name, level in (("zstd", "3"), ("gzip", "6"))
}


def _tar_of(files: Mapping[str, bytes]) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


def _empty_image(config: Mapping[str, Any]) -> bytes:
    layer = _tar_of({"etc/hostname": b""})
    image = {
        "architecture": platforms.host().architecture,  # Apptainer would refuse another
        "os": "linux",
        "config": config,
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    index = [{"Config": "config.json", "RepoTags": ["empty:latest"], "Layers": ["layer.tar"]}]
    return _tar_of(
        {
            "layer.tar": layer,
            "config.json": json.dumps(image).encode(),
            "manifest.json": json.dumps(index).encode(),
        }
    )


def _export(engine: Builder, image: str, root: Path, *, is_kept: bool = False) -> None:
    """A folder that `is_kept` is the user's, who may change its files."""
    say(f"unpacking {image}")
    if isinstance(engine, Sandboxes):
        trees.merge(Path(engine.require(image)["Root"]), root, may_link=not is_kept)
        root.chmod(0o755)
        return
    tar = ["tar", "-xp", "--no-same-owner", "--anchored", "--exclude=dev/*", "-C", str(root)]
    with (
        engine.created(image) as container,
        started([engine.program, "export", container], stdout=subprocess.PIPE) as export,
    ):
        unpacked = run(tar, stdin=export.stdout)
        if not unpacked.ok or export.wait():
            raise process.failure(f"unpacking {image}", unpacked.stderr)
    root.chmod(0o755)


def _make_root(
    engine: Builder, apptainer: Apptainer, image: str, root: Path, *, is_kept: bool
) -> None:
    archive = root.parent / "empty.tar"
    archive.write_bytes(_empty_image(engine.require(image)["Config"]))
    process.run(
        [
            apptainer.program,
            "build",
            "--disable-cache",
            "--sandbox",
            root,
            "docker-archive:empty.tar",
        ],
        "converting the image's configuration",
        cwd=root.parent,  # a colon in the path would be read as a tag
    )
    _export(engine, image, root, is_kept=is_kept)


def _mksquashfs() -> str:
    folders: list[Path | str] = [os.environ["PATH"], "/usr/sbin"]
    # Apptainer comes with a mksquashfs whose output it is sure to read.
    if apptainer := shutil.which("apptainer"):
        prefix = real(Path(apptainer)).parents[1]
        folders = [prefix / "libexec/apptainer/bin", prefix / "bin", *folders]
    if found := shutil.which("mksquashfs", path=os.pathsep.join(map(str, folders))):
        return found
    raise KilnError("mksquashfs is not installed", "Install squashfs-tools.")


def _compress(root: Path, squashfs: Path, compression: str) -> None:
    say("compressing")
    options = ("-noappend", "-all-root", "-no-progress", "-exit-on-error")
    command: Command = [_mksquashfs(), root, squashfs, *options, *COMPRESSION[compression]]
    process.run(command, "compressing the image")


def _metadata(apptainer: Apptainer, root: Path) -> str:
    """With this in the SIF, `apptainer inspect` need not start a container."""
    # Apptainer puts the folder's path into a shell script unquoted, so it must be a plain one.
    with tempfile.TemporaryDirectory(prefix="torchkiln-", dir="/tmp") as plain:
        shutil.copytree(root / ".singularity.d", f"{plain}/.singularity.d", symlinks=True)
        inspect = [apptainer.program, "--quiet", "inspect", "--all", plain]
        return process.run(inspect, "reading the image's labels")


def _platform_of(root: Path) -> platforms.Platform:
    """By the folder of its system's libraries."""
    has_own = (
        each for each in platforms.ALL if (root / f"usr/lib/{each.machine}-linux-gnu").is_dir()
    )
    return next(has_own, platforms.host())


def pack(apptainer: Apptainer, root: Path, sif: Path, compression: str | None = None) -> None:
    """By default with the best compression that this Apptainer can open again."""
    platform = _platform_of(root)
    squashfs, metadata = root.with_name("squashfs"), root.with_name("inspect-metadata.json")
    _compress(root, squashfs, compression or ("zstd" if apptainer.reads_zstd else "gzip"))
    metadata.write_text(_metadata(apptainer, root))
    shutil.rmtree(root)
    # A partition (4) that is squashfs (1), the primary system (2); then JSON (6).
    partition = ("--datatype=4", "--partfs=1", "--parttype=2", f"--partarch={platform.in_sif}")
    steps: list[Command] = [
        ["new", sif],
        ["add", "--groupid=1", *partition, sif, squashfs],
        ["add", "--groupid=1", "--datatype=6", f"--filename={metadata.name}", sif, metadata],
    ]
    for step in steps:
        process.run([apptainer.program, "sif", *step], "making the SIF")


def unpack(apptainer: Apptainer, image: Path, root: Path) -> None:
    """A SIF's files or a sandbox's, with their times: the bytecode goes by those."""
    say(f"unpacking {image}")
    command: Command = ["cp", "-a", "--reflink=auto", f"{image.absolute()}/.", root]
    if not image.is_dir():
        if (offset := apptainer.squashfs_offset(image)) is None:
            raise KilnError(f"{image} is no SIF with a squashfs", "Make it with `torchkiln sif`.")
        unsquashfs = _mksquashfs().removesuffix("mksquashfs") + "unsquashfs"
        options = ("-no-progress", "-no-xattrs", "-o", str(offset))
        command = [unsquashfs, *options, "-d", root, image.absolute()]
    process.run(command, f"unpacking {image}")


def require_replaceable(out: Path, *, sandbox: bool) -> None:
    is_that_kind = (out / ".singularity.d").is_dir() if sandbox else out.is_file()
    if is_stream(out) or (out.exists() and not is_that_kind):
        kind = "a sandbox" if sandbox else "a file"
        raise KilnError(f"{out} exists, and is not {kind} to replace", "Give --out another path.")
    if sandbox and out.exists():
        require_untouched(out)


@contextmanager
def staged_image(out: Path, *, sandbox: bool) -> Iterator[Path]:
    with staged(out) as new:
        yield new
        if sandbox:
            record(new)
        # Check again, since the user may have saved something there during the build.
        require_replaceable(out, sandbox=sandbox)


def _folder_for_root(engine: Builder, new: Path) -> tempfile.TemporaryDirectory[str]:
    """Beside the output, unless the build has scratch space: a cluster's home is small."""
    return tempfile.TemporaryDirectory(dir=None if isinstance(engine, Sandboxes) else new.parent)


def make_sif(
    engine: Builder,
    apptainer: Apptainer,
    image: str,
    out: Path,
    *,
    sandbox: bool = False,
    compression: str | None = None,
) -> None:
    started = time.monotonic()
    require_replaceable(out, sandbox=sandbox)
    engine.require(image)
    with staged_image(out, sandbox=sandbox) as new, _folder_for_root(engine, new) as folder:
        root = new if sandbox else Path(folder, "root")
        _make_root(engine, apptainer, image, root, is_kept=sandbox)
        if not sandbox:
            pack(apptainer, root, new, compression)
    size = "" if sandbox else f"{out.stat().st_size / 1e9:.2f} GB, "
    say(f"wrote {out}: {size}{time.monotonic() - started:.0f} s")


def make_squashfs(engine: Builder, image: str, out: Path, compression: str) -> None:
    require_replaceable(out, sandbox=False)
    config = engine.require(image)["Config"]
    _mksquashfs()  # find out before the slow part
    with staged_image(out, sandbox=False) as new, _folder_for_root(engine, new) as folder:
        root = Path(folder, "root")
        root.mkdir()
        _export(engine, image, root)
        enroot.configure(root, config)
        _compress(root, new, compression)
    say(f"wrote {out}: {out.stat().st_size / 1e9:.2f} GB")
