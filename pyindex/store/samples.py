"""These functions read and write samples, their prepared inputs and their search terms.

A term is a hash of one (name, value) pair of a sample's metadata. Filters look samples up by it.
"""

import json
import unicodedata
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import sqlalchemy as sa

from pyindex.store.codec import digest, row_digest, verified
from pyindex.store.schema import descriptors, inputs, members, samples, terms
from pyindex.store.transaction import Operation, Transaction, Transactions

InputSource: TypeAlias = Callable[[Collection[int]], dict[int, bytes]]
"""A function from sample ids to their encoded inputs. It omits samples that were removed."""
Labelling: TypeAlias = tuple[int, int, int, str | None, str | None, int | None]
"""A sample's id, identity id, content hash, group, capture time and time in a video."""

_FIRST_COLUMNS = 8  # Those that come before the checksum in the table.
_CHECKED_COLUMNS = 13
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
    """With `corpus_id`, `source` and `box`, this repeats the link to its home: the one of its files
    that it is known by. They stay when that file is missing."""
    source: str | None = None
    """Its file's path as JSON, which is relative to its corpus if it has one."""
    box: str | None = None
    taken: str | None = None
    """The camera's own clock, in ISO 8601."""
    time: int | None = None
    """Milliseconds into a video."""
    added: int | None = None
    """Milliseconds since 1970. A sample from before format 0003 has none of these five."""
    is_decided: bool = False
    """Whether a person enrolled, labelled or corrected it, so that only a person may delete it."""
    is_missing: bool = False

    @property
    def checksum(self) -> int:
        has_origin = self[_FIRST_COLUMNS:_CHECKED_COLUMNS] != (None,) * 5
        return row_digest(*self[: _CHECKED_COLUMNS if has_origin else _FIRST_COLUMNS])


ROWS = sa.select(*(samples.c[name] for name in SampleRow._fields))
IS_LABELLED = samples.c.identity_id.is_not(None)


def find(txn: Transaction, column: str, values: Collection[Any]) -> list[SampleRow]:
    """Return the samples whose `column` has one of these values, oldest first."""
    return sorted(map(SampleRow._make, txn.select_in(ROWS, samples.c[column], values)))


def missing_from(txn: Transaction, corpus_id: int) -> list[SampleRow]:
    query = ROWS.where(samples.c.corpus_id == corpus_id, samples.c.is_missing)
    return sorted(map(SampleRow._make, txn.tuples(query)))


def page(
    txn: Transaction,
    identity_id: int | None,
    labelled: bool,
    positions: slice,
    among: Collection[int] | None = None,
) -> list[SampleRow]:
    """Return some of one identity's samples, of the whole gallery or of the rest, in order."""
    query = ROWS.join(members).order_by(members.c.position) if labelled else ROWS.order_by("id")
    if identity_id or not labelled:
        query = query.where(samples.c.identity_id == identity_id)
    query = query.offset(positions.start or None)
    if positions.stop is not None:
        query = query.limit(positions.stop - positions.start)
    rows = txn.tuples(query) if among is None else txn.select_in(query, samples.c.id, among)
    return list(map(SampleRow._make, rows))


def members_after(txn: Transaction, position: int) -> list[int]:
    query = sa.select(members.c.sample_id).where(members.c.position > position)
    return [id_ for (id_,) in txn.tuples(query)]


def unlabelled_count(txn: Transaction) -> int:
    query = sa.select(sa.func.count()).where(samples.c.identity_id.is_(None))
    return int(txn.execute(query).scalar_one())


def values_of(txn: Transaction, column: str) -> Iterator[tuple[int, Any]]:
    """Yield the id and the value of every sample that has one in this column."""
    query = sa.select(samples.c.id, samples.c[column]).where(samples.c[column].is_not(None))
    for rows in txn.stream(query, 50_000):
        yield from rows


def labelling(txn: Transaction) -> Iterator[Sequence[Labelling]]:
    columns = samples.c["id", "identity_id", "content_hash", "group", "taken", "time"]
    return txn.stream(sa.select(*columns).where(IS_LABELLED), 50_000)


def insert(txn: Transaction, rows: Sequence[SampleRow]) -> None:
    first = _FIRST_COLUMNS
    txn.insert(samples, [(*row[:first], row.checksum, *row[first:]) for row in rows])
    insert_terms(txn, rows)
    _join(txn, [(row.id, row.id) for row in rows if row.identity_id])


def put_inputs(txn: Transaction, prepared: Mapping[int, bytes], replaced: Collection[int]) -> None:
    """Store samples' inputs. The `replaced` had one, and lose all that was derived from it."""
    if replaced:
        txn.delete_in(inputs.c.sample_id, replaced)
        _leave(txn, labelled := [row.id for row in find(txn, "id", replaced) if row.identity_id])
        join(txn, labelled)
        txn.log(Operation.EVERYTHING if labelled else Operation.OTHER)
    txn.insert(inputs, [(id_, digest(data, id_), data) for id_, data in prepared.items()])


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
    retagged = [new for old, new in changes if old.metadata != new.metadata]
    txn.delete_in(terms.c.sample_id, [row.id for row in retagged])
    insert_terms(txn, retagged)
    _leave(txn, [new.id for old, new in changes if old.identity_id and not new.identity_id])
    join(txn, [new.id for old, new in changes if new.identity_id and not old.identity_id])
    staying = [(old, new) for old, new in changes if old.identity_id and new.identity_id]
    moved = [old for old, new in staying if old.identity_id != new.identity_id]
    # A group changes what validation holds out, though it changes no answer until the next fit.
    regrouped = [old for old, new in staying if old.group != new.group]
    txn.state.changes_since_fit += len({*moved, *regrouped})
    txn.log(Operation.SAMPLE, [row.id for row in moved + rekeyed if row.identity_id])


def join(txn: Transaction, ids: Sequence[int]) -> None:
    """Put stored samples at the end of the gallery."""
    _join(txn, list(enumerate(ids, txn.state.next_sample_id)))
    txn.state.next_sample_id += len(ids)


def _join(txn: Transaction, rows: Sequence[tuple[int, int]]) -> None:
    txn.insert(members, rows)
    _count(txn, len(rows))
    txn.log(Operation.SAMPLE, [id_ for _, id_ in rows])


def _leave(txn: Transaction, ids: Sequence[int]) -> None:
    txn.delete_in(members.c.sample_id, ids)
    txn.delete_in(descriptors.c.sample_id, ids)
    _count(txn, -len(ids))
    txn.log(Operation.SAMPLE, ids)


def _count(txn: Transaction, added: int) -> None:
    txn.state.sample_count += added
    txn.state.changes_since_fit += abs(added)


def _blank_key(id_: int) -> str:
    return f"{id_:b}".replace("0", " ").replace("1", "\t")


def delete(txn: Transaction, rows: Sequence[SampleRow]) -> None:
    txn.delete_in(samples.c.id, [row.id for row in rows])
    _count(txn, -sum(row.identity_id is not None for row in rows))
    txn.log(Operation.REMOVAL, [row.id for row in rows])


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
