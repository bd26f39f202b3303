"""These functions read and write samples, their prepared inputs and their search terms.

A term is a hash of one (name, value) pair of a sample's metadata. Filters look samples up by it.
"""

import json
import unicodedata
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import sqlalchemy as sa

from pyindex.store import identities
from pyindex.store.codec import digest, row_digest, verified
from pyindex.store.schema import corpora, files, inputs, samples, terms
from pyindex.store.transaction import Operation, Transaction, Transactions

InputSource: TypeAlias = Callable[[Collection[int]], dict[int, bytes]]
"""A function from sample ids to their encoded inputs. It omits samples that were removed."""

_nfc = partial(unicodedata.normalize, "NFC")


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
    """Return the samples whose `column` has one of these values, oldest first."""
    return sorted(map(SampleRow._make, txn.select_in(ROWS, samples.c[column], values)))


def read_from_files(txn: Transaction, content_hashes: Collection[int]) -> list[SampleRow]:
    """Return the samples that were read from files with these hashes, oldest first."""
    rows = txn.select_in(ROWS.join(files), files.c.content_hash, content_hashes)
    return sorted(map(SampleRow._make, rows))


def mark_as_files(txn: Transaction, rows: Sequence[SampleRow]) -> None:
    txn.insert(files, [(row.id, row.content_hash) for row in rows])


def everything(txn: Transaction) -> Iterator[SampleRow]:
    for rows in txn.stream(ROWS, 10_000):
        yield from map(SampleRow._make, rows)


def labelling(txn: Transaction) -> Iterator[Sequence[tuple[int, int, int, str | None]]]:
    """Yield batches of (id, identity id, content hash, group)."""
    columns = samples.c["id", "identity_id", "content_hash", "group"]
    return txn.stream(sa.select(*columns), 50_000)


def existing(txn: Transaction, ids: Collection[int]) -> Collection[int]:
    """Return those of the ids that have not been removed. `ids` must not be empty."""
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
    """Replace rows by their new versions, which keep their ids."""
    if not changes:
        return
    by_id = samples.update().where(samples.c.id == sa.bindparam("old"))
    rekeyed = [old for old, new in changes if old.key != new.key]
    if rekeyed:  # Keys may change places, so each first gets a blank one that no user can choose.
        txn.connection.execute(by_id, [{"old": r.id, "key": _blank_key(r.id)} for r in rekeyed])
    values = [{"old": new.id, **new._asdict(), "checksum": row_digest(*new)} for _, new in changes]
    txn.connection.execute(by_id, values)
    txn.delete_in(terms.c.sample_id, [new.id for _, new in changes])
    insert_terms(txn, [new for _, new in changes])
    moved = [old for old, new in changes if old.identity_id != new.identity_id]
    txn.state.changes_since_fit += len(moved)
    txn.log(Operation.SAMPLE, [row.id for row in moved + rekeyed])
    txn.log(Operation.OTHER)


def _blank_key(id_: int) -> str:
    return f"{id_:b}".replace("0", " ").replace("1", "\t")


def delete(txn: Transaction, rows: Sequence[SampleRow]) -> None:
    txn.delete_in(samples.c.id, [row.id for row in rows])
    txn.state.sample_count -= len(rows)
    txn.state.changes_since_fit += len(rows)
    txn.log(Operation.REMOVAL, [row.id for row in rows])


def tidy_after(txn: Transaction, gone: Sequence[SampleRow]) -> None:
    """Delete the identities and corpora that have no samples left now that these are gone."""
    if identities.drop_empty(txn, {row.identity_id for row in gone}):
        # The model holds traces of a removed identity, and keeps the halves of a merged one apart.
        txn.require_refit()
        if txn.removed_something:
            txn.require_erasure()
    if any(row.corpus_id for row in gone):
        txn.execute(corpora.delete().where(~sa.exists().where(samples.c.corpus_id == corpora.c.id)))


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
