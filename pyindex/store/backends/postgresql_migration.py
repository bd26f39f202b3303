"""These functions lock PostgreSQL's tables for a migration, and keep their owner and grants."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import sqlalchemy as sa

from pyindex.store import schema

# New readers queue behind a waiting migration, so each attempt to lock is short. The longest stays
# under the server's default `deadlock_timeout`, so that we give way before a reader is aborted.
_FIRST_ATTEMPT_SECONDS = 0.1
_LONGEST_ATTEMPT_SECONDS = 0.8
_QUERY_CANCELED = "57014"
_OWNER = sa.text("""
    SELECT oid, relowner::regrole::text, pg_has_role(relowner, 'USAGE')
    FROM pg_class WHERE oid = to_regclass(:table)
""")
_GRANTS = sa.text("""
    SELECT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END,
        privilege_type, is_grantable
    FROM pg_class, aclexplode(relacl) WHERE oid = to_regclass(:table) AND grantee <> relowner
""")


class Grant(NamedTuple):
    role: str
    """The role's name, quoted for SQL where it needs to be."""
    privilege: str
    is_grantable: bool


@dataclass(frozen=True)
class Access:
    """Who may use one table."""

    oid: int
    """A table that is dropped and created again gets another one."""
    owner: str
    may_alter: bool
    """Whether the current role has the owner's rights."""
    grants: frozenset[Grant]


def read_access(connection: sa.Connection, tables: Sequence[str]) -> dict[str, Access]:
    found = {}
    for table in tables:
        oid, owner, may_alter = connection.execute(_OWNER, {"table": table}).one()
        grants = frozenset(map(Grant._make, connection.execute(_GRANTS, {"table": table})))
        found[table] = Access(oid=oid, owner=owner, may_alter=may_alter, grants=grants)
    return found


def lock(connection: sa.Connection, tables: Sequence[str], seconds: float) -> bool:
    """Lock all the tables or none, and return False if readers kept them for `seconds`.

    The state table is first, as it is for our readers. One who has begun can therefore finish.
    """
    names = ", ".join(sorted(tables, key=lambda table: (table != schema.state.name, table)))
    deadline = time.monotonic() + seconds
    # This mode lets readers in. It stops autovacuum, which does not yield to a short attempt.
    _run(connection, f"LOCK TABLE {names} IN SHARE UPDATE EXCLUSIVE MODE")
    usual = connection.scalar(sa.text("SHOW statement_timeout"))
    attempt = _FIRST_ATTEMPT_SECONDS
    _run(connection, "SAVEPOINT unlocked")
    while True:
        _run(connection, f"SET LOCAL statement_timeout = {int(1000 * attempt)}")
        try:
            _run(connection, f"LOCK TABLE {names} IN ACCESS EXCLUSIVE MODE")
        except sa.exc.DBAPIError as error:
            if getattr(error.orig, "sqlstate", None) != _QUERY_CANCELED:
                raise
            _run(connection, "ROLLBACK TO unlocked")
        else:
            _run(connection, f"SET LOCAL statement_timeout = '{usual}'; RELEASE unlocked")
            return True
        if time.monotonic() > deadline:
            return False
        time.sleep(attempt)
        attempt = min(2 * attempt, _LONGEST_ATTEMPT_SECONDS)


def carry_over(
    connection: sa.Connection, before: Mapping[str, Access], tables: Sequence[str]
) -> None:
    """Give each table that was created again its old owner and grants.

    A new table gets the state table's owner, and the grants that all the tables of data had. So a
    role that was given only some tables gains nothing.
    """
    data = [old.grants for table, old in before.items() if table != schema.state.name]
    shared = frozenset.intersection(*data)
    for table, new in read_access(connection, tables).items():
        old = before.get(table)
        if old and old.oid == new.oid:
            continue
        for role in {grant.role for grant in new.grants}:  # From the creator's default privileges.
            _run(connection, f"REVOKE ALL ON {table} FROM {role}")
        owner = (old or before[schema.state.name]).owner
        _run(connection, f"ALTER TABLE {table} OWNER TO {owner}")
        for role, privilege, is_grantable in old.grants if old else shared:
            option = " WITH GRANT OPTION" if is_grantable else ""
            _run(connection, f"GRANT {privilege} ON {table} TO {role}{option}")


def _run(connection: sa.Connection, statement: str) -> None:
    """Run a statement as it stands, even if a role's name has a percent sign."""
    connection.exec_driver_sql(statement, execution_options={"no_parameters": True})
