"""Which of a folder's files go into the image: its code, and not its data, secrets or venvs."""

import os
import posixpath
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from pathspec import GitIgnoreSpec

from torchkiln.matrix.project.requirements import read_text
from torchkiln.matrix.project.servers import without_logins
from torchkiln.util.process import ask

MOST_BYTES = 10 << 20
_PRIVATE = GitIgnoreSpec.from_lines(
    [
        *(".git", ".hg", "__pycache__", "*.egg-info", ".*_cache", ".ipynb_checkpoints"),
        *(".tox", ".nox", ".venv", "node_modules", "/dist", "/wandb", "*.sif", "*.sqsh"),
        *(".env", ".env.*", "*.env", ".envrc", ".netrc", ".pypirc", ".git-credentials", ".npmrc"),
        *(".ssh", ".aws", "id_rsa*", "id_ed25519*", "*.key", "*.p12"),
    ]
)
_FOLDERS_OF_OTHERS = ("pyvenv.cfg", "conda-meta", ".singularity.d")  # each marks one
_DATA_FOLDERS = {"data", "dataset", "datasets", "checkpoints", "ckpt", "outputs", "runs", "weights"}
_DATA = {
    *(".pt", ".pth", ".ckpt", ".safetensors", ".gguf", ".onnx", ".bin", ".pkl", ".npy", ".npz"),
    *(".h5", ".hdf5", ".parquet", ".arrow", ".tfrecord", ".mdb", ".csv", ".tsv", ".jsonl"),
    *(".tar", ".gz", ".tgz", ".zip", ".xz", ".zst"),
    *(".jpg", ".jpeg", ".png", ".gif", ".tif", ".tiff", ".webp", ".wav", ".flac", ".mp3", ".mp4"),
}
NATIVE = {
    *(".c", ".cc", ".cpp", ".cxx", ".cu", ".cuh", ".h", ".hpp", ".inl"),
    *(".pyx", ".pxd", ".rs", ".cmake"),
}
_CODE = NATIVE | {".py", ".pyi", ".sh", ".yaml", ".yml", ".toml", ".cfg", ".md"}
_WITH_ADDRESSES = GitIgnoreSpec.from_lines(
    ["*requirements*.*", "**/requirements/*", "constraints*.*", "*.toml", "*.lock", "pip.conf"]
)


def is_data(path: PurePosixPath, size: int, in_package: bool) -> bool:
    """A Python package's own small files stay, since its code reads them."""
    suffix = path.suffix.lower()
    if suffix in _CODE or (in_package and size <= MOST_BYTES):
        return False
    return size > MOST_BYTES or suffix in _DATA or bool(_DATA_FOLDERS & {*path.parts[:-1]})


class DockerIgnore:
    """As .gitignore, except that every pattern starts at the top."""

    def __init__(self, text: str) -> None:
        lines = [line.strip() for line in text.splitlines() if line.strip() and line[0] != "#"]
        parts = [(line[0] == "!", posixpath.normpath(line.lstrip("!/ "))) for line in lines]
        self._rules = [(keep, GitIgnoreSpec.from_lines([f"/{text}"])) for keep, text in parts]
        self._kept = [PurePosixPath(text).parts for keep, text in parts if keep]

    def keeps(self, path: str) -> bool | None:
        """By the last rule that fits; None if none does."""
        return next((keep for keep, rule in reversed(self._rules) if rule.match_file(path)), None)

    def may_keep_below(self, folder: str) -> bool:
        names = PurePosixPath(folder).parts
        return any(
            "**" in pattern or all(map(PurePosixPath.match, map(PurePosixPath, names), pattern))
            for pattern in self._kept
        )


@dataclass
class Selection:
    root: Path
    files: list[str] = field(default_factory=list)
    data: dict[str, int] = field(default_factory=dict)  # what was left out as data, and its size

    def copy_to(self, folder: Path) -> None:
        """Any user can read the copies, and the logins in lists of packages are taken out."""
        folder.mkdir(parents=True, exist_ok=True)
        for name in self.files:
            source, copy = self.root / name, folder / name
            copy.parent.mkdir(parents=True, exist_ok=True)
            if source.is_symlink():
                copy.symlink_to(os.readlink(source))
                continue
            text = read_text(source) if _WITH_ADDRESSES.match_file(name) else ""
            if without_logins(text) != text:
                copy.write_text(without_logins(text), encoding="utf-8")
            else:
                shutil.copyfile(source, copy)
            copy.chmod(0o755 if source.stat().st_mode & 0o100 else 0o644)
        for each, _, _ in os.walk(folder):
            os.chmod(each, 0o755)


def _ignored_by_git(root: Path) -> set[str]:
    flags = ("-z", "--others", "--ignored", "--exclude-standard", "--directory")
    listing = ask("git", "-C", root, "ls-files", *flags) or ""
    return {name.rstrip("/") for name in listing.split("\0")}


def _holds_private_key(entry: os.DirEntry[str]) -> bool:
    """A .pem file may as well be a bundle of CA certificates, which the code needs."""
    is_pem = entry.name.lower().endswith(".pem") and entry.is_file(follow_symlinks=False)
    return is_pem and b"PRIVATE KEY-----" in Path(entry).read_bytes()


def select(root: Path) -> Selection:
    """A `!` line of .dockerignore keeps data, or what git ignores, but never a secret or a venv."""
    listed = root / ".dockerignore"
    ignore = DockerIgnore(read_text(listed) if listed.is_file() else "")
    by_git, selection = _ignored_by_git(root), Selection(root)

    def walk(folder: Path, in_package: bool, is_ignored: bool) -> Iterator[str]:
        in_package = in_package or (folder != root and (folder / "__init__.py").exists())
        for entry in sorted(os.scandir(folder), key=lambda each: each.name):
            name = os.path.relpath(entry, root)
            verdict = ignore.keeps(name)
            ignored = verdict is False or (verdict is None and (is_ignored or name in by_git))
            if _PRIVATE.match_file(name) or (not ignored and _holds_private_key(entry)):
                continue
            if entry.is_dir(follow_symlinks=False):
                is_foreign = any(os.path.exists(f"{entry.path}/{m}") for m in _FOLDERS_OF_OTHERS)
                if not is_foreign and (not ignored or ignore.may_keep_below(name)):
                    yield from walk(Path(entry), in_package, ignored)
            elif not ignored and (entry.is_symlink() or entry.is_file()):
                size = entry.stat(follow_symlinks=False).st_size
                if verdict or not is_data(PurePosixPath(name), size, in_package):
                    yield name
                else:
                    selection.data[name] = size

    selection.files.extend(walk(root, False, False))
    return selection
