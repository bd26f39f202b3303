"""Fitting a model to the stored samples, of which it reads a bounded number."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from pyindex.arrays import Floats, Ints, Named
from pyindex.descriptors.feature import Feature
from pyindex.index.fitted import Census, Fitted, describe, describe_stored
from pyindex.index.options import Options
from pyindex.index.work import Work, batched
from pyindex.learning.embedding import Described
from pyindex.learning.folds import holding_units, subsample
from pyindex.learning.model import DECOYS, Model
from pyindex.learning.selection import choose
from pyindex.store.codec import decode, row_digest
from pyindex.store.models import Embedded
from pyindex.store.samples import InputSource, SampleRow

_NOISE_SEED = 0xDEC0751  # Not one that made-up data are likely to have been drawn from.
_FEWEST_FITTED = 800
_MOST_FITTED = 40_000
_FITTING_BUDGET = 1e11  # Multiply-adds for one scatter matrix.
_FITTING_NUMBERS = 4e7  # In all the descriptors; a fit holds several copies.


@dataclass(frozen=True)
class Labelling:
    """The samples' ids, their identities', and numbers that mark those to hold out together."""

    ids: Ints
    labels: Ints
    groups: Ints

    @classmethod
    def of(cls, batches: Iterable[Iterable[tuple[int, int, int, str | None]]]) -> Self:
        """From batches of (id, identity id, content hash, group), in the order of the ids.

        A sample without a group is held out with its exact copies.
        """
        blocks = [
            np.array([(*row[:3], row_digest(row[3]) if row[3] else row[2]) for row in rows])
            for rows in batches
        ]
        ids, labels, contents, groups = np.concatenate(blocks).T
        return cls(ids, labels, holding_units(labels, groups, contents))

    def __getitem__(self, rows: Ints) -> "Labelling":
        return Labelling(self.ids[rows], self.labels[rows], self.groups[rows])

    @property
    def size(self) -> tuple[int, int]:
        return len(self.ids), len(np.unique(self.labels))


class GalleryEmptiedError(Exception):
    """Another writer removed every sample that was being read."""


@dataclass(frozen=True)
class Trainer:
    inputs: InputSource
    options: Options
    work: Work

    def train(self, model_id: int, everyone: Labelling) -> tuple[Fitted, Ints, list[Floats]]:
        """The model, with the ids and descriptors of the samples that it was fitted to."""
        kind, given = self.options.handling, self.options.settings
        some = everyone[subsample(everyone.labels, kind.choosing, kind.choosing // 8)]
        examples = self._inputs(some.ids)
        menu = kind.menu(self.options.features, examples, given)
        some, tried = self.describe(list(menu.features.values()), some)
        self.work.report("choosing settings")
        offered = dict(zip(menu.features, tried, strict=True))
        choice = choose(offered, some.labels, some.groups, menu, given)

        features = tuple(menu.features[name] for name in choice.features)
        described = [offered[name] for name in choice.features]
        del offered, tried
        if len(some.ids) < len(everyone.ids):
            limit = _fitting_limit(sum(d.values[0].size for d in described))
            some = everyone[subsample(everyone.labels, limit, limit // 10)]
            some, described = self.describe(features, some)

        self.work.report("fitting the model")
        random = np.random.default_rng(_NOISE_SEED)
        noise = [kind.reader.noise(examples[i % len(examples)], random) for i in range(DECOYS)]
        decoys = _tagged(features, describe(features, noise))
        model = Model.fit(
            described, decoys, some.labels, some.groups, choice, given.height, menu.threshold
        )
        census = Census(*everyone.size, *some.size, int(everyone.labels.max()) + 1)
        return Fitted(model_id, features, model, census), some.ids, [d.values for d in described]

    def describe(
        self, features: Sequence[Feature], who: Labelling
    ) -> tuple[Labelling, list[Described]]:
        """Samples that are removed meanwhile drop out."""
        found: list[int] = []

        def blobs() -> Iterator[list[bytes]]:
            for stored in self._stored(who.ids):
                found.extend(stored)
                yield list(stored.values())

        values, done = list[Floats](), 0
        for batch in self.work.map(partial(describe_stored, features), blobs()):
            values = values or [np.empty((len(who.ids), *v.shape[1:]), np.float32) for v in batch]
            for whole, part in zip(values, batch, strict=True):
                whole[done : done + len(part)] = part
            done += len(batch[0])
            self.work.report("describing", done, len(who.ids))
        return who[np.searchsorted(who.ids, found)], _tagged(features, [v[:done] for v in values])

    def _inputs(self, ids: Ints) -> list[Named]:
        """A hundred or so, spread over the gallery."""
        spread = ids[:: 1 + len(ids) // 128]
        return [decode(blob) for stored in self._stored(spread) for blob in stored.values()]

    def _stored(self, ids: Ints) -> Iterator[dict[int, bytes]]:
        any_left = False
        for batch in batched(ids.tolist(), self.options.handling.batch):
            if stored := self.inputs(batch):
                any_left = True
                yield dict(sorted(stored.items()))
        if not any_left:
            raise GalleryEmptiedError


def train_in_memory(
    model_id: int,
    rows: Sequence[SampleRow],
    inputs: Mapping[int, bytes],
    options: Options,
    work: Work,
) -> tuple[Fitted, dict[int, Embedded]]:
    """Fit a model to samples that are in no database, and embed them all. Both go by sample id."""
    everyone = Labelling.of([[(r.id, r.identity_id, r.content_hash, r.group) for r in rows]])
    trainer = Trainer(lambda ids: {id_: inputs[id_] for id_ in ids}, options, work)
    fitted, ids, descriptors = trainer.train(model_id, everyone)
    embedded = dict(zip(ids.tolist(), fitted.embedded(descriptors), strict=True))
    rest = {row.id: inputs[row.id] for row in rows if row.id not in embedded}
    return fitted, embedded | fitted.embed_inputs(rest, options.handling.batch, work)


def _tagged(features: Sequence[Feature], values: Sequence[Floats]) -> list[Described]:
    return [Described(v, feature.gives_logs) for feature, v in zip(features, values, strict=True)]


def _fitting_limit(width: int) -> int:
    affordable = max((_FITTING_BUDGET / width) ** 0.5, _FITTING_BUDGET / width**2)
    return max(_FEWEST_FITTED, int(min(affordable, _FITTING_NUMBERS / width, _MOST_FITTED)))
