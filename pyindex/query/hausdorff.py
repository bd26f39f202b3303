"""Ordering candidates by the median Hausdorff distance between their parts and the probe's."""

from collections.abc import Sequence

import numpy as np

from pyindex import spd
from pyindex.arrays import ArrayDict, Floats, top_k
from pyindex.query.ranking import Ranked
from pyindex.search.gallery import Gallery
from pyindex.store.codec import decode
from pyindex.store.samples import InputSource

_SAMPLES = 24


def by_parts(
    stored_inputs: InputSource,
    gallery: Gallery,
    inputs: Sequence[ArrayDict],
    probes: Floats,
    ranked: Ranked,
) -> Ranked:
    """Identities with none of a probe's nearest samples come last, in the order that they had.

    A candidate's parts are described anew from its stored input, which is far smaller than they.
    """
    assert gallery.version.in_parts
    feature, stage = gallery.version.in_parts

    def parts_of(prepared: ArrayDict) -> Floats:
        return stage.reduce(feature.parts(prepared))[:, 0]

    nearest, asked = gallery.samples.nearest(probes, _SAMPLES)[1], list(map(parts_of, inputs))
    distances, rows = np.full(ranked.labels.shape, np.inf), ranked.rows.copy()
    stored = stored_inputs(np.unique(gallery.sample_ids[nearest]).tolist())
    for sample_id, blob in stored.items():
        row, parts = np.searchsorted(gallery.sample_ids, sample_id), parts_of(decode(blob))
        is_near = (nearest == row).any(axis=1, keepdims=True)
        for probe, column in np.argwhere(is_near & (ranked.labels == gallery.samples.labels[row])):
            distance = spd.median_hausdorff(asked[probe], parts)
            if distance < distances[probe, column]:
                distances[probe, column], rows[probe, column] = distance, row
    return ranked._replace(rows=rows).reordered(top_k(-distances, len(distances.T)))
