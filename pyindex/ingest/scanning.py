"""`scan`: storing samples with no identity, and following the folder that they are from.

A file is the unit, and may hold any number of samples. Each batch is committed as it is read, so a
scan that is stopped goes on from there.
"""

import json
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence, Sized
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pyindex.configuration import Configuration
from pyindex.ingest import editing
from pyindex.ingest.applying import record_layout
from pyindex.ingest.origins import now, source_of
from pyindex.ingest.plan import Listing
from pyindex.ingest.reading import PreparedSample, SourceReader, unstacked
from pyindex.ingest.tracking import find_corpus, is_within
from pyindex.ingest.writer import Writer
from pyindex.jobs import Job, batched
from pyindex.readers.samples import Sample, Samples, normalised, several
from pyindex.results import Changes
from pyindex.sources.contents import content_hash
from pyindex.sources.corpus import Corpus, list_unlabelled
from pyindex.store import corpora, models, samples
from pyindex.store.codec import row_digest
from pyindex.store.corpora import CorpusRow, ScannedFile
from pyindex.store.samples import SampleRow
from pyindex.store.transaction import Transaction

_FILES_COMPARED = 16
_SAME_PLACE = 0.5  # The overlap from which a face in an edited photo is the one that was there.


def scan_items(writer: Writer, items: Iterable[Any], config: Configuration, job: Job) -> Changes:
    """Store items that are in memory or listed. Those that the index already holds are left."""
    source: Iterable[Sample] = (
        item if isinstance(item, Sample) else Sample(item, "") for item in several(items, "source")
    )
    if isinstance(items, np.ndarray):
        source = Samples(items, np.zeros(len(items), int))
    elif isinstance(items, Sized):
        source = items if isinstance(items, Samples) else list(source)
    reader = SourceReader(
        config.kind_spec, config.layout, source, True, columns=config.columns, is_scan=True
    )
    with writer.database.reading() as txn:
        first_id = txn.state.next_sample_id
    for batch in reader.read({}, job):
        with writer.database.writing() as txn:
            record_layout(txn, reader.layout)
            new = _not_held(txn, batch, lambda row: row.id < first_id, reader.changes)
            reader.changes.added.extend(row.key for row in _insert(txn, new, None, {}))
    return reader.changes


@dataclass
class _File:
    sample: Sample
    key: str
    record: ScannedFile
    """Its content hash is 0 until it is known."""


class FolderScan:
    def __init__(
        self, writer: Writer, source: str | os.PathLike[str], config: Configuration
    ) -> None:
        kind, self._writer = config.kind_spec, writer
        corpus = list_unlabelled(source, kind.reader)
        self.changes = Changes(ignored=corpus.ignored)
        self._reader = SourceReader(
            kind,
            config.layout,
            [],
            True,
            corpus,
            self.changes,
            columns=config.columns,
            root=os.fspath(source),
            is_scan=True,
        )
        for key, problem in corpus.problems.items():
            self._reader.reject(key, problem)
        self._files = self._stamped(corpus)
        with writer.database.writing() as txn:  # Planning needs today's format.
            self._corpus = self._find(txn)
            self._known = corpora.scanned(txn, self._corpus.id)
            self._rows = _by_file(samples.find(txn, "corpus_id", [self._corpus.id]))

    def run(self, job: Job, before_removing: Callable[[list[str], int], None] | None) -> Changes:
        unread = self._follow_moves_and_deletions(job, before_removing)
        self._reader.samples = [file.sample for file in unread]
        by_key = {file.key: file for file in unread}
        for batch in self._reader.read({}, job):
            self._store(batch, by_key)
        self._writer.maintain()
        return self.changes

    def _stamped(self, corpus: Corpus) -> dict[int, _File]:
        files = {}
        for whole in corpus.samples:
            try:
                path = Path(whole.item)
                stats = [p.stat() for p in (sorted(path.iterdir()) if path.is_dir() else [path])]
            except OSError as error:
                self._reader.reject(str(whole.key), f"{path}: cannot be read ({error.strerror}).")
                continue
            stamp = row_digest(
                *(n for s in stats for n in (s.st_size, s.st_mtime_ns, s.st_ctime_ns))
            )
            for sample in unstacked(whole, self._reader.kind.reader):
                key = normalised(sample.key or "")
                files[row_digest(key)] = _File(sample, key, ScannedFile(row_digest(key), stamp, 0))
        return files

    def _find(self, txn: Transaction) -> CorpusRow:
        def has_same_files(corpus_id: int) -> bool:
            known = corpora.scanned(txn, corpus_id)
            shared = [path for path in self._files if path in known]
            some = shared[:: 1 + len(shared) // _FILES_COMPARED]
            same = sum(_hash(self._files[path]) == known[path].content_hash for path in some)
            return 2 * len(shared) > len(known) and 2 * same > len(some)

        assert self._reader.corpus
        return find_corpus(txn, self._reader.corpus.location, True, has_same_files)

    def _claim(self, txn: Transaction) -> int:
        """Save the corpus, whose id another scan may have taken if it is new."""
        self._corpus = self._find(txn)
        corpora.save(txn, self._corpus)
        return self._corpus.id

    def _follow_moves_and_deletions(
        self, job: Job, before_removing: Callable[[list[str], int], None] | None
    ) -> list[_File]:
        """Bring the samples of known contents in line, and return the files that must be read."""
        files, known, rows = self._files, self._known, self._rows
        doubtful = [
            f for p, f in files.items() if p not in known or known[p].stamp != f.record.stamp
        ]
        missing = {path for path in known.keys() - files.keys() if not self._is_unreadable(path)}
        if missing or any(file.record.path_hash in known for file in doubtful):
            self._hash_all(doubtful, job)
        touched = [
            f for f in doubtful if f.record.content_hash == _content(known, f.record.path_hash)
        ]
        changed = {
            f.record.path_hash: f
            for f in doubtful
            if f.record.content_hash != _content(known, f.record.path_hash)
        }
        displaced = defaultdict(list)
        for path in sorted(missing | (changed.keys() & known.keys())):
            displaced[known[path].content_hash].append(path)
        moves = {
            displaced[file.record.content_hash].pop(): file
            for file in changed.values()
            if displaced[file.record.content_hash]
        }
        arrived = {file.record.path_hash for file in moves.values()}
        gone = (missing | (arrived & known.keys())) - moves.keys()
        self.changes.unchanged.extend(
            row.key for path in files if path not in changed for row in rows.get(path, ())
        )
        if before_removing:
            keys = [row.key for path in gone for row in rows.get(path, ())]
            before_removing(keys, sum(map(len, rows.values())))
        if known:
            self._apply(gone, moves, touched)
        return [file for path, file in changed.items() if path not in arrived]

    def _is_unreadable(self, path_hash: int) -> bool:
        paths = (Listing.stored_in(row).path for row in self._rows.get(path_hash, ()))
        return any(is_within(path, self._reader.unreadable) for path in paths)

    def _hash_all(self, files: Sequence[_File], job: Job) -> None:
        done = 0
        for hashes in job.map(lambda some: list(map(_hash, some)), batched(files, 64)):
            for file, found in zip(files[done:], hashes, strict=False):
                file.record = file.record._replace(content_hash=found)
            job.report("comparing", done := done + len(hashes), len(files))

    def _apply(self, gone: set[int], moves: dict[int, _File], touched: list[_File]) -> None:
        with self._writer.transaction() as txn:
            corpus_id = self._claim(txn)
            rows = _by_file(samples.find(txn, "corpus_id", [corpus_id])) if gone or moves else {}
            corpora.forget_scanned(txn, corpus_id, gone | moves.keys())
            corpora.record_scanned(txn, corpus_id, [f.record for f in (*moves.values(), *touched)])
            removed = editing.remove(txn, [row for path in gone for row in rows.get(path, ())])
            olds = [(row, file) for path, file in moves.items() for row in rows.get(path, ())]
            news = [
                row._replace(
                    key=file.key + _region_suffix(row),
                    listing=_listing(file.key),
                    source=source_of(file.sample.item, self._reader.root),
                )
                for row, file in olds
            ]
            changes = list(zip([row for row, _ in olds], _with_free_keys(txn, news), strict=True))
            samples.update(txn, changes)
        self.changes.removed.extend(removed)
        self.changes.moved.update({old.key: new.key for old, new in changes})
        for path in gone | moves.keys():
            self._rows.pop(path, None)
            self._known.pop(path)

    def _store(self, batch: Sequence[PreparedSample], by_key: dict[str, _File]) -> None:
        """Store a batch of files. A label outlasts an edit of its file, such as new EXIF tags."""
        records = {
            s.key: by_key[s.key or ""].record._replace(content_hash=s.content_hash) for s in batch
        }
        paths = [record.path_hash for record in records.values()]
        old_keys = [row.key for path in paths for row in self._rows.get(path, ())]
        with self._writer.transaction(maintain=False) as txn:
            corpus_id = self._claim(txn)
            record_layout(txn, self._reader.layout)
            stored = corpora.scanned(txn, corpus_id, paths)  # Another scan may have been quicker.
            batch = [
                s for s in batch if _content(stored, records[s.key].path_hash) != s.content_hash
            ]
            fresh = {records[sample.key].path_hash for sample in batch}
            olds = [r for r in samples.find(txn, "key", old_keys) if _path_hash(r) in fresh]
            corpora.record_scanned(txn, corpus_id, list(records.values()))
            new = _not_held(txn, batch, lambda row: row.corpus_id != corpus_id, self.changes)
            heirs = _heirs(olds, new)
            samples.delete(txn, olds)
            rows = _insert(txn, new, corpus_id, heirs)
            if heirs and (version := self._writer.model(txn)):
                inputs = {rows[i].id: new[i].input or b"" for i in heirs if rows[i].identity_id}
                vectors = version.encode_inputs(inputs, len(rows), Job())
                models.insert_descriptors(txn, version.id, vectors)
            samples.tidy_after(txn, olds)
        for position, row in enumerate(rows):
            (self.changes.replaced if position in heirs else self.changes.added).append(row.key)
        self.changes.removed.extend(row.key for row in olds if row not in heirs.values())


def _hash(file: _File) -> int:
    with suppress(OSError, ValueError):  # Reading it will name the cause.
        return content_hash(file.sample.item)
    return 0


def _content(files: dict[int, ScannedFile], path_hash: int) -> int | None:
    return files[path_hash].content_hash if path_hash in files else None


def _by_file(rows: Iterable[SampleRow]) -> dict[int, list[SampleRow]]:
    found = defaultdict(list)
    for row in rows:
        found[_path_hash(row)].append(row)
    return dict(found)


def _path_hash(row: SampleRow) -> int:
    return row_digest(Listing.stored_in(row).path) if row.listing else 0


def _listing(path: str) -> str:
    return json.dumps(Listing(path, 0, 0, 0))


def _region_suffix(region: Any) -> str:
    time = "" if region.time is None else f"{region.time / 1000:g}s,"
    return f"#{time}{','.join(map(str, json.loads(region.box)))}" if region.box else ""


def _not_held(
    txn: Transaction,
    batch: Sequence[PreparedSample],
    counts: Callable[[SampleRow], bool],
    changes: Changes,
) -> list[PreparedSample]:
    """Leave out the samples that the index has from elsewhere, as if it was built from them."""
    held = defaultdict(list)
    for row in filter(counts, samples.read_from_files(txn, {s.content_hash for s in batch})):
        held[row.content_hash].append(row)
    new, largest = [], dict[int, str | None]()
    for sample in (sample for sample in batch if sample.input):
        # A face from before format 0003 has no box, and was its photo's largest, which comes first.
        first = largest.setdefault(sample.content_hash, sample.origin.box)
        place = sample.origin.box, sample.origin.time
        same = [row for row in held[sample.content_hash] if (row.box or first, row.time) == place]
        changes.unchanged.extend(row.key for row in same[:1])
        new += [] if same else [sample]
    return new


def _heirs(olds: Sequence[SampleRow], new: Sequence[PreparedSample]) -> dict[int, SampleRow]:
    """By position, the row that each new sample takes the place of."""
    heirs, by_file = dict[int, SampleRow](), _by_file(olds)
    for position, sample in enumerate(new if olds else ()):
        rows, origin = by_file.get(row_digest(sample.key), []), sample.origin
        for row in rows:
            if row.time == origin.time and _overlap(row.box, origin.box) > _SAME_PLACE:
                rows.remove(heirs.setdefault(position, row))
                break
    return heirs


def _overlap(first: str | None, second: str | None) -> float:
    """The intersection of two boxes over their union."""
    if first is None or second is None:
        return first == second
    boxes = np.reshape([json.loads(first), json.loads(second)], (2, 2, 2))
    shared = np.prod(np.maximum(boxes[:, 1].min(axis=0) - boxes[:, 0].max(axis=0), 0))
    return float(shared / (np.prod(boxes[:, 1] - boxes[:, 0], axis=1).sum() - shared))


def _insert(
    txn: Transaction,
    new: Sequence[PreparedSample],
    corpus_id: int | None,
    heirs: dict[int, SampleRow],
) -> list[SampleRow]:
    rows, added = [], now()
    for position, sample in enumerate(new):
        id_, heir = txn.state.next_sample_id + position, heirs.get(position)
        key = sample.wanted_key(id_) + _region_suffix(sample.origin)
        labels = heir[2:5] if heir else (None, *sample.labels[1:])
        listing = _listing(sample.key or "") if corpus_id else None
        row = (id_, key, *labels, sample.content_hash, corpus_id, listing, *sample.origin, added)
        rows.append(SampleRow._make(row))
    txn.state.next_sample_id += len(rows)
    rows = _with_free_keys(txn, rows)
    samples.insert(txn, rows, [sample.input or b"" for sample in new])
    samples.mark_as_files(txn, rows)
    return rows


def _with_free_keys(txn: Transaction, rows: Sequence[SampleRow]) -> list[SampleRow]:
    """A key that another sample has gets a suffix: two cameras both make an IMG_0001.jpg."""
    ids, free = {row.id for row in rows}, []
    taken = {r.key for r in samples.find(txn, "key", [row.key for row in rows]) if r.id not in ids}
    for row in rows:
        free.append(row._replace(key=f"{row.key}~{row.id}") if row.key in taken else row)
        taken.add(free[-1].key)
    return free
