"""One query call, from the caller's items to its results. `Query._match` is the whole path."""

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
from pyindex.readers.samples import several
from pyindex.results import Answer, Match, Ranking, Verification
from pyindex.search import retrieval
from pyindex.search.gallery import Gallery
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
    accepted: Bools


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
        probes = version.embed(inputs)
        if together:
            probes = to_unit_sphere(probes.sum(axis=0, keepdims=True))
        count = max(self.k, RERANKED) if version.reranks else self.k
        candidates = retrieval.best_identities(gallery, probes, count)
        candidates, local = reranking.by_local_models(gallery, probes, candidates)
        if not together:
            candidates = reranking.by_parts(gallery, self.stored_inputs, inputs, probes, candidates)
        identities, scores, samples, _ = candidates.first(self.k)
        # Scores stay on the root model's scale, which is calibrated, but never rise with rank.
        scores = np.minimum.accumulate(scores, axis=1)
        threshold = gallery.threshold(self.false_accept_rate, len(inputs) if together else 1)
        accepted = scores[:, :1].max(axis=1, initial=-np.inf) >= threshold
        return _Matched(identities, scores, samples, local, accepted)

    def answers(self, items: Iterable[Any]) -> list[Answer]:
        threshold = self.gallery.threshold(self.false_accept_rate)
        batches = _read(self.config, items, lambda x: self._answers(self._match(x), threshold))
        return list(chain.from_iterable(batches))

    def pooled_answer(self, items: Sequence[Any]) -> Answer:
        inputs = list(chain.from_iterable(_read(self.config, items, list)))
        threshold = self.gallery.threshold(self.false_accept_rate, len(items))
        return self._answers(self._match(inputs, together=True), threshold)[0]

    def ranking(self, items: Iterable[Any]) -> Ranking:
        gallery, batches = self.gallery, list(_read(self.config, items, self._match))
        threshold, model = gallery.threshold(self.false_accept_rate), gallery.version.id
        if not batches:
            return _empty_ranking(0, min(self.k, len(gallery.identities)), threshold, model)
        found = _Matched(*map(np.concatenate, zip(*batches, strict=True)))
        names = _text_array(gallery.names_of, found.identities)
        keys = _text_array(gallery.keys_of, found.samples)
        return Ranking(names, found.scores, keys, found.accepted, threshold, model)

    def nearest_samples(self, item: Any) -> list[Match]:
        (probe,) = self.vectors([item])
        return self._matches(*retrieval.nearest_samples(self.gallery, probe, self.k))

    def verify(self, item: Any, identity_id: int) -> Verification | None:
        """None if the identity has no sample in the gallery."""
        gallery, version, claim = self.gallery, self.gallery.version, np.array([[identity_id]])
        if identity_id not in gallery.identities:
            return None
        scores, samples = gallery.score(self.vectors([item]), claim)
        share, score = version.training_counts.fitted_share(claim).item(), scores.item()
        threshold = version.calibration.threshold(self.false_accept_rate, share, 1 - share)
        (key,) = gallery.keys_of(samples[0])
        return Verification(score >= threshold, score, threshold, key, version.id)

    def vectors(self, items: Iterable[Any]) -> Floats:
        version = self.gallery.version
        none = np.zeros((0, version.model.width), np.float32)
        return np.concatenate([none, *_read(self.config, items, version.embed)])

    def _answers(self, found: _Matched, threshold: float) -> list[Answer]:
        flat = self._matches(found.identities.ravel(), found.scores.ravel(), found.samples.ravel())
        width, model, answers = found.scores.shape[1], self.gallery.version.id, []
        verdicts = zip(found.accepted.tolist(), found.local.tolist(), strict=True)
        for row, (accepted, local) in enumerate(verdicts):
            matches = flat[row * width : (row + 1) * width]
            identity = matches[0].identity if accepted else None
            answers.append(Answer(identity, matches, threshold, model, local))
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

    def prepare(batch: tuple[int, Sequence[Any]]) -> Sequence[ArrayDict]:
        return kind.reader.prepare_all(batch[1], "probe", batch[0], config.layout)

    batches = numbered_batches(several(items, "items"), min(kind.batch, _PROBES_AT_ONCE))
    prepared = job.map_reading(prepare, batches, lambda b: kind.reader.gains_from_threads(b[1][0]))
    return job.map(use, prepared)


def _text_array(texts_of: Callable[[Ints], list[str]], ids: Ints) -> Any:
    distinct, positions = np.unique(ids, return_inverse=True)
    return np.array(texts_of(distinct), "T")[positions].reshape(ids.shape)


def _empty_ranking(rows: int, columns: int, threshold: float | None, model: int | None) -> Ranking:
    scores = np.zeros((rows, columns))
    texts = scores.astype("T")
    return Ranking(texts, scores, texts, np.zeros(rows, bool), threshold, model)
