"""One version of an index's model, which maps prepared inputs to unit vectors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import TypeAlias

import numpy as np

from pyindex.arrays import ArrayDict, ArrayRows, Floats, quantise, stacked
from pyindex.descriptors.feature import Batch, Feature, InParts
from pyindex.forking import cached_property
from pyindex.jobs import Job, batched
from pyindex.learning.calibration.calibration import Calibration, GivenStrangers
from pyindex.learning.model import Model
from pyindex.learning.transforms.embedding import FeatureTransform
from pyindex.store.codec import decode_all, encode_rows
from pyindex.store.models import EncodedVectors

Given: TypeAlias = dict[int, GivenStrangers]
"""By node, the strangers that a user gave."""


@dataclass(frozen=True)
class TrainingCounts:
    """The size of the gallery when the model was fitted, and of the part that it was fitted to."""

    samples: int
    identities: int
    fitted_samples: int
    fitted_identities: int
    next_identity_id: int


@dataclass(frozen=True)
class ModelVersion:
    id: int
    features: tuple[Feature, ...]
    model: Model
    training_counts: TrainingCounts
    fitted_calibration: Calibration
    given: Given = field(default_factory=dict)

    @cached_property
    def calibrations(self) -> dict[int, Calibration]:
        """The calibration of the root, and of each other node that answers."""
        mht = self.model.mht
        fitted = {node: m.calibration for node, m in mht.local_models.items()}
        fitted[mht.root] = self.fitted_calibration
        return {node: replace(each, given=self.given.get(node)) for node, each in fitted.items()}

    def was_fitted_to(self, identity_id: int) -> bool:
        counts, tested = self.training_counts, self.fitted_calibration.identities
        if counts.fitted_identities < counts.identities and len(tested):
            return identity_id in tested
        return identity_id < counts.next_identity_id

    def reduce(self, inputs: Sequence[ArrayDict]) -> list[Floats]:
        return self.model.embedding.reduce(describe(self.features, inputs))

    def embed(self, inputs: Sequence[ArrayDict]) -> Floats:
        return self.model.embedding(describe(self.features, inputs))

    @property
    def reranks(self) -> bool:
        """Whether a later stage may reorder the identities that retrieval finds."""
        return bool(self.model.mht.local_models or self.in_parts)

    @cached_property
    def in_parts(self) -> tuple[InParts, FeatureTransform] | None:
        """The feature that describes a sample as several parts, if any, and its transform."""
        pairs = zip(self.features, self.model.embedding.stages, strict=True)
        return next(((f, stage) for f, stage in pairs if isinstance(f, InParts)), None)

    def encode(self, descriptors: Sequence[Floats]) -> list[EncodedVectors]:
        """Encode each sample's vector and reduced descriptor. Plain vectors have no reduced one."""
        reduced = self.model.embedding.reduce(descriptors)
        compact: ArrayDict = {}
        for position, (feature, logs) in enumerate(zip(self.features, reduced, strict=True)):
            if feature.gives_logs:  # Eight bits an entry, in steps that suit each region.
                compact[f"step {position}"], compact[f"logs {position}"] = quantise(
                    logs, np.int8, axis=2
                )
        vectors = self.model.embedding.embed(reduced).astype("<f4", copy=False)
        blobs = encode_rows(ArrayRows(compact)) if compact else [b""] * len(vectors)
        return list(map(EncodedVectors, map(np.ndarray.tobytes, vectors), blobs))

    def decode(self, blobs: Sequence[bytes]) -> list[Floats]:
        """The reduced descriptors that `encode` stored. Every feature must give logs."""
        rows = decode_all(blobs)
        return [
            stacked(rows, f"step {position}") * stacked(rows, f"logs {position}")
            for position in range(len(self.features))
        ]

    def encode_inputs(
        self, inputs: Mapping[int, bytes], batch: int, job: Job
    ) -> dict[int, EncodedVectors]:
        """Describe and `encode` stored inputs in batches. The result has the same keys."""
        described = job.map(
            partial(describe_stored, self.features), batched(inputs.values(), batch)
        )
        return dict(zip(inputs, chain.from_iterable(map(self.encode, described)), strict=True))


def describe(features: Sequence[Feature], inputs: Sequence[ArrayDict]) -> list[Floats]:
    batch = Batch(inputs)
    return [batch[feature] for feature in features]


def describe_stored(features: Sequence[Feature], blobs: Sequence[bytes]) -> list[Floats]:
    return describe(features, decode_all(blobs))
