"""One query call, from the caller's items to its results. `Query._match` is the whole path."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple, TypeVar

import numpy as np

from pyindex.arrays import ArrayDict, Bools, Floats, Ints
from pyindex.configuration import Configuration
from pyindex.jobs import Job, numbered_batches
from pyindex.learning.mht.local_models import RERANKED
from pyindex.learning.transforms.subspaces import to_unit_sphere
from pyindex.query import reranking
from pyindex.query.deciding import KNOWN, STATUSES, UNKNOWN, Decider, Decisions
from pyindex.readers.samples import several
from pyindex.results import Answer, Match, Ranking, Verification
from pyindex.search import retrieval
from pyindex.search.gallery import Gallery
from pyindex.search.retrieval import Candidates
from pyindex.store.samples import InputSource

R = TypeVar("R")

# Larger batches use BLAS better and hold more memory. It moves `identify_many` in benchmarks.scale.
_PROBES_AT_ONCE = 1024


class _Matched(NamedTuple):
    """Arrays with a row for each probe. The first three have a column for each match."""

    identities: Ints
    scores: Floats
    samples: Ints
    local: Bools
    statuses: Ints
    risks: Floats
    thresholds: Floats


@dataclass(frozen=True)
class Query:
    config: Configuration
    gallery: Gallery
    stored_inputs: InputSource
    k: int
    false_accept_rate: float

    def _match(self, inputs: Sequence[ArrayDict], together: bool = False) -> _Matched:
        """Take a batch of prepared probes through every stage. `together` pools them into one."""
        gallery, version = self.gallery, self.gallery.version
        points = version.points(inputs)
        probes = version.model.embedding.project(points)
        if together:
            probes = to_unit_sphere(probes.sum(axis=0, keepdims=True))
        count = max(self.k, RERANKED if version.reranks else 2)  # Deciding needs the runner-up.
        candidates = retrieval.best_identities(gallery, probes, count)
        candidates, local = reranking.by_local_models(gallery, probes, candidates)
        if not together:
            candidates = reranking.by_parts(gallery, self.stored_inputs, inputs, probes, candidates)
        decisions = self._decider.identify(candidates, points, len(inputs) if together else 1)
        identities, scores, samples, _ = candidates.first(self.k)
        # Scores stay on the root model's scale, which is calibrated, but never rise with rank.
        scores = np.minimum.accumulate(scores, axis=1)
        return _Matched(identities, scores, samples, local, *self._unless_blank(decisions, inputs))

    def answers(self, items: Iterable[Any]) -> list[Answer]:
        batches = _read(self.config, items, lambda inputs: self._answers(self._match(inputs)))
        return list(chain.from_iterable(batches))

    def pooled_answer(self, items: Sequence[Any]) -> Answer:
        inputs = list(chain.from_iterable(_read(self.config, items, list)))
        return self._answers(self._match(inputs, together=True))[0]

    def ranking(self, items: Iterable[Any]) -> Ranking:
        gallery, batches = self.gallery, list(_read(self.config, items, self._match))
        threshold, model = self._decider.threshold, gallery.version.id
        if not batches:
            return _empty_ranking(0, min(self.k, len(gallery.identities)), threshold, model)
        found = _Matched(*map(np.concatenate, zip(*batches, strict=True)))
        names = _text_array(gallery.names_of, found.identities)
        keys = _text_array(gallery.keys_of, found.samples)
        accepted, statuses = found.statuses == KNOWN, np.array(STATUSES, "T")[found.statuses]
        return Ranking(names, found.scores, keys, accepted, threshold, model, statuses, found.risks)

    def nearest_samples(self, item: Any) -> list[Match]:
        (probe,) = self.vectors([item])
        return self._matches(*retrieval.nearest_samples(self.gallery, probe, self.k))

    def verify(self, item: Any, identity_id: int) -> Verification | None:
        """None if the identity has no sample in the gallery."""
        gallery, version = self.gallery, self.gallery.version
        if identity_id not in gallery.identities:
            return None
        (inputs,) = _read(self.config, [item], list)
        points = version.points(inputs)
        probes = version.model.embedding.project(points)
        (best,) = retrieval.best_identities(gallery, probes, 2).identities
        identities = np.array([[identity_id, *best[best != identity_id]]])
        scores, samples = gallery.score(probes, identities)
        decisions = self._decider.verify(Candidates(identities, scores, samples, scores), points)
        (status,), (risk,), (threshold,) = self._unless_blank(decisions, inputs)
        return Verification(
            accepted=bool(status == KNOWN),
            score=float(scores[0, 0]),
            threshold=float(threshold),
            sample=gallery.keys_of(samples[0, :1])[0],
            model=version.id,
            status=STATUSES[status],
            risk=None if math.isnan(risk) else float(risk),
        )

    def vectors(self, items: Iterable[Any]) -> Floats:
        version = self.gallery.version
        none = np.zeros((0, version.model.width), np.float32)
        return np.concatenate([none, *_read(self.config, items, version.embed)])

    @property
    def _decider(self) -> Decider:
        return Decider.of(self.gallery, self.stored_inputs, self.false_accept_rate)

    def _unless_blank(self, decisions: Decisions, inputs: Sequence[ArrayDict]) -> Decisions:
        """A blank probe shows nobody, even if a blank was enrolled. A closed set still names it."""
        blank = self.config.kind_spec.reader.are_blank(inputs)
        if self.false_accept_rate < 1 and blank.any():
            rows = blank if len(blank) == len(decisions.statuses) else blank.all(keepdims=True)
            decisions.statuses[rows], decisions.risks[rows], decisions.thresholds[rows] = (
                UNKNOWN,
                1,
                1,
            )
        return decisions

    def _answers(self, found: _Matched) -> list[Answer]:
        flat = self._matches(found.identities.ravel(), found.scores.ravel(), found.samples.ravel())
        width, model, answers = found.scores.shape[1], self.gallery.version.id, []
        columns = zip(*(array.tolist() for array in found[3:]), strict=True)
        for row, (local, status, risk, threshold) in enumerate(columns):
            matches = flat[row * width : (row + 1) * width]
            identity = matches[0].identity if status == KNOWN else None
            risk = None if math.isnan(risk) else risk
            answers.append(
                Answer(identity, matches, threshold, model, local, None, STATUSES[status], risk)
            )
        return answers

    def _matches(self, identities: Ints, scores: Floats, samples: Ints) -> list[Match]:
        names, keys = self.gallery.names_of(identities), self.gallery.keys_of(samples)
        return list(map(Match, names, scores.tolist(), keys))


@dataclass(frozen=True)
class EmptyQuery:
    """A query of an index with no samples. It finds nothing, but still checks its probes."""

    config: Configuration

    def answers(self, items: Iterable[Any]) -> list[Answer]:
        return [Answer(None, [], None, None) for _ in range(self._count(items))]

    def pooled_answer(self, items: Sequence[Any]) -> Answer:
        return self.answers(items)[0]

    def ranking(self, items: Iterable[Any]) -> Ranking:
        return _empty_ranking(self._count(items), 0, None, None)

    def nearest_samples(self, item: Any) -> list[Match]:
        return self.answers([item])[0].matches

    def verify(self, item: Any, identity_id: int) -> None:
        return None

    def _count(self, items: Iterable[Any]) -> int:
        return sum(_read(self.config, items, len))


def _read(
    config: Configuration, items: Iterable[Any], use: Callable[[Sequence[ArrayDict]], R]
) -> Iterator[R]:
    """Read the probes a batch at a time, and yield what `use` makes of each batch."""
    kind, job = config.kind_spec, Job()
    reader = kind.reader.following(config.layout, config.columns)

    def prepare(batch: tuple[int, Sequence[Any]]) -> Sequence[ArrayDict]:
        return reader.prepare_all(batch[1], "probe", batch[0], config.layout)

    batches = numbered_batches(several(items, "items"), min(kind.batch, _PROBES_AT_ONCE))
    prepared = job.map_reading(prepare, batches, lambda b: kind.reader.gains_from_threads(b[1][0]))
    return job.map(use, prepared)


def _text_array(texts_of: Callable[[Ints], list[str]], ids: Ints) -> Any:
    distinct, positions = np.unique(ids, return_inverse=True)
    return np.array(texts_of(distinct), "T")[positions].reshape(ids.shape)


def _empty_ranking(rows: int, columns: int, threshold: float | None, model: int | None) -> Ranking:
    scores = np.zeros((rows, columns))
    texts = scores.astype("T")
    statuses, risks = np.full(rows, "unknown", "T"), np.full(rows, np.nan)
    return Ranking(texts, scores, texts, np.zeros(rows, bool), threshold, model, statuses, risks)
