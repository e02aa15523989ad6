"""cu130's own Python, torch and Triton on this machine's CPU, with no container.

They are installed once, from the variant's locks, and kept in the download cache. Each test session
adds two thin virtual environments with this checkout's core: one has the start-up hook, as an image
does, and one has not. This folder has no `__init__.py`, so it does not shadow the real torch.
"""

import hashlib
import json
import os
import shutil
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from torchkiln.build import conda
from torchkiln.build.lockfile import locks_of
from torchkiln.matrix import load_matrix
from torchkiln.util import network, paths
from torchkiln.util.process import run as run_or_raise
from torchkiln_core.cache.locks import locked
from torchkiln_core.util import process

VARIANT = load_matrix(paths.MATRIX).variants["cu130"]

# A module of the virtual environments. It moves the image's fixed paths into the session's folder.
RELOCATION = """
from torchkiln_core.image import layout

for name, path in list(vars(layout).items()):
    if name.isupper() and str(path).startswith("/"):
        setattr(layout, name, {root!r} + path)
"""


def _site(prefix):
    return prefix / f"lib/python{VARIANT.stack.python}/site-packages"


def _installed_stack():
    """The prefix that holds the variant's Python and wheels."""
    pins = {lock.name: lock.read() for lock in locks_of(VARIANT)}
    key = hashlib.sha256((pins["conda"] + pins["wheels"]).encode()).hexdigest()[:16]
    prefix = paths.download_cache() / "test-stacks" / key
    with locked(f"{prefix}.lock"):
        if not (prefix / "complete").exists():
            shutil.rmtree(prefix, ignore_errors=True)
            conda.install(pins["conda"], prefix)
            (prefix / "wheels.lock").write_text(pins["wheels"])
            install = [sys.executable, "-m", "uv", "pip", "install", "--no-config", "--no-cache"]
            install += ["--python", prefix / "bin/python", "--no-deps", "--require-hashes"]
            # With its temporary files on the same file system, uv links them and copies nothing.
            env = os.environ | network.download_env() | {"TMPDIR": str(prefix)}
            run_or_raise([*install, "-r", prefix / "wheels.lock"], "installing torch", env=env)
            (prefix / "complete").touch()
    return prefix


@dataclass(frozen=True)
class RealTorch:
    root: Path  # what `/` is to an image: it holds opt/torchkiln, opt/python and usr/local/cuda

    @property
    def site(self):
        """Where torch and Triton are. Every session shares this folder, so never change it."""
        return _site((self.root / "opt/python").resolve())

    def python(self, *, hook=True):
        return self.root / ("hooked" if hook else "plain") / "bin/python"

    def env(self, *, hook=True):
        """A clean environment. The session's tests share its caches, so most compiles are warm."""
        folders = [self.python(hook=hook).parent, self.root / "opt/python/bin"]
        folders += [self.root / "usr/local/cuda/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"]
        return {
            "PATH": ":".join(map(str, folders)),
            "HOME": str(self.root / "home"),
            "TMPDIR": str(self.root / "tmp"),
            "CUDA_VISIBLE_DEVICES": "",
        }

    def run(self, *arguments, hook=True, env=None, status=0, timeout=600, **options):
        """Run Python, as in `run("-c", code)` or `run("-m", "torchkiln_core", "doctor")`.

        `env` is added to the clean environment, and None in it unsets a variable. The exit status
        must be `status`, unless that is None. Returns a `process.Result`.
        """
        merged = self.env(hook=hook) | (env or {})
        result = process.run(
            [self.python(hook=hook), *map(str, arguments)],
            {name: str(value) for name, value in merged.items() if value is not None},
            timeout=timeout,
            **{"cwd": self.root / "home", **options},
        )
        assert status is None or result.status == status, result.stdout + result.stderr
        return result


def _add_environment(real, prefix, *, hook):
    folder = real.python(hook=hook).parents[1]
    command = [prefix / "bin/python", "-m", "venv", "--system-site-packages", "--without-pip"]
    run_or_raise([*command, folder], "making a virtual environment")
    (_site(folder) / "torchkiln_core").symlink_to(paths.CORE)
    (_site(folder) / "relocation.py").write_text(RELOCATION.format(root=str(real.root)))
    start = (paths.IMAGES / "files/torchkiln.pth").read_text() if hook else ""
    (_site(folder) / "torchkiln.pth").write_text(f"import relocation\n{start}")


@pytest.fixture(scope="session")
def short_folder():
    """pytest's own can be so long that the hook repairs a TMPDIR in it, and says so."""
    with tempfile.TemporaryDirectory(prefix="kiln-", dir="/tmp") as folder:
        yield Path(folder)


@pytest.fixture(scope="session")
def real_torch(short_folder):
    prefix = _installed_stack()
    real = RealTorch(short_folder)
    for folder in ("opt/torchkiln", "usr/local/cuda", "cache", "home", "tmp"):
        (real.root / folder).mkdir(parents=True)
    (real.root / "opt/python").symlink_to(prefix)
    for name, target in {"bin": "bin", "include": "include", "lib64": "lib"}.items():
        (real.root / "usr/local/cuda" / name).symlink_to(real.site / "nvidia/cu13" / target)
    for hook in (True, False):
        _add_environment(real, prefix, hook=hook)

    stack = VARIANT.stack
    claims = {"name": VARIANT.name, "cuda": stack.cuda, "architectures": stack.architectures}
    (real.root / "opt/torchkiln/variant.json").write_text(json.dumps(claims))
    keys = real.run(paths.IMAGES / "scripts/stack/record-keys.py", hook=False).stdout
    (real.root / "opt/torchkiln/keys.json").write_text(keys)
    # The stack is recorded by the Python that holds it, as in an image.
    record = "import relocation; from torchkiln_core.image import stack; stack.record()"
    env = real.env(hook=False) | {"PYTHONPATH": str(_site(real.root / "plain"))}
    run_or_raise([prefix / "bin/python", "-c", record], "recording the stack", env=env)
    return real
