"""The second half of a plan of files: what becomes of each sample whose links have changed.

It is known by one of the files that show it. If none is left, it is marked as missing, or it is
dropped if no person has decided anything about it.
"""

from collections import Counter
from typing import Any

from pyindex.ingest.draft import Draft
from pyindex.ingest.lookups import full_path, now, region_suffix
from pyindex.store.history import EditRow
from pyindex.store.links import Link, Listing
from pyindex.store.samples import SampleRow


def settle(draft: Draft, prune: bool) -> None:
    """Complete the draft's plan. With `prune`, the corpus's missing samples are removed."""
    plan, orphans = draft.plan, []
    first_new_id = draft.existing.next_sample_id if draft.corpus_id else 0
    for row in sorted(row for row in draft.rows.values() if row.id < first_new_id):
        if home := next(draft.live_links(row), None):
            draft.rows[row.id] = _with_home(draft, row, home)
        else:
            draft.rows[row.id] = row._replace(is_missing=True)
            orphans.append(row)
            elsewhere = (x for x in draft.existing.links_of[row.id] if not draft.is_lost(x))
            plan.absent.update(link[:2] for link in elsewhere)
    plan.drops = _undecided(draft, orphans)
    own = {row for row in orphans if row.corpus_id == draft.corpus_id}
    if prune and (pruned := sorted(own - set(plan.drops))):
        plan.drops += pruned
        plan.edit = EditRow("remove", removed=len(pruned), time=now())
    for row in plan.drops:
        del draft.rows[row.id]
    _assign_keys(draft)
    _record(draft)


def _with_home(draft: Draft, row: SampleRow, home: Link) -> SampleRow:
    """Make a file a sample's home. The key follows the path, unless a person chose it."""
    if _place(home) == _place(row) and not row.is_missing:
        return row
    key, old, new = row.key, Listing.parse(row.listing), Listing.parse(home.listing)
    has_moved = old.path != new.path and not _is_same_file(draft, row, home)
    if has_moved and old.path and key.startswith(old.path):
        key = new.path + ("" if new.identity else region_suffix(home.box, row.time))
    return row._replace(key=key, is_missing=False, **_place(home))


def _place(of: SampleRow | Link) -> dict[str, Any]:
    return {field: getattr(of, field) for field in ("corpus_id", "listing", "source", "box")}


def _is_same_file(draft: Draft, row: SampleRow, link: Link) -> bool:
    """Whether a link is another corpus's name for a sample's file, as a parent folder's is."""
    if not (row.corpus_id and row.source and link.source) or row.corpus_id == link.corpus_id:
        return False
    places = draft.existing.locations
    old = full_path(row.source, places[row.corpus_id])
    return old == full_path(link.source, places[link.corpus_id])


def _undecided(draft: Draft, orphans: list[SampleRow]) -> list[SampleRow]:
    """Return the orphans that their files would bring back as they are."""
    existing = draft.existing

    def is_labelled_elsewhere(row: SampleRow) -> bool:
        others = (x for x in existing.links_of[row.id] if x.corpus_id != draft.corpus_id)
        return any(Listing.parse(link.listing).identity for link in others)

    rejecting = existing.with_own_rejections(orphans)
    found = [
        row
        for row in orphans
        if not (row.is_decided or row.id in rejecting)
        and (not row.identity_id or (draft.rules.has_labels and not is_labelled_elsewhere(row)))
    ]
    # An identity would take its new name and its rejections with it, so its last samples stay.
    leaving = Counter(row.identity_id for row in found if row.identity_id)
    joined = {row.identity_id for row in draft.rows.values() if not row.is_missing}
    counts = existing.counts_of_edited(leaving.keys() - joined)
    last = {id_ for id_, count in counts.items() if count == leaving[id_]}
    return [row for row in found if row.identity_id not in last]


def _assign_keys(draft: Draft) -> None:
    """A key that another sample has gets a suffix: two cameras both make an IMG_0001.jpg."""
    stored = draft.existing.samples
    asking = [r for r in draft.rows.values() if not (old := stored.get(r.id)) or old.key != r.key]
    leaving = {row.id for row in (*asking, *draft.plan.drops)}
    holders = draft.existing.holders([row.key for row in asking])
    taken = {key for key, holder in holders.items() if holder.id not in leaving}
    for row in sorted(asking):
        if row.key in taken:
            draft.rows[row.id] = row._replace(key=f"{row.key}~{row.id}")
        taken.add(row.key)


def _record(draft: Draft) -> None:
    plan, changes = draft.plan, draft.plan.changes
    dropped = dict.fromkeys(row.key for row in plan.drops)
    for row in draft.rows.values():
        if not (old := draft.existing.samples.get(row.id)):
            plan.inserts.append(row)
            (changes.replaced if row.key in dropped else changes.added).append(row.key)
            dropped.pop(row.key, None)
            continue
        if row != old or row.id in plan.inputs:
            plan.updates.append((old, row))
        if row.is_missing:
            changes.missing.append(row.key)
        elif row.key != old.key:
            changes.moved[old.key] = row.key
        elif row.id in plan.inputs:
            changes.replaced.append(row.key)
        elif any(getattr(row, f) != getattr(old, f) for f in ("identity_id", "group", "metadata")):
            changes.relabelled.append(row.key)
        else:
            (changes.returned if old.is_missing else changes.unchanged).append(row.key)
    changes.removed.extend(dropped)
