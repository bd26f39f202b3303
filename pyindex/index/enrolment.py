"""Writing arrivals: which are new, which are known, and which key each one gets."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from pyindex.errors import BusyError, ConflictError
from pyindex.index.arrivals import Arrival, Labels
from pyindex.index.fitted import Fitted, describe_stored
from pyindex.index.results import Changes
from pyindex.store import identities, models, samples
from pyindex.store.codec import row_digest
from pyindex.store.models import Embedded
from pyindex.store.samples import SampleRow
from pyindex.store.transaction import Transaction


@dataclass(frozen=True)
class Shipment:
    """A batch of arrivals, embedded before the write lock is taken."""

    arrivals: list[Arrival]
    fitted: Fitted | None = None
    embedded: dict[int, Embedded] = field(default_factory=dict)

    @classmethod
    def of(cls, arrivals: list[Arrival], fitted: Fitted | None) -> "Shipment":
        fresh = {i: a.prepared for i, a in enumerate(arrivals) if a.prepared is not None}
        if not fitted or not fresh:
            return cls(arrivals, fitted)
        embedded = fitted.embedded(describe_stored(fitted.features, list(fresh.values())))
        return cls(arrivals, fitted, dict(zip(fresh, embedded, strict=True)))


def listed_path(row: SampleRow) -> str:
    return str(json.loads(row.listing or "")[0])


class Enrolment:
    """One call's writes within one transaction. `listed` are its corpus's samples, by path."""

    def __init__(
        self,
        txn: Transaction,
        changes: Changes,
        corpus_id: int | None = None,
        listed: dict[str, SampleRow] | None = None,
    ) -> None:
        self._txn, self._changes = txn, changes
        self._corpus_id, self._listed = corpus_id, listed or {}
        self._displaced: list[SampleRow] = []

    def write(self, shipment: Shipment, fitted: Fitted | None) -> list[str]:
        """Returns the key of each arrival."""
        txn, arrivals = self._txn, shipment.arrivals
        if shipment.fitted is not fitted:
            shipment = Shipment.of(arrivals, fitted)
        names = (arrival.labels.identity for arrival in arrivals)
        identity_ids = identities.obtain(txn, names, follow_aliases=self._corpus_id is not None)
        first = txn.state.next_sample_id
        txn.state.next_sample_id += len(arrivals)
        wishes = [self._row(i, a, identity_ids) for i, a in enumerate(arrivals, first)]
        taken = self._holders(wishes)

        keys, new, replaced, relabelled = [], dict[int, SampleRow](), [], []
        for position, (arrival, row) in enumerate(zip(arrivals, wishes, strict=True)):
            outcome = self._changes.unchanged
            if old := self._listed.get(arrival.key or ""):
                row = self._revised(old, row, arrival.labels)
                if row.content_hash != old.content_hash:
                    outcome, new[position] = self._changes.replaced, row
                    replaced.append(old)
                elif row.listing != old.listing:
                    outcome = self._changes.relabelled
                    relabelled.append((old, row._replace(id=old.id)))
            elif (row := self._placed(row, arrival, taken)).id == first + position:
                outcome = self._changes.added
                new[position] = taken[row.key] = row
            outcome.append(row.key)
            keys.append(row.key)

        prepared = [arrivals[position].prepared for position in new]
        if None in prepared:
            raise BusyError(f"{txn.name}: another writer changed this corpus's samples. Try again.")
        samples.delete(txn, replaced)
        samples.update(txn, relabelled)
        samples.insert(txn, list(new.values()), list(filter(None, prepared)))
        if fitted:
            embedded = {row.id: shipment.embedded[position] for position, row in new.items()}
            models.insert_descriptors(txn, fitted.id, embedded)
        self._displaced += replaced + [old for old, _ in relabelled]
        unused = set(identity_ids.values()) - {row.identity_id for row in new.values()}
        identities.drop_empty(txn, unused)
        return keys

    def remove(self, vanished: Sequence[SampleRow]) -> None:
        samples.delete(self._txn, vanished)
        self._changes.removed.extend(row.key for row in vanished)
        self._displaced += vanished

    def finish(self) -> None:
        samples.tidy_after(self._txn, self._displaced)

    def _row(self, id_: int, arrival: Arrival, identity_ids: dict[str, int]) -> SampleRow:
        identity, group, metadata = arrival.labels
        return SampleRow(
            id_,
            arrival.key or arrival.file_name or f"sample-{id_}",
            identity_ids[identity],
            group,
            metadata,
            arrival.content_hash,
            self._corpus_id,
            json.dumps([arrival.key, *arrival.labels]) if self._corpus_id else None,
        )

    def _holders(self, wishes: Sequence[SampleRow]) -> dict[str, SampleRow]:
        def holders(keys: Iterable[str]) -> dict[str, SampleRow]:
            return {row.key: row for row in samples.find(self._txn, "key", set(keys))}

        taken = holders(row.key for row in wishes)
        return taken | holders(_second_key(row) for row in wishes if row.key in taken)

    def _revised(self, old: SampleRow, row: SampleRow, listed: Labels) -> SampleRow:
        """What the corpus has not changed keeps our corrections."""
        before = Labels(*json.loads(old.listing or "")[1:])
        return row._replace(
            key=old.key,
            identity_id=(old if before.identity == listed.identity else row).identity_id,
            group=(old if before.group == listed.group else row).group,
            metadata=(old if before.metadata == listed.metadata else row).metadata,
        )

    def _placed(self, row: SampleRow, arrival: Arrival, taken: dict[str, SampleRow]) -> SampleRow:
        """The row under a free key, or the one that already holds this sample."""
        if row.key not in taken:
            return row
        chosen_by_user = arrival.key is not None and self._corpus_id is None
        for key in [row.key] if chosen_by_user else [row.key, _second_key(row)]:
            holder = taken.get(key)
            if holder is None:
                return row._replace(key=key)
            if _same_sample(holder, row, arrival.labels):
                return holder
        raise ConflictError(
            f"key {row.key!r}: another sample has it. Use `update` to change that one's identity or"
            " metadata, or remove it first."
        )


def _second_key(row: SampleRow) -> str:
    """For a file whose name is taken: two cameras both make an IMG_0001.jpg."""
    mark = row_digest(row.content_hash, row.identity_id, row.group, row.metadata)
    return f"{row.key}~{mark % 16**8:08x}"


def _same_sample(holder: SampleRow, row: SampleRow, labels: Labels) -> bool:
    listed_as = json.loads(holder.listing)[1] if holder.listing else None
    return (
        holder.content_hash == row.content_hash
        and (holder.identity_id == row.identity_id or listed_as == labels.identity)
        and row.group in (None, holder.group)
        and row.metadata in (None, holder.metadata)
    )
