"""What a user's own workload imports. The manual gives this name, so it stays."""

from ..certify.workloads.declare import *  # noqa: F403
from ..util.check import Failed  # noqa: F401
