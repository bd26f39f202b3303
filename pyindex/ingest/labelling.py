"""The edits that have a history: labels, rejections, corrections, renames and merges, and undo."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple, TypeVar

from pyindex.configuration import Configuration
from pyindex.errors import ConflictError, InputError, NotFoundError
from pyindex.ingest import editing
from pyindex.ingest.origins import as_datetime, now
from pyindex.ingest.writer import Embedded, Writer
from pyindex.jobs import Job
from pyindex.models.training import train_in_memory
from pyindex.readers.reader import ErrorContext
from pyindex.readers.samples import clean_text, metadata_json
from pyindex.results import Edit
from pyindex.store import corpora, history, identities, samples
from pyindex.store.history import EditedSample, EditRow
from pyindex.store.samples import SampleRow
from pyindex.store.transaction import Transaction

R = TypeVar("R")


class _Change(NamedTuple):
    """The identity's name and the metadata that a sample is to have."""

    row: SampleRow
    identity: str | None
    metadata: str | None


def label(writer: Writer, keys: Sequence[str], identity: str | None) -> Edit | None:
    name = None if identity is None else clean_text(identity, "identity")

    def plan(txn: Transaction) -> list[_Change]:
        return [_Change(row, name, row.metadata) for row in editing.rows_of_keys(txn, keys)]

    return _relabel(writer, plan, partial(_record, "label"))


def update(
    writer: Writer, key: str, identity: str | None, metadata: Mapping[str, Any] | None
) -> Edit | None:
    name = None if identity is None else clean_text(identity, "identity")
    with ErrorContext(None, f"key {key!r}"):
        text = metadata_json(metadata)

    def plan(txn: Transaction) -> list[_Change]:
        (row,) = editing.rows_of_keys(txn, [key])
        kept = _names(txn, [row]).get(row.identity_id)
        return [_Change(row, name or kept, row.metadata if metadata is None else text)]

    return _relabel(writer, plan, partial(_record, "update"))


def reject(txn: Transaction, keys: Iterable[str], identity: str) -> Edit | None:
    rows, id_ = editing.rows_of_keys(txn, keys), editing.identity_id(txn, identity)
    if labelled := [row.key for row in rows if row.identity_id is not None]:
        raise ConflictError(f"key {labelled[0]!r}: it has an identity. Use `label` to change that.")
    known = history.rejected(txn, [row.id for row in rows])
    if ids := [row.id for row in rows if id_ not in known[row.id]]:
        history.reject(txn, [(sample_id, id_) for sample_id in ids])
        edit = _new_edit(txn, "reject", clean_text(identity, "identity"))
        return _insert(txn, edit, [EditedSample(edit.id, sample_id, None) for sample_id in ids])
    return None


def rename(txn: Transaction, old: str, new: str) -> Edit | None:
    editing.rename(txn, old, new)
    old, new = clean_text(old, "identity"), clean_text(new, "identity")
    return _insert(txn, _new_edit(txn, "rename", new, old), []) if old != new else None


def merge(txn: Transaction, name: str, into: str) -> Edit:
    name, into = clean_text(name, "identity"), clean_text(into, "identity")
    rows, successor = editing.rows_of_identities(txn, [name]), editing.identity_id(txn, into)
    aliases = json.dumps(corpora.aliases_for(txn, editing.identity_id(txn, name)))
    editing.merge(txn, rows, name, successor)
    edit = _new_edit(txn, "merge", into, name)._replace(aliases=aliases)
    return _insert(txn, edit, [EditedSample(edit.id, row.id, name) for row in rows])


def undo(writer: Writer, entry: int | None) -> Edit:
    """Undo one edit, or else the last that is in force."""

    def plan(txn: Transaction) -> list[_Change]:
        return _reversal(txn, _undoable(txn, entry))

    def finish(txn: Transaction, changes: list[_Change]) -> Edit:
        edit, time = _undoable(txn, entry), now()
        if edit.action == "rename":
            editing.rename(txn, edit.identity or "", edit.previous or "")
        ids = [each.sample_id for each in history.samples_of(txn, [edit.id])]
        if edit.action == "reject":
            history.withdraw_rejections(txn, ids, editing.identity_id(txn, edit.identity or ""))
        for row, name, _ in changes if edit.identity is None else ():
            if name is not None:  # Taking the label off had rejected it.
                history.withdraw_rejections(txn, [row.id], editing.obtain(txn, name))
        for corpus_id, alias in json.loads(edit.aliases or "[]"):
            corpora.redirect_alias(txn, corpus_id, alias, editing.obtain(txn, edit.previous or ""))
        history.mark_undone(txn, edit.id, time)
        return as_edits(txn, [edit._replace(undone=time)])[0]

    return _relabel(writer, plan, finish)


def as_edits(txn: Transaction, rows: Sequence[EditRow]) -> list[Edit]:
    edited = history.samples_of(txn, [row.id for row in rows])
    keys = {row.id: row.key for row in samples.find(txn, "id", {e.sample_id for e in edited})}
    found: dict[int, list[str]] = {row.id: [] for row in rows}
    for each in edited:
        found[each.edit_id].append(keys[each.sample_id])
    return [
        Edit(
            row.id,
            as_datetime(row.time),
            row.action,
            row.identity,
            row.previous,
            found[row.id],
            None if row.undone is None else as_datetime(row.undone),
        )
        for row in rows
    ]


def _undoable(txn: Transaction, entry: int | None) -> EditRow:
    if entry is None:
        if not (last := history.newest(txn, 0, 1, live=True)):
            raise NotFoundError(f"{txn.name}: its history has no edit to undo.")
        return last[0]
    if not isinstance(entry, Integral) or not 0 <= entry < 2**63:
        raise InputError(f"entry {entry!r}: expected the id of an edit in the history.")
    if (edit := history.get(txn, int(entry))) is None:
        raise NotFoundError(f"entry {entry}: {txn.name} has no such edit in its history.")
    if edit.undone:
        raise ConflictError(f"entry {entry}: it has already been undone.")
    return edit


def _reversal(txn: Transaction, edit: EditRow) -> list[_Change]:
    """The changes that take an edit's samples back. It raises if anything has overtaken it."""
    edited = {each.sample_id: each for each in history.samples_of(txn, [edit.id])}
    names = {edit.identity, *(each.previous for each in edited.values())}

    def refusal(cause: str) -> ConflictError:
        return ConflictError(f"entry {edit.id}, {as_edits(txn, [edit])[0]}: {cause}.")

    if later := history.first_overtaking(txn, edit, list(filter(None, names))):
        raise refusal(
            f"entry {later.id}, {as_edits(txn, [later])[0]}, came after it. Undo that first"
        )
    if edit.previous and identities.ids_of(txn, [edit.previous]):
        raise refusal(f"another identity is now called {edit.previous!r}. Rename that first")
    if edit.action in ("rename", "reject"):
        if not identities.ids_of(txn, [edit.identity or ""]):
            raise refusal(f"there is no longer an identity called {edit.identity!r}")
        return []
    rows, changes = samples.find(txn, "id", edited), []
    current = _names(txn, rows)
    for row in rows:
        unchanged = json.dumps([row.metadata] * 2)
        before, after = json.loads(edited[row.id].metadata_change or unchanged)
        if (current.get(row.identity_id), row.metadata) != (edit.identity, after):
            raise refusal(f"{row.key!r} has been changed since, by a sync")
        changes.append(_Change(row, edited[row.id].previous, before))
    return changes


def _record(action: str, txn: Transaction, changes: list[_Change]) -> Edit | None:
    if not changes:
        return None
    edit = _new_edit(txn, action, changes[0].identity)
    names, edited = _names(txn, [change.row for change in changes]), []
    for row, _, metadata in changes:
        change = None if metadata == row.metadata else json.dumps([row.metadata, metadata])
        edited.append(EditedSample(edit.id, row.id, names.get(row.identity_id), change))
    # A label that is taken off would otherwise come straight back as a suggestion.
    unlabelled = (row for row, name, _ in changes if name is None)
    history.reject(txn, [(row.id, row.identity_id) for row in unlabelled if row.identity_id])
    return _insert(txn, edit, edited)


def _insert(txn: Transaction, edit: EditRow, edited: Sequence[EditedSample]) -> Edit:
    history.insert(txn, edit, edited)
    return as_edits(txn, [edit])[0]


def _new_edit(
    txn: Transaction, action: str, identity: str | None, previous: str | None = None
) -> EditRow:
    """Its id is its commit's revision, which is never used again, even after an erasure."""
    return EditRow(txn.state.revision + 1, now(), action, identity, previous)


def _names(txn: Transaction, rows: Sequence[SampleRow]) -> dict[int | None, str]:
    return dict(identities.names_of(txn, {row.identity_id or 0 for row in rows}).items())


def _relabel(
    writer: Writer,
    plan: Callable[[Transaction], list[_Change]],
    before_applying: Callable[[Transaction, list[_Change]], R],
) -> R:
    """Embed the samples that enter the gallery with no lock held. Then plan again, and apply."""
    while True:
        embedded = _embed(writer, plan)
        with writer.transaction() as txn:
            changes = _effective(txn, plan(txn))
            entering = {change.row.id for change in _entering(changes)}
            if entering and not (
                embedded
                and writer.is_current(txn, embedded)
                and entering <= embedded.vectors.keys()
            ):
                continue
            result = before_applying(txn, changes)
            new_ids = _apply(txn, changes)
            if embedded and entering:
                writer.store_vectors(txn, {new_ids[id_]: id_ for id_ in entering}, embedded)
        return result


def _effective(txn: Transaction, changes: list[_Change]) -> list[_Change]:
    names = _names(txn, [change.row for change in changes])
    return [c for c in changes if c[1:] != (names.get(c.row.identity_id), c.row.metadata)]


def _entering(changes: list[_Change]) -> list[_Change]:
    return [change for change in changes if change.row.identity_id is None and change.identity]


def _embed(writer: Writer, plan: Callable[[Transaction], list[_Change]]) -> Embedded | None:
    """Under the model in force, or else under a first model that is fitted to them."""
    with writer.database.reading() as txn:
        if not (entering := _entering(plan(txn))):
            return None
        state, version = txn.state, writer.model(txn)
        inputs = samples.prepared_inputs(txn, [change.row.id for change in entering])
    config = Configuration.from_json(state.options)
    if version:
        vectors = version.encode_inputs(inputs, config.kind_spec.batch, Job())
        return Embedded(version, vectors, state.commit_id)
    names = sorted({change.identity or "" for change in entering})
    ids = {name: id_ for id_, name in enumerate(names, state.next_identity_id)}
    rows = [row._replace(identity_id=ids[name or ""]) for row, name, _ in entering]
    version, vectors = train_in_memory(state.next_model_id, rows, inputs, config, Job())
    return Embedded(version, vectors, state.commit_id)


def _apply(txn: Transaction, changes: list[_Change]) -> dict[int, int]:
    """Return the new id of each sample that entered the gallery or left it, by its old one."""
    names = sorted({change.identity for change in changes if change.identity})
    ids: dict[str | None, int] = {name: editing.obtain(txn, name) for name in names}
    staying, crossing = [], []
    for row, name, metadata in changes:
        if (row.identity_id is None) == (name is None):
            staying.append((row, row._replace(identity_id=ids.get(name), metadata=metadata)))
        else:
            crossing.append((row._replace(metadata=metadata), ids.get(name)))
    samples.update(txn, staying)
    old_ids = [row.id for row, _ in crossing]
    inputs = samples.prepared_inputs(txn, old_ids)
    moved = samples.renumber(txn, crossing, [inputs[id_] for id_ in old_ids])
    samples.tidy_after(txn, [change.row for change in changes])
    return dict(zip(old_ids, [row.id for row in moved], strict=True))
