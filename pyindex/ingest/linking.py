"""The first half of a plan of files: each region gets the sample of its picture, or a new one."""

from collections.abc import Collection, Sequence

from pyindex.errors import ConflictError
from pyindex.ingest.draft import Draft
from pyindex.ingest.listed_labels import ListedLabels
from pyindex.ingest.lookups import now, region_suffix
from pyindex.ingest.plan import IdentityIds
from pyindex.ingest.reading import File, Region
from pyindex.readers import likeness
from pyindex.store.codec import decode
from pyindex.store.fingerprints import Fingerprint
from pyindex.store.links import NO_SAMPLE, Link
from pyindex.store.samples import SampleRow

# Two exposures that look alike also compress alike, so their sizes are within this ratio. A copy
# that was converted or resized seldom is.
_SIZE_RATIO = 1.1


class Linker:
    def __init__(self, draft: Draft, ids: IdentityIds, first_id: int) -> None:
        """Samples from `first_id` on were stored by the same call."""
        self._draft, self._ids, self._first_id = draft, ids, first_id
        self._plan, self._existing, self._rules = draft.plan, draft.existing, draft.rules
        self._labels = ListedLabels(draft, ids)
        self._next_id, self._now = draft.existing.next_sample_id, now()
        self._by_key: dict[str, SampleRow] = {}
        self._removed_by_name: dict[str, int] = {}

    def link(self, files: Sequence[File]) -> list[int]:
        """Link the files to their samples, and return the id of each one's first."""
        if self._rules.has_labels and not self._draft.corpus_id:
            self._by_key = self._existing.holders([file.key for file in files if file.key])
        elif self._rules.has_labels and not self._rules.is_deliberate:
            # A name whose pictures were removed is not brought back by a new file beside them.
            for file in (file for file in files if file.labels.identity not in self._ids.known):
                at_path = [link.sample_id for link in self._existing.links_at[file.path_hash]]
                in_file = [id_ for r in file.regions or () for id_ in self._removed_like(file, r)]
                for id_ in filter(self._draft.is_removed, at_path + in_file):
                    self._removed_by_name[file.labels.identity] = id_
        return [row.id for file in files for row in self._link(file)[:1]]

    def _link(self, file: File) -> list[SampleRow]:
        draft = self._draft
        boxes = {link.sample_id: link.box for link in self._existing.known_links(file)}
        for region in file.regions or ():
            boxes[self._sample_for(file, region, boxes)] = region.box
        shown = [row for id_ in boxes if (row := draft.row(id_))]
        for row in (row for row in shown if row.id < self._existing.next_sample_id):
            if file.taken and draft.follows(row, file):
                row = row._replace(taken=file.taken)
            if self._rules.has_labels:
                may_name = file.labels.identity not in self._removed_by_name
                row = self._labels.applied(row, file, may_name)
            draft.rows[row.id] = row
        if any(map(draft.is_removed, boxes)):
            self._plan.changes.excluded.append(file.key or file.name or "an item in memory")
        if draft.corpus_id:
            self._replace_links(draft.corpus_id, file, boxes or {NO_SAMPLE: None})
        return shown

    def _replace_links(self, corpus_id: int, file: File, boxes: dict[int, str | None]) -> None:
        draft, old, links = self._draft, self._existing.links_at[file.path_hash], []
        for id_, box in sorted(boxes.items()):
            link = Link(corpus_id, file.path_hash, id_, file.stamp, file.content_hash)
            if row := draft.rows.get(id_):
                link = link._replace(listing=file.listing, source=file.source, box=box)
                is_new = id_ in self._plan.inputs and id_ not in draft.new_links
                others = () if old or is_new else draft.live_links(row)
                if any(other.corpus_id == corpus_id for other in others):
                    self._plan.changes.copies.append(file.key or "")
            draft.new_links[id_].append(link)
            links.append(link)
        draft.include(link.sample_id for link in old)
        if links != old:
            self._plan.links[corpus_id, file.path_hash] = links

    def _sample_for(self, file: File, region: Region, taken: Collection[int]) -> int:
        """Return the id of the sample that a region shows, which may be new or removed."""
        known = self._existing.fingerprints
        identical = known.identical(file, region)
        rows = [row for each in identical if (row := self._draft.row(each.sample_id))]
        if holder := self._by_key.get(file.key or ""):
            is_same = holder.content_hash == file.content_hash or holder in rows
            if is_same and self._labels.allow(holder, file):
                return holder.id
            raise ConflictError(
                f"key {file.key!r}: another sample has it. Use `update` to change that one's"
                " identity or metadata, or remove it first."
            )
        if copies := [row for row in rows if row.id not in taken and self._is_copy(row, file)]:
            best = max(copies, key=lambda row: self._likelihood(row, file, region))
            if file.taken not in (None, best.taken):  # Its camera's clock was corrected.
                self._plan.fingerprints.append(known.add(best.id, file, region))
            return best.id
        for fingerprint, is_close in (similar := known.similar(file, region)):
            row = None if fingerprint.sample_id in taken else self._draft.row(fingerprint.sample_id)
            if row and self._join_as_rendition(row, fingerprint, is_close, file, region):
                return row.id
        removed = self._removed_like(file, region) if identical or similar else []
        if removed and self._rules.is_deliberate:
            self._plan.readmitted.update(removed)
            self._plan.warnings.append(f"{file.name or 'An item'} was removed, and is now back.")
        elif removed or file.labels.identity in self._removed_by_name:
            return removed[0] if removed else self._removed_by_name[file.labels.identity]
        self._report_twin(rows, file)
        return self._insert(file, region)

    def _is_copy(self, row: SampleRow, file: File) -> bool:
        """Whether a file with a sample's pixels is that sample, and not one of another moment."""
        is_later = row.taken and file.taken and row.taken != file.taken
        return self._may_join(row, file) and (not is_later or self._draft.follows(row, file))

    def _join_as_rendition(
        self, row: SampleRow, fingerprint: Fingerprint, is_close: bool, file: File, region: Region
    ) -> bool:
        """If a file is a sample's picture converted, resized or turned, plan to record that.

        The file also gives the sample its input, if it is larger or has been turned upright.
        """
        if not self._may_join(row, file) or (region.is_part and not is_close):
            return False
        small, large = sorted([fingerprint.size or 0, file.size])
        is_resaved, turn, growth = 0 < small * _SIZE_RATIO < large, 0, 0
        if not region.is_part:  # A face's sketch is of its whole photo, which is not stored.
            ours = decode(self._plan.inputs.get(row.id) or self._existing.input_of(row.id))
            theirs = decode(region.input)
            if (found := likeness.turn_between(ours, theirs, finely=not is_resaved)) is None:
                return False
            turn, growth = found, theirs["luma"].size - ours["luma"].size
        if follows := self._draft.follows(row, file):
            is_same = bool(turn) or is_resaved or is_close
        elif turn:  # A labelled corpus may hold turned copies on purpose, to teach the model.
            is_same = not self._rules.has_labels
        else:  # Beside the original, it may be the next frame of a burst.
            is_same = is_resaved and (is_close or growth != 0)
        if is_same:
            self._plan.fingerprints.append(self._existing.fingerprints.add(row.id, file, region))
            if follows if turn else growth > 0:
                self._plan.inputs[row.id] = region.input
        return is_same

    def _may_join(self, row: SampleRow, file: File) -> bool:
        """An item that has a caller's key, or is enrolled from memory, is a sample of its own.

        It still labels an unlabelled sample of its picture, and a scan does not store it twice.
        """
        if self._draft.corpus_id:
            return self._labels.allow(row, file)
        if not self._rules.has_labels:
            return not file.key or row.id < self._first_id
        is_own = file.key or not file.name
        return not row.identity_id if is_own else self._labels.allow(row, file)

    def _likelihood(self, row: SampleRow, file: File, region: Region) -> tuple[bool, ...]:
        """Orders the samples of one picture by how likely each is to be the one in a file."""
        return (
            self._draft.was_at(row, file),
            (row.box, row.time) == (region.box, region.time),
            self._labels.has_name(row, file.labels.identity),
            self._draft.follows(row, file),
            bool(row.is_decided),
        )

    def _removed_like(self, file: File, region: Region) -> list[int]:
        """Return the ids of the removed samples that had this picture.

        Their pixels are gone, so a sketch must be close, or else be from the same path.
        """
        known = self._existing.fingerprints
        at_path = {link.sample_id for link in self._existing.links_at[file.path_hash]}
        similar = [
            each
            for each, is_close in known.similar(file, region)
            if (is_close or each.sample_id in at_path) and (each.taken_hash or not file.taken)
        ]
        ids = (each.sample_id for each in (*known.identical(file, region), *similar))
        return list(filter(self._draft.is_removed, ids))

    def _report_twin(self, rows: Sequence[SampleRow], file: File) -> None:
        """Refuse a single file that another identity has, unless it has a key; or else warn."""
        owners, name = {r.identity_id: r for r in rows if r.identity_id}, file.labels.identity
        if not (name and file.name and owners) or self._ids.known.get(name) in owners:
            return
        owner, twin = next(iter(owners.items()))
        other = self._plan.names.get(owner) or self._existing.name_of(owner)
        cause = f"the same file is enrolled as {other!r}, under {twin.key!r}"
        if self._draft.corpus_id or self._rules.commits_batches:
            self._plan.warnings.append(f"{file.name} is enrolled as {name!r}, and {cause}.")
        elif file.key is None:
            raise ConflictError(
                f"{file.name}: {cause}. Use `update` to correct that sample. To enrol both, give"
                " this one a crop or a key."
            )

    def _insert(self, file: File, region: Region) -> int:
        id_, corpus_id, (name, group, metadata) = self._next_id, self._draft.corpus_id, file.labels
        key = file.wanted_key(id_)
        row = self._draft.rows[id_] = SampleRow(
            id=id_,
            key=key if name else key + region_suffix(region.box, region.time),
            identity_id=self._ids.obtain(name) if name else None,
            group=group or self._rules.default_group,
            metadata=metadata,
            content_hash=file.content_hash,
            corpus_id=corpus_id,
            listing=file.listing,
            source=file.source,
            box=region.box,
            taken=file.taken,
            time=region.time,
            added=self._now,
            is_decided=corpus_id is None,
        )
        self._next_id += 1
        self._plan.inputs[id_] = region.input
        if name and not corpus_id:
            self._by_key.setdefault(key, row)
        if file.name or region.sketch or not name:
            self._plan.fingerprints.append(self._existing.fingerprints.add(id_, file, region))
        return id_
