"""A certificate, or the checks of `bench`, as text."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping, Sequence

from ..util.check import Check
from .certificate import Certificate, Report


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


def where_it_shows(affects: Sequence[Mapping[str, str]]) -> str:
    """A miscompile's `affects`, in words."""
    gpus: dict[str, list[str]] = {}
    for each in affects:
        gpus.setdefault(each["drivers"], []).append(each["gpu"])
    return "; ".join(f"{', '.join(names)} with drivers {span}" for span, names in gpus.items())


def _miscompiles(report: Report) -> list[str]:
    lines = []
    for each in report.facts.get("miscompiles", []):
        where = where_it_shows(each.get("affects", []))
        if each["status"] in ("present", "avoided") or where:
            lines.append(f"  {each['status']:<8} {each['id']}: {each['summary']}")
        if where:
            lines.append(f"  {'':<8} to be expected on {where}")
    return ["", "known miscompiles:", *lines] if lines else []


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
    return "\n".join([*lines, *_timings(report.checks), *_miscompiles(report), "", verdict(report)])


def render(certificate: Certificate) -> str:
    versions = ", ".join(f"{name} {value}" for name, value in certificate.versions.items())
    gpus = ", ".join(f"{gpu['name']} ({gpu['architecture']})" for gpu in certificate.gpus)
    engine, driver = certificate.engine, (certificate.driver or {}).get("version")
    cpu = f"{certificate.platform}, emulated" if certificate.emulated else certificate.platform
    head = [
        f"image   {certificate.variant or 'not a variant'}, {certificate.content_digest}",
        f"CPU     {cpu}",
        f"stack   {versions}",
        f"GPU     {gpus}, driver {driver}" if gpus else "GPU     none",
        f"run     {certificate.scope}, {engine['name']} {engine['version']}, "
        f"{certificate.seconds:.0f} s",
    ]
    return "\n".join([*head, "", render_checks(certificate.report)])
