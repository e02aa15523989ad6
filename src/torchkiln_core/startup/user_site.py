"""A place for `pip install` where HOME is `/`, and the container's root is read-only.

Every Python of such a container runs this, so it imports next to nothing.
"""

import os
import site
import sys

from ..host import ownership
from ..image import layout


def _is_ours(folder: str) -> bool:
    """Another user could have put code into one that is not."""
    root = os.path.dirname(folder)
    if ownership.how_others_could_swap(root):
        return False
    return ownership.is_private(folder) if os.path.lexists(folder) else os.access(root, os.W_OK)


def move_to_the_cache() -> None:
    if "PYTHONUSERBASE" in os.environ or not site.ENABLE_USER_SITE:
        return
    if not os.path.isdir("/.local") or os.listdir("/.local"):  # it is not the image's empty one
        return
    folders = (f"{root}/torchkiln-{os.geteuid()}" for root in (layout.CACHE_VOLUME, "/tmp"))
    if private := next(filter(_is_ours, folders), None):
        os.environ["PYTHONUSERBASE"] = site.USER_BASE = f"{private}/home/.local"
        site.USER_SITE = None
        if os.path.isdir(packages := site.getusersitepackages()):
            ours = next(i for i, entry in enumerate(sys.path) if entry.endswith("/site-packages"))
            sys.path.insert(ours, packages)
            site.addsitedir(packages)
