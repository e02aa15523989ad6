"""What a report shows, apart from its format."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torchkiln.certificate import certified, stored
from torchkiln.certify.slurm.compare import hardware
from torchkiln.report import regressions
from torchkiln_core.certify.certificate import Certificate
from torchkiln_core.certify.scenarios.catalog import SCENARIOS
from torchkiln_core.certify.table import where_it_shows
from torchkiln_core.util.check import Check
from torchkiln_core.util.files import real


@dataclass(frozen=True)
class RunSummary:
    name: str
    certificate: Certificate
    objection: str | None  # why it certifies nothing, its level apart

    @property
    def checks(self) -> dict[str, Check]:
        return self.certificate.checks_by_id

    @property
    def gpu(self) -> str:
        return hardware(self.certificate)

    @property
    def verdict(self) -> str:
        if not self.certificate.passed:
            return "failed"
        if self.certificate.scope == "full" and self.objection:
            return f"not certified: it {self.objection}"
        if self.certificate.level != "gpu":
            return "passed, no-gpu"
        return "passed, quick" if self.objection else "certified"

    @property
    def miscompiles(self) -> dict[str, dict[str, Any]]:
        listed = self.certificate.miscompiles or ()
        return {m["id"]: {**m, "where": where_it_shows(m.get("affects", []))} for m in listed}

    @property
    def counts(self) -> Counter[str]:
        return Counter(check.status for check in self.checks.values())

    @property
    def workloads(self) -> dict[str, Any]:
        needed = {"speedup", "cold_compile_s", "warm_compile_s", "eager_ms", "compiled_ms"}
        return {n: c.figures for n, c in self.checks.items() if needed <= c.figures.keys()}


def _names(paths: Sequence[Path], found: Sequence[Certificate]) -> list[str]:
    """The first way of naming them that tells them all apart."""
    variants = [each.variant or "foreign" for each in found]
    folders = [real(stored.folder_of(p)).name for p in paths]
    engines = [each.engine["name"] for each in found]
    for more in ([""] * len(found), engines, folders, [path.stem for path in paths]):
        names = [f"{v} {m}".strip() if m != v else v for v, m in zip(variants, more, strict=True)]
        if len(set(names)) == len(names):
            return names
    return [f"{variant} #{number}" for number, variant in enumerate(variants, 1)]


def summarise(paths: Sequence[Path]) -> dict[str, Any]:
    found = [stored.read(path) for path in paths]
    others = [*found, *stored.nearby(*map(stored.folder_of, paths))]
    runs = [
        RunSummary(name, each, certified.objection(each, others, allow_no_gpu=True))
        for name, each in zip(_names(paths, found), found, strict=True)
    ]
    ordered = sorted(runs, key=lambda r: (r.certificate.passed, r.certificate.level != "gpu"))
    checks = {name: check for run in runs for name, check in run.checks.items()}
    is_scenario = {n: n in SCENARIOS or "command" in c.figures for n, c in checks.items()}
    failing = {name for run in runs for name, check in run.checks.items() if check.blocks}
    founding = {name for name, scenario in SCENARIOS.items() if scenario.founding}
    names = sorted(checks, key=lambda name: (name not in failing, name not in founding))
    # Of two from the same second, the one that was named first counts as the older.
    pair = sorted(runs, key=lambda r: r.certificate.time) if len(runs) == 2 else []
    old_and_new = [run.certificate for run in pair]
    miscompiles = {name: each for run in runs for name, each in run.miscompiles.items()}
    return {
        "runs": ordered,
        "failures": [(r, check) for r in ordered for check in r.checks.values() if check.blocks],
        "scenarios": [name for name in names if is_scenario[name]],
        "suite": [name for name in names if not is_scenario[name]],
        "miscompiles": {n: each.get("summary", "") for n, each in sorted(miscompiles.items())},
        "pair": pair,
        "regressions": regressions.regressions(*old_and_new) if pair else [],
        "comparable": bool(pair) and regressions.same_hardware(*found),
    }
