"""The stages that may reorder a probe's best identities."""

from collections.abc import Sequence

import numpy as np

from pyindex import spd
from pyindex.arrays import ArrayDict, Floats, top_k
from pyindex.learning.mht.local_models import inside_first
from pyindex.search.gallery import Gallery
from pyindex.search.local import LocalGallery
from pyindex.search.retrieval import Candidates, nearest_samples
from pyindex.store.codec import decode
from pyindex.store.samples import InputSource

# The samples whose parts are compared with a probe's. Each one is read and described again, so this
# trades time for accuracy with features="windows".
_COMPARED_SAMPLES = 24


def by_local_model(local: LocalGallery, probes: Floats, candidates: Candidates) -> Candidates:
    """Reorder the candidates by `probes`, which are in the subspace of the node that the MHT picks.

    The node's scores replace the root's. Identities outside it go to the end.
    """
    identities = candidates.identities
    inside = local.inside[identities]
    scores, samples = local.score(probes, np.where(inside, identities, -1))
    keys = inside_first(scores, candidates.sort_keys, inside)
    candidates = candidates._replace(
        scores=np.where(inside, scores, candidates.scores),
        samples=np.where(inside, samples, candidates.samples),
    )
    return candidates.reordered(top_k(keys, len(keys.T)))


def by_parts(
    gallery: Gallery,
    stored_inputs: InputSource,
    inputs: Sequence[ArrayDict],
    probes: Floats,
    candidates: Candidates,
) -> Candidates:
    """Reorder the candidates by the median Hausdorff distance between their parts and the probe's.

    An identity that has none of the probe's nearest samples goes to the end. A sample's parts are
    described again from its stored input, which takes far less space than they would.
    """
    if gallery.version.in_parts is None:
        return candidates
    feature, transform = gallery.version.in_parts

    def parts_of(prepared: ArrayDict) -> Floats:
        return transform.reduce(feature.parts(prepared))[:, 0]

    neighbours = [nearest_samples(gallery, probe, _COMPARED_SAMPLES) for probe in probes]
    owners = np.array([found.identities for found in neighbours])
    ids, probe_parts = (
        np.array([found.samples for found in neighbours]),
        list(map(parts_of, inputs)),
    )
    distances, samples = np.full(candidates.scores.shape, np.inf), candidates.samples.copy()
    for id_, blob in stored_inputs(np.unique(ids).tolist()).items():
        parts, is_sample = parts_of(decode(blob)), ids == id_
        is_owner = candidates.identities == owners[is_sample][0]
        for row, column in np.argwhere(is_sample.any(axis=1, keepdims=True) & is_owner):
            distance = spd.median_hausdorff(probe_parts[row], parts)
            if distance < distances[row, column]:
                distances[row, column], samples[row, column] = distance, id_
    return candidates._replace(samples=samples).reordered(top_k(-distances, len(distances.T)))
