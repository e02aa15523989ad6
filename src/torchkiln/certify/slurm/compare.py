"""The table of all nodes, and which are slower than others with the same GPUs."""

from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import geometric_mean, median_low

from torchkiln.certify.slurm.record import NodeStatus
from torchkiln_core.certify.certificate import Certificate

# What is compared, and the ratio from which a node counts as slow.
LIMITS = {"runs": 1.15, "compiles": 1.5}


def hardware(certificate: Certificate) -> str:
    gpus = Counter(gpu["name"] for gpu in certificate.gpus)
    return ", ".join(f"{n} x {name}" if n > 1 else name for name, n in gpus.items()) or "none"


def _times(certificate: Certificate, what: str) -> dict[str, float]:
    timed = (check for check in certificate.checks if "compiled_ms" in check.figures)
    figures = {f"{c.id} {c.figures.get('version', 1)}": c.figures for c in timed}
    if what == "compiles":
        return {name: each.get("cold_compile_s", 0) for name, each in figures.items()}
    device = "cuda" if certificate.gpus else "cpu"
    return {
        n: f["compiled_ms"].get("median", 0)
        for n, f in figures.items()
        if f.get("device") == device
    }


def slow_nodes(found: Mapping[str, Certificate]) -> dict[str, str]:
    """A remark for each node that is slow.

    Each workload's time is divided by its median among the nodes with the same GPUs. A node is slow
    if the geometric mean of those ratios reaches a limit.
    """
    remarks: dict[str, list[str]] = {}
    for what, limit in LIMITS.items():
        times = {node: _times(certificate, what) for node, certificate in found.items()}
        for kind in set(map(hardware, found.values())):
            group = {node: times[node] for node in found if hardware(found[node]) == kind}
            usual = {
                name: median_low(each[name] for each in group.values() if name in each)
                for name in {name for each in group.values() for name in each}
            }
            for node, own in group.items():
                ratios = [time / usual[name] for name, time in own.items() if time and usual[name]]
                if ratios and (ratio := geometric_mean(ratios)) >= limit:
                    remarks.setdefault(node, []).append(f"{what} {ratio:.2f}x slower than its like")
    return {node: ", ".join(words) for node, words in remarks.items()}


def columns(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _result(entry: NodeStatus) -> str:
    if entry.status == "passed":
        return "SLOW" if entry.slow else "passed"
    return entry.status.upper()


def table(entries: Mapping[str, NodeStatus]) -> str:
    """Trouble first; then by GPU, driver and node."""

    def order(node: str) -> tuple[object, ...]:
        entry = entries[node]
        return entry.status == "passed", not entry.slow, entry.gpu, entry.driver, node

    rows = [("node", "GPU", "driver", "result", "")]
    for node in sorted(entries, key=order):
        entry = entries[node]
        remark = "; ".join(filter(None, [entry.slow, entry.detail]))
        rows.append((node, entry.gpu or "-", entry.driver or "-", _result(entry), remark))
    counts = Counter(_result(entry).lower() for entry in entries.values())
    summary = ", ".join(f"{count} {word}" for word, count in sorted(counts.items()))
    return "\n".join([columns(rows), "", f"{len(entries)} node(s): {summary}"])
