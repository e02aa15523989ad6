"""A diagnosis for people, for tools, for a bug report and for a shell."""

from __future__ import annotations

import os
import platform
from typing import Any

from ... import __version__
from ...failures.catalog import KINDS
from ...util.versions import dotted
from .examine import Diagnosis
from .redact import redact

SCHEMA = 1


def _findings(diagnosis: Diagnosis) -> list[dict[str, Any]]:
    """Faults before warnings. Each one's lines build on those before it."""
    env, described = dict(diagnosis.subject.given), []
    for finding in sorted(diagnosis.findings, key=lambda finding: not finding.fatal):
        exports = [*finding.prepare, *(edit.apply(env) for edit in finding.edits)]
        advice = [f"# {finding.advice}"] if finding.advice else []
        described.append(
            {
                "id": finding.id,
                "severity": "fault" if finding.fatal else "warning",
                "evidence": " ".join(finding.evidence.split()),
                "cause": finding.cause,
                "fix": "\n".join(exports + advice)
                if exports
                else finding.advice or KINDS[finding.id].fix,
                "exports": exports,
            }
        )
    return described


def as_data(diagnosis: Diagnosis) -> dict[str, Any]:
    subject = diagnosis.subject
    environment = {
        **subject.versions,
        "driver_cuda": dotted(subject.driver.cuda) if subject.driver else None,
        "gpus": [f"{name} (sm_{gpu})" for name, gpu in subject.stack.get("gpus") or []],
        "glibc": platform.libc_ver()[1],
        "torchkiln": __version__,
    }
    return {
        "schema": SCHEMA,
        "works": diagnosis.works,
        "verdict": _verdict(diagnosis),
        "findings": _findings(diagnosis),
        "checks": [
            {"link": t.name, "status": t.status, "detail": t.detail} for t in diagnosis.tried
        ],
        "repairs": subject.repairs,
        "miscompiles": subject.miscompiles,
        "environment": environment,
        "seconds_before_compile": round(diagnosis.seconds, 1),
    }


def _verdict(diagnosis: Diagnosis) -> str:
    if not diagnosis.works:
        return "torch.compile will not work here."
    last = diagnosis.tried[-1]
    if last.name != "compile" or last.status == "skipped":
        return "No check failed. Nothing was compiled."
    if diagnosis.subject.stack.get("gpus"):
        return "torch.compile works here, on the GPU and the CPU."
    return "torch.compile works here on the CPU. No GPU was tried."


def as_text(data: dict[str, Any]) -> str:
    lines = [f"{c['status']:<8} {c['link']:<16} {c['detail']}" for c in data["checks"]]
    lines += [f"{'repaired':<25} {text}" for text in data["repairs"]]
    for each in data["miscompiles"]:
        if each["status"] == "present":
            lines += [
                f"{'present':<8} {each['id']}: {each['summary']}",
                f"{'':<8} {each['upstream']}",
            ]
    for each in data["findings"]:
        fix = each["fix"].replace("\n", "\n    ")
        lines += ["", f"{each['severity'].upper()}: {each['id']}", f"  {each['cause']}"]
        lines += [f"  evidence: {each['evidence']}", "  fix:", f"    {fix}"]
    return "\n".join([*lines, "", data["verdict"]])


def as_short(data: dict[str, Any], user: str | None) -> str:
    facts = {k: ", ".join(v) if isinstance(v, list) else v for k, v in data["environment"].items()}
    lines = [
        data["verdict"],
        "; ".join(f"{name} {value}" for name, value in facts.items() if value),
    ]
    for each in data["findings"]:
        lines.append(
            f"{each['severity']} {each['id']}: {redact(each['evidence'], os.environ, user)}"
        )
    skipped = [check["link"] for check in data["checks"] if check["status"] == "skipped"]
    if skipped:
        lines.append(f"not tried: {', '.join(skipped)}")
    return "\n".join(lines)


def as_exports(data: dict[str, Any]) -> str:
    lines = []
    for each in data["findings"]:
        if each["exports"]:
            lines += [f"# {each['id']}", *each["exports"]]
        else:
            lines.append(f"# {each['id']}: no variable mends this; see `torchkiln doctor`")
    return "\n".join(lines or ["# nothing to mend"])
