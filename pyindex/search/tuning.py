"""Choosing how a gallery is searched: its prototypes, and the approximate index of a large one.

The choice is stored with the model as named arrays, so that every process answers alike.
"""

from dataclasses import replace

import numpy as np

from pyindex.arrays import ArrayDict
from pyindex.search.gallery import Gallery
from pyindex.search.nearest.table import VectorTable
from pyindex.search.prototypes import Prototypes

# Held-out samples on which the search parameters are set. More make the recall surer, and the build
# in benchmarks.scale slower.
_TEST_PROBES = 2000


def tune(gallery: Gallery, may_cluster: bool) -> Gallery:
    """Add what the gallery's scoring and size call for. `may_cluster` allows several prototypes."""
    samples, group_index = gallery.samples, gallery.scorer.group_index
    if gallery.scoring == "mean":
        gallery = replace(gallery, prototypes=Prototypes.of(samples.vectors, group_index))
    elif samples.is_large and may_cluster:
        gallery = replace(gallery, prototypes=Prototypes.clustered(samples, group_index))
    if not gallery.searched.is_large:
        return gallery
    held_out = samples.random_rows(_TEST_PROBES)
    rest = gallery.with_table(samples.without(held_out)).searched
    return _searching(gallery, gallery.searched.indexed(rest, samples.vectors[held_out]))


def tuning_of(gallery: Gallery) -> ArrayDict:
    """What `tune` chose."""
    prototypes = gallery.prototypes
    clustering = {"closeness": np.array([prototypes.closeness])} if prototypes else {}
    return clustering | gallery.searched.tuning()


def tune_like(gallery: Gallery, tuning: ArrayDict) -> Gallery:
    """Make the choices that `tune` made earlier, perhaps in another process."""
    if "closeness" in tuning:
        vectors, group_index = gallery.samples.vectors, gallery.scorer.group_index
        prototypes = Prototypes.of(vectors, group_index, tuning["closeness"].item())
        gallery = replace(gallery, prototypes=prototypes)
    return _searching(gallery, gallery.searched.indexed_like(tuning))


def _searching(gallery: Gallery, table: VectorTable) -> Gallery:
    if gallery.prototypes:
        return replace(gallery, prototypes=replace(gallery.prototypes, table=table))
    return replace(gallery, samples=table)
