"""What the index and the disks hold that incoming files may meet. This is all that a plan reads."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress

from pyindex.ingest.lookups import full_path
from pyindex.ingest.reading import File, Region
from pyindex.ingest.tracking import is_local
from pyindex.readers import likeness
from pyindex.sources.contents import content_hash, stamp_of
from pyindex.store import corpora, fingerprints, identities, links, rejections, samples
from pyindex.store.codec import row_digest
from pyindex.store.corpora import CorpusRow
from pyindex.store.fingerprints import Fingerprint
from pyindex.store.links import NO_SAMPLE, Link
from pyindex.store.samples import SampleRow
from pyindex.store.transaction import Transaction

_MOST_COMPARED = 8  # A fixed camera makes many pictures alike, and each comparison takes time.


class Fingerprints:
    """The stored fingerprints that some files may match, and those that a plan adds."""

    def __init__(self, txn: Transaction, files: Sequence[File]) -> None:
        regions = [region for file in files for region in file.regions or ()]
        sketches = [region.sketch for region in regions if region.sketch]
        self._cells = dict(zip(sketches, likeness.cells(sketches), strict=True))
        self._by_hash = defaultdict[int | None, list[Fingerprint]](list)
        self._by_cell = defaultdict[int | None, list[Fingerprint]](list)
        wanted = {
            "content_hash": {file.content_hash for file in files if file.name and file.regions},
            "digest": {region.digest for region in regions},
            "cell": {cell for cells in self._cells.values() for cell in cells},
        }
        for fingerprint in fingerprints.find(txn, wanted):
            self._index(fingerprint)

    def add(self, sample_id: int, file: File, region: Region) -> Fingerprint:
        fingerprint = Fingerprint(
            sample_id=sample_id,
            content_hash=file.content_hash,
            digest=region.digest,
            cell=self._cells[region.sketch][0] if region.sketch else None,
            size=file.size,
            taken_hash=row_digest(file.taken) if file.taken else None,
            sketch=region.sketch,
        )
        self._index(fingerprint)
        return fingerprint

    def identical(self, file: File, region: Region) -> list[Fingerprint]:
        """Those with the same pixels or bytes. A face does not match the others of its file."""
        same_file = self._by_hash.get(file.content_hash, ())
        found = [each for each in same_file if not (region.is_part and each.digest)]
        return [*self._by_hash.get(region.digest, ()), *found]

    def similar(self, file: File, region: Region) -> list[tuple[Fingerprint, bool]]:
        """Those that may be other renditions, each with whether the sketches alone show that."""
        if not region.sketch:
            return []
        near = [each for cell in self._cells[region.sketch] for each in self._by_cell.get(cell, ())]
        if near and file.taken:
            times = (None, row_digest(file.taken))
            near = [each for each in near if each.taken_hash in times]
        found = likeness.near(region.sketch, [each.sketch or b"" for each in near]) if near else {}
        return [(near[position], found[position]) for position in list(found)[:_MOST_COMPARED]]

    def _index(self, fingerprint: Fingerprint) -> None:
        self._by_hash[fingerprint.content_hash].append(fingerprint)
        self._by_hash[fingerprint.digest].append(fingerprint)
        self._by_cell[fingerprint.cell].append(fingerprint)


class Existing:
    def __init__(
        self,
        txn: Transaction,
        files: Sequence[File],
        corpus: CorpusRow | None,
        gone: Collection[int],
    ) -> None:
        self._txn = txn
        self.corpus_id = corpus.id if corpus else None
        self.corpora = {row.id: row for row in corpora.everything(txn)} if corpus else {}
        self.locations = {c.id: c.location for c in (*self.corpora.values(), corpus) if c}
        self.next_sample_id = txn.state.next_sample_id
        self.fingerprints = Fingerprints(txn, files)
        self.samples: dict[int, SampleRow | None] = {NO_SAMPLE: None}
        """By id, the rows that have been loaded. A removed sample has None."""
        self.links_at = defaultdict[int | None, list[Link]](list)
        """By path hash, the corpus's links from the incoming files and from those that are gone."""
        self.links_of = defaultdict[int, list[Link]](list)
        self.rejected = defaultdict[int, set[int]](set)
        self._by_key: dict[str, SampleRow | None] = {}
        if corpus:
            paths = {path for file in files for path in (file.path_hash, file.copy_of) if path}
            for link in links.of_files(txn, corpus.id, paths | set(gone)):
                self.links_at[link.path_hash].append(link)
        identical = self.fingerprints.identical
        self.load(link.sample_id for each in self.links_at.values() for link in each)
        self.load(m.sample_id for f in files for r in f.regions or () for m in identical(f, r))

    def load(self, ids: Iterable[int]) -> None:
        """Fetch samples with their links and rejections, unless that has been done."""
        if wanted := {id_ for id_ in ids if id_ not in self.samples}:
            self.samples |= dict.fromkeys(wanted)
            self.samples |= {row.id: row for row in samples.find(self._txn, "id", wanted)}
            self.rejected |= rejections.of_samples(self._txn, wanted)
            for link in links.of_samples(self._txn, wanted):
                self.links_of[link.sample_id].append(link)

    def known_links(self, file: File) -> list[Link]:
        """For a file that was not decoded, return the links of its content in its corpus."""
        if file.regions is not None:
            return []
        for path in (file.path_hash, file.copy_of):
            if found := [x for x in self.links_at[path] if x.content_hash == file.content_hash]:
                return found
        return []

    def holders(self, keys: Collection[str]) -> dict[str, SampleRow]:
        """Return the samples that have these keys."""
        self._by_key |= (wanted := dict.fromkeys(key for key in keys if key not in self._by_key))
        self._by_key |= {row.key: row for row in samples.find(self._txn, "key", wanted)}
        return {key: row for key in keys if (row := self._by_key[key])}

    def input_of(self, sample_id: int) -> bytes:
        return samples.prepared_inputs(self._txn, [sample_id])[sample_id]

    def name_of(self, identity_id: int) -> str:
        return identities.names_of(self._txn, [identity_id])[identity_id]

    def with_own_rejections(self, rows: Collection[SampleRow]) -> set[int]:
        """Return the ids of the samples with a rejection, other than of a distinguished pair."""
        owners = {row.id: row.identity_id for row in rows}
        pairs = [(id_, other) for id_ in owners for other in self.rejected[id_]]
        ids = {each for id_, other in pairs for each in (owners[id_], other) if each}
        distinct = rejections.distinct_pairs(self._txn, ids)
        return {id_ for id_, other in pairs if frozenset((owners[id_], other)) not in distinct}

    def counts_of_edited(self, identity_ids: Collection[int]) -> dict[int, int]:
        """Count the samples of those identities that were renamed, or that a rejection names."""
        aliases = corpora.find_aliases(self._txn, "identity_id", identity_ids)
        pairs = rejections.find(self._txn, "identity_id", identity_ids)
        ids = {alias.identity_id for alias in aliases} | {id_ for _, id_ in pairs}
        return identities.sample_counts(self._txn, ids)

    def is_present(self, link: Link) -> bool:
        """Whether another corpus's file is still there. One on another machine is taken to be."""
        corpus = self.corpora[link.corpus_id]
        if not (link.source and is_local(self._txn, corpus)):
            return True
        path = full_path(link.source, corpus.location)
        with suppress(OSError, ValueError):
            return 0 < stamp_of(path)[0] == link.stamp or content_hash(path) == link.content_hash
        return False
