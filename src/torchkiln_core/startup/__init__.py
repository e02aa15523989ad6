"""The start-up hook, which torchkiln.pth installs in every interpreter.

Every `python` pays for this module, so it imports nothing that is not loaded already. The repairs
run when the first library that needs them is imported.
"""

import _imp
import os
import sys

# A library, and the stages of repairs that must come before it.
TRIGGERS = {
    **dict.fromkeys(("torch", "deepspeed", "vllm", "flashinfer"), ("files", "stack")),
    "triton": ("files", "stack", "kernels"),
    **dict.fromkeys(("cupy", "numba", "matplotlib"), ("files",)),
    "huggingface_hub": ("hub",),
}


def mode() -> str:
    value = os.environ.get("TORCHKILN", "").strip().lower()
    return "off" if value in ("off", "0", "false", "no") else "warn" if value == "warn" else "on"


def tell(text: str) -> None:
    """Once stderr is closed, descriptor 2 goes to the next file that the program opens.

    Python opens files as not inheritable, while a stderr, even a redirected one, is inheritable.
    """
    try:
        if sys.__stderr__ is not None and os.get_inheritable(2):
            os.write(2, f"torchkiln: {text}\n".encode(errors="replace"))
    except OSError:
        pass


def foreign_entries() -> "list[str]":
    """What PYTHONPATH and ~/.local put before the image's packages. A venv's own are meant."""
    named = [] if sys.flags.ignore_environment else os.environ.get("PYTHONPATH", "").split(":")
    entries = {os.path.abspath(entry) for entry in named if entry}
    entries.add(getattr(sys.modules.get("site"), "USER_SITE", None) or "\0")
    ours = tuple(prefix.rstrip("/") + "/" for prefix in (sys.prefix, sys.base_prefix))
    return [entry for entry in sys.path if entry in entries and not entry.startswith(ours)]


def _release_import_lock() -> int:
    held = 0
    try:
        while True:
            _imp.release_lock()
            held += 1
    except RuntimeError:  # this thread holds it no longer
        return held


class Hook:
    """A finder on sys.meta_path. Whatever goes wrong in it, the import goes on without it."""

    def __init__(self) -> None:
        self.watched = set(TRIGGERS)
        self.hidden: dict[str, str] = {}  # a distribution that is passed over, and where ours is
        self._has_warned = False

    def fault(self, error: Exception) -> None:
        if not self._has_warned:
            self._has_warned = True
            tell(f"a start-up repair failed, and was left out: {error!r}. Please report this.")

    def find_spec(self, name: str, path: object = None, target: object = None) -> "Spec | None":
        if name not in self.watched:
            return None
        # Finders run under the global import lock. We import modules, and another thread that is
        # half-way through one of them would wait for that lock for ever.
        held = _release_import_lock()
        try:
            from . import runner

            return runner.before_import(self, name, path)
        except Exception as error:
            self.fault(error)
            return None
        finally:
            for _ in range(held):
                _imp.acquire_lock()

    def find_distributions(self, context: object = None) -> "list[object]":
        """The metadata must go with the code: Triton finds its back ends by entry points."""
        wanted = getattr(context, "name", None)
        found: list[object] = []
        for name, site in self.hidden.items():
            if wanted is None or wanted.lower().replace("-", "_") == name:
                from importlib.metadata import DistributionFinder, MetadataPathFinder

                ours = DistributionFinder.Context(name=name, path=[site])
                found += MetadataPathFinder.find_distributions(ours)
        return found


TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec as Spec


def install() -> None:
    # A venv's `site` reads the same .pth file twice.
    if mode() == "off" or any(isinstance(finder, Hook) for finder in sys.meta_path):
        return
    hook = Hook()
    sys.meta_path.insert(0, hook)
    try:
        if foreign := foreign_entries():
            from .suspects import watch

            watch(hook, foreign)
    except Exception as error:
        hook.fault(error)
