"""These are the current tables. `migrations/` creates them, and a test checks that both agree.

Writers take turns, so ids come from counters in the state row: they follow the order of commits,
are never reused, and need no sequences to be mended after a copy.
"""

from typing import Any

import sqlalchemy as sa

VERSION_TABLE = "pyindex_alembic_version"
REVISIONS = ("0001", "0002", "0003", "0004")

tables = sa.MetaData()

# Only INTEGER makes a SQLite key the row's own address; it holds 64 bits there.
_Id = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def _key(name: str, *target: sa.ForeignKey) -> sa.Column[Any]:
    return sa.Column(name, _Id, *target, primary_key=True, autoincrement=False)


def _required(name: str, kind: Any = sa.BigInteger, **options: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, nullable=False, **options)


def _owned_by(table: sa.Table) -> sa.ForeignKey:
    return sa.ForeignKey(table.c.id, ondelete="CASCADE")


state = sa.Table(
    "pyindex_state",
    tables,
    _key("id"),
    _required("ready", sa.Boolean),
    _required("options", sa.Text),
    _required("revision"),
    _required("token"),
    _required("next_sample_id"),
    _required("next_identity_id"),
    _required("next_model_id"),
    _required("sample_count"),
    _required("changes_since_fit"),
    sa.Column("model_id", sa.BigInteger),
    sa.Column("lease_model_id", sa.BigInteger),
    _required("lease_time", sa.Double),
    sa.Column("erase_after", sa.BigInteger),
    sa.Column("refit_after", sa.BigInteger),
    _required("tuned_for"),
    _required("options_checksum"),
    _required("checksum"),
    _required("model_holds_removed", sa.Boolean, server_default=sa.false()),
)

changes = sa.Table(
    "pyindex_changes",
    tables,
    _key("revision"),
    sa.Column("operation", sa.Text, primary_key=True),
    _key("target"),
    _required("token"),
)

identities = sa.Table(
    "pyindex_identities",
    tables,
    _key("id"),
    _required("name", sa.Text, unique=True),
    _required("checksum"),
)

corpora = sa.Table(
    "pyindex_corpora",
    tables,
    _key("id"),
    _required("location", sa.Text),
    sa.Column("machine", sa.Text),
    sa.Column("inode", sa.Text),
    _required("is_scanned", sa.Boolean, server_default=sa.false()),
)

# Which samples each file of a corpus shows. A link outlives a removed sample, less its path.
links = sa.Table(
    "pyindex_links",
    tables,
    _key("corpus_id", _owned_by(corpora)),
    _key("path_hash"),
    _key("sample_id"),
    _required("stamp"),
    _required("content_hash"),
    sa.Column("listing", sa.Text),
    sa.Column("source", sa.Text),
    sa.Column("box", sa.Text),
    sa.Index("ix_pyindex_links_sample_id", "sample_id"),
)

# Names that a rename or a merge retired, and that one corpus still uses.
aliases = sa.Table(
    "pyindex_aliases",
    tables,
    _key("corpus_id", _owned_by(corpora)),
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("identity_id", _Id, _owned_by(identities), nullable=False, index=True),
)

samples = sa.Table(
    "pyindex_samples",
    tables,
    _key("id"),
    _required("key", sa.Text, unique=True),
    sa.Column("identity_id", _Id, sa.ForeignKey(identities.c.id), index=True),
    sa.Column("group", sa.Text),
    sa.Column("metadata", sa.Text),
    _required("content_hash"),
    sa.Column("corpus_id", _Id, sa.ForeignKey(corpora.c.id), index=True),
    sa.Column("listing", sa.Text),
    _required("checksum"),
    sa.Column("source", sa.Text),
    sa.Column("box", sa.Text),
    sa.Column("taken", sa.Text),
    sa.Column("time", sa.BigInteger),
    sa.Column("added", sa.BigInteger),
    _required("is_decided", sa.Boolean, server_default=sa.false()),
    _required("is_missing", sa.Boolean, server_default=sa.false()),
)

# The gallery: the samples that have an identity, in the order in which they got one. Positions come
# from the counter of sample ids, so a reader or a refit finds what is new after the last it has.
members = sa.Table(
    "pyindex_members",
    tables,
    _key("position"),
    sa.Column("sample_id", _Id, _owned_by(samples), nullable=False, unique=True),
)

# The clusters that were last shown, so that a person can name one by any of its keys.
shown_clusters = sa.Table(
    "pyindex_shown_clusters",
    tables,
    _key("sample_id", _owned_by(samples)),
    _required("cluster"),
    _required("rank"),
)

# The identities that a user has said a sample is not.
rejections = sa.Table(
    "pyindex_rejections",
    tables,
    _key("sample_id", _owned_by(samples)),
    _key("identity_id", _owned_by(identities)),
    sa.Index("ix_pyindex_rejections_identity_id", "identity_id"),
)

edits = sa.Table(
    "pyindex_edits",
    tables,
    _key("id"),
    _required("time"),
    _required("action", sa.Text),
    sa.Column("identity", sa.Text),
    sa.Column("previous", sa.Text),
    sa.Column("undone", sa.BigInteger),
    sa.Column("removed", sa.BigInteger),
)

# The value of each fact that an edit changed, before and after, as JSON.
steps = sa.Table(
    "pyindex_steps",
    tables,
    _key("edit_id", _owned_by(edits)),
    _key("number"),
    _required("fact", sa.Text),
    sa.Column("sample_id", _Id, _owned_by(samples), index=True),
    sa.Column("identity_id", _Id, index=True),
    sa.Column("alias", sa.Text),
    _required("before", sa.Text),
    _required("after", sa.Text),
)

# What recognises a sample's picture in any file. The rows of a sample that a person removed stay,
# and keep it out. Vectors that are enrolled from memory have none, which spares their builds.
fingerprints = sa.Table(
    "pyindex_fingerprints",
    tables,
    _key("sample_id"),
    sa.Column("content_hash", _Id, primary_key=True, autoincrement=False, index=True),
    sa.Column("digest", sa.BigInteger, index=True),
    sa.Column("cell", sa.BigInteger, index=True),
    sa.Column("size", sa.BigInteger),
    sa.Column("taken_hash", sa.BigInteger),
    sa.Column("sketch", sa.LargeBinary),
)

# A hash of each (name, value) in a sample's metadata, to filter by.
terms = sa.Table(
    "pyindex_terms",
    tables,
    _key("term"),
    _key("sample_id", _owned_by(samples)),
    sa.Index("ix_pyindex_terms_sample_id", "sample_id"),
)

inputs = sa.Table(
    "pyindex_inputs",
    tables,
    _key("sample_id", _owned_by(samples)),
    _required("checksum"),
    _required("data", sa.LargeBinary),
)

# The prepared inputs that a user gave to `calibrate`.
strangers = sa.Table(
    "pyindex_strangers",
    tables,
    _key("id"),
    _required("checksum"),
    _required("data", sa.LargeBinary),
)

models = sa.Table(
    "pyindex_models", tables, _key("id"), _required("recipe", sa.Text), _required("checksum")
)

model_parts = sa.Table(
    "pyindex_model_parts",
    tables,
    _key("model_id", _owned_by(models)),
    sa.Column("name", sa.Text, primary_key=True),
    _required("checksum"),
    _required("data", sa.LargeBinary),
)

mht_nodes = sa.Table(
    "pyindex_mht_nodes",
    tables,
    _key("model_id", _owned_by(models)),
    _key("node"),
    sa.Column("parent", sa.BigInteger),
    _required("leaves", sa.Text),
    _required("sample_count"),
    sa.Column("accuracy", sa.Double),
    _required("tested"),
    _required("wins"),
    _required("losses"),
    _required("checksum"),
    _required("basis", sa.LargeBinary),
)

# Small columns come first, so that SQLite reads the vectors without the descriptors' pages.
descriptors = sa.Table(
    "pyindex_descriptors",
    tables,
    _key("sample_id", _owned_by(samples)),
    _key("model_id"),
    _required("vector_checksum"),
    _required("reduced_checksum"),
    _required("vector", sa.LargeBinary),
    _required("reduced", sa.LargeBinary),
)
