"""How a patch is declared."""

from __future__ import annotations

from typing import Any, Callable, NamedTuple

from ..util.versions import Version

# The groups. TORCHKILN_SKIP takes these names as well as the patches' ids.
GUARDS, KEYS, SHORTCUTS, SHARING = "cache-guards", "cache-keys", "shortcuts", "sharing"
CONFIDENTIAL, CHECKS, CURES = "confidential", "checks", "cures"
IMPORT = "<import>"  # in place of an attribute: the call that runs the module's own code


class Target(NamedTuple):
    """One attribute of torch or Triton, and the releases in which it is changed."""

    module: str
    attribute: str  # such as "FileBaton.wait"
    function: Callable[..., Any]  # it gets the original, and then the caller's arguments
    since: Version = (0, 0)
    before: Version = (999, 0)
    replaces: bool = False  # then `function` is called once, and returns the new value
    takes_cache: bool = False  # then `function` gets the job's JobCache before all else


class Patch(NamedTuple):
    id: str
    group: str
    changes: str
    why: str
    upstream: str | None  # a report of the behaviour, where one is known
    targets: list[Target]  # the first is in the package that it is for
    # Most patches stay off in code that they were not tested on. This one is tried in any release:
    # results or secrets depend on it, or it only surrounds a function that every release has.
    in_any_release: bool = False
    # For a patch that keeps results right: what makes the job safe if it can't be applied.
    otherwise: Callable[[], str] | None = None

    @property
    def package(self) -> str:
        return self.targets[0].module.partition(".")[0]

    def targets_in(self, release: Version) -> list[Target]:
        return [each for each in self.targets if each.since <= release < each.before]

    def own_modules_in(self, release: Version) -> list[str]:
        """Those of its package that it changes. It may also surround other libraries' imports."""
        modules = (target.module for target in self.targets_in(release))
        return [module for module in modules if module.partition(".")[0] == self.package]
