"""The job that is being repaired: what the repairs see, and act on."""

from __future__ import annotations

import os
from collections.abc import MutableMapping, Sequence
from typing import Callable

from ..cache.job_cache import JobCache
from ..cache.location import Location
from ..host import probes
from ..host.driver import Gpus
from ..image.packages import Packages
from ..util import switches
from .inherited import Inherited
from .settings import Settings


class Job:
    """With `act=False` (TORCHKILN=warn) the same repairs run, on a copy, and change nothing."""

    def __init__(self, env: MutableMapping[str, str], *, act: bool) -> None:
        self.act = act
        self.env = env if act else dict(env)
        self.skipped = switches.skipped(env.get("TORCHKILN_SKIP", ""))
        self.inherited = Inherited(self.env)
        self.settings = Settings(self.env, self.inherited)
        self.warn = self.settings.warn
        self.packages = Packages()
        self.gpus = Gpus(self.env, keep_loaded=act and "libcuda" not in self.skipped)
        self.cache = Location(self.env, self.packages, self.warn, may_write=act)
        self.compiled = JobCache()

    def probe(self, subject: Sequence[str], find_problem: Callable[[], str | None]) -> str | None:
        """Run a slow probe, unless a parent process on this node saw it pass."""
        fact = ("works", os.uname().nodename, *subject)
        if self.inherited.knows(*fact):
            return None
        try:
            problem = find_problem()
        except probes.TooSlow as late:  # a cold network file system, perhaps, so no proof
            self.warn(f"{subject[0]} stays untried: {late}")
            problem = None
        if problem is None:
            self.inherited.remember(*fact)
        return problem
