"""The result of one check, as a certificate records it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


class Failed(Exception):
    """A check's own verdict, in words for the user."""


@dataclass(frozen=True)
class Check:
    id: str
    status: str  # passed, failed or skipped
    detail: str
    figures: Mapping[str, Any] = field(default_factory=dict)
    required: bool = False
    seconds: float = 0.0

    @property
    def blocks(self) -> bool:
        return self.status == "failed" or (self.status == "skipped" and self.required)
