"""How the labels that a source gives a file bear on a stored sample that has the file's picture."""

from pyindex.ingest.draft import Draft
from pyindex.ingest.plan import IdentityIds
from pyindex.ingest.reading import File, label_digest
from pyindex.store.links import Listing
from pyindex.store.samples import SampleRow


class ListedLabels:
    def __init__(self, draft: Draft, ids: IdentityIds) -> None:
        self._draft, self._ids = draft, ids
        self._ids_by_digest = {label_digest(name): id_ for name, id_ in ids.known.items()}

    def has_name(self, row: SampleRow, name: str) -> bool:
        """Whether a sample has this identity, or had it from its corpus before a correction."""
        was_listed = Listing.parse(row.listing).identity == label_digest(name)
        return was_listed or row.identity_id == self._ids.known.get(name)

    def allow(self, row: SampleRow, file: File) -> bool:
        """Whether a file may be this sample. If not, its labels need a sample of their own."""
        draft, (name, group, metadata) = self._draft, file.labels
        if not (draft.rules.has_labels and row.identity_id):
            return True
        agrees = self.has_name(row, name) and metadata in (None, row.metadata)
        if not draft.corpus_id:
            return agrees and group in (None, row.group)
        return agrees or draft.was_at(row, file) or row.is_decided or not draft.is_listed(row)

    def applied(self, row: SampleRow, file: File, may_name: bool) -> SampleRow:
        """Take the labels that are new from the source, and keep a person's corrections."""
        draft, (name, group, metadata) = self._draft, file.labels
        is_rejected = self._ids.known.get(name) in draft.existing.rejected[row.id]
        if not draft.corpus_id:
            if row.identity_id:
                return row
            takes_name = True
            row = row._replace(key=file.key or row.key, is_decided=True)
            row = row._replace(group=group or row.group, metadata=metadata or row.metadata)
        elif before := self._listing_before(row, file):
            now = Listing.parse(file.listing)
            is_waiting = not (row.identity_id or row.is_decided or is_rejected)
            takes_name = is_waiting or not self._is_one_identity(before.identity, now.identity)
            if not before.identity:  # A scan lists no group, so the source has withdrawn none.
                group = (row.group or group) if row.is_decided else (group or row.group)
            row = row if before.group == now.group else row._replace(group=group)
            row = row if before.metadata == now.metadata else row._replace(metadata=metadata)
        else:
            is_held = row.is_decided or draft.is_listed(row)
            takes_name = not (is_held if row.identity_id else is_rejected)
            row = row._replace(group=row.group or group, metadata=row.metadata or metadata)
            if draft.rules.is_deliberate and not (takes_name or self.has_name(row, name)):
                draft.plan.warnings.append(
                    f"{file.name} is not enrolled as {name!r}: it is the sample {row.key!r}, about"
                    " which a person decided otherwise. Use `label` to change that."
                )
        return row._replace(identity_id=self._ids.obtain(name)) if takes_name and may_name else row

    def _is_one_identity(self, first: int, second: int) -> bool:
        """Whether two digests are of one name, or of a name and its alias."""
        id_ = self._ids_by_digest.get(first)
        return first == second or (id_ is not None and id_ == self._ids_by_digest.get(second))

    def _listing_before(self, row: SampleRow, file: File) -> Listing | None:
        """How this corpus last listed a sample: at this path, or at one that it has left."""
        draft = self._draft
        here = [x for x in draft.existing.links_of[row.id] if x.corpus_id == draft.corpus_id]
        if own := [link for link in here if link.path_hash == file.path_hash]:
            return Listing.parse(own[0].listing)
        if draft.new_links.get(row.id) or not all(map(draft.is_lost, here)):
            return Listing.parse(file.listing)  # A copy changes nothing.
        if row.corpus_id == draft.corpus_id:
            return Listing.parse(row.listing)
        return Listing.parse(here[0].listing) if here else None
