"""Which operators are compared, and what the outcomes mean."""

from __future__ import annotations

import random
from collections import Counter
from collections.abc import Mapping, Sequence

from ...util.check import Check, Failed
from ..context import Run
from ..trials import NOT_RUN, RIGHT, WRONG, Outcome
from .exceptions import CURED, INCOMPARABLE, OTHER_DRAWS, RAISING

ID = "operators"
# Without a GPU: these, which nearly every model uses, and a seeded sample of the others.
EVERYDAY = ("add", "nn.functional.relu", "nn.functional.layer_norm", "softmax", "sum", "maximum")
SAMPLE = 18
# A few operators always raise. At least LEAST_COUNT must be compared if _AMPLE or more were tried,
# and otherwise this share of those that were.
LEAST_SHARE = 0.8
LEAST_COUNT, _AMPLE = 600, 670
# Another torch or GPU may have a few wrong operators that `exceptions` does not know. Those are
# named in the certificate. More than this share points to a broken image.
MOST_SHARE_WRONG_UPSTREAM = 0.01
Outcomes = Mapping[str, Mapping[str, Outcome]]  # by operator, and then by type


def sample(names: Sequence[str]) -> list[str]:
    others = [name for name in names if name not in EVERYDAY and name not in INCOMPARABLE]
    return [*(name for name in EVERYDAY if name in names), *random.Random(0).sample(others, SAMPLE)]


def _declared_reason(name: str, outcome: Outcome) -> str | None:
    if outcome.status == OTHER_DRAWS.status:
        return outcome.detail
    return INCOMPARABLE.get(name) or (RAISING.get(name) if outcome.status == NOT_RUN else None)


def _each(outcomes: Outcomes) -> list[tuple[str, str, Outcome]]:
    return [(name, *each) for name, by_type in outcomes.items() for each in by_type.items()]


def _unexplained(outcomes: Outcomes) -> list[tuple[str, str, Outcome]]:
    others = (each for each in _each(outcomes) if each[2].status != RIGHT)
    return [(name, dtype, each) for name, dtype, each in others if not _declared_reason(name, each)]


def conclude(ours: Outcomes, stock: Outcomes, device: str) -> Check:
    """`stock` has the outcomes with TORCHKILN=off, for each operator that is not explained."""
    right = [row for row in _each(ours) if row[2].status == RIGHT and row[0] not in INCOMPARABLE]
    reasons = {
        f"{name} {dtype}": why
        for name, dtype, outcome in _each(ours)
        if (why := _declared_reason(name, outcome))
    }
    our_faults, wrong_upstream, cured = {}, {}, {}
    for name, dtype, outcome in _unexplained(ours):
        theirs = {each.status for t, each in stock[name].items() if dtype in (t, "any")}
        if theirs == {RIGHT}:
            our_faults[f"{name} {dtype}"] = outcome.detail
        elif outcome.status == CURED:
            cured[f"{name} {dtype}"] = outcome.detail
        elif outcome.status == WRONG:
            wrong_upstream[f"{name} {dtype}"] = outcome.detail
        else:
            reasons[f"{name} {dtype}"] = f"not compared: {outcome.detail}"
    compared = len({name for name, _, _ in right})
    by_type = Counter(dtype for _, dtype, _ in right)
    figures = {
        "device": device,
        "operators": compared,
        "tried": len(ours),
        "by_type": dict(by_type),
        "with_gradients": sum(bool(outcome.detail) for _, _, outcome in right),
        "exceptions": reasons,
        "wrong_upstream": wrong_upstream,
        "cured": cured,
    }

    def listed(found: Mapping[str, str]) -> str:
        more = f"; and {len(found) - 3} more" if len(found) > 3 else ""
        return "; ".join(f"{name}: {why}" for name, why in list(found.items())[:3]) + more

    also_stock = f"wrong, and not right with TORCHKILN=off either: {listed(wrong_upstream)}"
    also_cured = f"wrong until the cross-check cured them: {listed(cured)}"
    miscompiled = {name.split()[0] for name in (*wrong_upstream, *cured)}
    if our_faults:
        problem = f"right with TORCHKILN=off, and not with it on: {listed(our_faults)}"
    elif len(miscompiled) > MOST_SHARE_WRONG_UPSTREAM * len(ours):
        problem = also_stock if wrong_upstream else also_cured
    elif compared < (LEAST_COUNT if len(ours) >= _AMPLE else LEAST_SHARE * len(ours)):
        problem = f"only {compared} of {len(ours)} operators could be compared: {listed(reasons)}"
    else:
        what = "operators" if device == "cuda" else "operators, a seeded sample,"
        types = ", ".join(f"{count} in {dtype}" for dtype, count in by_type.items())
        detail = (
            f"on {device}: {compared} {what} agree with eager ({types}; "
            f"{figures['with_gradients']} with gradients); {len(reasons)} exception(s)"
        )
        if wrong_upstream:
            detail += f"; {also_stock}"
        if cured:
            detail += f"; {also_cured}"
        return Check(ID, "passed", detail, figures)
    return Check(ID, "failed", problem, figures)


def check(run: Run, workers: int) -> Check:
    device = "cuda" if run.facts["gpus"] else "cpu"

    def compare(names: Sequence[str], *, stock: bool) -> Outcomes:
        cases = [(name, device) for name in names]
        found = run.pool(ID, workers, stock=stock).run(".operators.compare:compare", cases)
        return {
            name: {"any": Outcome(NOT_RUN, str(each))}
            if isinstance(each, Failed)
            else {dtype: Outcome(*outcome) for dtype, outcome in each.items()}
            for name, each in zip(names, found)
        }

    names = run.call(ID, "names", ".operators.compare:names", {"device": device})
    # Backwards, so that the slow `special` functions do not keep one process busy after the rest.
    ours = compare(names[::-1] if device == "cuda" else sample(names), stock=False)
    again = sorted({name for name, _, _ in _unexplained(ours)})
    return conclude(ours, compare(again, stock=True), device)
