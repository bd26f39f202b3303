"""One query call: its probes are read, embedded and matched against one gallery."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, repeat
from typing import Any, TypeVar

import numpy as np

from pyindex.arrays import Floats, Ints, Named
from pyindex.index import matching, reranking
from pyindex.index.gallery import Gallery
from pyindex.index.matching import Ranked
from pyindex.index.options import Options
from pyindex.index.results import Answer, Match, Ranking, Verification, from_columns
from pyindex.index.work import Work, numbered_batches
from pyindex.inputs.samples import several
from pyindex.learning.patches import RERANKED
from pyindex.learning.subspaces import on_sphere
from pyindex.store.samples import InputSource

R = TypeVar("R")

_PROBES_AT_ONCE = 1024


@dataclass(frozen=True)
class Inquiry:
    options: Options
    stored_inputs: InputSource
    gallery: Gallery
    k: int
    rate: float

    def answers(self, items: Iterable[Any]) -> list[Answer]:
        bar = self.gallery.threshold(self.rate)
        batches = _read(self.options, items, lambda some: self._answers(self._rank(some), bar))
        return list(chain.from_iterable(batches))

    def ranking(self, items: Iterable[Any]) -> Ranking:
        gallery, bar = self.gallery, self.gallery.threshold(self.rate)
        batches = list(_read(self.options, items, self._rank))
        batches = batches or [matching.rank(gallery, self.vectors([]), self.k)]
        labels, scores, rows, _ = map(np.concatenate, zip(*batches, strict=True))
        named = scores[:, :1].max(axis=1, initial=-np.inf) >= bar
        names, keys = gallery.names.array(labels), gallery.keys.array(rows)
        return Ranking(names, scores, keys, named, bar, gallery.fitted.id)

    def pooled_answer(self, items: Sequence[Any]) -> Answer:
        pooled = on_sphere(self.vectors(items).sum(axis=0, keepdims=True))
        bar = self.gallery.threshold(self.rate, len(items))
        return self._answers(matching.rank(self.gallery, pooled, self.k), bar)[0]

    def nearest_samples(self, item: Any) -> list[Match]:
        scores, rows = matching.nearest_samples(self.gallery, self.vectors([item]), self.k)
        return self._matches(self.gallery.samples.labels[rows], scores, rows)[0]

    def verify(self, item: Any, label: int) -> Verification | None:
        gallery, fitted, claim = self.gallery, self.gallery.fitted, np.array([[label]])
        if label not in gallery.identities:
            return None
        scores, rows = gallery.enrolled.score(self.vectors([item]), claim, gallery.scoring)
        share, score = fitted.census.fitted_share(claim).item(), scores.item()
        bar = fitted.calibration.threshold(self.rate, share, 1 - share)
        return Verification(score >= bar, score, bar, gallery.keys.take(rows[0])[0], fitted.id)

    def vectors(self, items: Iterable[Any]) -> Floats:
        fitted = self.gallery.fitted
        none = np.zeros((0, fitted.model.width), np.float32)
        return np.concatenate([none, *_read(self.options, items, fitted.vectors)])

    def _rank(self, inputs: Sequence[Named]) -> Ranked:
        gallery, probes = self.gallery, self.gallery.fitted.vectors(inputs)
        if not gallery.fitted.in_parts:
            return matching.rank(gallery, probes, self.k)
        ranked = matching.rank(gallery, probes, max(self.k, RERANKED))
        return reranking.by_parts(self.stored_inputs, gallery, inputs, probes, ranked).cut(self.k)

    def _answers(self, ranked: Ranked, bar: float) -> list[Answer]:
        matches, model = self._matches(*ranked[:3]), self.gallery.fitted.id
        named = [m[0].identity if m and m[0].score >= bar else None for m in matches]
        local, boxes = ranked.local.tolist(), repeat(None)
        return from_columns(Answer, named, matches, repeat(bar), repeat(model), local, boxes)

    def _matches(self, labels: Ints, scores: Floats, rows: Ints) -> list[list[Match]]:
        names, keys = self.gallery.names.take(labels.ravel()), self.gallery.keys.take(rows.ravel())
        flat, width = from_columns(Match, names, scores.ravel().tolist(), keys), labels.shape[1]
        return [flat[i * width : (i + 1) * width] for i in range(len(labels))]


@dataclass(frozen=True)
class EmptyInquiry:
    """An index with no samples finds nothing, and still checks its probes."""

    options: Options

    def answers(self, items: Iterable[Any]) -> list[Answer]:
        return [Answer(None, [], None, None) for _ in range(self._count(items))]

    def ranking(self, items: Iterable[Any]) -> Ranking:
        scores = np.zeros((self._count(items), 0))
        texts, named = scores.astype("T"), np.zeros(len(scores), bool)
        return Ranking(texts, scores, texts, named, None, None)

    def pooled_answer(self, items: Sequence[Any]) -> Answer:
        return self.answers(items)[0]

    def nearest_samples(self, item: Any) -> list[Match]:
        return self.answers([item])[0].matches

    def verify(self, item: Any, label: int) -> None:
        return None

    def _count(self, items: Iterable[Any]) -> int:
        return sum(_read(self.options, items, len))


def _read(
    options: Options, items: Iterable[Any], use: Callable[[Sequence[Named]], R]
) -> Iterator[R]:
    """What `use` makes of each batch of prepared probes."""
    kind, work, size = options.handling, Work(), min(options.handling.batch, _PROBES_AT_ONCE)

    def prepare(batch: tuple[int, Sequence[Any]]) -> Sequence[Named]:
        return kind.reader.prepare_all(batch[1], "probe", batch[0], options.layout)

    batches = numbered_batches(several(items, "items"), size)
    return work.map(use, work.map_if_slow(prepare, batches))
