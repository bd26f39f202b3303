"""The history: for each action of a person, the facts that it changed, before and after.

Steps refer to identities by id. An edit also has a step for the name of each identity that it
refers to, so the history can bring back one that has gone, and can find all mention of it.
"""

import json
from collections import defaultdict
from collections.abc import Collection, Sequence
from enum import StrEnum
from typing import Any, NamedTuple

import sqlalchemy as sa

from pyindex.store.schema import edits, identities, samples, steps
from pyindex.store.transaction import Transaction


class Fact(StrEnum):
    LABEL = "label"
    """The id of a sample's identity."""
    GROUP = "group"
    METADATA = "metadata"
    DECIDED = "decided"
    REJECTION = "rejection"
    """Whether a sample is known not to be of an identity."""
    NAME = "name"
    """An identity's name, which is None while it has no sample."""
    ALIAS = "alias"
    """Whether an alias, as JSON of its corpus's id and its name, stands for an identity."""


SAMPLE_FIELDS = {
    Fact.LABEL: "identity_id",
    Fact.GROUP: "group",
    Fact.METADATA: "metadata",
    Fact.DECIDED: "is_decided",
}
"""The field of `SampleRow` that holds each fact about a sample."""


class EditRow(NamedTuple):
    action: str
    identity: str | None = None
    previous: str | None = None
    """The name that a rename or a merge retired, or the first of two that were distinguished."""
    removed: int | None = None
    """How many samples a removal took."""
    id: int = 0
    """Its commit's revision, which is never used again."""
    time: int = 0
    """Milliseconds since 1970, as is `undone`."""
    undone: int | None = None


class Step(NamedTuple):
    fact: str
    before: Any
    after: Any
    sample_id: int | None = None
    identity_id: int | None = None
    alias: str | None = None


_EDITS = sa.select(*edits.c[EditRow._fields])
_IS_LIVE = edits.c.undone.is_(None)
# A sample's rejections also change when an identity goes, and that is not an edit of the sample.
_IS_SUBJECT = steps.c.fact.in_([Fact.LABEL.value, Fact.GROUP.value, Fact.METADATA.value]) | (
    (steps.c.fact == Fact.REJECTION.value) & (edits.c.action == "reject")
)
_IS_FORMER_NAME = (steps.c.fact == Fact.NAME.value) & ~sa.exists().where(
    identities.c.id == steps.c.identity_id
)


def insert(txn: Transaction, edit: EditRow, changed: Sequence[Step]) -> None:
    txn.execute(edits.insert(), edit._asdict())
    rows = [
        (edit.id, number, str(fact), *subject, json.dumps(before), json.dumps(after))
        for number, (fact, before, after, *subject) in enumerate(changed)
    ]
    txn.insert(steps, rows)


def newest(txn: Transaction, offset: int, limit: int | None) -> list[EditRow]:
    query = _EDITS.order_by(edits.c.id.desc()).offset(offset or None).limit(limit)
    return list(map(EditRow._make, txn.tuples(query)))


def get(txn: Transaction, id_: int | None) -> EditRow | None:
    """Return one edit, or else the last that can be undone."""
    wanted = _IS_LIVE & edits.c.removed.is_(None) if id_ is None else edits.c.id == id_
    query = _EDITS.where(wanted).order_by(edits.c.id.desc()).limit(1)
    return next(map(EditRow._make, txn.tuples(query)), None)


def steps_of(txn: Transaction, edit_ids: Collection[int]) -> dict[int, list[Step]]:
    query = sa.select(steps.c.edit_id, *steps.c[Step._fields]).order_by(steps.c.number)
    found: dict[int, list[Step]] = {id_: [] for id_ in edit_ids}
    for id_, fact, before, after, *subject in txn.select_in(query, steps.c.edit_id, edit_ids):
        found[id_].append(Step(fact, json.loads(before), json.loads(after), *subject))
    return found


def keys_of(txn: Transaction, edit_ids: Collection[int]) -> defaultdict[int, list[str]]:
    """Return the keys of the samples that each edit was about, oldest first."""
    query = sa.select(steps.c.edit_id, samples.c.id, samples.c.key).distinct().where(_IS_SUBJECT)
    query = query.select_from(steps.join(edits).join(samples))
    found = defaultdict(list)
    for edit_id, _, key in sorted(txn.select_in(query, steps.c.edit_id, edit_ids)):
        found[edit_id].append(key)
    return found


def first_overtaking(txn: Transaction, edit_id: int) -> EditRow | None:
    """Return the first later edit in force that changed the same samples, or their names."""
    own = sa.select(steps).join(edits).where(edits.c.id == edit_id)
    is_changed = _IS_SUBJECT | (steps.c.fact == Fact.DECIDED.value)
    subjects = own.with_only_columns(steps.c.sample_id).where(is_changed).correlate(None)
    named = own.with_only_columns(steps.c.identity_id).correlate(None)
    relabels = steps.c.fact.in_(map(str, SAMPLE_FIELDS)) & steps.c.sample_id.in_(subjects)
    renames = sa.and_(
        edits.c.previous.is_not(None),
        steps.c.fact == Fact.NAME.value,
        steps.c.before != steps.c.after,
        steps.c.identity_id.in_(named),
    )
    query = _EDITS.join(steps).where(edits.c.id > edit_id, _IS_LIVE, relabels | renames)
    return next(map(EditRow._make, txn.tuples(query.order_by(edits.c.id).limit(1))), None)


def mark_undone(txn: Transaction, edit: EditRow) -> None:
    txn.execute(edits.update().where(edits.c.id == edit.id), {"undone": edit.undone})


def former_ids(txn: Transaction) -> dict[str, int]:
    """By their last names, return the ids of the identities that have gone, other than by a merge.

    A name that is given again gets its id back, so that earlier edits still apply to it.
    """
    names = {}
    for edit, step in _former_names(txn):
        is_merged = edit.action == "merge" and not edit.undone and step.after is None
        first, second = (step.before, step.after) if edit.undone else (step.after, step.before)
        names[step.identity_id or 0] = None if is_merged else first or second
    return {name: id_ for id_, name in names.items() if name}


def _former_names(txn: Transaction) -> list[tuple[EditRow, Step]]:
    """Return the steps that name an identity that has gone, oldest first."""
    query = _EDITS.add_columns(*steps.c["before", "after", "identity_id"]).join(steps)
    rows = txn.tuples(query.where(steps.c.identity_id > 0, _IS_FORMER_NAME))
    found = [
        (EditRow(*edit), Step(Fact.NAME, json.loads(before), json.loads(after), None, id_))
        for *edit, before, after, id_ in rows
    ]
    return sorted(found, key=lambda pair: pair[0].id)


def erase(txn: Transaction, removed: set[int]) -> set[int]:
    """After a removal, delete all mention of the removed identities, under any name they had.

    Those that were merged into them go too, and so does any former identity whose samples are all
    gone. The result has the ids of all of these.
    """
    former = _former_names(txn)
    mentions = steps_of(txn, {edit.id for edit, _ in former})
    labels = (s for each in mentions.values() for s in each if s.fact == Fact.LABEL)
    in_use = {id_ for step in labels for id_ in (step.before, step.after)}
    erased = removed | {step.identity_id or 0 for _, step in former} - in_use
    for edit, step in reversed(former):
        is_successor = step.after is not None and step.identity_id in erased
        if edit.action == "merge" and not edit.undone and is_successor:
            erased |= {s.identity_id or 0 for s in mentions[edit.id] if s.fact == Fact.NAME}
    for edit, step in (pair for pair in former if pair[1].identity_id in erased):
        if {edit.identity, edit.previous} & {step.before, step.after} - {None}:
            txn.delete_in(edits.c.id, [edit.id])
        else:
            theirs = (s for s in mentions[edit.id] if s.fact == Fact.LABEL)
            ids = [s.sample_id for s in theirs if step.identity_id in (s.before, s.after)]
            txn.delete_in(steps.c.sample_id, ids, steps.c.edit_id == edit.id)
    txn.delete_in(steps.c.identity_id, erased)
    has_samples = sa.exists().where(steps.c.edit_id == edits.c.id, _IS_SUBJECT)
    is_about_samples = edits.c.action.not_in(["rename", "distinguish", "remove"])
    txn.execute(edits.delete().where(is_about_samples, ~has_samples))
    return erased
