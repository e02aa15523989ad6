"""A team's cache: snapshots that any user may read, and that a job unpacks as it needs them.

DIR/torchkiln-shared-UID/CACHE/     what one user offers, for one toolchain and CPU type
    TIME-RANDOM.zip                 snapshots, each of what one job compiled
    index                           each snapshot's keys
"""

from __future__ import annotations

import os
from collections.abc import Mapping

READ_FROM, OFFER_TO = "TORCHKILN_SHARED_CACHE", "TORCHKILN_SHARE_TO"
PREFIX = "torchkiln-shared-"
# The variables for a process that must neither read a shared cache nor write to one.
SWITCHED_OFF = {READ_FROM: "", OFFER_TO: ""}


def folders_in(env: Mapping[str, str]) -> list[str]:
    """The shared caches that a job with these variables reads."""
    return [os.path.abspath(each) for each in env.get(READ_FROM, "").split(":") if each]
