"""A read-only database cannot be migrated, so these queries show it in the current format.

For each released format, they stand in for the tables that have changed since and that readers use.
{main} is the prefix that reaches the real table of the same name.
"""

# These are gone from the current format. No other table refers to them.
OLDER_TABLES = ("pyindex_files", "pyindex_scanned_files", "pyindex_edited_samples")
OLDER_INDEXES = ("ix_pyindex_files_content_hash", "ix_pyindex_edited_samples_sample_id")

_FLAGS = "false AS is_decided, false AS is_missing"
_BEFORE_0004 = {
    "pyindex_members": (
        "SELECT id AS position, id AS sample_id FROM {main}pyindex_samples"
        " WHERE identity_id IS NOT NULL"
    ),
    "pyindex_links": "SELECT 0 AS sample_id, 0 AS content_hash WHERE false",
}

OLDER_FORMATS = {
    "0003": _BEFORE_0004
    | {
        "pyindex_state": "SELECT *, false AS model_holds_removed FROM {main}pyindex_state",
        "pyindex_samples": f"SELECT *, {_FLAGS} FROM {{main}}pyindex_samples",
        "pyindex_fingerprints": "SELECT * FROM pyindex_files",
        "pyindex_edits": "SELECT *, CAST(NULL AS BIGINT) AS removed FROM {main}pyindex_edits",
        "pyindex_steps": "SELECT edit_id, sample_id, 'label' AS fact FROM pyindex_edited_samples",
    },
    "0001": _BEFORE_0004
    | {
        "pyindex_state": (
            "SELECT *, erasure_due AS erase_after, NULL AS refit_after, 0 AS tuned_for,"
            " NULL AS options_checksum, NULL AS checksum, false AS model_holds_removed"
            " FROM {main}pyindex_state"
        ),
        "pyindex_samples": (
            "SELECT *, NULL AS source, NULL AS box, NULL AS taken, CAST(NULL AS BIGINT) AS time,"
            f" CAST(NULL AS BIGINT) AS added, {_FLAGS} FROM {{main}}pyindex_samples"
        ),
        "pyindex_corpora": (
            "SELECT *, NULL AS machine, NULL AS inode, false AS is_scanned"
            " FROM {main}pyindex_corpora"
        ),
        "pyindex_aliases": (
            "SELECT DISTINCT corpus_id, name, identity_id FROM {main}pyindex_aliases"
            " JOIN {main}pyindex_samples USING (identity_id)"
            " WHERE corpus_id IS NOT NULL AND name NOT IN (SELECT name FROM pyindex_identities)"
        ),
        "pyindex_rejections": "SELECT 0 AS sample_id, 0 AS identity_id WHERE false",
        "pyindex_edits": (
            "SELECT 0 AS id, 0 AS time, '' AS action, '' AS identity, '' AS previous, 0 AS undone,"
            " 0 AS removed WHERE false"
        ),
    },
}
