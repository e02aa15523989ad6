"""`torchkiln certify` in the image: this node, with no engine, host tool or network."""

from __future__ import annotations

import os
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from ..host import cpu, driver, launcher
from ..image.verify import verify
from ..util.errors import say
from ..util.files import require_writable
from . import certificate
from .certificate import Report
from .certificate_files import write_certificate
from .scenarios import in_place, runner
from .suite import Options, run_suite, scratch_root


def certify_here(options: Options, out: Path) -> bool:
    runner.require_checks(options)
    require_writable(out)
    options = runner.for_emulation(options) if cpu.is_emulated() else options
    started = time.monotonic()
    say("computing the content digest")
    verdict = verify()
    # Apptainer shows the GPUs' device files even to a user who forgot --nv.
    node_has_gpu = driver.has_device() and not driver.gpus_hidden(os.environ)
    only = runner.suite_part(options)
    report = run_suite(replace(options, only=only, require_gpu=options.require_gpu or node_has_gpu))
    if node_has_gpu and report.checks[0].id == "gpu" and report.checks[0].blocks:
        detail = f"this node has a GPU, but {report.checks[0].detail}. Was --nv given?"
        report = Report(report.facts, [replace(report.checks[0], detail=detail)])
    chosen, scenarios = runner.choose(options, report.broken())
    if chosen:
        with tempfile.TemporaryDirectory(prefix="kiln-", dir=scratch_root()) as scratch:
            scenarios = in_place.run_scenarios(chosen, report.facts, Path(scratch))
    whole = Report(report.facts, [verdict.check, *report.checks, *scenarios])
    seconds = time.monotonic() - started
    engine = {"name": launcher.engine() or "unknown", "version": "(from inside)"}
    issued = certificate.assemble(
        whole, digest=verdict.digest, scope=options.scope, engine=engine, seconds=seconds
    )
    return write_certificate(issued, out)
