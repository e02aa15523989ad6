"""Modules that a project's build made, such as its extensions, for whichever copy of its code runs.

`torchkiln run .` runs the code in the user's own folder. That has none of those modules, or old
ones, and its sources may have been edited since the build.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec


_CURRENT = "TORCHKILN_CURRENT_MODULES"


class StaleBuild(RuntimeError):
    """It is no ImportError, so that a package does not take it for a missing optional module."""


def _is_worker_of_a_checked_job(module: str) -> bool:
    """A job's workers are to load what it did, though its user has since edited a source."""
    processes = sys.modules.get("multiprocessing.process")
    is_worker = processes is not None and processes.current_process().name != "MainProcess"
    return is_worker and module in os.environ.get(_CURRENT, "").split()


def _refuse_old_libraries(made: "list[str]", sources: "list[str]") -> None:
    """A library that is loaded by its path comes from the user's folder, and not from the image."""
    own = [path for path in made if os.path.isfile(path) and not os.path.islink(path)]
    if not own:
        return
    times = [
        os.path.getmtime(path) for path in sources if path not in made and os.path.exists(path)
    ]
    old = [path for path in own if os.path.getmtime(path) < max(times, default=0)]

    def check(event: str, arguments: "tuple[object, ...]") -> None:
        if event == "ctypes.dlopen" and os.path.isfile(name := str(arguments[0])):
            for path in old:
                if os.path.exists(path) and os.path.samefile(name, path):
                    raise StaleBuild(
                        f"torchkiln: your own {path} is older than its sources. Build it again "
                        "in that folder, or run the image by its tag, from another folder."
                    )

    if old:
        sys.addaudithook(check)


def _require_current(module: str) -> None:
    import json

    from ..image import layout
    from ..image.build_inputs import Watch, locate

    if not os.path.exists(layout.WATCHED):  # the image is still being built
        return
    with open(layout.WATCHED) as file:
        record = json.load(file)
    tops = {layout.PROJECT: layout.PROJECT}
    for name in record["neighbours"]:
        live, copy = f"{layout.LIVE_NEIGHBOURS}/{name}", f"{layout.NEIGHBOURS}/{name}"
        tops[copy] = live if os.path.isdir(live) else copy
    for watch in (Watch(**each) for each in record["watches"]):
        if module not in watch.imports:
            continue
        if changed := watch.first_change(tops, record["made"]):
            state = "has changed" if changed in watch.digests else "is new"
            if not os.path.lexists(locate(changed, tops)):
                state = "is gone"
            raise StaleBuild(
                f"torchkiln: {changed} {state} since this image was built, so its "
                f"{watch.name} is out of date. Run `torchkiln build .` again."
            )
        _refuse_old_libraries(record["made"], list(watch.digests))
    os.environ[_CURRENT] = " ".join(sorted({module, *os.environ.get(_CURRENT, "").split()}))


class Finder:
    def __init__(self, modules: "dict[str, list[str]]", watched: "list[str]") -> None:
        self._modules = modules
        self._unchecked = set(watched)

    def find_spec(
        self, name: str, path: "Sequence[str] | None", target: object = None
    ) -> "ModuleSpec | None":
        if name in self._unchecked and not _is_worker_of_a_checked_job(name):
            self._unchecked.discard(name)  # the check imports modules too
            try:
                _require_current(name)
            except StaleBuild:
                self._unchecked.add(name)
                raise
        if name not in self._modules:
            return None
        from importlib.machinery import PathFinder
        from importlib.util import spec_from_file_location

        place, built = self._modules[name]
        found = PathFinder.find_spec(name, path)
        if found and found.origin:
            folder, usual = os.path.dirname(found.origin), os.path.dirname(place)
            is_the_projects = os.path.isdir(usual) and os.path.samefile(folder, usual)
            if not is_the_projects or os.path.samefile(found.origin, built):
                return None
        return spec_from_file_location(name, built)


def install(modules: "dict[str, list[str]]", watched: "list[str]") -> None:
    """A .pth file calls this.

    `modules` gives, by a built module's name, its place among the code and the file that holds it.
    Importing one of `watched` first checks the sources.
    """
    sys.meta_path.insert(0, Finder(modules, watched))
