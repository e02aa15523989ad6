"""Checks, the certificate that holds them, and its table. The format is certificate.schema.json."""

from __future__ import annotations

import json
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from . import __version__
from .errors import say
from .files import write_atomically

SCHEMA = 1


@dataclass(frozen=True)
class Check:
    id: str
    status: str  # passed, failed or skipped
    detail: str
    figures: Mapping[str, Any] = field(default_factory=dict)
    required: bool = False
    seconds: float = 0.0

    @property
    def blocks(self) -> bool:
        return self.status == "failed" or (self.status == "skipped" and self.required)


@dataclass(frozen=True)
class Report:
    """What was seen in the image, and the checks that ran there."""

    facts: Mapping[str, Any]
    checks: Sequence[Check]

    def passed(self) -> bool:
        ran = any(check.status == "passed" for check in self.checks)
        return ran and not any(check.blocks for check in self.checks)

    def broken(self) -> list[str]:
        return [check.id for check in self.checks if check.blocks and check.required]

    def level(self) -> str:
        on_gpu = any(check.figures.get("device") == "cuda" for check in self.checks)
        return "gpu" if self.facts.get("gpus") and on_gpu else "no-gpu"


def assemble(
    report: Report, *, digest: str, scope: str, engine: Mapping[str, str], seconds: float
) -> dict[str, Any]:
    return {
        "schema": SCHEMA,
        "level": report.level(),
        "scope": scope,
        "passed": report.passed(),
        "content_digest": digest,
        "variant": report.facts.get("variant"),
        "created": datetime.now(timezone.utc).isoformat(timespec="seconds"),
        "seconds": round(seconds, 1),
        "torchkiln": __version__,
        "engine": dict(engine),
        "versions": report.facts.get("versions", {}),
        "gpus": report.facts.get("gpus", []),
        "driver": report.facts.get("driver"),
        "cpu": report.facts.get("cpu"),
        "checks": [asdict(check) for check in report.checks],
    }


def _timings(checks: Sequence[Check]) -> list[str]:
    def step(times: Mapping[str, float]) -> str:
        return f"{times['median']:.3f} ±{(times['q3'] - times['q1']) / 2:.3f}"

    rows = [("workload", "eager ms", "compiled ms", "speed-up", "cold s", "warm s", "peak MB")]
    for check in checks:
        if "speedup" in (figures := check.figures):
            mark = "*" if figures["compiled_side_by_side"] else " "
            rows.append(
                (
                    check.id,
                    step(figures["eager_ms"]),
                    step(figures["compiled_ms"]),
                    f"{figures['speedup']:.2f}x",
                    f"{figures['cold_compile_s']:.1f}{mark}",
                    f"{figures['warm_compile_s']:.1f}{mark}",
                    f"{figures['peak_memory_mb']['compiled']:.0f}",
                )
            )
    if len(rows) == 1:
        return []
    widths = [max(map(len, column)) for column in zip(*rows)]
    lines = [
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows
    ]
    note = "median ± half the interquartile range; * compiled side by side with other checks"
    return ["", *lines, note]


def verdict(report: Report) -> str:
    if not report.passed():
        names = ", ".join(check.id for check in report.checks if check.blocks)
        return f"FAILED: {names or 'nothing was checked'}"
    if report.level() == "gpu":
        return f"passed, level gpu: ran on {report.facts['gpus'][0]['name']}"
    return "passed, level no-gpu: no model ran on a GPU, so this image is not certified"


def render_checks(report: Report) -> str:
    width = max((len(check.id) for check in report.checks), default=0)
    lines = []
    for check in report.checks:
        status = check.status.upper() if check.blocks else check.status
        head = f"{check.id:<{width}}  {status:<7}  "
        lines += textwrap.wrap(
            check.detail or "-",
            max(120, len(head) + 60),
            initial_indent=head,
            subsequent_indent=" " * len(head),
            break_long_words=False,
            break_on_hyphens=False,
        )
    return "\n".join([*lines, *_timings(report.checks), "", verdict(report)])


def render(certificate: Mapping[str, Any]) -> str:
    versions = ", ".join(f"{name} {value}" for name, value in certificate["versions"].items())
    gpus = ", ".join(f"{gpu['name']} ({gpu['architecture']})" for gpu in certificate["gpus"])
    engine = certificate["engine"]
    head = [
        f"image   {certificate['variant'] or 'not a variant'}, {certificate['content_digest']}",
        f"stack   {versions}",
        f"GPU     {gpus}, driver {certificate['driver']['version']}" if gpus else "GPU     none",
        f"run     {certificate['scope']}, {engine['name']} {engine['version']}, "
        f"{certificate['seconds']:.0f} s",
    ]
    report = Report(certificate, [Check(**check) for check in certificate["checks"]])
    return "\n".join([*head, "", render_checks(report)])


def issue(certificate: Mapping[str, Any], folder: Path) -> bool:
    """Write it, print its table, and return whether it passed."""
    write_atomically(folder / "certificate.json", json.dumps(certificate, indent=1) + "\n")
    print(render(certificate))
    say(f"wrote {folder / 'certificate.json'}")
    return bool(certificate["passed"])
