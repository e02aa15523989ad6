"""cu130's own Python, torch and Triton on this machine's CPU, with no container.

tests/torch_stack.py installs them once. Each test session adds two thin virtual environments with
this checkout's core: one has the start-up hook, as an image does, and one has not. This folder has
no `__init__.py`, so it does not shadow the real torch.
"""

import json
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest
from torch_stack import VARIANT, installed_stack, made_once, site_of

from torchkiln.util import paths
from torchkiln.util.process import run as run_or_raise
from torchkiln_core.certify.scenarios import host_files
from torchkiln_core.certify.scenarios.declare import PYTHON_BIN, SITE
from torchkiln_core.image import layout
from torchkiln_core.startup.repairs.compilers import TOOLS
from torchkiln_core.util import process

# A module of the virtual environments. It moves the image's fixed paths into the session's folder.
RELOCATION = """
from torchkiln_core.image import layout

for name, path in list(vars(layout).items()):
    if name.isupper() and str(path).startswith("/"):
        setattr(layout, name, {root!r} + path)
"""


@dataclass(frozen=True)
class RealTorch:
    root: Path  # what `/` is to an image: it holds opt/torchkiln, opt/python and usr/local/cuda

    @property
    def site(self):
        """Where torch and Triton are. Every session shares this folder, so never change it."""
        return site_of((self.root / "opt/python").resolve())

    def path(self, in_an_image):
        return self.root / in_an_image.lstrip("/")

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
    (site_of(folder) / "torchkiln_core").symlink_to(paths.CORE)
    (site_of(folder) / "relocation.py").write_text(RELOCATION.format(root=str(real.root)))
    start = (paths.IMAGES / "files/torchkiln.pth").read_text() if hook else ""
    (site_of(folder) / "torchkiln.pth").write_text(f"import relocation\n{start}")


def _lay_out_cuda(real):
    """A toolkit of links into NVIDIA's wheels, with the unversioned names that a linker needs."""
    wheels, toolkit = real.site / "nvidia/cu13", real.path(layout.CUDA_HOME)
    (toolkit / "lib64").mkdir(parents=True)
    for name in ("bin", "include"):
        (toolkit / name).symlink_to(wheels / name)
    for library in (wheels / "lib").iterdir():
        (toolkit / "lib64" / library.name).symlink_to(library)
    (toolkit / "lib64/libcudart.so").symlink_to("libcudart.so.13")


def _record_the_stack(real, prefix):
    stack = VARIANT.stack
    claims = {"name": VARIANT.name, "cuda": stack.cuda, "architectures": stack.architectures}
    real.path(layout.VARIANT).write_text(json.dumps(claims))

    script = paths.IMAGES / "scripts/stack/record-keys.py"

    def record_keys(folder):
        (folder / "keys.json").write_text(real.run(script, hook=False).stdout)

    recorded = made_once(prefix.name + script.read_text(), record_keys)
    shutil.copy(recorded / "keys.json", real.path(layout.KEYS))
    # The stack is recorded by the Python that holds it, as in an image.
    record = "import relocation; from torchkiln_core.image import stack; stack.record()"
    env = real.env(hook=False) | {"PYTHONPATH": str(site_of(real.root / "plain"))}
    run_or_raise([prefix / "bin/python", "-c", record], "recording the stack", env=env)


def _link_each_tool_alone(real):
    """The folders that a repair puts first on PATH, where a host's tool does not work."""
    for tool in TOOLS:
        (folder := real.path(layout.FIRST) / tool).mkdir(parents=True)
        found = shutil.which(tool, path=real.env()["PATH"])
        assert found, f"{tool} is missing: install gcc and g++, as scripts/install-test-tools does"
        (folder / tool).symlink_to(found)


@pytest.fixture(scope="session")
def short_folder():
    """pytest's own can be so long that the hook repairs a TMPDIR in it, and says so."""
    with tempfile.TemporaryDirectory(prefix="kiln-", dir="/tmp") as folder:
        yield Path(folder)


@pytest.fixture(scope="session")
def real_torch(short_folder):
    prefix = installed_stack()
    real = RealTorch(short_folder)
    for folder in ("opt/torchkiln", "cache", "home", "tmp"):
        (real.root / folder).mkdir(parents=True)
    real.path(layout.PYTHON).symlink_to(prefix)
    _lay_out_cuda(real)
    for hook in (True, False):
        _add_environment(real, prefix, hook=hook)
    _record_the_stack(real, prefix)
    _link_each_tool_alone(real)
    return real


@pytest.fixture(scope="session")
def site(real_torch):
    """The scenarios' broken compilers, old toolkits and poisoned homes."""
    (folder := real_torch.path(SITE)).mkdir()
    code = f"import {host_files.__name__} as files; files.make_here()"
    real_torch.run("-c", code, hook=False, cwd=folder)
    return folder


@pytest.fixture
def own_folder(real_torch):
    """An empty folder whose path is short enough to be a job's TMPDIR."""
    with tempfile.TemporaryDirectory(prefix="", dir=real_torch.root) as folder:
        yield Path(folder)


@pytest.fixture
def variables_of(real_torch, site, own_folder):
    """A scenario's variables, with this machine's paths in place of those in an image."""

    def variables_of(scenario, *, hook):
        python_folders = [real_torch.python(hook=hook).parent, real_torch.root / "opt/python/bin"]
        places = {
            PYTHON_BIN: ":".join(map(str, python_folders)),
            SITE: site,
            layout.CUDA_HOME: real_torch.path(layout.CUDA_HOME),
            "/tmp": own_folder,
        }

        def moved(entry):
            for in_an_image, here in places.items():
                if entry == in_an_image or entry.startswith(f"{in_an_image}/"):
                    return f"{here}{entry.removeprefix(in_an_image)}"
            return entry

        env = {
            "HOME": f"{SITE}/{scenario.home}" if scenario.home else "/tmp",
            "TMPDIR": "/tmp",
            "TORCHKILN_CACHE": "/tmp",
            "CUDA_HOME": layout.CUDA_HOME,
            **scenario.env,
        }
        return {name: ":".join(map(moved, value.split(":"))) for name, value in env.items()}

    return variables_of
