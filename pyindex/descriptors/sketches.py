"""Pictures' sketches as a feature, by which a fit finds near copies. No model stores it."""

import numpy as np

from pyindex.arrays import Floats
from pyindex.descriptors.feature import Batch, Feature
from pyindex.readers.likeness import sketch_of, without_box


class Sketches(Feature, stored_as=None):
    gives_logs = False

    def describe(self, batch: Batch) -> Floats:
        return without_box(np.array(list(map(sketch_of, batch.inputs)), np.float32))[:, None]
