"""The pages that list a catalog of the core's: patches, miscompiles, scenarios and failures."""

from collections.abc import Sequence

from torchkiln.certificate import stored
from torchkiln.matrix import Matrix
from torchkiln_core.certify.miscompiles.declare import CPU, GPU
from torchkiln_core.certify.miscompiles.known import MISCOMPILES
from torchkiln_core.certify.scenarios.catalog import SCENARIOS
from torchkiln_core.certify.scenarios.declare import Scenario
from torchkiln_core.failures.catalog import KINDS
from torchkiln_core.patches import declare
from torchkiln_core.patches.catalog import PATCHES
from torchkiln_core.util.versions import release

from .markdown import code, document, paragraph, plain, table

GROUPS = {
    declare.CHECKS: "These compare compiled code with eager: [in every job](../cross-check.md), "
    "and [when you ask](../guides/check.md).",
    declare.CURES: "Each of these cures [a miscompile](../miscompiles.md#what-the-image-avoids) "
    "that the cross-check can't see.",
    declare.GUARDS: "These keep a job working when its cache is [damaged](../cache.md#damage), "
    "moved or emptied, or when a folder that torch or Triton writes to is unfit for that.",
    declare.KEYS: "A cache's key decides whether compiled code is reused. These add to "
    "torch's keys what they leave out, or "
    "[pass the cache by](../cache.md#what-a-cached-graph-is-for).",
    declare.CONFIDENTIAL: "These keep [secrets and parameters](../cache.md#what-it-never-holds) "
    "out of the cache.",
    declare.SHORTCUTS: "These leave out work that torch and Triton would repeat in every "
    "process, so that a job [starts sooner](../cache.md#starting-sooner).",
    declare.SHARING: "These let a job use code that was compiled elsewhere, as in "
    "[a team's cache](../cache.md#a-teams-cache).",
}


def _variants(names: Sequence[str], matrix: Matrix) -> str:
    return "all" if len(names) == len(matrix.variants) else ", ".join(names)


def _patch_row(patch: declare.Patch, matrix: Matrix) -> tuple[str, ...]:
    needing = [
        name
        for name, variant in matrix.variants.items()
        if patch.targets_in(release(getattr(variant.stack, patch.package)))
    ]
    report = f" [Report]({patch.upstream})." if patch.upstream else ""
    why = plain(patch.why) + report
    return code(patch.id), plain(patch.changes), why, _variants(needing, matrix)


def patches(matrix: Matrix) -> str:
    blocks = []
    for group in dict.fromkeys(patch.group for patch in PATCHES.values()):
        rows = (_patch_row(patch, matrix) for patch in PATCHES.values() if patch.group == group)
        header = ("id", "with the patch", "why it is needed", "needed in")
        blocks += [f"## {group}", paragraph(GROUPS[group]), table(header, rows)]
    return document(
        "List of patches",
        "the patches' declarations",
        paragraph(
            """A [patch](../startup.md#patches) is a change that the image makes to torch or Triton
            in memory. Each heading is the name of a group, and `TORCHKILN_SKIP` takes a group's
            name or a patch's id. The last column names the [variants](../variants.md) whose
            torch or Triton needs the patch. Where no report is linked, none is known."""
        ),
        *blocks,
    )


def _miscompiles_of(variant: str, statuses: dict[str, str]) -> list[str]:
    parts = [f"### {variant}"]
    for status, label in (("present", "Present"), ("avoided", "Avoided"), ("not-run", "Not run")):
        if names := [name for name, found in statuses.items() if found == status]:
            parts.append(paragraph(f"{label}: {code(*names)}."))
    return parts


def miscompiles(matrix: Matrix) -> str:
    certificates = stored.beside(matrix)
    statuses = {name: each.miscompile_statuses for name, each in certificates.items()}
    rows = []
    for name, known in MISCOMPILES.items():
        having = (
            _variants([v for v, found in statuses.items() if found.get(name) == status], matrix)
            for status in ("present", "avoided")
        )
        device = "CPU" if known.devices == CPU else "GPU" if known.devices == GPU else "both"
        summary = plain(known.summary) + (". Upstream intends this" if known.is_intended else "")
        rows.append((f"[`{name}`]({known.upstream})", summary, device, *having))
    on_gpu = [name for name, each in certificates.items() if each.level == "gpu"]
    return document(
        "List of miscompiles",
        "their declarations and certificates/",
        paragraph(
            """A [miscompile](../miscompiles.md) is a fault of the compiler that gives a wrong
            result and no error. Each id links to the bug report. The last two columns come from
            the certificates of the [variants](../variants.md). A fault is *present* if the image
            gives the wrong result, and *avoided* if only the stock wheels do."""
        ),
        paragraph(
            f"""Certificates from a GPU exist for: {code(*on_gpu) or "no variant"}. For any other
            variant the table shows the CPU alone, so assume that it has the GPU faults of its
            release of torch."""
        ),
        table(("id", "what goes wrong", "device", "present in", "avoided in"), rows),
        "## By variant",
        *(part for name, found in statuses.items() for part in _miscompiles_of(name, found)),
    )


def _scenario_row(scenario: Scenario) -> tuple[str, ...]:
    notes = []
    if scenario.sabotage:
        notes.append(f"Its control hides {code(*scenario.sabotage)}.")
    if (scenario.tmpfs or scenario.cpus) and not scenario.best_effort:
        notes.append("Skipped under Apptainer.")
    elif scenario.small_tmp and not scenario.best_effort:
        notes.append("Skipped under Apptainer as root.")
    if scenario.patches:
        notes.append(f"It relies on these patches: {code(*scenario.patches)}.")
    if scenario.may_lack_packages:
        notes.append("Skipped, without failing the run, if the image lacks the package.")
    return code(scenario.id), plain(scenario.summary), " ".join(notes)


def scenarios() -> str:
    header = ("id", "condition", "notes")
    required = [each for each in SCENARIOS.values() if each.founding]
    others = [each for _, each in sorted(SCENARIOS.items()) if not each.founding]
    return document(
        "List of scenarios",
        "the scenarios' catalog",
        paragraph(
            """A [scenario](../certification.md#scenarios) starts the image under a condition that
            breaks `torch.compile` on real hosts, and checks that compiling still works. Its
            *control* shows that the same job fails without the image's protection.
            `torchkiln certify TARGET --only ID` runs one scenario."""
        ),
        "## Required scenarios",
        paragraph(
            """Each of these reproduces a failure that a user reported. Unless its note says
            otherwise, a full run that has to skip one does not pass."""
        ),
        table(header, map(_scenario_row, required)),
        "## Other scenarios",
        "These must not fail, but are skipped where the engine can't create their condition.",
        table(header, map(_scenario_row, others)),
    )


def failures() -> str:
    rows = (
        (code(name) if kind.signs else f"{code(name)} †", plain(kind.cause))
        for name, kind in sorted(KINDS.items())
    )
    return document(
        "Kinds of failure",
        "the catalog of `explain`",
        paragraph(
            """[`torchkiln doctor` and `torchkiln explain`](../troubleshooting.md) name each
            failure by one of these ids, and print a fix with it. The ids stay the same from
            release to release. `explain` can't recognise those marked † in a log."""
        ),
        table(("id", "cause"), rows),
    )
