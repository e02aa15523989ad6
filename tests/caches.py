"""Live caches and stores, with small files that stand for compiled code."""

from dataclasses import dataclass
from pathlib import Path

from torchkiln_core.cache import saving, snapshots, stores
from torchkiln_core.cache.unpacking import Unpacker

CACHE = "v1-image-cpu"
ROOM = 1 << 30


def files_of(model):
    return [f"inductor/aotautograd/a{model}/entry", f"triton/{model:K<52}/kernel.ptx"]


@dataclass
class Node:
    """One user's live cache on one node."""

    root: Path
    name: str

    def __post_init__(self):
        self.live = self.root / self.name / CACHE
        self.live.mkdir(parents=True, exist_ok=True)
        self.store = stores.own(str(self.root / "nfs/torchkiln-0"), CACHE)
        self.said = []
        self.unpacker = Unpacker(self.live, ROOM, self.said.append)

    def compile(self, *names, content=None):
        for name in names:
            (self.live / name).parent.mkdir(parents=True, exist_ok=True)
            (self.live / name).write_bytes(content or name.encode())
        return self

    def held(self):
        return sorted(file.name for file in snapshots.files_under(self.live))

    def save(self):
        saver = saving.for_own_snapshots(self.live, self.store)
        return saver.save(snapshots.files_under(self.live))

    def share(self, top, read_from=()):
        return saving.for_team(self.live, top, read_from).save(snapshots.files_under(self.live))

    def restore(self):
        self.unpacker.take(self.store, None)
        return self

    def fetch(self, top, *keys):
        for store in stores.of_team(top, CACHE, self.said.append):
            for key in keys:
                self.unpacker.take(store, key)
        return self


def packed_under(folder):
    """Each file in the snapshots below this folder, with its content."""
    found = {}
    for path in folder.rglob("*.zip"):
        for file in stores.Store(path.parent).files([path]):
            with file.open() as content:
                found[file.name] = content.read()
    return found
