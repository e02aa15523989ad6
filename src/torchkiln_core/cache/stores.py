"""Find the stores that a live cache may take code from."""

from __future__ import annotations

from pathlib import Path
from typing import Callable

from ..image import layout
from . import shared
from .store import Store


def own(private: str, cache: str) -> Store:
    """`private` is this uid's folder for snapshots, and `cache` the live cache's name."""
    return Store(Path(private, "snapshots", cache))


def baked(cache: str) -> Store:
    return Store(Path(layout.BAKED_SNAPSHOTS, cache))


def why_none_fits(stores: list[Store]) -> str | None:
    """A message if there are snapshots of this variant, but none for this image and CPU."""
    if any(any(store.folder.glob("*.zip")) for store in stores):
        return None
    image = stores[0].folder.name.rpartition("-")[0]  # the rest stands for the CPU and the tools
    variant = image.rpartition("-")[0]
    beside = [each for store in stores for each in store.folder.parent.glob(f"{variant}-*-*")]
    if not (others := [each for each in beside if any(each.glob("*.zip"))]):
        return None
    if same_image := [each for each in others if each.name.startswith(f"{image}-")]:
        other = "a CPU with other features, or another CC, CXX or ptxas"
    else:
        other = "another image"
    return f"the snapshots in {(same_image or others)[0]} are for {other}, so none is used"


def _trusted(folders: list[Path], warn: Callable[[str], None]) -> list[Store]:
    stores = []
    for folder in folders:
        if shared.is_open_to_all(folder) or shared.is_open_to_all(folder.parent):
            warn(f"{folder} is refused: {shared.OPEN_TO_ALL}")
        else:
            stores.append(Store(folder, is_shared=True))
    return stores


def of_team(top: Path, cache: str, warn: Callable[[str], None]) -> list[Store]:
    """Each user's store in a team's folder."""
    try:
        if why := shared.why_refused(top):
            warn(f"the shared cache {top} is refused: {why}")
            return []
        found = list(shared.offers_in(top, cache))
        variant = cache.rsplit("-", 2)[0]
        if not found and any(shared.offers_in(top, f"{variant}-*")):
            warn(f"what is shared in {top} is for another image or CPU; see `torchkiln why`")
        return _trusted(found, warn)
    except FileNotFoundError as error:
        warn(
            f"{shared.READ_FROM}: {top} can't be read: {error.strerror}. "
            "Is it mounted in this container?"
        )
    except OSError as error:
        warn(f"{shared.READ_FROM}: {top} can't be read: {error.strerror}")
    return []
