"""What the cross-check has found out about a graph, kept beside that graph in Inductor's cache."""

from __future__ import annotations

import contextlib
import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from .. import __version__
from ..cache.job_cache import JobCache
from ..cache.reports import Report
from ..util.files import write_atomically

FOLDER = "verdicts"


@dataclass
class Facts:
    """What the first eager run of a graph has shown."""

    written: list[int] = field(default_factory=list)  # the positions of the inputs that it changes
    rounding_step: float = 0.0
    is_half: bool = False
    is_random: bool = False
    seeds: dict[str, int] = field(default_factory=dict)  # how many it draws, by the kind of device
    has_matched_draws: bool = False  # its outputs have shown that we draw what Inductor draws


@dataclass
class Verdict:
    way: int = 0  # among `cures.WAYS`; each earlier one was wrong
    copied: list[int] = field(default_factory=list)  # outputs that get memory of their own
    fault: str = ""  # the first that was found
    outputs_are_right: bool = False  # in this way
    gradients_are_right: bool = False
    saw_real_data: bool = False  # otherwise a job that has some checks it again
    unchecked: str = ""  # a reason that was slow to find, and would be found again
    facts: Facts = field(default_factory=Facts)

    @property
    def progress(self) -> tuple[int, ...]:
        are_right = self.saw_real_data, self.outputs_are_right, self.gradients_are_right
        return self.way, len(self.copied), *are_right, bool(self.unchecked)


def key_of(reports: Sequence[Report], graphs_digest: str) -> str | None:
    """From what torch's caches said as they looked the graph up. None if neither may keep it."""
    passed_by = {report.cache for report in reports if report.kind == "bypass"}
    for report in reports:
        if report.key and report.cache not in passed_by:
            parts = f"{report.key} {graphs_digest} {__version__}"  # a later one may check more
            return hashlib.sha256(parts.encode()).hexdigest()[:40]
    return None


def _parse(path: Path) -> Verdict | None:
    with contextlib.suppress(OSError, ValueError, TypeError, KeyError):
        fields = json.loads(path.read_text())
        return Verdict(**{**fields, "facts": Facts(**fields["facts"])})
    return None


class Verdicts:
    """Those on one graph. No file is ever changed, so that snapshots and teammates can add some."""

    def __init__(self, cache: JobCache, inductors_folder: str, key: str | None) -> None:
        self._cache, self._key = cache, key
        self._folder = Path(inductors_folder, FOLDER, str(key))

    def furthest(self, *, was_cached: bool) -> Verdict:
        """Code that has just been compiled is checked again, though a cure is kept in any case."""
        if not self._key:
            return Verdict()
        self._cache.fetch(self._key)
        stored = filter(None, map(_parse, self._folder.glob("*.json")))
        found = max(stored, key=lambda each: each.progress, default=Verdict())
        return found if was_cached else Verdict(found.way, found.copied, found.fault)

    def keep(self, verdict: Verdict) -> None:
        text = json.dumps(asdict(verdict))
        path = self._folder / f"{hashlib.sha256(text.encode()).hexdigest()[:16]}.json"
        with contextlib.suppress(OSError):  # a full disk, or a cleaner
            if self._key and not path.exists():
                write_atomically(path, text)
                self._cache.note_compiled(str(path))
