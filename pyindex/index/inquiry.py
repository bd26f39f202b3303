"""One query call: its probes are read, embedded and matched against one gallery."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from pyindex.arrays import Floats, Ints, Named
from pyindex.errors import InputError
from pyindex.index import matching, reranking
from pyindex.index.gallery import Gallery
from pyindex.index.matching import Ranked
from pyindex.index.options import Options
from pyindex.index.results import Answer, Match, Ranking, Verification
from pyindex.index.work import Work, numbered_batches
from pyindex.learning.mht import RERANKED
from pyindex.learning.subspaces import on_sphere
from pyindex.store.database import Database

R = TypeVar("R")


@dataclass(frozen=True)
class Inquiry:
    database: Database
    options: Options
    gallery: Gallery | None
    """An empty index has none, and still checks its probes."""
    k: int
    rate: float

    def answers(self, items: Iterable[Any]) -> list[Answer]:
        if (gallery := self.gallery) is None:
            return [Answer(None, [], None, None) for _ in self.vectors(items)]
        bar = gallery.threshold(self.rate)
        return [
            answer
            for ranked in self._ranked(gallery, items)
            for answer in _answers(gallery, ranked, bar)
        ]

    def ranking(self, items: Iterable[Any]) -> Ranking:
        if (gallery := self.gallery) is None:
            nothing = self.vectors(items)
            return Ranking(
                nothing.astype("T"),
                nothing,
                nothing.astype("T"),
                np.zeros(len(nothing), bool),
                None,
                None,
            )
        batches = list(self._ranked(gallery, items)) or [
            matching.rank(gallery, self.vectors([]), self.k)
        ]
        labels, scores, rows, _ = map(np.concatenate, zip(*batches, strict=True))
        bar = gallery.threshold(self.rate)
        named = scores[:, :1].max(axis=1, initial=-np.inf) >= bar
        return Ranking(
            gallery.names.array(labels),
            scores,
            gallery.keys.array(rows),
            named,
            bar,
            gallery.fitted.id,
        )

    def pooled_answer(self, items: Iterable[Any]) -> Answer:
        probes = self.vectors(items)
        if not len(probes):
            raise InputError("items: there are none. Give at least one probe.")
        if (gallery := self.gallery) is None:
            return Answer(None, [], None, None)
        ranked = matching.rank(gallery, on_sphere(probes.sum(axis=0, keepdims=True)), self.k)
        return _answers(gallery, ranked, gallery.threshold(self.rate, len(probes)))[0]

    def nearest_samples(self, item: Any) -> list[Match]:
        probe = self.vectors([item])
        if (gallery := self.gallery) is None:
            return []
        scores, rows = gallery.samples.nearest(probe, self.k)
        return _matches(gallery, gallery.samples.labels[rows], scores, rows)[0]

    def verify(self, item: Any, label: int) -> Verification | None:
        if (gallery := self.gallery) is None or label not in gallery.prototypes.labels:
            return None
        fitted, claim = gallery.fitted, np.array([[label]])
        scores, rows = gallery.enrolled.score(
            self.vectors([item]), claim, fitted.model.choice.scoring
        )
        share, score = fitted.census.fitted_share(claim).item(), scores.item()
        bar = fitted.calibration.threshold(self.rate, share, 1 - share)
        return Verification(score >= bar, score, bar, gallery.keys.take(rows[0])[0], fitted.id)

    def vectors(self, items: Iterable[Any]) -> Floats:
        fitted = self.gallery and self.gallery.fitted
        none = np.zeros((0, fitted.model.width if fitted else 0), np.float32)
        embed = fitted.vectors if fitted else lambda inputs: np.zeros((len(inputs), 0))
        return np.concatenate([none, *self._map(embed, items)])

    def _ranked(self, gallery: Gallery, items: Iterable[Any]) -> Iterator[Ranked]:
        def rank(inputs: Sequence[Named]) -> Ranked:
            probes = gallery.fitted.vectors(inputs)
            if not gallery.fitted.has_parts:
                return matching.rank(gallery, probes, self.k)
            ranked = matching.rank(gallery, probes, max(self.k, RERANKED))
            return reranking.by_parts(self.database, gallery, inputs, probes, ranked).cut(self.k)

        return self._map(rank, items)

    def _map(self, function: Callable[[Sequence[Named]], R], items: Iterable[Any]) -> Iterator[R]:
        if isinstance(items, str | bytes | os.PathLike) or not isinstance(items, Iterable):
            raise InputError(f"items: expected a list of probes, not one {type(items).__name__}.")
        kind, layout = self.options.handling, self.options.layout
        return Work().map(
            lambda batch: function(kind.reader.prepare_all(batch[1], "probe", batch[0], layout)),
            numbered_batches(items, min(kind.batch, 1024)),
        )


def _answers(gallery: Gallery, ranked: Ranked, bar: float) -> list[Answer]:
    matches = _matches(gallery, ranked.labels, ranked.scores, ranked.rows)
    return [
        Answer(
            found[0].identity if found and found[0].score >= bar else None,
            found,
            bar,
            gallery.fitted.id,
            local,
        )
        for found, local in zip(matches, ranked.local.tolist(), strict=True)
    ]


def _matches(gallery: Gallery, labels: Ints, scores: Floats, rows: Ints) -> list[list[Match]]:
    names, keys = gallery.names.take(labels.ravel()), gallery.keys.take(rows.ravel())
    flat, width = list(map(Match, names, scores.ravel().tolist(), keys)), labels.shape[1]
    return [flat[i * width : (i + 1) * width] for i in range(len(labels))]
