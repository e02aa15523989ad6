"""Whether NCCL can use the node's fast network."""

from __future__ import annotations

from ....host import fabric
from ..declare import doctor_check
from ..finding import Finding, Passed, Reports, Skipped
from ..subject import Subject


@doctor_check("network", "after")
def network(subject: Subject) -> Reports:
    """If the node has a fast card, NCCL's libraries load and find it."""
    found, nccl = fabric.find(), fabric.settings(subject.env)
    load = fabric.loader(subject.python, subject.isolated())
    if obstacle := fabric.obstacle(found, nccl, load):
        kind = "nccl-network-missing" if obstacle.stops_nccl else "fast-network-unused"
        yield Finding(kind, fabric.in_words(found, nccl, obstacle), (), obstacle.fix, fatal=False)
    elif found:
        yield Passed(f"nothing keeps NCCL from {found}")
    elif demanded := fabric.wanted_plugin(nccl):
        yield Passed(f"there is no fast card, but a plug-in loads for NCCL_NET={demanded}")
    else:
        yield Skipped("this node has no InfiniBand, RoCE, Slingshot or EFA card")
