"""One query call, from the caller's items to its results. `Query._match` is the whole path."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from pyindex.arrays import ArrayDict, Bools, Floats, Ints
from pyindex.configuration import Configuration
from pyindex.forking import cached_property
from pyindex.jobs import Job, batched, numbered_batches
from pyindex.learning.calibration.calibration import KNOWN, UNKNOWN, Decisions
from pyindex.learning.mht.local_models import RERANKED, LocalModel
from pyindex.learning.transforms.subspaces import to_unit_sphere
from pyindex.models.stored import StoredSamples
from pyindex.models.version import ModelVersion
from pyindex.parallel import one_blas_thread
from pyindex.query import reranking
from pyindex.query.deciding import STATUSES
from pyindex.query.routing import Router
from pyindex.readers.samples import several
from pyindex.results import Answer, Match, Ranking, Verification
from pyindex.search import retrieval
from pyindex.search.gallery import Gallery
from pyindex.search.retrieval import Candidates
from pyindex.store.codec import decode_all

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
class _Probes:
    """A batch of probes at each stage. Those taken together have one vector, their mean."""

    inputs: Sequence[ArrayDict]
    reduced: list[Floats]
    points: Floats
    vectors: Floats
    agreement: float = 1
    """The length of the mean of the vectors that were taken together."""

    @classmethod
    def of(cls, version: ModelVersion, inputs: Sequence[ArrayDict], together: bool) -> Self:
        embedding, reduced = version.model.embedding, version.reduce(inputs)
        vectors = embedding.project(points := embedding.normalise(reduced))
        if not together:
            return cls(inputs, reduced, points, vectors)
        agreement = float(np.linalg.norm(vectors.mean(axis=0)))
        return cls(inputs, reduced, points, _mean_direction(vectors), min(1, agreement + 1e-6))

    @property
    def pool(self) -> int:
        return len(self.points) // len(self.vectors)

    def __getitem__(self, rows: Ints | slice) -> "_Probes":
        if isinstance(rows, slice):
            return self
        inputs, reduced = [self.inputs[row] for row in rows], [r[rows] for r in self.reduced]
        return _Probes(inputs, reduced, self.points[rows], self.vectors[rows])

    def within(self, model: LocalModel) -> Floats:
        """The vectors in a node's subspace."""
        vectors = model.embed(self.reduced, self.vectors)
        return _mean_direction(vectors) if self.pool > 1 else vectors


def _mean_direction(vectors: Floats) -> Floats:
    return to_unit_sphere(vectors.sum(axis=0, keepdims=True))


@dataclass(frozen=True)
class Query:
    config: Configuration
    gallery: Gallery
    stored: StoredSamples
    k: int
    false_accept_rate: float

    def _match(self, inputs: Sequence[ArrayDict], together: bool = False) -> _Matched:
        """Take a batch of prepared probes through every stage. `together` pools them into one."""
        probes = _Probes.of(self.gallery.version, inputs, together)
        count = max(self.k, RERANKED if self.gallery.version.reranks else 2)  # With a runner-up.
        candidates = retrieval.best_identities(self.gallery, probes.vectors, count)
        routes = list(self._router.route(candidates.identities))
        parts = [self._identify(node, probes[rows], candidates.rows(rows)) for node, rows in routes]
        if len(parts) == 1:
            return parts[0]
        order = np.argsort(np.r_[tuple(rows for _, rows in routes)])
        return _Matched._make(np.concatenate(arrays)[order] for arrays in zip(*parts, strict=True))

    def _identify(self, node: int, probes: "_Probes", candidates: Candidates) -> _Matched:
        """Re-rank and decide, for the probes that the MHT sends to one node."""
        if local := self._router.local.by_node.get(node):
            candidates = reranking.by_local_model(local, probes.within(local.model), candidates)
        if probes.pool == 1:
            candidates = reranking.by_parts(
                self.gallery, self.stored.inputs, probes.inputs, probes.vectors, candidates
            )
        decisions = self._router.deciders[node].decide(candidates, probes.points, probes.agreement)
        identities, scores, samples, _ = candidates.first(self.k)
        # Scores stay on the scale that is calibrated, but never rise with rank.
        scores = np.minimum.accumulate(scores, axis=1)
        is_local = np.full(len(scores), local is not None)
        decisions = self._unless_blank(decisions, probes.inputs)
        return _Matched(identities, scores, samples, is_local, *decisions)

    def answers(self, items: Iterable[Any]) -> list[Answer]:
        batches = _read(self.config, items, lambda inputs: self._answers(self._match(inputs)))
        return list(chain.from_iterable(batches))

    def answers_of_stored(self, blobs: Sequence[bytes]) -> list[Answer]:
        def answer(batch: list[bytes]) -> list[Answer]:
            return self._answers(self._match(decode_all(batch)))

        return list(
            chain.from_iterable(Job().map(answer, batched(blobs, self.config.kind_spec.batch)))
        )

    def pooled_answer(self, items: Sequence[Any]) -> Answer:
        inputs = list(chain.from_iterable(_read(self.config, items, list)))
        return self._answers(self._match(inputs, together=True))[0]

    def ranking(self, items: Iterable[Any]) -> Ranking:
        gallery, batches = self.gallery, list(_read(self.config, items, self._match))
        threshold, model = self._router.threshold, gallery.version.id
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
        probes = _Probes.of(version, inputs, together=False)
        (best,) = retrieval.best_identities(gallery, probes.vectors, 2).identities
        identities = np.array([[identity_id, *best[best != identity_id]]])
        decider = self._router.deciders[int(self._router.local.answering(identities[0, :1])[0])]
        if local := decider.local:
            scores, samples = local.score(probes.within(local.model), identities)
        else:
            scores, samples = gallery.score(probes.vectors, identities)
        decisions = decider.decide(
            Candidates(identities, scores, samples, scores), probes.points, is_claim=True
        )
        if local and not local.inside[best[0]] and self.false_accept_rate < 1:
            # The probe is of another population, which this node's calibration knows nothing of.
            decisions = Decisions(np.array([UNKNOWN]), np.full(1, np.nan), np.ones(1))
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

    @cached_property
    def _router(self) -> Router:
        return Router.of(self.gallery, self.stored, self.false_accept_rate)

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
    with one_blas_thread() if config.network else nullcontext():
        yield from job.map(use, prepared)


def _text_array(texts_of: Callable[[Ints], list[str]], ids: Ints) -> Any:
    distinct, positions = np.unique(ids, return_inverse=True)
    return np.array(texts_of(distinct), "T")[positions].reshape(ids.shape)


def _empty_ranking(rows: int, columns: int, threshold: float | None, model: int | None) -> Ranking:
    scores = np.zeros((rows, columns))
    texts = scores.astype("T")
    statuses, risks = np.full(rows, "unknown", "T"), np.full(rows, np.nan)
    return Ranking(texts, scores, texts, np.zeros(rows, bool), threshold, model, statuses, risks)
