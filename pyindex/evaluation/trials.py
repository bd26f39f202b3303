"""Putting questions whose answers are known to an index."""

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
from pyindex.learning.folds import holding_units, identity_folds, sample_folds, subsample
from pyindex.models.training import train_in_memory
from pyindex.query.query import Query
from pyindex.readers.samples import Sample
from pyindex.results import Answer
from pyindex.search.gallery import Gallery
from pyindex.store.codec import digest, encode
from pyindex.store.samples import SampleRow

_MOST_SAMPLES = 20_000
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
    some = subsample(_codes([s.identity for s in everyone]), _MOST_SAMPLES, _MOST_SAMPLES // 10)
    samples = index.export(everyone[row].key for row in some)
    labels = _codes([sample.identity for sample in samples])
    inputs = [encode(sample.item.arrays) for sample in samples]
    contents = np.array(list(map(digest, inputs)))
    named = _codes(
        [s.group or f"\0{content}" for s, content in zip(samples, contents, strict=True)]
    )
    by_sample = sample_folds(labels, holding_units(labels, named, contents), enough=_MOST_SAMPLES)
    by_identity = identity_folds(labels, count=5, enough=1000)
    if not by_sample and not by_identity:
        raise InputError(f"{index.name}: it has too few samples to hold any out. Give probes.")

    probes, strangers, copies = list[Outcome](), list[Outcome](), _exact_copies(samples, contents)
    for number, (kept, held) in enumerate([*by_sample, *by_identity]):
        job.report(f"fold {number + 1} of {len(by_sample) + len(by_identity)}")
        asked = [samples[row] for row in held]
        fold = _fit_fold(index._options(), samples, labels, inputs, kept)
        outcomes = _outcomes(asked, fold.answers([sample.item for sample in asked]))
        if number < len(by_sample):
            copies |= _near_copies(fold, asked, outcomes)
        (probes if number < len(by_sample) else strangers).extend(outcomes)
    method = f"cross-validation of {len(samples):,} of the {len(everyone):,} samples"
    return Evaluation.of(method, probes, strangers, sorted({(min(p), max(p)) for p in copies}))


def _fit_fold(
    options: Configuration,
    samples: Sequence[Sample],
    labels: Ints,
    inputs: Sequence[bytes],
    kept: Ints,
) -> Query:
    """An index of the `kept` samples in memory: on disk, a killed run would leave them behind."""
    ids, owners = kept.tolist(), labels[kept].tolist()
    keys = [str(samples[id_].key) for id_ in ids]
    rows = [
        SampleRow(id_, key, owner, samples[id_].group, None, digest(inputs[id_]), None, None)
        for id_, key, owner in zip(ids, keys, owners, strict=True)
    ]
    version, embedded = train_in_memory(1, rows, dict(enumerate(inputs)), options, Job())
    vectors = np.array([np.frombuffer(embedded[id_].vector, "<f4") for id_ in ids])
    names = {row.identity_id: samples[row.id].identity for row in rows}
    gallery = Gallery.of(version, vectors, ids, owners, keys, names)
    gallery = gallery.indexed(may_use_looks=not options.settings.scoring)
    rate = options.false_accept_rate
    return Query(options, lambda some: {i: inputs[i] for i in some}, gallery, RANKS, rate)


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


def _exact_copies(samples: Sequence[Sample], contents: Ints) -> set[tuple[str, str]]:
    first: dict[int, str] = {}
    pairs = {
        (first.setdefault(c, str(s.key)), str(s.key))
        for s, c in zip(samples, contents, strict=True)
    }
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
