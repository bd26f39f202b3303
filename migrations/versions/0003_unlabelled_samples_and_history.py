"""Let a sample have no identity, record where it came from, and keep a history of edits.

A sample's checksum covers the new columns only if it has a time of enrolment, so none changes here.
"""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

_Id = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    with op.batch_alter_table("pyindex_samples") as samples:
        samples.alter_column("identity_id", existing_type=_Id, nullable=True)
        for name in ("source", "box", "taken"):
            samples.add_column(sa.Column(name, sa.Text()))
        for name in ("time", "added"):
            samples.add_column(sa.Column(name, sa.BigInteger()))
    op.add_column(
        "pyindex_corpora",
        sa.Column("is_scanned", sa.Boolean(), nullable=False, server_default=sa.false()),
    )
    op.create_table(
        "pyindex_scanned_files",
        _reference("corpus_id", "pyindex_corpora"),
        sa.Column("path_hash", _Id, primary_key=True, autoincrement=False),
        sa.Column("stamp", sa.BigInteger(), nullable=False),
        sa.Column("content_hash", sa.BigInteger(), nullable=False),
    )
    op.create_table(
        "pyindex_rejections",
        _reference("sample_id", "pyindex_samples"),
        _reference("identity_id", "pyindex_identities"),
    )
    op.create_index("ix_pyindex_rejections_identity_id", "pyindex_rejections", ["identity_id"])
    op.create_table(
        "pyindex_edits",
        sa.Column("id", _Id, primary_key=True, autoincrement=False),
        sa.Column("time", sa.BigInteger(), nullable=False),
        sa.Column("action", sa.Text(), nullable=False),
        sa.Column("identity", sa.Text()),
        sa.Column("previous", sa.Text()),
        sa.Column("aliases", sa.Text()),
        sa.Column("undone", sa.BigInteger()),
    )
    op.create_table(
        "pyindex_edited_samples",
        _reference("edit_id", "pyindex_edits"),
        _reference("sample_id", "pyindex_samples"),
        sa.Column("previous", sa.Text()),
        sa.Column("metadata_change", sa.Text()),
    )
    op.create_index("ix_pyindex_edited_samples_sample_id", "pyindex_edited_samples", ["sample_id"])


def _reference(name: str, table: str) -> sa.Column[int]:
    owner = sa.ForeignKey(f"{table}.id", ondelete="CASCADE")
    return sa.Column(name, _Id, owner, primary_key=True, autoincrement=False)
