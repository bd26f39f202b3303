"""Connections to SQLite and PostgreSQL, and everything that differs between the two."""
