"""What a migration cannot do, since it takes decoded inputs: completing older fingerprints."""

import logging

from pyindex.errors import StorageError
from pyindex.ingest.existing import Fingerprints
from pyindex.ingest.lookups import stored_samples
from pyindex.ingest.reading import File, Labels, Region
from pyindex.sources.contents import stamp_of
from pyindex.store import fingerprints, samples
from pyindex.store.codec import decode
from pyindex.store.database import Database
from pyindex.store.transaction import Transaction

_log = logging.getLogger("pyindex")
_AT_ONCE = 2000


def complete_fingerprints(database: Database) -> None:
    """If this is stopped, or the database cannot be written now, the next `open` goes on."""
    try:
        while not database.is_unmigrated:
            with database.reading() as txn:
                if not (ids := fingerprints.incomplete(txn, _AT_ONCE)):
                    return
            with database.writing() as txn:
                _complete(txn, ids)
    except StorageError as error:
        _log.warning("Some older samples will be known only by their bytes for now: %s", error)


def _complete(txn: Transaction, ids: list[int]) -> None:
    rows, inputs = samples.find(txn, "id", ids), samples.prepared_inputs(txn, ids)
    regions = [Region.of(decode(inputs[row.id])) for row in rows]
    sizes = [stamp_of(s.source)[1] if s.source else 0 for s in stored_samples(txn, rows)]
    files = [
        File(None, Labels("", None, None), row.content_hash, [region], taken=row.taken, size=size)
        for row, region, size in zip(rows, regions, sizes, strict=True)
    ]
    known = Fingerprints(txn, files)
    triples = zip(rows, files, regions, strict=True)
    fingerprints.insert(txn, [known.add(row.id, file, region) for row, file, region in triples])
