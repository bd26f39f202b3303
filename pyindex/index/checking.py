"""`check`: find damage, and make again whatever can be derived from the stored inputs."""

from dataclasses import dataclass

from pyindex.errors import StorageError
from pyindex.jobs import Job
from pyindex.models import persistence
from pyindex.models.refitting import describe_missing, refit
from pyindex.results import CheckReport
from pyindex.store import audit, erasure
from pyindex.store.database import Database
from pyindex.store.transaction import Transaction


@dataclass(frozen=True)
class _Findings:
    rows: audit.Audit
    bad_model: bool

    @classmethod
    def of(cls, database: Database) -> "_Findings":
        with database.reading() as txn:
            return cls(audit.audit(txn), not _model_is_whole(txn))

    @property
    def derivable(self) -> list[str]:
        counts = {
            "damaged or missing descriptors": len(self.rows.bad_descriptors),
            "samples with wrong metadata search terms": len(self.rows.bad_terms),
            "wrong count of samples or identities": int(self.rows.bad_counts),
            "damaged or missing model": int(self.bad_model),
        }
        return [f"{count} {what}" for what, count in counts.items() if count]

    @property
    def can_be_repaired(self) -> bool:
        """What is derived can be made again only from options and inputs that are whole."""
        inputs = self.rows.bad_inputs
        needed = inputs if self.bad_model else inputs & self.rows.bad_descriptors
        return not (needed or self.rows.bad_options)


def check(database: Database, repair: bool) -> CheckReport:
    """A repair is reported only if a second look no longer finds the damage."""
    before = after = _Findings.of(database)
    if repair and before.derivable and before.can_be_repaired:
        _repair(database, before)
        after = _Findings.of(database)
    if repair and not (after.rows.bad_options or after.rows.bad_counts):
        with database.reading() as txn:
            state = txn.state
        erasure.erase(database, state, removed=False)
    repaired = [text for text in before.derivable if text not in after.derivable]
    return CheckReport(after.rows.lost + after.derivable, repaired)


def _repair(database: Database, found: _Findings) -> None:
    with database.writing() as txn:
        audit.mend_counters(txn)
        audit.clear_derived(txn, found.rows)
        if txn.state.model_id and not found.bad_model:
            describe_missing(txn, persistence.load(txn, txn.state.model_id), Job())
    if found.bad_model:
        refit(database, Job(), changes={})


def _model_is_whole(txn: Transaction) -> bool:
    state = txn.unchecked_state
    if state.model_id is None:
        return not state.sample_count
    try:
        persistence.load(txn, state.model_id)
    except StorageError:
        return False
    return True
