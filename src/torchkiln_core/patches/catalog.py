"""Every patch, by its id, in the order in which they are applied."""

from . import (
    cleaners,
    collector,
    confidential,
    extensions,
    inductor_cache,
    keys,
    regional,
    right_answers,
    sharing,
    shortcuts,
    threads,
    triton_cache,
)

_TOPICS = (
    right_answers,
    threads,
    triton_cache,
    inductor_cache,
    extensions,
    cleaners,
    keys,
    confidential,
    collector,
    shortcuts,
    regional,
    sharing,
)
_DECLARED = {patch.id: patch for topic in _TOPICS for patch in topic.PATCHES}

# The patches that wrap a function which another wraps too. Each wraps those above it.
INNERMOST_FIRST = (
    # Inductor's `write`: a source is made whole, then its library is checked, and a cleaner makes
    # both run again. The last two need only the path that results.
    *("inductor-sources", "inductor-libraries", "cleaned-graphs", "lazy-header", "shared-graphs"),
    # A probe of the CPU is mended only if it must be built.
    "isa-probes",
    # Looking up a graph: the two do not depend on each other.
    "float-arguments",
    # Running ninja: whatever these two find outdated is built through ccache.
    *("built-extensions", "extension-outputs", "extension-sources"),
    # A graph's key: each adds a part of its own, and the last may then refuse the cache.
    *("thread-key", "state-key", "traced-code"),
    # Results of autotuning: the path is moved into this cache, and then that file is unpacked.
    *("moved-tuning", "shared-tuning"),
    # Dynamo's back end: the cross-check and its cures get the graph that the last two have changed.
    *("cross-check", "self-copies", "overlapping-inputs", "explicit-rounding", "host-waits"),
    # This one is outermost there, since it leaves the graph as it is.
    "outer-derivatives",
    # Importing torch: the last two set themselves up after the collector is back at work.
    *("import-gc", "check-command", "regional"),
    # Dynamo's settings: each changes another.
    *("hook-guards", "default-guards"),
)
PATCHES = {name: _DECLARED[name] for name in (*INNERMOST_FIRST, *_DECLARED)}
