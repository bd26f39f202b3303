"""Samples, their prepared inputs, and the corpora that they came from."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from pyindex.store import identities
from pyindex.store.codec import digest, row_digest, verified
from pyindex.store.schema import corpora, inputs, samples, strangers, terms
from pyindex.store.transaction import Operation, Transaction


class SampleRow(NamedTuple):
    id: int
    key: str
    identity_id: int
    group: str | None
    metadata: str | None
    content_hash: int
    corpus_id: int | None
    listing: str | None
    """How its corpus last listed it, so that a sync can tell the corpus's changes from ours."""


ROWS = sa.select(*(samples.c[name] for name in SampleRow._fields))


def find(txn: Transaction, column: str, values: Collection[Any]) -> list[SampleRow]:
    """The samples whose `column` has one of these values, oldest first."""
    return sorted(map(SampleRow._make, txn.select_in(ROWS, samples.c[column], values)))


def everything(txn: Transaction) -> Iterator[SampleRow]:
    for rows in txn.stream(ROWS, 10_000):
        yield from map(SampleRow._make, rows)


def labelling(txn: Transaction) -> Iterator[Sequence[tuple[int, int, int, str | None]]]:
    """Batches of (id, identity id, content hash, group)."""
    columns = samples.c["id", "identity_id", "content_hash", "group"]
    return txn.stream(sa.select(*columns), 50_000)


def existing(txn: Transaction, ids: Collection[int]) -> Collection[int]:
    """Those of the ids that have not been removed."""
    query = sa.select(samples.c.id).where(samples.c.id.between(min(ids), max(ids)))
    count = txn.execute(query.with_only_columns(sa.func.count())).scalar_one()
    return ids if count > max(ids) - min(ids) else {id_ for (id_,) in txn.tuples(query)} & {*ids}


def insert(txn: Transaction, rows: Sequence[SampleRow], prepared: Sequence[bytes]) -> None:
    txn.insert(samples, [(*row, row_digest(*row)) for row in rows])
    pairs = zip(rows, prepared, strict=True)
    txn.insert(inputs, [(row.id, digest(data, row.id), data) for row, data in pairs])
    insert_terms(txn, rows)
    txn.state.sample_count += len(rows)
    txn.state.changes_since_fit += len(rows)
    txn.log(Operation.SAMPLE, [row.id for row in rows])


def update(txn: Transaction, changes: Sequence[tuple[SampleRow, SampleRow]]) -> None:
    """Replace rows by their new versions, which keep their ids and keys."""
    if not changes:
        return
    values = [{"old": new.id, **new._asdict(), "checksum": row_digest(*new)} for _, new in changes]
    txn.connection.execute(samples.update().where(samples.c.id == sa.bindparam("old")), values)
    txn.delete_in(terms.c.sample_id, [new.id for _, new in changes])
    insert_terms(txn, [new for _, new in changes])
    moved = [old for old, new in changes if old.identity_id != new.identity_id]
    txn.state.changes_since_fit += len(moved)
    txn.log(Operation.SAMPLE, [row.id for row in moved])
    txn.log(Operation.OTHER)


def delete(txn: Transaction, rows: Sequence[SampleRow]) -> None:
    txn.delete_in(samples.c.id, [row.id for row in rows])
    txn.state.sample_count -= len(rows)
    txn.log(Operation.REMOVAL, [row.id for row in rows])


def tidy_after(txn: Transaction, gone: Sequence[SampleRow]) -> None:
    """Drop the identities and corpora that these rows were the last of."""
    if identities.drop_empty(txn, {row.identity_id for row in gone}) and txn.removed_something:
        txn.require_erasure()
    if any(row.corpus_id for row in gone):
        txn.execute(corpora.delete().where(~sa.exists().where(samples.c.corpus_id == corpora.c.id)))


def prepared_inputs(txn: Transaction, ids: Collection[int]) -> dict[int, bytes]:
    rows = txn.select_in(sa.select(inputs), inputs.c.sample_id, ids)
    what = f"{txn.name}: a sample's stored input"
    return {id_: verified(data, checksum, id_, what) for id_, checksum, data in rows}


def matching(txn: Transaction, where: Mapping[str, Any]) -> set[int]:
    """The ids of the samples that have, under each name, one of the values given for it."""
    query = sa.select(terms.c.sample_id)
    each = [txn.select_in(query, terms.c.term, _terms(*condition)) for condition in where.items()]
    return set.intersection(*({id_ for (id_,) in rows} for rows in each))


def insert_terms(txn: Transaction, rows: Sequence[SampleRow]) -> None:
    txn.insert(terms, [(term, row.id) for row in rows if row.metadata for term in terms_of(row)])


def terms_of(row: SampleRow) -> set[int]:
    return {term for pair in json.loads(row.metadata or "{}").items() for term in _terms(*pair)}


def _terms(name: str, value: Any) -> set[int]:
    """Values are compared as text, since a manifest's 2020 is text and a program's is a number."""
    values = value if isinstance(value, list) else [value]
    whole = (int(v) if isinstance(v, float) and v.is_integer() else v for v in values)
    return {
        row_digest(name, v if isinstance(v, str) else json.dumps(v, sort_keys=True)) for v in whole
    }


def corpus_ids(txn: Transaction) -> dict[str, int]:
    return {json.loads(location): id_ for id_, location in txn.execute(sa.select(corpora))}


def place_corpus(txn: Transaction, id_: int | None, location: str) -> int:
    """Record where a corpus is, as JSON because a path need not be valid Unicode."""
    if id_ is None:
        id_ = max(corpus_ids(txn).values(), default=0) + 1
        txn.insert(corpora, [(id_, json.dumps(location))])
    else:
        txn.execute(corpora.update().where(corpora.c.id == id_), {"location": json.dumps(location)})
    return id_


def stranger_inputs(txn: Transaction) -> list[bytes]:
    rows = txn.execute(sa.select(strangers).order_by(strangers.c.id))
    return [
        verified(data, sum_, id_, f"{txn.name}: a stranger's input") for id_, sum_, data in rows
    ]


def replace_strangers(txn: Transaction, prepared: Sequence[bytes]) -> None:
    if txn.execute(strangers.delete()).rowcount:
        txn.log(Operation.REMOVAL)
        txn.require_erasure()
    txn.insert(strangers, [(i, digest(data, i), data) for i, data in enumerate(prepared, 1)])
