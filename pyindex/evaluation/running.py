"""Running an evaluation: on labelled probes, or by cross-validation."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pyindex.arrays import Ints
from pyindex.configuration import Configuration
from pyindex.errors import InputError
from pyindex.evaluation.figures import RANKS, Evaluation, Outcome
from pyindex.index.index import Index
from pyindex.ingest.reading import Source
from pyindex.jobs import Job, Progress, batched
from pyindex.learning.folds import Fold, identity_folds, sample_folds, subsample
from pyindex.models.stored import StoredSamples
from pyindex.models.training import SampleLabels, train_in_memory
from pyindex.query.query import Query
from pyindex.readers.samples import Sample
from pyindex.results import Answer
from pyindex.search.gallery import Gallery
from pyindex.search.tuning import tune
from pyindex.store.codec import digest, encode
from pyindex.store.samples import SampleRow

_MOST_SAMPLES = 20_000
_SLOW_TO_FIT, _MANY_IDENTITIES = 400, 24
_SAME = 1 - 1e-4  # A probe that scores this is compared with its nearest samples' inputs.
_CANDIDATE_COPIES = 32
_NEAR_COPY = 0.03  # Of the usual gap between a correct match's score and 1.


def evaluate(
    index: Index,
    probes: Source | None = None,
    *,
    pattern: str | None = None,
    skip_bad: bool = False,
    progress: Progress | None = None,
) -> Evaluation:
    """Test an index on labelled probes, or else by cross-validation of its own samples.

    Probes of identities that are not enrolled are strangers. Probes that are in the index are
    listed as duplicates, and count in no figure.

    Parameters
    ----------
    index : Index
        The index to test. It is not changed.
    probes : path, Samples, or iterable of Sample, optional
        A labelled source, as for `Index.add_many`. Without one, each fold of a cross-validation
        chooses and fits a whole model without its held-out samples.
    pattern, skip_bad, progress
        As for `Index.add_many`.

    Returns
    -------
    Evaluation
        The accuracy, the error rates, and the samples that look mislabelled or duplicated.

    Raises
    ------
    InputError
        If the index is empty or too small to cross-validate, or if no probe is new to it.
    """
    if not len(index):
        raise InputError(f"{index.name}: it is empty, so there is nothing to evaluate.")
    if probes is None:
        return _cross_validate(index, Job(progress))
    fresh, duplicates, items, enrolled = [], [], {}, set(index.identities())
    prepared = index.prepare(probes, pattern=pattern, skip_bad=skip_bad, progress=progress)
    for batch in batched(prepared, 256):
        outcomes = _outcomes(batch, index.identify_many([s.item for s in batch], RANKS))
        for sample, outcome in zip(batch, outcomes, strict=True):
            copy = _enrolled_copy(index, sample) if outcome.score >= _SAME else None
            if copy is None:
                fresh.append(outcome)
            else:
                duplicates.append((outcome.probe, copy))
            expected = outcome.truth in enrolled or outcome.answer.identity is not None
            if copy or (outcome.rank > 1 and expected):
                items[outcome.probe] = sample.item
    if not fresh:
        raise InputError(
            "probes: none is new to the index. Give others, or none to cross-validate."
        )
    genuine = [outcome for outcome in fresh if outcome.truth in enrolled]
    strangers = [outcome for outcome in fresh if outcome.truth not in enrolled]
    return replace(Evaluation.of("labelled probes", genuine, strangers, duplicates), items=items)


def _cross_validate(index: Index, job: Job) -> Evaluation:
    """Each fold builds a whole index anew, the choice of settings and the threshold included."""
    everyone = index.samples()
    some = subsample(
        _codes([s.identity or "" for s in everyone]), _MOST_SAMPLES, _MOST_SAMPLES // 10
    )
    samples = index.export(everyone[row].key for row in some)
    labels = _codes([sample.identity for sample in samples])
    inputs = [encode(sample.item.arrays) for sample in samples]
    rows = [
        SampleRow(id_, str(s.key), label, s.group, None, digest(inputs[id_]), None, None)
        for id_, (s, label) in enumerate(zip(samples, labels.tolist(), strict=True))
    ]
    names = {label: sample.identity for label, sample in zip(labels.tolist(), samples, strict=True)}
    folds = _folds(labels, SampleLabels.of_rows(rows).groups)
    if not folds:
        raise InputError(f"{index.name}: it has too few samples to hold any out. Give probes.")
    config = index._config()

    def test(fold: Fold) -> tuple[list[Outcome], list[Outcome], set[tuple[str, str]]]:
        query = _fit_fold(config, [rows[row] for row in fold.kept], inputs, names)
        is_enrolled = np.isin(labels[fold.held], labels[fold.kept])
        asked, others = (
            [samples[row] for row in fold.held[side]] for side in (is_enrolled, ~is_enrolled)
        )
        probes, strangers = (
            _outcomes(some, query.answers([s.item for s in some])) for some in (asked, others)
        )
        return probes, strangers, _near_copies(query, asked, probes) if asked else set()

    probes, strangers, copies = list[Outcome](), list[Outcome](), _exact_copies(rows)
    job.report("testing folds", 0, len(folds))
    for number, found in enumerate(Job().map(test, folds), 1):
        job.report("testing folds", number, len(folds))
        probes, strangers, copies = probes + found[0], strangers + found[1], copies | found[2]
    method = f"cross-validation of {len(samples):,} of the {len(everyone):,} samples"
    return Evaluation.of(method, probes, strangers, sorted({(min(p), max(p)) for p in copies}))


def _folds(labels: Ints, groups: Ints) -> list[Fold]:
    """Folds that hold out samples, and folds that hold out identities as strangers.

    Where each model takes a while, a fold does both. The strangers' samples are then no probes.
    """
    by_sample = sample_folds(labels, groups, enough=_MOST_SAMPLES)
    if len(labels) < _SLOW_TO_FIT or len(by_sample) < 4 or labels.max() < _MANY_IDENTITIES:
        return [*by_sample, *identity_folds(labels, count=5, enough=1000)]
    by_identity = identity_folds(labels, count=8, enough=_MOST_SAMPLES)
    return [
        Fold(
            np.intersect1d(probes.kept, others.kept),
            np.union1d(np.intersect1d(probes.held, others.kept), others.held),
        )
        for probes, others in zip(by_sample, by_identity, strict=False)
    ]


def _fit_fold(
    config: Configuration, rows: Sequence[SampleRow], inputs: Sequence[bytes], names: dict[int, str]
) -> Query:
    """Index some samples in memory. On disk, a killed run would leave them behind."""
    version, encoded = train_in_memory(1, rows, dict(enumerate(inputs)), config, Job())
    vectors = np.array([np.frombuffer(encoded[row.id].vector, "<f4") for row in rows])
    ids, keys, labels, *_ = zip(*rows, strict=True)
    gallery = Gallery.of(version, vectors, ids, labels, keys, names)
    gallery = tune(gallery, may_cluster=not config.overrides.scoring)
    stored = StoredSamples(
        lambda some: {i: inputs[i] for i in some},
        lambda _, some: {i: encoded[i].reduced for i in some},
    )
    return Query(config, gallery, stored, RANKS, config.false_accept_rate)


def _enrolled_copy(index: Index, probe: Sample) -> str | None:
    """The key of a sample with the probe's very input. In few dimensions, others come as close."""
    nearest = index.export(match.sample for match in index.search(probe.item, _CANDIDATE_COPIES))
    wanted = encode(probe.item.arrays)
    return next((s.key for s in nearest if encode(s.item.arrays) == wanted), None)


def _outcomes(samples: Sequence[Sample], answers: Sequence[Answer]) -> list[Outcome]:
    return [Outcome(str(s.key), s.identity, a) for s, a in zip(samples, answers, strict=True)]


def _codes(texts: Sequence[str]) -> Ints:
    codes: dict[str, int] = {}
    return np.array([codes.setdefault(text, len(codes)) for text in texts])


def _exact_copies(rows: Sequence[SampleRow]) -> set[tuple[str, str]]:
    first: dict[int, str] = {}
    pairs = {(first.setdefault(row.content_hash, row.key), row.key) for row in rows}
    return {(original, copy) for original, copy in pairs if original != copy}


def _near_copies(
    fold: Query, held: Sequence[Sample], outcomes: Sequence[Outcome]
) -> set[tuple[str, str]]:
    """Held-out samples that all but equal one in the gallery, or one another."""
    threshold = 1 - _NEAR_COPY * (1 - np.median([outcome.score for outcome in outcomes]))
    vectors = fold.vectors([sample.item for sample in held])
    alike = np.tril(vectors @ vectors.T > threshold, -1)
    pairs = {
        (outcomes[row].probe, outcomes[int(alike[row].argmax())].probe)
        for row in np.flatnonzero(alike.any(1)).tolist()
    }
    return pairs | {(o.probe, o.answer.matches[0].sample) for o in outcomes if o.score > threshold}
