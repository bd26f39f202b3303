"""`check`: find damage, and make again whatever can be derived from the stored inputs."""

from pyindex.errors import StorageError
from pyindex.index import model_rows
from pyindex.index.refitting import describe_missing, refit
from pyindex.index.results import CheckReport
from pyindex.index.work import Work
from pyindex.store import audit, erasure
from pyindex.store.database import Database
from pyindex.store.transaction import Transaction


def check(database: Database, repair: bool) -> CheckReport:
    with database.reading() as txn:
        found, bad_model = audit.audit(txn), not _model_is_whole(txn)
    if repair:
        erasure.erase(database, txn.state, removed=False)
    derivable = [
        f"{count} {what}"
        for count, what in (
            (len(found.bad_descriptors), "damaged or missing descriptors"),
            (len(found.bad_terms), "samples with wrong metadata search terms"),
            (int(found.bad_counts), "wrong count of samples or identities"),
            (int(bad_model), "damaged or missing model"),
        )
        if count
    ]
    # What is derived can be made again only from inputs that are whole.
    needed = found.bad_inputs if bad_model else found.bad_inputs & found.bad_descriptors
    if not repair or not derivable or needed:
        return CheckReport(found.lost + derivable, [])
    with database.writing() as txn:
        audit.clear_derived(txn, found)
        if txn.state.model_id and not bad_model:
            describe_missing(txn, model_rows.load(txn, txn.state.model_id), Work())
    if bad_model:
        refit(database, Work(), changes={})
    return CheckReport(found.lost, derivable)


def _model_is_whole(txn: Transaction) -> bool:
    if txn.state.model_id is None:
        return not txn.state.sample_count
    try:
        model_rows.load(txn, txn.state.model_id)
    except StorageError:
        return False
    return True
