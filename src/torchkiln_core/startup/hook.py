"""The start-up hook, which torchkiln.pth installs in every interpreter.

Every `python` pays for this module, so it imports next to nothing. The repairs run when the first
library that needs them is imported. Merely looking for one, with `find_spec`, runs nothing.
"""

import os
import sys

from ..util.switches import mode, skipped
from . import foreign_packages

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from typing import Any, Callable

# A library, and the stages of repairs that must come before it: see repairs/__init__.py.
TRIGGERS = {
    **dict.fromkeys(("torch", "deepspeed"), ("results", "files", "stack")),
    **dict.fromkeys(
        ("vllm", "sglang", "flashinfer", "deep_gemm", "tilelang", "tvm_ffi"),
        ("results", "files", "stack", "servers"),
    ),
    "triton": ("results", "files", "stack", "kernels"),
    **dict.fromkeys(("cupy", "numba", "matplotlib"), ("files",)),
    "huggingface_hub": ("hub",),
    **dict.fromkeys(("jupyter_core", "IPython"), ("base",)),  # they need a HOME
}


class _Loader:
    """A module's own loader, with the repairs before it and the patches around it."""

    def __init__(self, loader: "Any", hook: "Hook") -> None:
        self._loader, self._hook = loader, hook

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._loader, name)

    def create_module(self, spec: "ModuleSpec") -> "Any":
        if ours := self._hook.prepare(spec.name):  # the module that was found would not work
            self._loader = ours.loader
            vars(spec).update(vars(ours), loader=spec.loader)
        return self._loader.create_module(spec)

    def exec_module(self, module: "Any") -> None:
        module.__spec__.loader = module.__loader__ = self._loader
        self._hook.execute(module, self._loader.exec_module)


class Hook:
    """A finder on sys.meta_path. Whatever goes wrong in a repair, the import goes on."""

    def __init__(self) -> None:
        self.watched = set(TRIGGERS)
        self.hidden: dict[str, str] = {}  # a distribution that is passed over, and where ours is
        self.execute: Callable[[Any, Any], None] = lambda module, run: run(module)
        self._finding: set[str] = set()
        self._has_warned = False

    def fault(self, error: Exception) -> None:
        from ..util.notices import tell
        from .shadowing import shadowing_file

        if not self._has_warned:
            self._has_warned = True
            advice = shadowing_file(str(error)) or "Please report this."
            tell(f"a start-up repair failed, and was left out: {error!r}. {advice}")

    def prepare(self, name: str) -> "ModuleSpec | None":
        """Run the repairs that `name` needs. Returns a spec if the image's must be imported."""
        try:
            from . import runner

            stages = TRIGGERS.get(name, ())
            prepared = runner.before_import(name, stages, self.fault)
            if prepared.patcher:
                self.watched |= prepared.patcher.modules()
                self.execute = prepared.patcher.execute
            if prepared.ours:
                self.hidden[foreign_packages.distribution_of(name)] = prepared.site
            return prepared.ours
        except Exception as error:
            self.fault(error)
            return None

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "ModuleSpec | None":
        if name not in self.watched or name in self._finding:
            return None
        self._finding.add(name)  # we are among the finders, and another may also ask them all
        try:
            finders = (finder for finder in sys.meta_path if hasattr(finder, "find_spec"))
            spec: Any = next(filter(None, (f.find_spec(name, path, target) for f in finders)), None)
        finally:
            self._finding.discard(name)
        if spec is None and name == "torch" and _let_pips_build_see_torch():
            return self.find_spec(name, path, target)
        if spec and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec.loader, self)
        return spec  # type: ignore[no-any-return]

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


def _let_pips_build_see_torch() -> bool:
    """pip hides the packages from a build, but an extension must fit the torch that will load it.

    Returns whether sys.path has changed.
    """
    if "/pip-build-env-" not in os.environ.get("PYTHONPATH", "") or mode() != "on":
        return False
    import site

    folders = [each for each in site.getsitepackages() if os.path.isdir(f"{each}/torch")]
    if not folders or folders[0] in sys.path or "python-path" in skipped():
        return False
    site.addsitedir(folders[0])
    return True


def _watch_foreign_packages(hook: Hook, foreign: "list[str]") -> None:
    """Have packages checked as they are imported, but drop a foreign standard library now."""
    hook.watched |= {*foreign_packages.PINNED, *foreign_packages.NEEDED}
    if libraries := list(filter(foreign_packages.is_standard_library, foreign)):
        # Our own imports must not come from there either.
        whole = sys.path[:]
        sys.path[:] = [e for e in whole if e.removesuffix("/lib-dynload") not in libraries]
        try:
            from .runner import drop_standard_libraries
        finally:
            sys.path[:] = whole
        drop_standard_libraries(libraries)


def _save_for_workers(env: "dict[str, str]") -> None:
    has_pool = "multiprocessing.process" in sys.modules
    if has_pool and "torch" not in sys.modules and "saving" not in skipped():
        from .for_workers import save

        save(env)


def _prepare_to_save_for_workers() -> None:
    import atexit

    from ..cache import shared

    shared.begin_job(os.environ)
    env = dict(os.environ)
    # The program may have moved to another folder by the time that it ends.
    for name in ("TORCHKILN_CACHE", shared.OFFER_TO):
        if env.get(name):
            env[name] = os.path.abspath(os.path.expanduser(env[name]))
    atexit.register(_save_for_workers, env)


def _explain_a_failure_to_write() -> None:
    if hasattr(sys, "last_value"):  # Python sets it when an exception ends the program
        from .read_only_code import explain_at_exit

        explain_at_exit()


def install() -> None:
    # A venv's `site` reads the same .pth file twice.
    if mode() == "off" or any(isinstance(finder, Hook) for finder in sys.meta_path):
        return
    hook = Hook()
    sys.meta_path.insert(0, hook)
    try:
        if os.environ.get("HOME") == "/" and not os.access("/.local", os.W_OK) and mode() == "on":
            from .user_site import move_to_the_cache

            move_to_the_cache()
        if mode() == "on" and {"TORCHKILN_CACHE", "TORCHKILN_SHARE_TO"} & os.environ.keys():
            _prepare_to_save_for_workers()
        if os.path.isdir("/app") and not os.access("/app", os.W_OK):
            import atexit

            atexit.register(_explain_a_failure_to_write)
        if foreign := foreign_packages.foreign_entries():
            _watch_foreign_packages(hook, foreign)
    except Exception as error:
        hook.fault(error)
