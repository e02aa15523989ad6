"""What the checks of one run share, and the empty caches that each one gets."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..cache import shared
from ..startup.repairs.known_bugs import AVOIDANCES
from . import child
from .trials import Pool

# What the repairs may have exported, and would make the stock wheels look better than they are.
_NOT_STOCK = ("TRITON_PTXAS", *(each.variable for each in AVOIDANCES))


@dataclass(frozen=True)
class Run:
    facts: Mapping[str, Any]
    scratch: Path
    limit: float  # seconds, for each process or trial

    def environment(self, home: Path, compile_workers: int = 1) -> dict[str, str]:
        (home / "tmp").mkdir(parents=True, exist_ok=True)
        return os.environ | {
            "TMPDIR": str(home / "tmp"),
            "TORCHKILN_CACHE": str(home / "cache"),
            "TORCHKILN_SKIP": f"{os.environ.get('TORCHKILN_SKIP', '')},snapshots",  # start cold
            "TORCHKILN_SNAPSHOTS": "off",
            **shared.SWITCHED_OFF,
            "TORCHINDUCTOR_CACHE_DIR": str(home / "cache/inductor"),
            "TRITON_CACHE_DIR": str(home / "cache/triton"),
            "TORCH_EXTENSIONS_DIR": str(home / "cache/extensions"),
            "TORCHINDUCTOR_COMPILE_THREADS": str(compile_workers),
            "GLOO_SOCKET_IFNAME": "lo",
            "NCCL_SOCKET_IFNAME": "lo",
        }

    def call(
        self, check: str, step: str, target: str, arguments: Any, skip: str = "", **options: Any
    ) -> Any:
        """Run a step of a check. Its steps share caches that no other check sees."""
        home = self.scratch / check
        env = self.environment(home, max(1, min(8, self.facts["cpu"]["cores"] // 4)))
        env["TORCHKILN_SKIP"] += f",{skip}"
        return child.run(target, arguments, home / step, self.limit, env, **options)

    def pool(self, check: str, workers: int, *, stock: bool) -> Pool:
        """For a check's trials. With `stock`, nothing is repaired or patched."""
        home = self.scratch / (f"{check}-stock" if stock else check)
        env = self.environment(home)
        if stock:
            env = {name: value for name, value in env.items() if not name.startswith(_NOT_STOCK)}
            env |= {"TORCHKILN": "off", "HOME": str(home)}
        return Pool(home / "trials", workers, self.limit, env)
