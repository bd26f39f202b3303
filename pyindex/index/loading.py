"""Bringing a source into a database: in one transaction for an index, in many for a build."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pyindex.errors import InputError
from pyindex.index.enrolment import Enrolment, Shipment, listed_path
from pyindex.index.fitted import Fitted
from pyindex.index.intake import Intake
from pyindex.index.options import Options
from pyindex.inputs.contents import content_hash
from pyindex.inputs.corpus import Corpus
from pyindex.inputs.reader import Blame, Layout
from pyindex.inputs.samples import Sample, normalised
from pyindex.store import samples
from pyindex.store.samples import SampleRow
from pyindex.store.transaction import Transaction


def listed_samples(txn: Transaction, corpus: Corpus | None) -> dict[str, SampleRow]:
    """The samples that came from a corpus, by their paths in it."""
    id_ = _corpus_id(txn, corpus) if corpus else None
    return _of_corpus(txn, id_) if id_ else {}


def known_contents(listed: dict[str, SampleRow]) -> dict[str, int]:
    return {path: row.content_hash for path, row in listed.items()}


def register(txn: Transaction, corpus: Corpus | None) -> int | None:
    return samples.place_corpus(txn, _corpus_id(txn, corpus), corpus.location) if corpus else None


def record_layout(txn: Transaction, layout: Layout | None) -> None:
    options = Options.from_json(txn.state.options)
    if layout:
        with Blame(None, "the source"):
            joined = (options.layout or layout).joined(layout)
        txn.state.options = replace(options, layout=joined).to_json()


def vanished(intake: Intake, listed: dict[str, SampleRow]) -> list[SampleRow]:
    """The samples that their corpus no longer lists. One that cannot be read has not vanished."""
    if not intake.corpus:
        return []
    present = _paths(intake.corpus)
    return [
        row
        for path, row in listed.items()
        if path not in present
        and intake.unreadable.isdisjoint([path, *map(str, Path(path).parents)])
    ]


def write_all(
    txn: Transaction,
    intake: Intake,
    shipments: Iterable[Shipment],
    fitted: Fitted | None,
    prune: bool,
) -> list[str]:
    """Write a whole source, and with `prune` remove what its corpus has lost. Returns the keys."""
    listed = listed_samples(txn, intake.corpus)
    enrolment = Enrolment(txn, intake.changes, register(txn, intake.corpus), listed)
    record_layout(txn, intake.layout)
    # Before the additions, so that a file which takes a vanished one's key gets that key.
    gone = vanished(intake, listed) if prune else []
    enrolment.remove(gone)
    keys = [key for shipment in shipments for key in enrolment.write(shipment, fitted)]
    if intake.corpus and not keys:
        raise InputError(f"{intake.corpus.location}: none of its samples can be read.")
    enrolment.finish()
    return keys


def _corpus_id(txn: Transaction, corpus: Corpus) -> int | None:
    """A corpus is known by its place, or else as one that has moved and kept most of its paths."""
    ids = samples.corpus_ids(txn)
    if corpus.location in ids:
        return ids[corpus.location]
    for location, id_ in ids.items():
        if not Path(location).exists():
            rows = _of_corpus(txn, id_)
            shared = [s for s in corpus.samples if normalised(s.key or "") in rows]
            if 2 * len(shared) > len(rows) and _mostly_unchanged(shared, rows):
                return id_
    return None


def _mostly_unchanged(shared: list[Sample], rows: dict[str, SampleRow]) -> bool:
    """Numbered files have the same names in any corpus, so some contents are compared too."""
    some, same = shared[:: 1 + len(shared) // 16], 0
    for sample in some:
        with suppress(OSError):
            same += content_hash(sample.item) == rows[normalised(sample.key or "")].content_hash
    return 2 * same > len(some)


def _of_corpus(txn: Transaction, id_: int) -> dict[str, SampleRow]:
    return {listed_path(row): row for row in samples.find(txn, "corpus_id", [id_])}


def _paths(corpus: Corpus) -> set[str]:
    return {normalised(sample.key or "") for sample in corpus.samples}
