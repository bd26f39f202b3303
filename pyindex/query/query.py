"""One query call: its probes are read, embedded and matched against one gallery."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, repeat
from typing import Any, TypeVar

import numpy as np

from pyindex.arrays import ArrayDict, Floats, Ints
from pyindex.configuration import Configuration
from pyindex.jobs import Job, numbered_batches
from pyindex.learning.mht.local_models import RERANKED
from pyindex.learning.transforms.subspaces import to_unit_sphere
from pyindex.query import hausdorff, ranking
from pyindex.query.ranking import Ranked
from pyindex.readers.samples import several
from pyindex.results import Answer, Match, Ranking, Verification, from_columns
from pyindex.search.gallery import Gallery
from pyindex.store.samples import InputSource

R = TypeVar("R")

_PROBES_AT_ONCE = 1024


@dataclass(frozen=True)
class Query:
    options: Configuration
    stored_inputs: InputSource
    gallery: Gallery
    k: int
    rate: float

    def answers(self, items: Iterable[Any]) -> list[Answer]:
        threshold = self.gallery.threshold(self.rate)
        batches = _read(
            self.options, items, lambda some: self._answers(self._rank(some), threshold)
        )
        return list(chain.from_iterable(batches))

    def ranking(self, items: Iterable[Any]) -> Ranking:
        gallery, threshold = self.gallery, self.gallery.threshold(self.rate)
        batches = list(_read(self.options, items, self._rank))
        batches = batches or [ranking.rank(gallery, self.vectors([]), self.k)]
        labels, scores, rows, _ = map(np.concatenate, zip(*batches, strict=True))
        named = scores[:, :1].max(axis=1, initial=-np.inf) >= threshold
        names, keys = gallery.names.array(labels), gallery.keys.array(rows)
        return Ranking(names, scores, keys, named, threshold, gallery.version.id)

    def pooled_answer(self, items: Sequence[Any]) -> Answer:
        pooled = to_unit_sphere(self.vectors(items).sum(axis=0, keepdims=True))
        threshold = self.gallery.threshold(self.rate, len(items))
        return self._answers(ranking.rank(self.gallery, pooled, self.k), threshold)[0]

    def nearest_samples(self, item: Any) -> list[Match]:
        scores, rows = ranking.nearest_samples(self.gallery, self.vectors([item]), self.k)
        return self._matches(self.gallery.samples.labels[rows], scores, rows)[0]

    def verify(self, item: Any, label: int) -> Verification | None:
        gallery, version, claim = self.gallery, self.gallery.version, np.array([[label]])
        if label not in gallery.identities:
            return None
        scores, rows = gallery.scorer.score(self.vectors([item]), claim, gallery.scoring)
        share, score = version.training_counts.fitted_share(claim).item(), scores.item()
        threshold = version.calibration.threshold(self.rate, share, 1 - share)
        return Verification(
            score >= threshold, score, threshold, gallery.keys.take(rows[0])[0], version.id
        )

    def vectors(self, items: Iterable[Any]) -> Floats:
        version = self.gallery.version
        none = np.zeros((0, version.model.width), np.float32)
        return np.concatenate([none, *_read(self.options, items, version.vectors)])

    def _rank(self, inputs: Sequence[ArrayDict]) -> Ranked:
        gallery, probes = self.gallery, self.gallery.version.vectors(inputs)
        if not gallery.version.in_parts:
            return ranking.rank(gallery, probes, self.k)
        ranked = ranking.rank(gallery, probes, max(self.k, RERANKED))
        return hausdorff.by_parts(self.stored_inputs, gallery, inputs, probes, ranked).cut(self.k)

    def _answers(self, ranked: Ranked, threshold: float) -> list[Answer]:
        matches, model = self._matches(*ranked[:3]), self.gallery.version.id
        named = [m[0].identity if m and m[0].score >= threshold else None for m in matches]
        local, boxes = ranked.local.tolist(), repeat(None)
        return from_columns(Answer, named, matches, repeat(threshold), repeat(model), local, boxes)

    def _matches(self, labels: Ints, scores: Floats, rows: Ints) -> list[list[Match]]:
        names, keys = self.gallery.names.take(labels.ravel()), self.gallery.keys.take(rows.ravel())
        flat, width = from_columns(Match, names, scores.ravel().tolist(), keys), labels.shape[1]
        return [flat[i * width : (i + 1) * width] for i in range(len(labels))]


@dataclass(frozen=True)
class EmptyQuery:
    """An index with no samples finds nothing, and still checks its probes."""

    options: Configuration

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
    options: Configuration, items: Iterable[Any], use: Callable[[Sequence[ArrayDict]], R]
) -> Iterator[R]:
    """What `use` makes of each batch of prepared probes."""
    kind, job, size = options.kind_spec, Job(), min(options.kind_spec.batch, _PROBES_AT_ONCE)

    def prepare(batch: tuple[int, Sequence[Any]]) -> Sequence[ArrayDict]:
        return kind.reader.prepare_all(batch[1], "probe", batch[0], options.layout)

    batches = numbered_batches(several(items, "items"), size)
    return job.map(use, job.map_if_slow(prepare, batches))
