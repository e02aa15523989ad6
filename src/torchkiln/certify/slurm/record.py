"""fleet.json: what has become of each node, so that a rerun does only what is missing."""

import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path

from torchkiln.certify.slurm.jobs import Plan
from torchkiln_core.image import layout
from torchkiln_core.util.errors import KilnError
from torchkiln_core.util.files import sha256_of, write_atomically

SCHEMA = 1


@dataclass(frozen=True)
class NodeStatus:
    status: str  # submitted, passed, failed, or why there is no result: see docs/clusters.md
    detail: str = ""
    job: str | None = None
    gpu: str = ""
    driver: str = ""
    slow: str = ""


def _subject(plan: Plan) -> dict[str, object]:
    """What was certified. A SIF's first bytes identify it, since its header holds a unique id."""
    path = Path(f"{plan.image}{layout.MANIFEST}") if plan.image.is_dir() else plan.image
    with path.open("rb") as file:
        image = hashlib.sha256(file.read(1 << 24)).hexdigest()
    own = [sha256_of(file) for file in plan.options.workloads]
    return {
        "image": image,
        **asdict(plan.options),
        "only": sorted(plan.options.only),
        "workloads": own,
    }


class FleetRecord:
    def __init__(self, plan: Plan) -> None:
        self.path = plan.out / "fleet.json"
        self.nodes: dict[str, NodeStatus] = {}
        self._subject = _subject(plan)
        if self.path.exists():
            self._load()

    def _load(self) -> None:
        try:
            stored = json.loads(self.path.read_bytes())
            if stored["schema"] > SCHEMA:
                raise KilnError(f"{self.path} has schema {stored['schema']}", "Upgrade torchkiln.")
            self.nodes = {name: NodeStatus(**entry) for name, entry in stored["nodes"].items()}
            is_same = stored["subject"] == self._subject
        except (ValueError, KeyError, TypeError, AttributeError):
            raise KilnError(f"{self.path} is damaged", "Give --out another folder.") from None
        if not is_same:
            raise KilnError(
                f"{self.path.parent} holds results for another image, or other checks",
                "Give --out another folder, or remove that one.",
            )

    def set(self, node: str, entry: NodeStatus) -> None:
        self.nodes[node] = entry
        nodes = {name: asdict(each) for name, each in sorted(self.nodes.items())}
        body = {"schema": SCHEMA, "subject": self._subject, "nodes": nodes}
        write_atomically(self.path, json.dumps(body, indent=1) + "\n")
