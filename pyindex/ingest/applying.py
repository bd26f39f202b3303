"""Carrying a plan out, and recording in the history what it changed."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from pyindex.configuration import Configuration
from pyindex.ingest.lookups import as_edits
from pyindex.ingest.plan import Plan
from pyindex.models import calibrating
from pyindex.readers.reader import ErrorContext
from pyindex.store import corpora, fingerprints, history, identities, links, rejections, samples
from pyindex.store.history import SAMPLE_FIELDS, Fact, Step
from pyindex.store.transaction import Operation, Transaction


def apply_plan(txn: Transaction, plan: Plan, is_in_model: Callable[[int], bool]) -> None:
    """Write everything but the vectors. `is_in_model` tells the identities it was fitted to."""
    txn.log(Operation.OTHER)
    if plan.edit and not plan.edit.id:
        plan.edit = plan.edit._replace(id=txn.state.revision + 1)
    if not plan.is_from_corpus:  # A name that a person gives ends the aliases of that name.
        named = corpora.find_aliases(txn, "name", plan.names.values())
        plan.aliases = dict.fromkeys(named, False) | plan.aliases
    old_names = identities.names_of(txn, _mentioned(plan)) if plan.edit else {}
    changes_before = txn.state.changes_since_fit

    _write_samples(txn, plan)
    rejections.put(txn, plan.rejections)
    corpora.set_aliases(txn, plan.aliases)
    owners_of_deleted = {row.identity_id for row in plan.deleted if row.identity_id}
    left = {old.identity_id for old, _ in plan.updates if old.identity_id}
    emptied = identities.empty_among(txn, owners_of_deleted | left)

    if plan.edit and plan.edit.undone:
        history.mark_undone(txn, plan.edit)
        # Taking a change back brings the gallery nearer to the one that the model was fitted to.
        if (count := txn.state.changes_since_fit - changes_before) <= changes_before:
            txn.state.changes_since_fit = changes_before - count
    else:
        if plan.edit:
            steps = [] if plan.deleted else list(_steps(txn, plan, old_names, emptied))
            history.insert(txn, plan.edit, steps)
        if any(map(is_in_model, emptied)):  # It would keep the halves of a merged identity apart.
            txn.require_refit()
    identities.delete(txn, emptied)
    # The absence of an identity's files does not erase the edits of samples that once had it.
    removed = emptied & owners_of_deleted if plan.edit else set()
    if plan.deleted and (erased := history.erase(txn, removed) | (emptied & owners_of_deleted)):
        txn.require_erasure()
        if any(map(is_in_model, erased)):
            txn.require_refit(for_removal=True)
    if plan.deleted or plan.corpus:
        corpora.drop_unused(txn)
    plan.entry = as_edits(txn, [plan.edit])[0] if plan.edit else None


def _write_samples(txn: Transaction, plan: Plan) -> None:
    if plan.layout:
        config = Configuration.from_json(txn.state.options)
        with ErrorContext(None, "the source"):
            joined = (config.layout or plan.layout).joined(plan.layout)
        txn.state.options = replace(config, layout=joined).to_json()
    if plan.corpus:
        corpora.save(txn, plan.corpus)
    identities.put(txn, plan.names)
    calibrating.forget_strangers(txn, plan.deleted, plan.strangers)
    first_new_id = txn.state.next_sample_id
    txn.state.next_sample_id += len(plan.inserts)
    replaced = [id_ for id_ in plan.inputs if id_ < first_new_id]
    forgotten = [*plan.readmitted, *(row.id for row in plan.drops)]
    samples.delete(txn, plan.deleted)
    samples.update(txn, plan.updates)
    samples.insert(txn, plan.inserts)
    samples.put_inputs(txn, plan.inputs, replaced=replaced)
    fingerprints.delete(txn, [*forgotten, *replaced])
    fingerprints.insert(txn, plan.fingerprints)
    links.replace(txn, plan.links)
    links.mark_unread(txn, plan.absent)
    links.forget(txn, forgotten)
    links.erase_paths(txn, [row.id for row in plan.removals])


def _mentioned(plan: Plan) -> set[int]:
    owners = {row.identity_id for pair in plan.updates for row in pair if row.identity_id}
    others = {id_ for _, id_ in plan.rejections} | {alias.identity_id for alias in plan.aliases}
    return owners | others | plan.names.keys() | plan.named_in_edit


def _steps(
    txn: Transaction, plan: Plan, old_names: Mapping[int, str], emptied: set[int]
) -> Iterator[Step]:
    """Yield what an edit changed, with the rejections and aliases that go with an identity."""
    for old, new in plan.updates:
        for fact, field in SAMPLE_FIELDS.items():
            if getattr(old, field) != getattr(new, field):
                yield Step(fact, getattr(old, field), getattr(new, field), old.id)
    ended = dict.fromkeys(rejections.find(txn, "identity_id", emptied), False)
    for pair, holds in (ended | plan.rejections).items():
        yield Step(Fact.REJECTION, not holds, holds, *pair)
    lost = dict.fromkeys(corpora.find_aliases(txn, "identity_id", emptied), False)
    for (*alias, id_), holds in (lost | plan.aliases).items():
        yield Step(Fact.ALIAS, not holds, holds, None, id_, json.dumps(alias))
    for id_, name in identities.names_of(txn, _mentioned(plan)).items():
        yield Step(Fact.NAME, old_names.get(id_), None if id_ in emptied else name, None, id_)
