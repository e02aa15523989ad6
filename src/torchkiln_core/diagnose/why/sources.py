"""The last job's records, and the keys of the graphs in every cache that it could see."""

from __future__ import annotations

import contextlib
import json
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from ...cache import graph_keys, job_record, shared, snapshots
from ...cache.graph_keys import GraphKey
from ...image import layout

_FIELDS = {"format", "started", "updated", "command", "node", "looked_in", "graphs"}


def last_job(privates: Iterable[str]) -> list[dict[str, Any]]:
    """A record for each of its processes: those of one script that ran at the same time."""
    records: dict[str, dict[str, Any]] = {}
    for path in (p for each in privates for p in Path(each, job_record.FOLDER).glob("*.json")):
        with contextlib.suppress(OSError, ValueError, TypeError):
            record = json.loads(path.read_text())
            if set(record) >= _FIELDS and record["format"] == job_record.FORMAT:
                records.setdefault(path.name, record)
    if not (last := max(records.values(), key=lambda each: each["updated"], default=None)):
        return []
    return [
        each
        for each in records.values()
        if each["command"] == last["command"] and each["updated"] >= last["started"]
    ]


def _packed(path: Path) -> Iterator[bytes]:
    with contextlib.suppress(*snapshots.UNREADABLE), zipfile.ZipFile(path) as archive:
        names = (name for name in archive.namelist() if name.startswith(f"{graph_keys.FOLDER}/"))
        yield from map(archive.read, names)


def _texts(privates: Iterable[str], looked_in: Iterable[str]) -> Iterator[bytes]:
    for path in (p for each in privates for p in Path(each).glob(f"*/{graph_keys.FOLDER}/*.json")):
        with contextlib.suppress(OSError):
            yield path.read_bytes()
    packed = list(Path(layout.BAKED_SNAPSHOTS).glob("*/*.zip"))
    for folder in map(Path, looked_in):
        with contextlib.suppress(OSError):
            packed += folder.glob("snapshots/*/*.zip")
            if not shared.why_refused(folder):
                packed += folder.glob(f"{shared.PREFIX}*/*/*.zip")
    for path in packed:
        yield from _packed(path)


def known_keys(privates: Iterable[str], looked_in: Iterable[str]) -> list[GraphKey]:
    """The oldest of each key in each cache."""
    found = filter(None, map(GraphKey.parse, _texts(privates, looked_in)))
    newest_first = sorted(found, key=lambda card: card.made, reverse=True)
    return list({(card.cache, card.key): card for card in newest_first}.values())
