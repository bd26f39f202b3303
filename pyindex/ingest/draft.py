"""The samples and links as they will be once some incoming files are written."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from pyindex.ingest.existing import Existing
from pyindex.ingest.plan import Plan
from pyindex.ingest.reading import File
from pyindex.store.links import NO_SAMPLE, Link, Listing
from pyindex.store.samples import SampleRow


@dataclass(frozen=True)
class Rules:
    """All that differs between the commands."""

    has_labels: bool = True
    is_deliberate: bool = True
    """Whether it enrols pictures that were removed."""
    follows_absence: bool = True
    """Whether it settles the samples of all the files that have left the corpus."""
    commits_batches: bool = False
    keeps_unreadable: bool = True
    """Whether a file that cannot be read keeps its samples. A resumed build's does not."""
    default_group: str | None = None
    """The group of each new sample whose source gives it none."""


BUILD = Rules(commits_batches=True, keeps_unreadable=False)
ADD = Rules(follows_absence=False)
SYNC = Rules(is_deliberate=False)
SCAN = Rules(has_labels=False, is_deliberate=False, commits_batches=True)


class Draft:
    def __init__(
        self, existing: Existing, rules: Rules, files: Sequence[File], gone: Mapping[int, int]
    ) -> None:
        """`gone` has, by path hash, the content that each vanished or overwritten file had."""
        self.plan, self.existing, self.rules = Plan(), existing, rules
        self.corpus_id = existing.corpus_id
        self.rows: dict[int, SampleRow] = {}
        """The samples that the files show or have left."""
        self.new_links = defaultdict[int, list[Link]](list)
        self._gone, self._incoming = gone, {file.path_hash: file.content_hash for file in files}

    def row(self, id_: int) -> SampleRow | None:
        """Return a sample, or None if it was removed."""
        if id_ not in self.rows:
            self.existing.load([id_])
        return self.rows.get(id_) or self.existing.samples[id_]

    def is_removed(self, id_: int) -> bool:
        return id_ != NO_SAMPLE and self.row(id_) is None

    def include(self, ids: Iterable[int]) -> None:
        self.rows |= {row.id: row for id_ in ids if (row := self.row(id_))}

    def is_lost(self, link: Link) -> bool:
        """Whether a link is from a file of this corpus that has vanished or been overwritten."""
        if link.corpus_id != self.corpus_id:
            return False
        if link.path_hash in self._incoming:
            return link.content_hash != self._incoming[link.path_hash]
        return link.path_hash in self._gone and link.content_hash in (0, self._gone[link.path_hash])

    def live_links(self, row: SampleRow) -> Iterator[Link]:
        """Yield the links to a sample from files that are there, starting with its home's."""
        new = self.new_links.get(row.id, [])
        stored = self.existing.links_of.get(row.id, ())
        links = [*new, *(link for link in stored if not self.is_lost(link))]

        def rank(link: Link) -> tuple[bool, bool]:
            is_home = (link.corpus_id, link.source) == (row.corpus_id, row.source)
            return not is_home, link.corpus_id != self.corpus_id

        for link in sorted(links, key=rank):
            if link.corpus_id == self.corpus_id or self.existing.is_present(link):
                yield link

    def was_at(self, row: SampleRow, file: File) -> bool:
        return any(link.sample_id == row.id for link in self.existing.links_at[file.path_hash])

    def follows(self, row: SampleRow, file: File) -> bool:
        """Whether a file may have replaced a sample's own: it has its path, or none is left."""
        if not (self.corpus_id and row.corpus_id):
            return False
        return self.was_at(row, file) or not any(self.live_links(row))

    def is_listed(self, row: SampleRow) -> bool:
        """Whether a labelled corpus still has a file of this sample."""
        return any(Listing.parse(link.listing).identity for link in self.live_links(row))
