"""Answers for unlabelled samples, less the identities that each is known not to be."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TypeAlias

from pyindex.jobs import batched
from pyindex.query.query import Query
from pyindex.results import Answer
from pyindex.store import fingerprints, rejections
from pyindex.store.samples import SampleRow
from pyindex.store.transaction import Transaction

Photo: TypeAlias = tuple[int, int | None]
"""A file's content and a time in it. Two faces of one photo are never one person."""

_READ_AT_ONCE = 1024


def photos_of(rows: Sequence[SampleRow]) -> list[list[int]]:
    """The positions of the rows that are regions of one photo, for each photo that has several."""
    found: dict[Photo, list[int]] = defaultdict(list)
    for position, row in enumerate(rows):
        if row.box:
            found[row.content_hash, row.time].append(position)
    return [positions for positions in found.values() if len(positions) > 1]


def ruled_out(txn: Transaction, rows: Sequence[SampleRow]) -> dict[int, set[int]]:
    """By sample id, the identities that were rejected for it, or that its photo shows elsewhere."""
    found, named = rejections.of_samples(txn, [row.id for row in rows]), defaultdict(list)
    for other in fingerprints.samples_in(txn, {row.content_hash for row in rows if row.box}):
        if other.identity_id and other.box:
            named[other.content_hash, other.time].append((other.box, other.identity_id))
    for row in rows if named else ():
        found[row.id] |= {id_ for box, id_ in named[row.content_hash, row.time] if box != row.box}
    return found


def suggest(
    query: Query, rows: Sequence[SampleRow], ruled: dict[int, set[int]]
) -> dict[int, Answer]:
    """By sample id. A sample that was labelled or removed meanwhile is left out."""
    answers = dict(_answers(query, [row.id for row in rows]))
    gallery, photos = query.gallery, photos_of(rows)
    if not (photos or any(ruled.values())):
        return answers
    ids_by_name = dict(
        zip(gallery.names_of(gallery.identities), gallery.identities.tolist(), strict=True)
    )

    def best(id_: int) -> int | None:
        matches = answers[id_].matches if id_ in answers else []
        return ids_by_name[matches[0].identity] if matches else None

    def ask_again() -> None:
        again = defaultdict(list)
        for id_ in (id_ for id_, others in ruled.items() if best(id_) in others):
            again[frozenset(ruled[id_])].append(id_)
            del answers[id_]
        for others, ids in again.items():
            answers.update(_answers(replace(query, gallery=gallery.without(others)), ids))

    ask_again()
    for photo in photos:
        faces = [rows[position] for position in photo if best(rows[position].id)]
        faces.sort(key=lambda row: -answers[row.id].matches[0].score)
        for rank, row in enumerate(faces):
            claims = (
                o for o in faces[:rank] if o.box != row.box and answers[o.id].status != "unknown"
            )
            ruled[row.id] |= {best(other.id) or 0 for other in claims}
    ask_again()
    for id_ in answers.keys() & {id_ for id_, others in ruled.items() if others}:
        left = [m for m in answers[id_].matches if ids_by_name[m.identity] not in ruled[id_]]
        answers[id_] = replace(answers[id_], matches=left)
    return answers


def _answers(query: Query, ids: Sequence[int]) -> Iterator[tuple[int, Answer]]:
    for batch in batched(ids, _READ_AT_ONCE):
        if inputs := query.stored.inputs(batch):
            yield from zip(inputs, query.answers_of_stored(list(inputs.values())), strict=True)
