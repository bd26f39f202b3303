"""Running an evaluation: on labelled probes, or by cross-validation."""

from collections.abc import Sequence
from dataclasses import replace

from pyindex.errors import InputError
from pyindex.evaluation.figures import Evaluation, Outcome
from pyindex.evaluation.held_out import cross_validate
from pyindex.index.index import Index
from pyindex.ingest.reading import Source
from pyindex.jobs import Job, Progress, batched
from pyindex.learning.held_out import RANKS
from pyindex.readers.samples import Sample
from pyindex.results import Answer
from pyindex.store.codec import encode

_SAME = 1 - 1e-4  # A probe that scores this is compared with its nearest samples' inputs.
_CANDIDATE_COPIES = 32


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
        A labelled source, as for `Index.add_many`. Without one, the figures are those of the
        model's own cross-validation, as in `info`, or a refit's if the samples have changed.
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
        return cross_validate(index, Job(progress))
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


def _enrolled_copy(index: Index, probe: Sample) -> str | None:
    """The key of a sample with the probe's very input. In few dimensions, others come as close."""
    nearest = index.export(match.sample for match in index.search(probe.item, _CANDIDATE_COPIES))
    wanted = encode(probe.item.arrays)
    return next((s.key for s in nearest if encode(s.item.arrays) == wanted), None)


def _outcomes(samples: Sequence[Sample], answers: Sequence[Answer]) -> list[Outcome]:
    return [Outcome(str(s.key), s.identity, a) for s, a in zip(samples, answers, strict=True)]
