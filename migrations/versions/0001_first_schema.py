"""The first schema. `pyindex/store/schema.py` says what the tables are for."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

_Id = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "pyindex_changes",
        sa.Column("revision", _Id, autoincrement=False, nullable=False),
        sa.Column("operation", sa.Text(), nullable=False),
        sa.Column("target", _Id, autoincrement=False, nullable=False),
        sa.Column("token", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("revision", "operation", "target"),
    )
    op.create_table(
        "pyindex_corpora",
        sa.Column("id", _Id, autoincrement=False, nullable=False),
        sa.Column("location", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "pyindex_identities",
        sa.Column("id", _Id, autoincrement=False, nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("checksum", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("name"),
    )
    op.create_table(
        "pyindex_models",
        sa.Column("id", _Id, autoincrement=False, nullable=False),
        sa.Column("recipe", sa.Text(), nullable=False),
        sa.Column("checksum", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "pyindex_state",
        sa.Column("id", _Id, autoincrement=False, nullable=False),
        sa.Column("ready", sa.Boolean(), nullable=False),
        sa.Column("options", sa.Text(), nullable=False),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.Column("token", sa.BigInteger(), nullable=False),
        sa.Column("next_sample_id", sa.BigInteger(), nullable=False),
        sa.Column("next_identity_id", sa.BigInteger(), nullable=False),
        sa.Column("next_model_id", sa.BigInteger(), nullable=False),
        sa.Column("sample_count", sa.BigInteger(), nullable=False),
        sa.Column("changes_since_fit", sa.BigInteger(), nullable=False),
        sa.Column("model_id", sa.BigInteger(), nullable=True),
        sa.Column("lease_model_id", sa.BigInteger(), nullable=True),
        sa.Column("lease_time", sa.Double(), nullable=False),
        sa.Column("erasure_due", sa.BigInteger(), nullable=True),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "pyindex_strangers",
        sa.Column("id", _Id, autoincrement=False, nullable=False),
        sa.Column("checksum", sa.BigInteger(), nullable=False),
        sa.Column("data", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "pyindex_aliases",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("identity_id", _Id, nullable=False),
        sa.ForeignKeyConstraint(["identity_id"], ["pyindex_identities.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_index("ix_pyindex_aliases_identity_id", "pyindex_aliases", ["identity_id"])
    op.create_table(
        "pyindex_mht_nodes",
        sa.Column("model_id", _Id, autoincrement=False, nullable=False),
        sa.Column("node", _Id, autoincrement=False, nullable=False),
        sa.Column("parent", sa.BigInteger(), nullable=True),
        sa.Column("leaves", sa.Text(), nullable=False),
        sa.Column("sample_count", sa.BigInteger(), nullable=False),
        sa.Column("accuracy", sa.Double(), nullable=True),
        sa.Column("tested", sa.BigInteger(), nullable=False),
        sa.Column("wins", sa.BigInteger(), nullable=False),
        sa.Column("losses", sa.BigInteger(), nullable=False),
        sa.Column("checksum", sa.BigInteger(), nullable=False),
        sa.Column("basis", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(["model_id"], ["pyindex_models.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("model_id", "node"),
    )
    op.create_table(
        "pyindex_model_parts",
        sa.Column("model_id", _Id, autoincrement=False, nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("checksum", sa.BigInteger(), nullable=False),
        sa.Column("data", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(["model_id"], ["pyindex_models.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("model_id", "name"),
    )
    op.create_table(
        "pyindex_samples",
        sa.Column("id", _Id, autoincrement=False, nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("identity_id", _Id, nullable=False),
        sa.Column("group", sa.Text(), nullable=True),
        sa.Column("metadata", sa.Text(), nullable=True),
        sa.Column("content_hash", sa.BigInteger(), nullable=False),
        sa.Column("corpus_id", _Id, nullable=True),
        sa.Column("listing", sa.Text(), nullable=True),
        sa.Column("checksum", sa.BigInteger(), nullable=False),
        sa.ForeignKeyConstraint(
            ["corpus_id"],
            ["pyindex_corpora.id"],
        ),
        sa.ForeignKeyConstraint(
            ["identity_id"],
            ["pyindex_identities.id"],
        ),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("key"),
    )
    op.create_index("ix_pyindex_samples_corpus_id", "pyindex_samples", ["corpus_id"])
    op.create_index("ix_pyindex_samples_identity_id", "pyindex_samples", ["identity_id"])
    op.create_table(
        "pyindex_descriptors",
        sa.Column("sample_id", _Id, autoincrement=False, nullable=False),
        sa.Column("model_id", _Id, autoincrement=False, nullable=False),
        sa.Column("vector_checksum", sa.BigInteger(), nullable=False),
        sa.Column("reduced_checksum", sa.BigInteger(), nullable=False),
        sa.Column("vector", sa.LargeBinary(), nullable=False),
        sa.Column("reduced", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(["sample_id"], ["pyindex_samples.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("sample_id", "model_id"),
    )
    op.create_table(
        "pyindex_inputs",
        sa.Column("sample_id", _Id, autoincrement=False, nullable=False),
        sa.Column("checksum", sa.BigInteger(), nullable=False),
        sa.Column("data", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(["sample_id"], ["pyindex_samples.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("sample_id"),
    )
    op.create_table(
        "pyindex_terms",
        sa.Column("term", _Id, autoincrement=False, nullable=False),
        sa.Column("sample_id", _Id, autoincrement=False, nullable=False),
        sa.ForeignKeyConstraint(["sample_id"], ["pyindex_samples.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("term", "sample_id"),
    )
    op.create_index("ix_pyindex_terms_sample_id", "pyindex_terms", ["sample_id"])
