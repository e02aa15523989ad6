"""What the checks of one run share, and the empty caches that each one gets."""

from __future__ import annotations

import os
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..startup.repairs.known_bugs import AVOIDANCES
from . import child

# What the repairs may have exported, and would make the stock wheels look better than they are.
_NOT_STOCK = ("TRITON_PTXAS", *(each.variable for each in AVOIDANCES))


@dataclass(frozen=True)
class Run:
    facts: Mapping[str, Any]
    scratch: Path
    limit: float
    cancelled: threading.Event

    def _environment(self, home: Path, compile_workers: int) -> dict[str, str]:
        (home / "tmp").mkdir(parents=True, exist_ok=True)
        return os.environ | {
            "TMPDIR": str(home / "tmp"),
            "TORCHKILN_CACHE": str(home / "cache"),
            "TORCHKILN_SKIP": f"{os.environ.get('TORCHKILN_SKIP', '')},snapshots",  # cold is cold
            "TORCHKILN_SNAPSHOTS": "off",
            "TORCHINDUCTOR_CACHE_DIR": str(home / "cache/inductor"),
            "TRITON_CACHE_DIR": str(home / "cache/triton"),
            "TORCH_EXTENSIONS_DIR": str(home / "cache/extensions"),
            "TORCHINDUCTOR_COMPILE_THREADS": str(compile_workers),
            "GLOO_SOCKET_IFNAME": "lo",
            "NCCL_SOCKET_IFNAME": "lo",
        }

    def call(self, check: str, step: str, target: str, arguments: Any, **options: Any) -> Any:
        """Run a step of a check. Its steps share caches that no other check sees."""
        home = self.scratch / check
        env = self._environment(home, max(1, min(8, self.facts["cpu"]["cores"] // 4)))
        options |= {"limit": self.limit, "cancelled": self.cancelled, "env": env}
        return child.run(target, arguments, home / step, **options)

    def for_trials(self, check: str, *, stock: bool) -> tuple[Path, dict[str, Any]]:
        """The folder and the options for `trials.run`. With `stock`, nothing is repaired."""
        home = self.scratch / f"{check}{'-stock' * stock}"
        env = self._environment(home, compile_workers=1)
        if stock:
            env = {name: value for name, value in env.items() if not name.startswith(_NOT_STOCK)}
            env |= {"TORCHKILN": "off", "HOME": str(home)}
        return home / "trials", {"seconds": self.limit, "cancelled": self.cancelled, "env": env}
