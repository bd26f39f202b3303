"""The audit checks every stored row against its checksum and against the other tables."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace

import sqlalchemy as sa

from pyindex.store import samples as sample_rows
from pyindex.store.backends import engines
from pyindex.store.codec import is_intact, row_digest
from pyindex.store.samples import SampleRow
from pyindex.store.schema import (
    changes,
    descriptors,
    identities,
    inputs,
    members,
    models,
    samples,
    strangers,
    terms,
)
from pyindex.store.transaction import Operation, State, Transaction

# The samples that have an identity and are no members of the gallery, or the reverse.
_MISFILED = (
    sa.select(samples.c.id, samples.c.identity_id)
    .outerjoin(members)
    .where(samples.c.identity_id.is_(None) != members.c.position.is_(None))
)


@dataclass
class Audit:
    """The damage that an audit found. The sets hold sample ids."""

    lost: list[str] = field(default_factory=list)
    """Damage to what only the user or a backup can supply."""
    bad_inputs: set[int] = field(default_factory=set)
    bad_descriptors: set[int] = field(default_factory=set)
    bad_terms: set[int] = field(default_factory=set)
    bad_counts: bool = False
    bad_options: bool = False


def audit(txn: Transaction) -> Audit:
    found = Audit(bad_options=not txn.options_are_whole)
    if found.bad_options:
        found.lost.append(
            f"the options are damaged, and now read {txn.unchecked_state.options}. Restore a"
            " backup, or `configure` both the false-accept rate and automatic refits."
        )
    if txn.connection.dialect.name == "sqlite":
        driver = txn.connection.connection.driver_connection
        assert driver
        found.lost += [f"the file: {problem}" for problem in engines.integrity_problems(driver, 5)]
    names = {}
    for id_, name, checksum in txn.execute(sa.select(identities)):
        names[id_] = name
        if row_digest(id_, name) != checksum:
            found.lost.append(f"identity {name!r}: its name is damaged. Rename it.")
    if not all(is_intact(data, sum_, id_) for id_, sum_, data in txn.execute(sa.select(strangers))):
        found.lost.append("the strangers given to calibrate are damaged. Calibrate again.")

    used = set[int | None]()
    for rows in txn.stream(sample_rows.ROWS.add_columns(samples.c.checksum), 1000):
        checksums = {SampleRow._make(row[:-1]): row[-1] for row in rows}
        _audit_samples(txn, checksums, names, found)
        used.update(row.identity_id for row in checksums)
    found.bad_counts = (
        not txn.counters_are_whole
        or txn.unchecked_state != _recounted(txn)
        or not used.issuperset(names)
        or bool(txn.tuples(_MISFILED.limit(1)))
    )
    return found


def _audit_samples(
    txn: Transaction, rows: dict[SampleRow, int], names: Collection[int], found: Audit
) -> None:
    ids = [row.id for row in rows]
    stored = txn.select_in(sa.select(inputs), inputs.c.sample_id, ids)
    good_inputs = {id_ for id_, checksum, data in stored if is_intact(data, checksum, id_)}
    query = sa.select(descriptors).where(descriptors.c.model_id == txn.unchecked_state.model_id)
    stored = txn.select_in(query, descriptors.c.sample_id, ids)
    found.bad_descriptors |= {row.id for row in rows if row.identity_id is not None} - {
        id_
        for id_, _, vector_checksum, reduced_checksum, vector, reduced in stored
        if is_intact(vector, vector_checksum, id_) and is_intact(reduced, reduced_checksum, id_)
    }
    tagged: dict[int, set[int]] = {id_: set() for id_ in ids}
    for term, id_ in txn.select_in(sa.select(terms), terms.c.sample_id, ids):
        tagged[id_].add(term)

    for row, checksum in rows.items():
        if row.id not in good_inputs:
            found.bad_inputs.add(row.id)
            found.lost.append(
                f"sample {row.key!r}: its input is damaged. Remove it and add it again."
            )
        if row.checksum != checksum or (row.identity_id and row.identity_id not in names):
            found.lost.append(
                f"sample {row.key!r}: its labels are damaged. Remove it and add it again."
            )
        # Format 0001 did not normalise the text, and a read-only database may still be in it.
        elif tagged[row.id] not in (sample_rows.terms_of(row), sample_rows.terms_of(row, str)):
            found.bad_terms.add(row.id)


def clear_derived(txn: Transaction, found: Audit) -> None:
    """Rebuild the damaged search terms, and delete bad descriptors so they are recomputed."""
    txn.delete_in(descriptors.c.sample_id, found.bad_descriptors)
    txn.delete_in(terms.c.sample_id, found.bad_terms)
    sample_rows.insert_terms(txn, sample_rows.find(txn, "id", found.bad_terms))
    has_samples = sa.exists().where(samples.c.identity_id == identities.c.id)
    txn.execute(identities.delete().where(~has_samples))
    txn.log(Operation.EVERYTHING)


def mend_counters(txn: Transaction) -> None:
    """Recompute the state row's counters from the tables.

    If the row was damaged, a pending erasure or refit may have been lost, so it is scheduled again.
    """
    misfiled, first = txn.tuples(_MISFILED), _recounted(txn).next_sample_id
    txn.delete_in(members.c.sample_id, [id_ for id_, _ in misfiled])
    txn.insert(members, list(enumerate((id_ for id_, owner in misfiled if owner), first)))
    txn.unchecked_state = state = _recounted(txn)
    if not txn.counters_are_whole:
        txn.counters_are_whole, state.ready, state.lease_model_id = True, True, None
        state.changes_since_fit = min(max(state.changes_since_fit, 0), state.sample_count)
        state.tuned_for = 0
        txn.require_erasure()
        if state.refit_after:
            txn.require_refit(for_removal=True)
    txn.log(Operation.EVERYTHING)


def _recounted(txn: Transaction) -> State:
    """Return the state with the true sample count, and with counters past every id in use."""

    def highest(column: sa.Column[int]) -> int:
        return int(txn.execute(sa.select(sa.func.max(column))).scalar() or 0)

    state = txn.unchecked_state
    return replace(
        state,
        sample_count=txn.execute(sa.select(sa.func.count(samples.c.identity_id))).scalar(),
        revision=max(state.revision, highest(changes.c.revision)),
        next_sample_id=max(
            state.next_sample_id, highest(samples.c.id) + 1, highest(members.c.position) + 1
        ),
        next_identity_id=max(state.next_identity_id, highest(identities.c.id) + 1),
        next_model_id=max(state.next_model_id, highest(models.c.id) + 1),
    )
