"""The certificate: what was seen of an image, and the checks that it passed or failed.

Its JSON form is described in certificate.schema.json.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from datetime import datetime, timezone
from typing import Any, Literal, TypedDict

from .. import __version__
from ..host import cpu
from ..patches.status import ON
from ..util.check import Check
from . import patches

SCHEMA = 1
# The number of the list of checks that a full run has. The host tool keeps each list.
SUITE = 2
Level = Literal["gpu", "no-gpu"]


class Gpu(TypedDict):
    name: str
    architecture: str
    memory_gb: float


class MiscompileStatus(TypedDict, total=False):
    id: str
    status: str  # absent, avoided, present or not-run
    devices: Mapping[str, str]
    detail: str
    summary: str
    upstream: str
    affects: Sequence[Mapping[str, str]]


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

    def level(self) -> Level:
        on_gpu = any(check.figures.get("device") == "cuda" for check in self.checks)
        return "gpu" if self.facts.get("gpus") and on_gpu else "no-gpu"


def _known(kind: Any, body: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of `body` that the dataclass has. A later release may have written others."""
    return {field.name: body[field.name] for field in fields(kind) if field.name in body}


@dataclass(frozen=True)
class Certificate:
    level: Level
    scope: str  # full, or quick for any run of fewer than all checks
    passed: bool
    content_digest: str
    variant: str | None
    created: str
    seconds: float
    torchkiln: str
    engine: Mapping[str, str]  # its name and version
    versions: Mapping[str, str]
    gpus: Sequence[Gpu]
    driver: Mapping[str, str | None] | None
    cpu: Mapping[str, str | int] | None
    checks: Sequence[Check]
    # A stored certificate may lack these.
    suite: int | None = None
    recipe: str | None = None
    miscompiles: Sequence[MiscompileStatus] | None = None
    patches: Sequence[str] | None = None  # the ids that were on
    platform: str = "linux/amd64"
    emulated: bool = False

    @classmethod
    def from_json(cls, body: Mapping[str, Any]) -> Certificate:
        checks = [Check(**_known(Check, each)) for each in body["checks"]]
        return cls(**_known(cls, {**body, "checks": checks}))

    def to_json(self) -> dict[str, Any]:
        optional = ("suite", "miscompiles", "patches")
        unknown = [name for name in optional if getattr(self, name) is None]
        return {"schema": SCHEMA} | {k: v for k, v in asdict(self).items() if k not in unknown}

    @property
    def time(self) -> datetime:
        moment = datetime.fromisoformat(self.created.replace("Z", "+00:00"))
        return moment if moment.tzinfo else moment.replace(tzinfo=timezone.utc)

    @property
    def report(self) -> Report:
        return Report({"gpus": self.gpus, "miscompiles": self.miscompiles or []}, self.checks)

    @property
    def checks_by_id(self) -> dict[str, Check]:
        return {check.id: check for check in self.checks}

    @property
    def miscompile_statuses(self) -> dict[str, str]:
        return {each["id"]: each["status"] for each in self.miscompiles or ()}


def assemble(
    report: Report, *, digest: str, scope: str, engine: Mapping[str, str], seconds: float
) -> Certificate:
    facts = report.facts
    return Certificate(
        level=report.level(),
        scope=scope,
        passed=report.passed(),
        content_digest=digest,
        variant=facts.get("variant"),
        created=datetime.now(timezone.utc).isoformat(timespec="seconds"),
        seconds=round(seconds, 1),
        torchkiln=__version__,
        engine=engine,
        versions=facts.get("versions", {}),
        gpus=facts.get("gpus", []),
        driver=facts.get("driver"),
        cpu=facts.get("cpu"),
        checks=report.checks,
        suite=SUITE,
        recipe=facts.get("recipe"),
        miscompiles=facts.get("miscompiles", []),
        patches=patches.having(facts, ON) if facts.get("patches") else None,
        platform=facts.get("platform") or cpu.PLATFORM,
        emulated=bool(facts.get("emulated")),
    )
