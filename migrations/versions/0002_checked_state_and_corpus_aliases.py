"""Checksum the state row, give aliases to corpora, find files by content, and hash listings.

A revision never changes, so it has its own copy of the checksum.
"""

import json
import secrets
import unicodedata
from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa
from alembic import op
from xxhash import xxh3_64_intdigest

revision = "0002"
down_revision = "0001"
rewrites = ("pyindex_aliases", "pyindex_terms")

_Id = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
_COUNTERS = (
    *("ready", "revision", "token", "next_sample_id", "next_identity_id", "next_model_id"),
    *("sample_count", "changes_since_fit", "model_id", "lease_model_id"),
    *("erase_after", "refit_after", "tuned_for"),
)


def upgrade() -> None:
    op.add_column("pyindex_corpora", sa.Column("machine", sa.Text()))
    op.add_column("pyindex_corpora", sa.Column("inode", sa.Text()))
    _add_files()
    _give_aliases_to_corpora()
    _hash_listings()
    _normalise_terms()
    _checksum_state()


def _add_files() -> None:
    op.create_table(
        "pyindex_files",
        sa.Column("sample_id", _Id, primary_key=True, autoincrement=False),
        sa.Column("content_hash", sa.BigInteger(), nullable=False),
        sa.ForeignKeyConstraint(["sample_id"], ["pyindex_samples.id"], ondelete="CASCADE"),
    )
    # Items in memory got these keys. One with another key does no harm: no file has its hash.
    op.execute(
        "INSERT INTO pyindex_files SELECT id, content_hash FROM pyindex_samples"
        " WHERE key <> 'sample-' || id"
    )
    op.create_index("ix_pyindex_files_content_hash", "pyindex_files", ["content_hash"])


def _give_aliases_to_corpora() -> None:
    """An alias goes to each corpus that lists a sample under it, unless its name is in use."""
    retired = "name NOT IN (SELECT name FROM pyindex_identities)"
    old = dict(_run(f"SELECT name, identity_id FROM pyindex_aliases WHERE {retired}").all())
    listings = _samples("listing IS NOT NULL") if old else ()
    used = {(row.corpus_id, json.loads(row.listing)[1]) for row in listings}
    op.drop_table("pyindex_aliases")
    aliases = op.create_table(
        "pyindex_aliases",
        sa.Column("corpus_id", _Id, primary_key=True, autoincrement=False),
        sa.Column("name", sa.Text(), primary_key=True),
        sa.Column("identity_id", _Id, nullable=False),
        sa.ForeignKeyConstraint(["corpus_id"], ["pyindex_corpora.id"], ondelete="CASCADE"),
        sa.ForeignKeyConstraint(["identity_id"], ["pyindex_identities.id"], ondelete="CASCADE"),
    )
    op.create_index("ix_pyindex_aliases_identity_id", "pyindex_aliases", ["identity_id"])
    op.bulk_insert(
        aliases,
        [{"corpus_id": id_, "name": n, "identity_id": old[n]} for id_, n in used if n in old],
    )


def _hash_listings() -> None:
    """A listing held the labels that the corpus gave, which may be a removed person's."""
    update = "UPDATE pyindex_samples SET listing = :listing, checksum = :checksum WHERE id = :id"
    for page in _pages("listing IS NOT NULL"):
        changes = []
        for row in page:
            path, *labels = json.loads(row.listing)
            listing = json.dumps([path, *map(_digest, labels)])
            changes.append(
                {"id": row.id, "listing": listing, "checksum": _digest(*row[:-2], listing)}
            )
        if changes:
            _run(update, changes)


def _normalise_terms() -> None:
    """Text in metadata is now compared in NFC."""
    for row in _samples("metadata IS NOT NULL"):
        if "\\u" not in row.metadata:
            continue
        terms = set()
        for name, value in json.loads(row.metadata).items():
            for one in value if isinstance(value, list) else [value]:
                whole = int(one) if isinstance(one, float) and one.is_integer() else one
                text = whole if isinstance(whole, str) else json.dumps(whole, sort_keys=True)
                terms.add(_digest(*(unicodedata.normalize("NFC", t) for t in (name, text))))
        _run("DELETE FROM pyindex_terms WHERE sample_id = :id", {"id": row.id})
        for term in terms:
            _run("INSERT INTO pyindex_terms VALUES (:term, :id)", {"term": term, "id": row.id})


def _checksum_state() -> None:
    # The new name also stops a process of the older version that still has the database open.
    op.execute("ALTER TABLE pyindex_state RENAME COLUMN erasure_due TO erase_after")
    op.add_column("pyindex_state", sa.Column("refit_after", sa.BigInteger()))
    for name in ("tuned_for", "options_checksum", "checksum"):
        column = sa.Column(name, sa.BigInteger(), nullable=False, server_default="0")
        op.add_column("pyindex_state", column)
    for row in _run("SELECT * FROM pyindex_state").mappings().all():
        state = {**row, "ready": bool(row["ready"]), "token": secrets.randbits(63)}
        if _lost_an_identity(state["model_id"]):
            state["refit_after"] = state["revision"]
        state["options_checksum"] = _digest(state["options"])
        state["checksum"] = _digest(*(state[name] for name in _COUNTERS))
        changed = ("token", "refit_after", "options_checksum", "checksum")
        _run(f"UPDATE pyindex_state SET {', '.join(f'{n} = :{n}' for n in changed)}", state)
        _run("UPDATE pyindex_changes SET token = :token WHERE revision = :revision", state)


def _lost_an_identity(model_id: int | None) -> bool:
    """Whether the model was fitted to an identity that has since gone."""
    query = "SELECT recipe, checksum FROM pyindex_models WHERE id = :id"
    model = model_id and _run(query, {"id": model_id}).first()
    if not model or model.checksum != _digest(model.recipe):
        return False
    census = json.loads(model.recipe)["census"]
    left = _run("SELECT count(*) FROM pyindex_identities WHERE id < :next_identity_id", census)
    return bool(left.scalar() < census["identities"])


def _pages(condition: str) -> Iterator[list[Any]]:
    """The samples that meet a condition. Damaged ones are left as they are, for `check` to find."""
    columns = 'id, key, identity_id, "group", metadata, content_hash, corpus_id, listing, checksum'
    query = f"SELECT {columns} FROM pyindex_samples WHERE {condition} AND id > :last ORDER BY id"
    last = 0
    while rows := _run(f"{query} LIMIT 5000", {"last": last}).all():
        yield [row for row in rows if row.checksum == _digest(*row[:-1])]
        last = rows[-1].id


def _samples(condition: str) -> Iterator[Any]:
    return (row for page in _pages(condition) for row in page)


def _run(statement: str, values: Any = None) -> Any:
    return op.get_bind().execute(sa.text(statement), values)


def _digest(*values: object) -> int:
    return xxh3_64_intdigest(ascii(values).encode()) >> 1
