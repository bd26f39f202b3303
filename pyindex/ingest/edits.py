"""The plans of what a person does: labels, rejections, corrections, merges, removals and undo."""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any

from pyindex.errors import ConflictError, InputError, NotFoundError
from pyindex.ingest.lookups import as_edits, identity_id, now, rows_of_identities, rows_of_keys
from pyindex.ingest.plan import IdentityIds, Plan
from pyindex.ingest.reading import label_digest
from pyindex.models import calibrating
from pyindex.readers.reader import ErrorContext
from pyindex.readers.samples import clean_text, metadata_json
from pyindex.results import Expected
from pyindex.store import corpora, fingerprints, history, identities, links, rejections, samples
from pyindex.store.corpora import AliasRow
from pyindex.store.history import SAMPLE_FIELDS, EditRow, Fact, Step
from pyindex.store.links import Listing
from pyindex.store.samples import SampleRow
from pyindex.store.transaction import Transaction


def check(txn: Transaction, expected: Expected) -> None:
    """Raise `ConflictError` unless the index is as the person saw it."""
    labels = {clean_text(key, "key"): name for key, name in expected.labels.items()}
    ids = {clean_text(key, "key"): id_ for key, id_ in expected.ids.items()}
    rows = {row.key: row for row in samples.find(txn, "key", labels | ids)}
    for key in labels | ids:
        if key not in rows or ids.get(key, rows[key].id) != rows[key].id:
            raise _stale(f"key {key!r}: its sample has been moved, replaced or removed")
    names = identities.names_of(txn, {row.identity_id for row in rows.values() if row.identity_id})
    for key, seen in labels.items():
        if (name := names.get(rows[key].identity_id or 0)) != (seen and _name(seen)):
            raise _stale(f"key {key!r}: it is now {f'labelled {name!r}' if name else 'unlabelled'}")
    for name in map(_name, [*expected.identities, *expected.counts]):
        if not identities.ids_of(txn, [name]):
            raise _stale(f"identity {name!r}: it has been renamed, merged or removed")
    for name, wanted in expected.counts.items():
        (count,) = identities.sample_counts(txn, [identity_id(txn, name)]).values()
        if count != wanted:
            raise _stale(f"identity {name!r}: it now has {count:,} samples, and not {wanted:,}")


def label(
    txn: Transaction, keys: Sequence[str], identity: str | None, rejecting: Sequence[str]
) -> Plan:
    plan, rows = Plan(), rows_of_keys(txn, keys)
    if rejecting and (identity is None or not rows or set(keys) & set(rejecting)):
        raise InputError("rejecting: it needs an identity, and other samples that are to have it.")
    name = None if identity is None else _name(identity)
    id_ = IdentityIds(txn, plan, [name]).obtain(name) if name and rows else None
    _correct(plan, rows, identity_id=id_)
    action = "label" if plan.updates else "reject"
    if id_:
        # Confirming a corpus's label changes nothing that shows, but makes it a person's.
        confirmed = (row for row in rows if row.identity_id == id_ and not row.is_decided)
        plan.updates += [(row, row._replace(is_decided=True)) for row in confirmed]
        _reject(txn, plan, [(row.id, id_) for row in _unlabelled(txn, rejecting)])
    else:  # A label that is taken off would otherwise come straight back as a suggestion.
        _reject(txn, plan, [(row.id, row.identity_id) for row in rows if row.identity_id])
    return _recorded(plan, EditRow(action, name)) if action == "label" or plan.rejections else plan


def accept(txn: Transaction, labels: Mapping[str, str]) -> Plan:
    names = {clean_text(key, "key"): _name(name) for key, name in labels.items()}
    check(txn, Expected(labels=dict.fromkeys(names), identities=sorted({*names.values()})))
    plan, ids = Plan(), identities.ids_of(txn, set(names.values()))
    rows = rows_of_keys(txn, names)
    rejected = rejections.of_samples(txn, [row.id for row in rows])
    for row in rows:
        if ids[names[row.key]] in rejected[row.id]:
            raise _stale(f"key {row.key!r}: {names[row.key]!r} has been rejected for it")
        _correct(plan, [row], identity_id=ids[names[row.key]])
    return _recorded(plan, EditRow("accept", next(iter(ids)) if len(ids) == 1 else None))


def update(
    txn: Transaction,
    key: str,
    identity: str | None,
    metadata: Mapping[str, Any] | None,
    group: str | None,
) -> Plan:
    plan, (row,), values = Plan(), rows_of_keys(txn, [key]), dict[str, Any]()
    name = None if identity is None else _name(identity)
    if name:
        values["identity_id"] = IdentityIds(txn, plan, [name]).obtain(name)
    elif row.identity_id:
        name = identities.names_of(txn, [row.identity_id])[row.identity_id]
    if metadata is not None:
        with ErrorContext(None, f"key {key!r}"):
            values["metadata"] = metadata_json(metadata)
    if group is not None:
        values["group"] = None if group == "" else clean_text(group, "group")
    _correct(plan, [row], **values)
    return _recorded(plan, EditRow("update", name))


def reject(txn: Transaction, keys: Sequence[str], identity: str) -> Plan:
    plan, id_ = Plan(), identity_id(txn, identity)
    _reject(txn, plan, [(row.id, id_) for row in _unlabelled(txn, keys)])
    return _recorded(plan, EditRow("reject", _name(identity)))


def distinguish(txn: Transaction, first: str, second: str) -> Plan:
    """Plan to reject each identity for every sample of the other, so that any may be removed."""
    ids = {identity_id(txn, first), identity_id(txn, second)}
    if len(ids) == 1:
        raise ConflictError(f"identity {_name(first)!r}: it cannot be distinguished from itself.")
    if rejections.distinct_pairs(txn, ids):
        return Plan()
    plan = Plan(named_in_edit=ids)
    rows = samples.find(txn, "identity_id", ids)
    _reject(txn, plan, [(row.id, id_) for row in rows for id_ in ids if id_ != row.identity_id])
    return _recorded(plan, EditRow("distinguish", _name(second), previous=_name(first)))


def rename(txn: Transaction, old: str, new: str) -> Plan:
    id_, old, new = identity_id(txn, old), _name(old), _name(new)
    if old == new:
        return Plan()
    if identities.ids_of(txn, [new]):
        raise ConflictError(f"identity {new!r}: it already exists. Use `merge` to join the two.")
    aliases = _aliases_left_by(txn, old, rows_of_identities(txn, [old]), id_)
    return _recorded(Plan(names={id_: new}, aliases=aliases), EditRow("rename", new, old))


def merge(txn: Transaction, name: str, into: str) -> Plan:
    old_id, successor, name = identity_id(txn, name), identity_id(txn, into), _name(name)
    if old_id == successor:
        raise ConflictError(f"identity {name!r}: it cannot be merged into itself.")
    rows = rows_of_identities(txn, [name])
    plan = Plan(aliases=_aliases_left_by(txn, name, rows, successor))
    for alias in corpora.find_aliases(txn, "identity_id", [old_id]):
        plan.aliases |= {alias: False, alias._replace(identity_id=successor): True}
    _correct(plan, rows, identity_id=successor)
    rejecters = rejections.find(txn, "identity_id", [old_id])
    _reject(txn, plan, [(sample_id, successor) for sample_id, _ in rejecters])
    return _recorded(plan, EditRow("merge", _name(into), name))


def remove(txn: Transaction, keys: Sequence[str] = (), names: Sequence[str] = ()) -> Plan:
    """Plan to remove samples or identities, and the stored strangers who are those people.

    An unlabelled sample of the same picture goes too. Older versions stored many.
    """
    rows = rows_of_keys(txn, keys) + rows_of_identities(txn, names)
    twins = samples.find(txn, "id", fingerprints.twins_of(txn, [row.id for row in rows]))
    rows = sorted({*rows, *(twin for twin in twins if not twin.identity_id)})
    plan = Plan(removals=rows, strangers=calibrating.strangers_matching(txn, rows))
    return _recorded(plan, EditRow("remove", removed=len(rows)))


def undo(txn: Transaction, entry: int | None) -> Plan:
    """Plan to give each fact that an edit changed its value from before."""
    edit = _undoable(txn, entry)
    plan, steps = Plan(edit=edit._replace(undone=now())), history.steps_of(txn, [edit.id])[edit.id]
    if later := history.first_overtaking(txn, edit.id):
        which = f"entry {later.id}, {as_edits(txn, [later])[0]}"
        raise _refusal(txn, edit, f"{which}, came after it. Undo that first")
    changed_since = _restore_samples(txn, plan, steps)
    # Without an entry they are left as they are, or else no earlier edit could be reached.
    if changed_since and entry is not None:
        raise _refusal(txn, edit, f"{changed_since[0]!r} has been changed since, by a sync or add")

    named = {step.identity_id or 0: step for step in steps if step.fact == Fact.NAME}
    living = identities.names_of(txn, named)
    revived = {new.identity_id for _, new in plan.updates} - living.keys()
    for id_, step in named.items():
        if id_ in revived or (edit.action == "rename" and id_ in living):
            plan.names[id_] = step.before
    if taken := identities.ids_of(txn, plan.names.values()):
        cause = f"another identity is now called {min(taken)!r}. Rename that first"
        raise _refusal(txn, edit, cause)
    _restore_relations(txn, plan, [s for s in steps if s.identity_id in living | plan.names])
    _follow_aliases(txn, plan)
    return plan


def _follow_aliases(txn: Transaction, plan: Plan) -> None:
    """The samples that a sync has enrolled under a merged name go back with that name."""
    restored = {alias[:2]: alias.identity_id for alias, holds in plan.aliases.items() if holds}
    revived = {name: id_ for id_, name in plan.names.items()}
    for alias in (alias for alias, holds in plan.aliases.items() if not holds):
        owner = restored.get(alias[:2]) or revived.get(alias.name)
        if owner not in (None, alias.identity_id):
            listed = label_digest(alias.name), alias.corpus_id
            plan.updates += [
                (row, row._replace(identity_id=owner))
                for row in samples.find(txn, "identity_id", [alias.identity_id])
                if not row.is_decided
                and (Listing.parse(row.listing).identity, row.corpus_id) == listed
            ]


def _restore_samples(txn: Transaction, plan: Plan, steps: Sequence[Step]) -> list[str]:
    """Return the keys of the samples that are no longer as the edit left them, and so stay."""
    by_sample: dict[int | None, dict[str, Step]] = {}
    for step in (step for step in steps if step.fact in SAMPLE_FIELDS):
        by_sample.setdefault(step.sample_id, {})[SAMPLE_FIELDS[Fact(step.fact)]] = step
    changed_since = []
    for row in samples.find(txn, "id", by_sample):
        own = by_sample[row.id].items()
        if all(getattr(row, field) == step.after for field, step in own):
            plan.updates.append((row, row._replace(**{field: step.before for field, step in own})))
        else:
            changed_since.append(row.key)
    return changed_since


def _restore_relations(txn: Transaction, plan: Plan, steps: Sequence[Step]) -> None:
    ids = {step.identity_id or 0 for step in steps}
    rejected = set(rejections.find(txn, "identity_id", ids))
    aliases = set(corpora.find_aliases(txn, "identity_id", ids))
    for step in steps:
        pair = step.sample_id or 0, step.identity_id or 0
        if step.fact == Fact.REJECTION and (pair in rejected) == step.after:
            plan.rejections[pair] = step.before
        elif step.alias:
            alias = AliasRow._make([*json.loads(step.alias), step.identity_id])
            plan.aliases |= {alias: step.before} if (alias in aliases) == step.after else {}


def _undoable(txn: Transaction, entry: int | None) -> EditRow:
    if entry is not None and not (isinstance(entry, Integral) and 0 <= entry < 2**63):
        raise InputError(f"entry {entry!r}: expected the id of an edit in the history.")
    edit = history.get(txn, entry and int(entry))
    if edit is None and entry is None:
        raise NotFoundError(f"{txn.name}: its history has no edit to undo.")
    if edit is None:
        raise NotFoundError(f"entry {entry}: {txn.name} has no such edit in its history.")
    if edit.undone:
        raise ConflictError(f"entry {entry}: it has already been undone.")
    if edit.removed:
        raise ConflictError(f"entry {entry}: a removal cannot be undone. Add the files again.")
    return edit


def _correct(plan: Plan, rows: Iterable[SampleRow], **values: Any) -> None:
    changed = (row for row in rows if row._replace(**values) != row)
    plan.updates += [(row, row._replace(is_decided=True, **values)) for row in changed]


def _reject(txn: Transaction, plan: Plan, pairs: Collection[tuple[int, int]]) -> None:
    known = rejections.find(txn, "sample_id", {sample_id for sample_id, _ in pairs})
    plan.rejections |= dict.fromkeys(sorted(set(pairs) - set(known)), True)


def _unlabelled(txn: Transaction, keys: Sequence[str]) -> list[SampleRow]:
    rows = rows_of_keys(txn, keys)
    if labelled := [row.key for row in rows if row.identity_id]:
        raise ConflictError(f"key {labelled[0]!r}: it has an identity. Use `label` to change that.")
    return rows


def _aliases_left_by(
    txn: Transaction, name: str, rows: Sequence[SampleRow], successor: int
) -> dict[AliasRow, bool]:
    """Each corpus that lists one of these samples under a retired name keeps it as an alias."""
    listed: list[Any] = [*rows, *links.of_samples(txn, [row.id for row in rows])]
    users = {x.corpus_id for x in listed if Listing.parse(x.listing).identity == label_digest(name)}
    users -= {alias.corpus_id for alias in corpora.find_aliases(txn, "name", [name])}
    return {AliasRow(corpus_id, name, successor): True for corpus_id in sorted(users)}


def _recorded(plan: Plan, edit: EditRow) -> Plan:
    if plan.updates or plan.rejections or plan.names or plan.removals:
        plan.edit = edit._replace(time=now())
    return plan


def _name(identity: str) -> str:
    return clean_text(identity, "identity")


def _stale(cause: str) -> ConflictError:
    return ConflictError(f"{cause}. Nothing was changed: look again, and then decide.")


def _refusal(txn: Transaction, edit: EditRow, cause: str) -> ConflictError:
    return ConflictError(f"entry {edit.id}, {as_edits(txn, [edit])[0]}: {cause}.")
