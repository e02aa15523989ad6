"""Every kind of failure: its cause, its usual fix, and the messages that it leaves.

The ids are stable. Of two kinds that claim one line equally well, the earlier here has it.
"""

from . import (
    binaries,
    builds,
    caches,
    compilers,
    devices,
    driver,
    folders,
    imports,
    limits,
    missing,
    packages,
    stack,
    toolkit,
)

_TOPICS = (
    imports.KINDS,
    folders.KINDS,
    driver.KINDS,
    compilers.KINDS,
    toolkit.KINDS,
    caches.KINDS,
    devices.KINDS,
    binaries.KINDS,
    builds.KINDS,
    packages.KINDS,
    stack.KINDS,
    limits.KINDS,
    missing.KINDS,
)
KINDS = {kind.id: kind for topic in _TOPICS for kind in topic}
