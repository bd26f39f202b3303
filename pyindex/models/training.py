"""Fitting a model to the stored samples, of which it reads a bounded number."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from typing import Self

import numpy as np

from pyindex.arrays import ArrayDict, Floats, Ints, dense_labels
from pyindex.configuration import Configuration
from pyindex.descriptors.feature import Feature, SearchSpace
from pyindex.descriptors.sketches import Sketches
from pyindex.jobs import Job, batched
from pyindex.learning.calibration.fitting import calibrate_root
from pyindex.learning.fold_fitter import DECOYS, FoldFitter
from pyindex.learning.folds import subsample
from pyindex.learning.groups import GroupIndex
from pyindex.learning.hyperparameters import Hyperparameters
from pyindex.learning.mht.local_fitting import LocalFitter
from pyindex.learning.model import Model
from pyindex.learning.selection.search import choose
from pyindex.learning.sittings import Sittings, near_copies
from pyindex.learning.transforms.embedding import Descriptors
from pyindex.models.version import ModelVersion, TrainingCounts, describe, describe_stored
from pyindex.readers.likeness import sketch_of
from pyindex.store.codec import decode, row_digest
from pyindex.store.models import EncodedVectors
from pyindex.store.samples import InputSource, Labelling, SampleRow

_NOISE_SEED = 0xDEC0751  # Not one that made-up data are likely to have been drawn from.
# These bound the number of samples that a model is fitted to. They trade accuracy on omniglot-10
# for the time and the memory of its build in benchmarks.speed.
_FEWEST_FITTED = 800
_MOST_FITTED = 40_000
_FITTING_BUDGET = 1e11  # Multiply-adds for one scatter matrix.
_FITTING_NUMBERS = 4e7  # In all the descriptors; a fit holds several copies.


@dataclass(frozen=True)
class SampleLabels:
    """What a fit knows of the samples, in an order that depends on their contents alone.

    The folds follow that order, so the order of enrolment changes none of a build's choices.
    """

    ids: Ints
    identity_ids: Ints
    labels: Ints
    """A number for each identity, ascending."""
    groups: Ints
    """A hash of the group that was given, or of the video that a face is from; or else 0."""
    contents: Ints
    times: Floats
    """When each was taken, in seconds, or NaN."""

    @classmethod
    def of(cls, batches: Iterable[Iterable[Labelling]]) -> Self:
        def numbers(row: Labelling) -> tuple[int, ...]:
            id_, identity_id, content, group, taken, video_time = row
            sitting = row_digest(group) if group else 0 if video_time is None else content
            seconds = (
                (datetime.fromisoformat(taken) - datetime.min).total_seconds() if taken else -1
            )
            return id_, identity_id, content, sitting, int(seconds)

        table = np.concatenate([np.array(list(map(numbers, rows))) for rows in batches])
        table = table[np.argsort(table[:, 2], kind="stable")]
        _, first_rows, identities = np.unique(table[:, 1], return_index=True, return_inverse=True)
        labels = dense_labels(first_rows)[identities]
        order = np.argsort(labels, kind="stable")
        ids, identity_ids, contents, groups, times = table[order].T
        return cls(
            ids, identity_ids, labels[order], groups, contents, np.where(times < 0, np.nan, times)
        )

    @classmethod
    def of_rows(cls, rows: Sequence[SampleRow]) -> Self:
        return cls.of(
            [[(r.id, r.identity_id or 0, r.content_hash, r.group, r.taken, r.time) for r in rows]]
        )

    @classmethod
    def bare(cls, ids: Ints, labels: Ints) -> Self:
        """For samples that are only to be described."""
        return cls(ids, labels, labels, labels, labels, np.full(len(ids), np.nan))

    def __getitem__(self, rows: Ints) -> "SampleLabels":
        return SampleLabels(*(column[rows] for column in vars(self).values()))

    @property
    def identities(self) -> Ints:
        """The identities' ids, in the order of their labels."""
        return self.identity_ids[np.unique(self.labels, return_index=True)[1]]

    @property
    def size(self) -> tuple[int, int]:
        return len(self.ids), len(np.unique(self.labels))


class GalleryEmptiedError(Exception):
    """Another writer removed every sample that was being read."""


@dataclass(frozen=True)
class Trainer:
    inputs: InputSource
    config: Configuration
    job: Job

    def train(
        self, model_id: int, everyone: SampleLabels
    ) -> tuple[ModelVersion, Ints, list[Floats]]:
        """Choose and fit a model. Also return the ids and descriptors of its training samples."""
        kind, given = self.config.kind_spec, self.config.overrides
        some = everyone[subsample(everyone.labels, kind.choosing, kind.choosing // 8)]
        examples = self._inputs(some.ids)
        search_space = kind.search_space(self.config.features, examples, given)
        offers = search_space.features
        first = list(offers).index(search_space.prior[0])
        some, descriptors, sittings = self._with_sittings(
            list(offers.values()), some, examples, first
        )
        self.job.report("choosing settings")
        offered = dict(zip(search_space.features, descriptors, strict=True))
        hyperparameters = choose(
            offered, some.labels, sittings, search_space, given, for_mixtures=True
        )

        features = tuple(search_space.features[name] for name in hyperparameters.features)
        described = [offered[name] for name in hyperparameters.features]
        del offered, descriptors
        if len(some.ids) < len(everyone.ids):
            limit = _fitting_limit(sum(d.values[0].size for d in described))
            some = everyone[subsample(everyone.labels, limit, limit // 10)]
            some, described, sittings = self._with_sittings(features, some, examples)

        self.job.report("fitting the model")
        fitter = self._fitter(features, hyperparameters, some, described, sittings, examples)
        model, _, results = Model.fit(fitter, search_space, given)
        calibration = calibrate_root(fitter, results, model.embedding, search_space.threshold)
        counts = TrainingCounts(*everyone.size, *some.size, int(everyone.identity_ids.max()) + 1)
        version = ModelVersion(model_id, features, model, counts, calibration)
        return version, some.ids, [d.values for d in described]

    def recalibrate(self, version: ModelVersion, everyone: SampleLabels) -> ModelVersion:
        """Calibrate a model on what is left of the identities that it was fitted to."""
        counts, model = version.training_counts, version.model
        some = everyone[np.flatnonzero(everyone.identity_ids < counts.next_identity_id)]
        if not len(some.ids):
            return version
        limit = max(counts.fitted_samples, _FEWEST_FITTED)
        some = some[subsample(some.labels, limit, limit // 10)]
        examples = self._inputs(some.ids)
        space = self.config.kind_spec.search_space(
            self.config.features, examples, self.config.overrides
        )
        some, described, sittings = self._with_sittings(version.features, some, examples)
        fitter = self._fitter(
            version.features, model.hyperparameters, some, described, sittings, examples
        )
        results = fitter.test(fitter.closed_set_folds)
        vectors = model.embedding([each.values for each in described])
        local = LocalFitter(fitter, model.embedding, vectors, results, space, self.config.overrides)
        leaves = model.mht.leaves_of(GroupIndex.of(fitter.labels).sums(vectors))
        nodes = [
            replace(node, model=local.calibrated(node.model, members))
            if node.model and (members := np.isin(leaves, node.leaves)).any()
            else node
            for node in model.mht.nodes
        ]
        return replace(
            version,
            model=replace(model, mht=replace(model.mht, nodes=tuple(nodes))),
            fitted_calibration=calibrate_root(fitter, results, model.embedding, space.threshold),
        )

    def search_space(self, ids: Ints) -> SearchSpace:
        """The features that a build of these samples would choose from."""
        config = self.config
        return config.kind_spec.search_space(config.features, self._inputs(ids), config.overrides)

    def _fitter(
        self,
        features: Sequence[Feature],
        hyperparameters: Hyperparameters,
        samples: SampleLabels,
        described: Sequence[Descriptors],
        sittings: Sittings,
        examples: Sequence[ArrayDict],
    ) -> FoldFitter:
        random, make_noise = np.random.default_rng(_NOISE_SEED), self.config.kind_spec.reader.noise
        noise = [make_noise(examples[i % len(examples)], random) for i in range(DECOYS)]
        decoys = _tagged(features, describe(features, noise))
        labels = dense_labels(samples.labels)
        return FoldFitter(
            described, labels, sittings, hyperparameters, samples.ids, samples.identities, decoys
        )

    def _with_sittings(
        self,
        features: Sequence[Feature],
        labels: SampleLabels,
        examples: Sequence[ArrayDict],
        first: int = 0,
    ) -> tuple[SampleLabels, list[Descriptors], Sittings]:
        """As `describe`. Near copies are found by sketches, or else by the feature at `first`."""
        has_sketches = all(sketch_of(prepared) is not None for prepared in examples)
        labels, described = self.describe([*features, *[Sketches()] * has_sketches], labels)
        values = (described.pop() if has_sketches else described[first]).values
        points = np.nan_to_num(values.reshape(len(values), -1))
        codes = dense_labels(labels.labels)
        copies = near_copies(points, codes, has_sketches)
        sittings = Sittings.of(codes, labels.groups, labels.times, copies, labels.contents)
        return labels, described, sittings

    def describe(
        self, features: Sequence[Feature], labels: SampleLabels
    ) -> tuple[SampleLabels, list[Descriptors]]:
        """Describe the samples, and return the labels of those that were not removed meanwhile."""
        found: list[int] = []

        def blobs() -> Iterator[list[bytes]]:
            for stored in self._stored(labels.ids):
                found.extend(stored)
                yield list(stored.values())

        values, done = list[Floats](), 0
        for batch in self.job.map(partial(describe_stored, features), blobs()):
            values = values or [
                np.empty((len(labels.ids), *v.shape[1:]), np.float32) for v in batch
            ]
            for whole, part in zip(values, batch, strict=True):
                whole[done : done + len(part)] = part
            done += len(batch[0])
            self.job.report("describing", done, len(labels.ids))
        return labels[np.flatnonzero(np.isin(labels.ids, found))], _tagged(
            features, [v[:done] for v in values]
        )

    def _inputs(self, ids: Ints) -> list[ArrayDict]:
        """Read the inputs of a hundred or so samples, spread over the gallery."""
        spread = ids[:: 1 + len(ids) // 128]
        return [decode(blob) for stored in self._stored(spread) for blob in stored.values()]

    def _stored(self, ids: Ints) -> Iterator[dict[int, bytes]]:
        any_left = False
        for batch in batched(ids.tolist(), self.config.kind_spec.batch):
            if stored := self.inputs(batch):
                any_left = True
                yield {id_: stored[id_] for id_ in batch if id_ in stored}
        if not any_left:
            raise GalleryEmptiedError


def train_in_memory(
    model_id: int,
    rows: Sequence[SampleRow],
    inputs: Mapping[int, bytes],
    config: Configuration,
    job: Job,
) -> tuple[ModelVersion, dict[int, EncodedVectors]]:
    """Fit a model to samples that are in no database, and embed them all. Both go by sample id."""
    everyone = SampleLabels.of_rows(rows)
    trainer = Trainer(lambda ids: {id_: inputs[id_] for id_ in ids}, config, job)
    version, ids, descriptors = trainer.train(model_id, everyone)
    embedded = dict(zip(ids.tolist(), version.encode(descriptors), strict=True))
    rest = {row.id: inputs[row.id] for row in rows if row.id not in embedded}
    return version, embedded | version.encode_inputs(rest, config.kind_spec.batch, job)


def _tagged(features: Sequence[Feature], values: Sequence[Floats]) -> list[Descriptors]:
    return [Descriptors(v, feature.gives_logs) for feature, v in zip(features, values, strict=True)]


def _fitting_limit(width: int) -> int:
    affordable = max((_FITTING_BUDGET / width) ** 0.5, _FITTING_BUDGET / width**2)
    return max(_FEWEST_FITTED, int(min(affordable, _FITTING_NUMBERS / width, _MOST_FITTED)))
