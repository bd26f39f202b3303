"""These functions read and write samples, their prepared inputs and their search terms.

A term is a hash of one (name, value) pair of a sample's metadata. Filters look samples up by it.
"""

import json
import unicodedata
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import sqlalchemy as sa

from pyindex.store import history, identities
from pyindex.store.codec import digest, row_digest, verified
from pyindex.store.schema import (
    corpora,
    edited_samples,
    files,
    inputs,
    rejections,
    samples,
    scanned_files,
    terms,
)
from pyindex.store.transaction import Operation, Transaction, Transactions

InputSource: TypeAlias = Callable[[Collection[int]], dict[int, bytes]]
"""A function from sample ids to their encoded inputs. It omits samples that were removed."""

_FIRST_COLUMNS = 8  # Those that come before the checksum in the table.
_nfc = partial(unicodedata.normalize, "NFC")


class SampleRow(NamedTuple):
    id: int
    key: str
    identity_id: int | None
    """None while it is unlabelled. It then has no descriptor, and is no part of the gallery."""
    group: str | None
    metadata: str | None
    content_hash: int
    corpus_id: int | None
    listing: str | None
    """How its corpus last listed it, so that a sync can tell the corpus's changes from ours."""
    source: str | None = None
    """Its file's path as JSON, which is relative to its corpus if it has one."""
    box: str | None = None
    taken: str | None = None
    """The camera's own clock, in ISO 8601."""
    time: int | None = None
    """Milliseconds into a video."""
    added: int | None = None
    """Milliseconds since 1970. A sample from before format 0003 has none of these five."""

    @property
    def checksum(self) -> int:
        return row_digest(
            *(self if self[_FIRST_COLUMNS:] != (None,) * 5 else self[:_FIRST_COLUMNS])
        )


ROWS = sa.select(*(samples.c[name] for name in SampleRow._fields))
IS_LABELLED = samples.c.identity_id.is_not(None)


def find(txn: Transaction, column: str, values: Collection[Any]) -> list[SampleRow]:
    """Return the samples whose `column` has one of these values, oldest first."""
    return sorted(map(SampleRow._make, txn.select_in(ROWS, samples.c[column], values)))


def read_from_files(txn: Transaction, content_hashes: Collection[int]) -> list[SampleRow]:
    """Return the samples that were read from files with these hashes, oldest first."""
    rows = txn.select_in(ROWS.join(files), files.c.content_hash, content_hashes)
    return sorted(map(SampleRow._make, rows))


def mark_as_files(txn: Transaction, rows: Sequence[SampleRow]) -> None:
    txn.insert(files, [(row.id, row.content_hash) for row in rows])


def page(
    txn: Transaction,
    identity_id: int | None,
    labelled: bool,
    positions: slice,
    among: Collection[int] | None = None,
) -> list[SampleRow]:
    """Return some of one identity's samples, of all labelled ones or of the rest, oldest first."""
    whose = (
        IS_LABELLED if labelled and identity_id is None else samples.c.identity_id == identity_id
    )
    query = ROWS.where(whose).order_by(samples.c.id).offset(positions.start or None)
    if positions.stop is not None:
        query = query.limit(positions.stop - positions.start)
    rows = txn.tuples(query) if among is None else txn.select_in(query, samples.c.id, among)
    return list(map(SampleRow._make, rows))


def labelled_after(txn: Transaction, id_: int) -> list[int]:
    query = sa.select(samples.c.id).where(samples.c.id > id_, IS_LABELLED)
    return [found for (found,) in txn.tuples(query)]


def unlabelled_count(txn: Transaction) -> int:
    query = sa.select(sa.func.count()).where(samples.c.identity_id.is_(None))
    return int(txn.execute(query).scalar_one())


def values_of(txn: Transaction, column: str) -> Iterator[tuple[int, Any]]:
    """Yield the id and the value of every sample that has one in this column."""
    query = sa.select(samples.c.id, samples.c[column]).where(samples.c[column].is_not(None))
    for rows in txn.stream(query, 50_000):
        yield from rows


def labelling(txn: Transaction) -> Iterator[Sequence[tuple[int, int, int, str | None]]]:
    """Yield batches of (id, identity id, content hash, group)."""
    columns = samples.c["id", "identity_id", "content_hash", "group"]
    return txn.stream(sa.select(*columns).where(IS_LABELLED), 50_000)


def existing(txn: Transaction, ids: Collection[int]) -> Collection[int]:
    """Return those of the ids that have not been removed. `ids` must not be empty."""
    query = sa.select(samples.c.id).where(samples.c.id.between(min(ids), max(ids)))
    count = txn.execute(query.with_only_columns(sa.func.count())).scalar_one()
    return ids if count > max(ids) - min(ids) else {id_ for (id_,) in txn.tuples(query)} & {*ids}


def insert(txn: Transaction, rows: Sequence[SampleRow], prepared: Sequence[bytes]) -> None:
    first = _FIRST_COLUMNS
    txn.insert(samples, [(*row[:first], row.checksum, *row[first:]) for row in rows])
    pairs = zip(rows, prepared, strict=True)
    txn.insert(inputs, [(row.id, digest(data, row.id), data) for row, data in pairs])
    insert_terms(txn, rows)
    labelled = [row.id for row in rows if row.identity_id is not None]
    _count(txn, len(labelled))
    txn.log(Operation.SAMPLE, labelled)


def _count(txn: Transaction, added: int) -> None:
    txn.state.sample_count += added
    txn.state.changes_since_fit += abs(added)


def renumber(
    txn: Transaction, changes: Sequence[tuple[SampleRow, int | None]], prepared: Sequence[bytes]
) -> list[SampleRow]:
    """Move samples into the gallery or out of it, by giving each this identity and a new id.

    Readers and refits rely on the gallery's ids rising in the order of the commits.
    """
    first, olds = txn.state.next_sample_id, [old for old, _ in changes]
    txn.state.next_sample_id += len(changes)
    rows = [old._replace(id=id_, identity_id=to) for id_, (old, to) in enumerate(changes, first)]
    new_ids = {old.id: row.id for old, row in zip(olds, rows, strict=True)}
    children = {
        table: txn.select_in(sa.select(table), table.c.sample_id, new_ids)
        for table in (files, rejections, edited_samples)
    }
    txn.delete_in(samples.c.id, new_ids)
    insert(txn, rows, prepared)
    for table, found in children.items():
        at = table.c.keys().index("sample_id")
        txn.insert(table, [(*row[:at], new_ids[row[at]], *row[at + 1 :]) for row in found])
    left = [old.id for old in olds if old.identity_id is not None]
    _count(txn, -len(left))
    txn.log(Operation.SAMPLE, left)
    return rows


def update(txn: Transaction, changes: Sequence[tuple[SampleRow, SampleRow]]) -> None:
    """Replace rows by their new versions, which keep their ids."""
    if not changes:
        return
    by_id = samples.update().where(samples.c.id == sa.bindparam("old"))
    rekeyed = [old for old, new in changes if old.key != new.key]
    if rekeyed:  # Keys may change places, so each first gets a blank one that no user can choose.
        txn.connection.execute(by_id, [{"old": r.id, "key": _blank_key(r.id)} for r in rekeyed])
    values = [{"old": new.id, **new._asdict(), "checksum": new.checksum} for _, new in changes]
    txn.connection.execute(by_id, values)
    txn.delete_in(terms.c.sample_id, [new.id for _, new in changes])
    insert_terms(txn, [new for _, new in changes])
    moved = [old for old, new in changes if old.identity_id != new.identity_id]
    txn.state.changes_since_fit += len(moved)
    txn.log(Operation.SAMPLE, [row.id for row in moved + rekeyed if row.identity_id])
    txn.log(Operation.OTHER)


def _blank_key(id_: int) -> str:
    return f"{id_:b}".replace("0", " ").replace("1", "\t")


def delete(txn: Transaction, rows: Sequence[SampleRow]) -> None:
    txn.delete_in(samples.c.id, [row.id for row in rows])
    _count(txn, -sum(row.identity_id is not None for row in rows))
    txn.log(Operation.REMOVAL, [row.id for row in rows])


def tidy_after(txn: Transaction, gone: Sequence[SampleRow]) -> None:
    """Delete the identities and corpora that have no samples left now that these are gone."""
    owners = {row.identity_id for row in gone if row.identity_id is not None}
    names = identities.names_of(txn, owners) if txn.removed_something else {}
    if identities.drop_empty(txn, owners):
        # The model holds traces of a removed identity, and keeps the halves of a merged one apart.
        txn.require_refit()
        if txn.removed_something:
            history.erase(txn, {*names.values()} - {*identities.names_of(txn, owners).values()})
            txn.require_erasure()
    if txn.removed_something:
        history.drop_empty(txn)
    if any(row.corpus_id for row in gone):
        uses = (sa.exists().where(t.c.corpus_id == corpora.c.id) for t in (samples, scanned_files))
        txn.execute(corpora.delete().where(~sa.or_(*uses)))


def prepared_inputs(txn: Transaction, ids: Collection[int]) -> dict[int, bytes]:
    rows = txn.select_in(sa.select(inputs), inputs.c.sample_id, ids)
    what = f"{txn.name}: a sample's stored input"
    return {id_: verified(data, checksum, id_, what) for id_, checksum, data in rows}


def input_source(store: Transactions) -> InputSource:
    def read(ids: Collection[int]) -> dict[int, bytes]:
        with store.reading() as txn:
            return prepared_inputs(txn, ids)

    return read


def unchecked_inputs(txn: Transaction, ids: Collection[int]) -> set[bytes]:
    """Return the inputs unverified, since a damaged sample must still be removable."""
    return {data for (data,) in txn.select_in(sa.select(inputs.c.data), inputs.c.sample_id, ids)}


def matching(txn: Transaction, where: Mapping[str, Any]) -> set[int]:
    """Return the ids of the samples that have, for each name, one of the values given."""
    query = sa.select(terms.c.sample_id)
    # Format 0001 hashed text as it was typed, and a read-only database may still be in it.
    wanted = [_terms(*pair) | _terms(*pair, normalise=str) for pair in where.items()]
    each = [txn.select_in(query, terms.c.term, any_of) for any_of in wanted]
    return set.intersection(*({id_ for (id_,) in rows} for rows in each))


def has_metadata_name(txn: Transaction, name: str) -> bool:
    """Whether any sample seems to have metadata of this name. It scans them all if none does."""
    spellings = {json.dumps(unicodedata.normalize(form, name)) + ":" for form in ("NFC", "NFD")}
    has_it = sa.or_(*(samples.c.metadata.contains(text, autoescape=True) for text in spellings))
    return txn.execute(sa.select(samples.c.id).where(has_it).limit(1)).first() is not None


def insert_terms(txn: Transaction, rows: Sequence[SampleRow]) -> None:
    txn.insert(terms, [(term, row.id) for row in rows if row.metadata for term in terms_of(row)])


def terms_of(row: SampleRow, normalise: Callable[[str], str] = _nfc) -> set[int]:
    pairs = json.loads(row.metadata or "{}").items()
    return {term for name, value in pairs for term in _terms(name, value, normalise)}


def _terms(name: str, value: Any, normalise: Callable[[str], str] = _nfc) -> set[int]:
    """Hash the values as text, since 2020 is text in a manifest and a number in a program."""
    values = value if isinstance(value, list) else [value]
    whole = (int(v) if isinstance(v, float) and v.is_integer() else v for v in values)
    texts = (v if isinstance(v, str) else json.dumps(v, sort_keys=True) for v in whole)
    return {row_digest(normalise(name), normalise(text)) for text in texts}
