"""Link files to samples, fingerprint pictures, list the gallery, and record edits as steps.

Fingerprints get only a content hash here. The rest needs the decoded inputs, and is filled in when
the index is opened. A revision never changes, so it has its own copy of the checksum.
"""

import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa
from alembic import op
from xxhash import xxh3_64_intdigest

revision = "0004"
down_revision = "0003"
rewrites = ("pyindex_files", "pyindex_scanned_files", "pyindex_edited_samples")

_Id = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
_COUNTERS = (
    *("ready", "revision", "token", "next_sample_id", "next_identity_id", "next_model_id"),
    *("sample_count", "changes_since_fit", "model_id", "lease_model_id"),
    *("erase_after", "refit_after", "tuned_for"),
)
_SCANNED = "SELECT * FROM pyindex_scanned_files"
_ALIASES = "SELECT * FROM pyindex_aliases"


def upgrade() -> None:
    state = _run("SELECT * FROM pyindex_state").mappings().first()
    edits = _run("SELECT * FROM pyindex_edits ORDER BY id DESC").all()
    with op.batch_alter_table("pyindex_edits") as table:
        table.drop_column("aliases")
        table.add_column(sa.Column("removed", sa.BigInteger()))
    op.add_column("pyindex_state", _flag("model_holds_removed"))
    op.add_column("pyindex_samples", _flag("is_decided"))
    op.add_column("pyindex_samples", _flag("is_missing"))
    links, steps = _create_tables()
    if state:
        op.execute(
            "INSERT INTO pyindex_members SELECT id, id FROM pyindex_samples"
            " WHERE identity_id IS NOT NULL"
        )
        options = _parsed(state["options"]) or {}
        _add_fingerprints(options.get("kind"))
        _link_samples(links)
        _link_files_without_samples(
            links, finds_faces=str(options.get("features")).startswith("face")
        )
        history = _History(state["next_identity_id"])
        op.bulk_insert(steps, [step for edit in edits for step in history.steps_of(edit)])
        _reserve_identity_ids(dict(state), history.next_id)
    for name in rewrites:
        op.drop_table(name)


def _create_tables() -> tuple[sa.Table, sa.Table]:
    op.create_table(
        "pyindex_members",
        _key("position"),
        sa.Column("sample_id", _Id, _owner("pyindex_samples"), nullable=False, unique=True),
    )
    op.create_table(
        "pyindex_shown_clusters",
        _key("sample_id", _owner("pyindex_samples")),
        *(sa.Column(name, sa.BigInteger(), nullable=False) for name in ("cluster", "rank")),
    )
    op.create_table(
        "pyindex_fingerprints",
        _key("sample_id"),
        _key("content_hash", index=True),
        *(sa.Column(name, sa.BigInteger(), index=True) for name in ("digest", "cell")),
        *(sa.Column(name, sa.BigInteger()) for name in ("size", "taken_hash")),
        sa.Column("sketch", sa.LargeBinary()),
    )
    links = op.create_table(
        "pyindex_links",
        _key("corpus_id", _owner("pyindex_corpora")),
        _key("path_hash"),
        _key("sample_id", index=True),
        *(sa.Column(name, sa.BigInteger(), nullable=False) for name in ("stamp", "content_hash")),
        *(sa.Column(name, sa.Text()) for name in ("listing", "source", "box")),
    )
    steps = op.create_table(
        "pyindex_steps",
        _key("edit_id", _owner("pyindex_edits")),
        _key("number"),
        sa.Column("fact", sa.Text(), nullable=False),
        sa.Column("sample_id", _Id, _owner("pyindex_samples"), index=True),
        sa.Column("identity_id", _Id, index=True),
        sa.Column("alias", sa.Text()),
        *(sa.Column(name, sa.Text(), nullable=False) for name in ("before", "after")),
    )
    return links, steps


def _add_fingerprints(kind: str | None) -> None:
    """Pictures that were enrolled from memory get one too, as they now would."""
    source = "sample_id, content_hash FROM pyindex_files"
    if kind == "image":
        source = "id, content_hash FROM pyindex_samples"
    op.execute(f"INSERT INTO pyindex_fingerprints (sample_id, content_hash) SELECT {source}")


def _link_samples(links: sa.Table) -> None:
    """Link each sample to its file, and mark those that are not as their corpus gave them."""
    stamps = {(f.corpus_id, f.path_hash): f.stamp for f in _run(_SCANNED)}
    given = {(a.corpus_id, _digest(a.name)): a.identity_id for a in _run(_ALIASES)}
    for page in _listed_samples():
        rows, decided = [], []
        for row in page:
            path, identity, _, metadata = json.loads(row.listing)
            file = row.corpus_id, _digest(path)
            values = *file, row.id, stamps.get(file, 0), row.content_hash, *row[-3:]
            rows.append(dict(zip(links.c.keys(), values, strict=True)))
            is_as_given = metadata == _digest(row.metadata) and (
                identity == _digest(row.name)
                or row.identity_id == given.get((row.corpus_id, identity), 0)
            )
            if not (is_as_given if identity else row.identity_id is None and not row.metadata):
                decided.append({"id": row.id})
        op.bulk_insert(links, rows)
        if decided:
            _run("UPDATE pyindex_samples SET is_decided = true WHERE id = :id", decided)
    op.execute(
        "UPDATE pyindex_samples SET is_decided = true WHERE corpus_id IS NULL OR id IN"
        " (SELECT sample_id FROM pyindex_edited_samples JOIN pyindex_edits ON edit_id = id"
        " WHERE undone IS NULL AND action <> 'reject')"
    )


def _listed_samples() -> Iterator[list[Any]]:
    """Yield the samples of corpora. A damaged listing is left as it is, for `check` to find."""
    query = (
        "SELECT s.id, identity_id, name, metadata, content_hash, corpus_id, listing, source, box"
        " FROM pyindex_samples s LEFT JOIN pyindex_identities i ON i.id = identity_id"
        " WHERE corpus_id IS NOT NULL AND s.id > :last ORDER BY s.id LIMIT 5000"
    )
    last = 0
    while rows := _run(query, {"last": last}).all():
        yield [row for row in rows if _parsed(row.listing)]
        last = rows[-1].id


def _parsed(text: Any) -> Any:
    try:
        return json.loads(text)
    except (TypeError, ValueError):
        return None


def _link_files_without_samples(links: sa.Table, finds_faces: bool) -> None:
    """A scanned file that no sample has was removed, or it shows no face.

    Removed samples' ids were not kept, so they get negative ones.
    """
    query = f"{_SCANNED} WHERE content_hash NOT IN (SELECT content_hash FROM pyindex_fingerprints)"
    files = _run(query).mappings().all()
    ids = {} if finds_faces else {file["content_hash"]: -n for n, file in enumerate(files, 1)}
    op.bulk_insert(links, [{**f, "sample_id": ids.get(f["content_hash"], 0)} for f in files])
    insert = "INSERT INTO pyindex_fingerprints (sample_id, content_hash) VALUES (:id, :content)"
    for content, id_ in ids.items():
        _run(insert, {"id": id_, "content": content})


class _History:
    """Edits had names for ids. Going back from the newest tells which identity each name was."""

    def __init__(self, next_id: int) -> None:
        self.next_id = next_id
        self._ids = dict(_run("SELECT name, id FROM pyindex_identities").all())
        self._samples = defaultdict(list)
        for row in _run("SELECT * FROM pyindex_edited_samples ORDER BY sample_id"):
            self._samples[row.edit_id].append(row)

    def steps_of(self, edit: Any) -> list[dict[str, Any]]:
        own, samples = self._id(edit.identity), self._samples[edit.id]
        if edit.action == "rename" and edit.undone:
            own = self._id(edit.previous)
        elif edit.action == "rename":
            self._ids[edit.previous] = self._ids.pop(edit.identity)
        elif edit.action == "merge" and not edit.undone:
            self._ids.pop(edit.previous, None)
        names = {self._id(row.previous): (row.previous, row.previous) for row in samples}
        names[own] = edit.previous if edit.action == "rename" else edit.identity, edit.identity
        steps: list[tuple[Any, ...]] = []
        if edit.action == "merge":
            names[merged := self._id(edit.previous)] = edit.previous, None
            for alias in map(json.dumps, json.loads(edit.aliases or "[]")):
                steps.append(("alias", None, merged, alias, True, False))
                steps.append(("alias", None, own, alias, False, True))
        for row in samples:
            before = self._id(row.previous)
            if edit.action != "reject":
                steps.append(("label", row.sample_id, None, None, before, own))
            if edit.action == "reject" or (edit.action == "label" and own is None):
                steps.append(("rejection", row.sample_id, own or before, None, False, True))
            if row.metadata_change:
                change = json.loads(row.metadata_change)
                steps.append(("metadata", row.sample_id, None, None, *change))
        steps += [("name", None, id_, None, *pair) for id_, pair in names.items() if id_]
        columns = "edit_id", "number", "fact", "sample_id", "identity_id", "alias"
        return [
            dict(zip(columns, (edit.id, number, *subject), strict=True))
            | {"before": json.dumps(before), "after": json.dumps(after)}
            for number, (*subject, before, after) in enumerate(steps)
        ]

    def _id(self, name: str | None) -> int | None:
        if name is not None and name not in self._ids:
            self._ids[name] = self.next_id
            self.next_id += 1
        return None if name is None else int(self._ids[name])


def _reserve_identity_ids(state: dict[str, Any], next_id: int) -> None:
    """A damaged row keeps its wrong checksum, for `check` to find."""

    def checksum() -> int:
        return _digest(bool(state["ready"]), *(state[name] for name in _COUNTERS[1:]))

    if state["checksum"] == checksum():
        state["next_identity_id"] = next_id
        values = {"id": next_id, "checksum": checksum()}
        _run("UPDATE pyindex_state SET next_identity_id = :id, checksum = :checksum", values)


def _key(name: str, *target: sa.ForeignKey, index: bool = False) -> sa.Column[int]:
    return sa.Column(name, _Id, *target, primary_key=True, autoincrement=False, index=index)


def _owner(table: str) -> sa.ForeignKey:
    return sa.ForeignKey(f"{table}.id", ondelete="CASCADE")


def _flag(name: str) -> sa.Column[bool]:
    return sa.Column(name, sa.Boolean(), nullable=False, server_default=sa.false())


def _run(statement: str, values: Any = None) -> Any:
    return op.get_bind().execute(sa.text(statement), values)


def _digest(*values: object) -> int:
    return xxh3_64_intdigest(ascii(values).encode()) >> 1
