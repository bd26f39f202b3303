"""The database's side of a write: reading what its plan needs, and carrying the plan out."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from pyindex.configuration import Configuration
from pyindex.errors import BusyError, ConflictError
from pyindex.ingest.origins import now
from pyindex.ingest.plan import Existing, Plan
from pyindex.ingest.reading import PreparedSample
from pyindex.ingest.tracking import TrackedCorpus
from pyindex.models import calibrating
from pyindex.readers.reader import ErrorContext, Layout
from pyindex.store import corpora, identities, samples
from pyindex.store.samples import SampleRow
from pyindex.store.transaction import Transaction

_log = logging.getLogger("pyindex")


def read_existing(
    txn: Transaction,
    incoming: Sequence[PreparedSample],
    corpus: TrackedCorpus | None,
    vanished: Sequence[SampleRow] = (),
) -> Existing:
    first_id, listed = txn.state.next_sample_id, corpus.listed if corpus else {}
    identity_ids = identities.ids_of(txn, {sample.labels.identity for sample in incoming})
    keys = {sample.wanted_key(id_) for id_, sample in enumerate(incoming, first_id)}
    contents = {sample.content_hash for sample in incoming if sample.file_name and sample.input}
    return Existing(
        first_id,
        txn.state.next_identity_id,
        identity_ids | (corpora.aliases_of(txn, corpus.row.id) if corpus else {}),
        {row.key: row for row in samples.find(txn, "key", keys)},
        [row for row in samples.read_from_files(txn, contents) if row.identity_id is not None],
        corpus.row.id if corpus else None,
        listed,
        vanished,
        now(),
    )


def report_twins(
    txn: Transaction, plan: Plan, incoming: Sequence[PreparedSample], refuse: bool
) -> None:
    """Refuse a file that another identity has, unless the caller gave it a key; or else warn."""
    labels = {row.identity_id or 0 for pair in plan.twins.values() for row in pair}
    names = identities.names_of(txn, labels) | plan.new_identities
    for position, (first, second) in plan.twins.items():
        cause = (
            f"the same file is enrolled as {names[first.identity_id or 0]!r}, under {first.key!r}"
        )
        if refuse and incoming[position].key is None:
            raise ConflictError(
                f"{incoming[position].file_name}: {cause}. Use `update` to correct that sample. To"
                " enrol both, give this one a crop or a key."
            )
        if not refuse:
            _log.warning(
                "%s is enrolled as %r, and %s.", second.key, names[second.identity_id or 0], cause
            )


def apply_plan(
    txn: Transaction,
    plan: Plan,
    incoming: Sequence[PreparedSample],
    corpus: TrackedCorpus | None,
    layout: Layout | None,
) -> None:
    """Write the samples and their identities. Descriptors are the caller's to write."""
    prepared = [incoming[position].input for position in plan.inserts]
    if None in prepared:
        raise BusyError(f"{txn.name}: another writer changed this corpus's samples. Try again.")
    record_layout(txn, layout)
    calibrating.forget_strangers_among(txn, plan.deletes)
    if corpus and (corpus.listed or plan.inserts):
        corpora.save(txn, corpus.row)
    if not corpus:
        corpora.drop_aliases(txn, plan.new_identities.values())
    txn.state.next_sample_id += len(incoming) if plan.inserts else 0
    identities.insert(txn, plan.new_identities)
    samples.delete(txn, plan.deletes)
    samples.update(txn, plan.updates)
    samples.insert(txn, list(plan.inserts.values()), list(filter(None, prepared)))
    samples.mark_as_files(txn, [row for i, row in plan.inserts.items() if incoming[i].file_name])
    samples.tidy_after(txn, [*plan.deletes, *(old for old, _ in plan.updates)])
    used = {row.identity_id for row in plan.inserts.values()}
    identities.drop_empty(txn, plan.new_identities.keys() - used)


def record_layout(txn: Transaction, layout: Layout | None) -> None:
    config = Configuration.from_json(txn.state.options)
    if layout:
        with ErrorContext(None, "the source"):
            joined = (config.layout or layout).joined(layout)
        txn.state.options = replace(config, layout=joined).to_json()
