"""The plan of a write: which samples are new, moved, changed or known, and the key of each.

Planning is a pure function of the incoming samples and of the rows that they may meet.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from pyindex.errors import ConflictError
from pyindex.ingest.reading import Labels, PreparedSample
from pyindex.results import Changes
from pyindex.store.codec import row_digest
from pyindex.store.samples import SampleRow


class Listing(NamedTuple):
    """How a corpus last listed a sample, so that a sync can tell its changes from a user's.

    The labels are hashed, so that a corrected sample does not keep another person's name.
    """

    path: str
    identity: int
    group: int
    metadata: int

    @classmethod
    def of(cls, path: str, labels: Labels) -> "Listing":
        return cls(path, *map(label_digest, labels))

    @classmethod
    def stored_in(cls, row: SampleRow) -> "Listing":
        return cls(*json.loads(row.listing or ""))


label_digest = lru_cache(1024)(row_digest)


@dataclass(frozen=True)
class Existing:
    """What the index holds that the incoming samples may meet."""

    next_sample_id: int = 1
    next_identity_id: int = 1
    identity_ids: Mapping[str, int] = field(default_factory=dict)
    """The identity that each name stands for, by the corpus's aliases or else by itself."""
    by_key: Mapping[str, SampleRow] = field(default_factory=dict)
    same_content: Sequence[SampleRow] = ()
    """The samples that were read from files with the content of an incoming file."""
    corpus_id: int | None = None
    listed: Mapping[str, SampleRow] = field(default_factory=dict)
    """The corpus's samples, by their paths in it."""
    vanished: Sequence[SampleRow] = ()
    """Those of them whose paths the corpus no longer has."""
    now: int = 0


@dataclass
class Plan:
    keys: list[str] = field(default_factory=list)
    """The key of each incoming sample."""
    new_identities: dict[int, str] = field(default_factory=dict)
    deletes: list[SampleRow] = field(default_factory=list)
    updates: list[tuple[SampleRow, SampleRow]] = field(default_factory=list)
    """Pairs of a row and its new version."""
    inserts: dict[int, SampleRow] = field(default_factory=dict)
    """New rows, by the position of the incoming sample."""
    twins: dict[int, tuple[SampleRow, SampleRow]] = field(default_factory=dict)
    """By position, each new row whose file another identity already has, after that one's row."""
    changes: Changes = field(default_factory=Changes)


def plan_write(samples: Sequence[PreparedSample], existing: Existing, prune: bool = False) -> Plan:
    """Decide what enrolling the samples changes. With `prune`, vanished samples are removed."""
    planner = _Planner(existing)
    previous = planner.match_to_listed(samples, prune)
    for position, sample in enumerate(samples):
        if position in previous:
            planner.revise(position, sample, previous[position])
        else:
            planner.add(position, sample)
    planner.find_twins(samples)
    return planner.plan


class _Planner:
    def __init__(self, existing: Existing) -> None:
        self.plan, self._existing = Plan(), existing
        self._identity_ids = dict(existing.identity_ids)
        self._ids_by_digest = {label_digest(n): id_ for n, id_ in existing.identity_ids.items()}
        self._by_key = {row.key: row for row in existing.same_content} | dict(existing.by_key)

    def match_to_listed(
        self, samples: Sequence[PreparedSample], prune: bool
    ) -> dict[int, SampleRow]:
        """By position, the row that each of a corpus's files had: by content, or else by path."""
        listed, vanished = self._existing.listed, self._existing.vanished
        at_path = {i: listed[s.key or ""] for i, s in enumerate(samples) if s.key in listed}
        changed = {i: r for i, r in at_path.items() if r.content_hash != samples[i].content_hash}
        previous = {i: row for i, row in at_path.items() if i not in changed}
        unmatched = ((i, sample) for i, sample in enumerate(samples) if i not in previous)
        moves = _find_moves(unmatched, [*vanished, *changed.values()])
        moved = set(moves.values())

        # A row goes if another file has moved onto its path, or if it has vanished.
        overwritten = [row for i, row in changed.items() if i in moves]
        gone = [row for row in [*overwritten, *(vanished if prune else ())] if row not in moved]
        self.plan.deletes += gone
        self.plan.changes.removed.extend(row.key for row in gone)
        for row in [*gone, *moved]:
            self._by_key.pop(row.key, None)
        return previous | {i: row for i, row in changed.items() if row not in moved} | moves

    def revise(self, position: int, sample: PreparedSample, old: SampleRow) -> None:
        """Take the labels that the corpus has changed, and keep a user's other corrections."""
        plan, (identity, group, metadata) = self.plan, sample.labels
        before, now = Listing.stored_in(old), Listing.of(sample.key or "", sample.labels)
        row = old._replace(
            identity_id=old.identity_id if self._one_identity(before, now) else self._id(identity),
            group=old.group if before.group == now.group else group,
            metadata=old.metadata if before.metadata == now.metadata else metadata,
            content_hash=sample.content_hash,
            listing=json.dumps(now),
        )
        if row.content_hash != old.content_hash:
            plan.deletes.append(old)
            row = plan.inserts[position] = row._replace(
                id=self._existing.next_sample_id + position,
                added=self._existing.now,
                **sample.origin._asdict(),
            )
            plan.changes.replaced.append(row.key)
        elif before.path != now.path:
            row = row._replace(key=now.path, source=sample.origin.source)
            row = row._replace(key=_second_key(row)) if row.key in self._by_key else row
            plan.updates.append((old, row))
            plan.changes.moved[old.key] = row.key
        elif before != now:
            plan.updates.append((old, row))
            plan.changes.relabelled.append(row.key)
        else:
            plan.changes.unchanged.append(row.key)
        self._by_key[row.key] = row
        plan.keys.append(row.key)

    def add(self, position: int, sample: PreparedSample) -> None:
        """Give a sample a free key, unless the index already holds it under a key that it wants."""
        plan, corpus_id = self.plan, self._existing.corpus_id
        id_, (identity, group, metadata) = self._existing.next_sample_id + position, sample.labels
        listing = json.dumps(Listing.of(sample.key or "", sample.labels)) if corpus_id else None
        key = sample.wanted_key(id_)
        identity_id = self._id(identity)
        row = SampleRow(
            id_,
            key,
            identity_id,
            group,
            metadata,
            sample.content_hash,
            corpus_id,
            listing,
            *sample.origin,
            self._existing.now,
        )
        if key in self._by_key:
            row = self._resolve_taken_key(row, sample)
        if row.id == id_:
            plan.inserts[position] = self._by_key[row.key] = row
        (plan.changes.added if row.id == id_ else plan.changes.unchanged).append(row.key)
        plan.keys.append(row.key)

    def find_twins(self, samples: Sequence[PreparedSample]) -> None:
        plan, holders = self.plan, dict[int, dict[int | None, SampleRow]]()
        deleted, updated = set(plan.deletes), dict(plan.updates)
        for row in (updated.get(r, r) for r in self._existing.same_content if r not in deleted):
            holders.setdefault(row.content_hash, {}).setdefault(row.identity_id, row)
        for position, row in plan.inserts.items():
            if samples[position].file_name is not None:
                by_identity = holders.setdefault(row.content_hash, {})
                if by_identity and row.identity_id not in by_identity:
                    plan.twins[position] = next(iter(by_identity.values())), row
                by_identity.setdefault(row.identity_id, row)

    def _id(self, name: str) -> int:
        if name not in self._identity_ids:
            id_ = self._existing.next_identity_id + len(self.plan.new_identities)
            self._identity_ids[name], self.plan.new_identities[id_] = id_, name
        return self._identity_ids[name]

    def _one_identity(self, before: Listing, now: Listing) -> bool:
        """Whether both give one name, or a name and its alias, as after a folder is renamed."""
        ids = self._ids_by_digest
        return ids.get(before.identity, -before.identity) == ids.get(now.identity, -now.identity)

    def _resolve_taken_key(self, row: SampleRow, sample: PreparedSample) -> SampleRow:
        """The row that already holds this sample, or else `row` under a second key."""
        chosen_by_user = sample.key is not None and row.corpus_id is None
        for key in [row.key] if chosen_by_user else [row.key, _second_key(row)]:
            holder = self._by_key.get(key)
            if holder is None:
                return row._replace(key=key)
            if _holds(holder, row, sample.labels):
                return holder
        raise ConflictError(
            f"key {row.key!r}: another sample has it. Use `update` to change that one's identity or"
            " metadata, or remove it first."
        )


def _find_moves(
    samples: Iterable[tuple[int, PreparedSample]], displaced: Sequence[SampleRow]
) -> dict[int, SampleRow]:
    """Pair files with rows that had their content. Among copies, labels decide."""
    rows, moves = dict[int, list[SampleRow]](), dict[int, SampleRow]()
    for row in displaced:
        rows.setdefault(row.content_hash, []).append(row)
    candidates = (
        [(i, sample) for i, sample in samples if sample.content_hash in rows] if rows else []
    )
    for any_identity in (False, True):
        for position, sample in candidates:
            name, copies = label_digest(sample.labels.identity), rows[sample.content_hash]
            fitting = (r for r in copies if any_identity or Listing.stored_in(r).identity == name)
            if position not in moves and (found := next(fitting, None)):
                copies.remove(moves.setdefault(position, found))
    return moves


def _second_key(row: SampleRow) -> str:
    """For a file whose name is taken: two cameras both make an IMG_0001.jpg."""
    mark = row_digest(row.content_hash, row.identity_id, row.group, row.metadata)
    return f"{row.key}~{mark % 16**8:08x}"


def _holds(holder: SampleRow, row: SampleRow, labels: Labels) -> bool:
    """Whether `holder` is the same sample as `row`, perhaps with corrections."""
    listed_alike = holder.listing and Listing.stored_in(holder).identity == label_digest(
        labels.identity
    )
    return (
        holder.content_hash == row.content_hash
        and bool(holder.identity_id == row.identity_id or listed_alike)
        and row.group in (None, holder.group)
        and row.metadata in (None, holder.metadata)
    )
