"""What one process compiled, and what it found in a cache. `torchkiln why` reads these records."""

from __future__ import annotations

import contextlib
import json
import os
import sys
import threading
import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from ..util.files import write_atomically
from . import graph_keys, integrity
from .reports import Report

FOLDER = "jobs"  # beside the live caches, and beside the snapshots
FORMAT = 1
KEPT = 64


@dataclass
class Graph:
    """One compile of one function, with its backward pass."""

    id: str  # Dynamo's, such as 0/1
    started: float
    function: str = ""
    status: str = "hit"  # or miss, or uncached
    seconds: float = 0.0
    reason: str = ""  # why it is not cached
    card: dict[str, Any] | None = None  # the first key that missed, as a GraphKey


RIGHT, CURED, UNCHECKED = "right", "cured", "unchecked"


@dataclass
class CrossCheck:
    """What became of comparing one graph with eager."""

    function: str
    status: str
    detail: str
    seconds: float = 0.0


def _now_compiling() -> str:
    guards: Any = sys.modules.get("torch._guards")
    with contextlib.suppress(AttributeError):
        return str(guards.CompileContext.current_compile_id() or "")
    return ""


def _metrics() -> list[tuple[tuple[str, int], Mapping[str, Any]]]:
    """torch's figures for its last 64 compiles, each with Dynamo's id and start time."""
    ask = getattr(sys.modules.get("torch._dynamo.utils"), "get_compilation_metrics", list)
    timed = (each for each in map(vars, ask()) if each.get("start_time_us"))
    return [((str(each.get("compile_id")), each["start_time_us"]), each) for each in timed]


@dataclass
class JobRecord:
    live: str
    looked_in: list[str]  # the folders of snapshots, and the shared caches
    started: float = field(default_factory=time.time)
    graphs: list[Graph] = field(default_factory=list)
    cross_checks: list[CrossCheck] = field(default_factory=list)
    fallbacks: dict[str, str] = field(default_factory=dict)  # why, by the function's line
    _details: dict[str, str] = field(default_factory=dict)
    _timed: set[tuple[str, int]] = field(default_factory=set)
    _lock: threading.RLock = field(default_factory=threading.RLock)

    def for_a_fork(self) -> JobRecord:
        """An empty record for a forked child, which must not count its parent's compiles."""
        return JobRecord(self.live, self.looked_in, _timed={key for key, _ in _metrics()})

    def _graph(self, report: Report) -> Graph:
        """The graph that a report is about, which is added if it is new.

        Each compile starts with a look-up in autograd's cache. So such a report starts a new graph
        even if its id is known: after `torch._dynamo.reset`, ids are used again.
        """
        name = _now_compiling()
        known = next((g for g in reversed(self.graphs) if g.id == name or not name), None)
        if not known or (report.cache == "autograd" and known.function):
            self.graphs.append(known := Graph(name, time.time()))
        return known

    def hear(self, report: Report) -> Path | None:
        """Returns the file of a graph's key, if this job is the one that compiles the graph."""
        with self._lock:
            self.add_times()
            if report.kind == "limit":
                self.fallbacks[report.key] = report.text
                return None
            graph = self._graph(report)
            if report.kind == "details":
                self._details[report.key] = report.text
                return None
            details = self._details.pop(report.key, "")
            if report.kind == "bypass":
                graph.status, graph.reason = "uncached", graph.reason or report.text[:400]
            elif report.kind == "miss" and graph.status == "hit":
                graph.status = "miss"
            # Under DDP one compile has a key for each bucket. A key's first letter names its cache.
            if not details or (graph.card and graph.card["key"][:1] != report.key[:1]):
                return None
            key = graph_keys.make(report.key, details, self.live)
            path = graph_keys.keep(key, self.live)
            if report.kind != "miss":
                return None
            graph.card = graph.card or key._asdict()
            return path

    def add_times(self) -> None:
        with self._lock:
            for (name, start), metrics in _metrics():
                if (name, start) not in self._timed:
                    self._timed.add((name, start))
                    self._add_time(name, start / 1e6, metrics)

    def _add_time(self, name: str, start: float, metrics: Mapping[str, Any]) -> None:
        seconds = (metrics.get("duration_us") or 0) / 1e6
        earliest = start if metrics.get("co_name") else 0  # otherwise it is a backward pass
        fits = (g for g in reversed(self.graphs) if earliest <= g.started <= start + seconds)
        if not (graph := next((g for g in fits if g.id == name), None)):
            if not (metrics.get("co_name") and metrics.get("inductor_compile_time_s")):
                return
            reason = "torch's caches of graphs are switched off"
            self.graphs.append(graph := Graph(name, start, status="uncached", reason=reason))
        graph.seconds += seconds
        if metrics.get("co_name"):
            place = f"{metrics.get('co_filename')}:{metrics.get('co_firstlineno')}"
            graph.function = f"{metrics['co_name']} ({place})"

    @property
    def lost_seconds(self) -> float:
        return sum(each.seconds for each in self.graphs if each.status != "hit")

    def write(self, private: str) -> None:
        with self._lock:
            graphs = list(map(asdict, self.graphs))
        times = {"started": self.started, "updated": time.time()}
        about = {"command": sys.argv[:1], "node": os.uname().nodename, "looked_in": self.looked_in}
        path = Path(private, FOLDER, f"{self.started:017.6f}-{os.getpid()}.json")
        Path(private).mkdir(0o700, parents=True, exist_ok=True)
        lists = {"graphs": graphs, "cross_checks": list(map(asdict, self.cross_checks))}
        found = {"format": FORMAT, **times, **about, **lists, "fallbacks": self.fallbacks}
        write_atomically(path, json.dumps(found))
        for old in sorted(path.parent.glob("[0-9]*.json"))[:-KEPT]:
            integrity.discard(str(old))
