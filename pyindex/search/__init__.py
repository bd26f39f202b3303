"""The gallery in memory, kept in step with the database. Others ask it in ids, never in rows."""
