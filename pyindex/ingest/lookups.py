"""From the names and keys that users give to rows, and from rows to what users see."""

import json
import os
import re
import time
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from pathlib import Path

from pyindex.errors import NotFoundError
from pyindex.readers.samples import clean_text
from pyindex.results import Edit, StoredSample
from pyindex.store import corpora, history, identities, samples
from pyindex.store.history import EditRow
from pyindex.store.samples import SampleRow
from pyindex.store.transaction import Transaction


def identity_id(txn: Transaction, name: str) -> int:
    name = clean_text(name, "identity")
    ids = identities.ids_of(txn, [name])
    if not ids:
        raise NotFoundError(f"identity {name!r}: {txn.name} has no such identity.")
    return ids[name]


def rows_of_identities(txn: Transaction, names: Iterable[str]) -> list[SampleRow]:
    return samples.find(txn, "identity_id", {identity_id(txn, name) for name in names})


def rows_of_keys(txn: Transaction, keys: Iterable[str]) -> list[SampleRow]:
    wanted = {clean_text(key, "key") for key in keys}
    rows = samples.find(txn, "key", wanted)
    if missing := wanted - {row.key for row in rows}:
        raise NotFoundError(f"key {min(missing)!r}: {txn.name} has no such sample.")
    return rows


def stored_samples(txn: Transaction, rows: Sequence[SampleRow]) -> list[StoredSample]:
    names = identities.names_of(txn, {row.identity_id or 0 for row in rows})
    places: dict[int | None, str] = {row.id: row.location for row in corpora.everything(txn)}
    return [
        StoredSample(
            row.key,
            names.get(row.identity_id or 0),
            row.group,
            json.loads(row.metadata) if row.metadata else {},
            places.get(row.corpus_id),
            source=_source(row, places.get(row.corpus_id)),
            box=tuple(json.loads(row.box)) if row.box else None,
            time=None if row.time is None else row.time / 1000,
            taken=datetime.fromisoformat(row.taken) if row.taken else None,
            added=None if row.added is None else _as_datetime(row.added),
            id=row.id,
            missing=bool(row.is_missing),
        )
        for row in rows
    ]


def _source(row: SampleRow, corpus: str | None) -> str | None:
    """A sample from before format 0003 has only the path that its corpus listed."""
    if row.source or not (corpus and row.listing):
        return row.source and full_path(row.source, corpus)
    folder = Path(corpus).parent if corpus.lower().endswith((".csv", ".tsv")) else Path(corpus)
    return str(folder / re.sub(r"#[-\d.,]+$", "", json.loads(row.listing)[0]))


def as_edits(txn: Transaction, rows: Sequence[EditRow]) -> list[Edit]:
    keys = history.keys_of(txn, [row.id for row in rows])
    return [
        Edit(
            id=row.id,
            time=_as_datetime(row.time),
            action=row.action,
            identity=row.identity,
            previous=row.previous,
            keys=keys[row.id],
            undone=None if row.undone is None else _as_datetime(row.undone),
            removed=row.removed or 0,
        )
        for row in rows
    ]


def full_path(source: str, corpus: str | None) -> str:
    return os.path.normpath(os.path.join(corpus or "", json.loads(source)))  # noqa: PTH118


def region_suffix(box: str | None, milliseconds: int | None) -> str:
    """The end of the key of a face that a scan found."""
    moment = "" if milliseconds is None else f"{milliseconds / 1000:g}s,"
    return f"#{moment}{','.join(map(str, json.loads(box)))}" if box else ""


def now() -> int:
    return time.time_ns() // 1_000_000


def _as_datetime(milliseconds: int) -> datetime:
    return datetime.fromtimestamp(milliseconds / 1000, UTC)
