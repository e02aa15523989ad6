"""Which variant suits a driver and its GPUs."""

from torchkiln.pick.choice import Record, judge_all, render
from torchkiln.pick.machine import Machine, describe_machine

__all__ = ["Machine", "Record", "describe_machine", "judge_all", "render"]
