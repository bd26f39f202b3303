"""Region covariances: the SPD matrices by which an index describes an image."""

from dataclasses import replace
from typing import Any

import numpy as np

from pyindex import spd
from pyindex.arrays import Floats
from pyindex.descriptors.feature import Batch
from pyindex.descriptors.pictures import BASELINES, PRESETS
from pyindex.errors import InputError
from pyindex.readers.images import prepare_image
from pyindex.readers.reader import ErrorContext

__all__ = ["covariances"]


def covariances(image: Any, preset: str = "aligned", *, colour: bool = False) -> Floats:
    """Compute the covariance of the pixels' features in each region of a grid over an image.

    The papers' presets, "tuzel" and "patches", give one plain covariance. The others append a
    constant feature, so that the matrix holds the features' mean as well. All add a small ridge.

    Parameters
    ----------
    image : path, array or PIL image
        Anything that an index of images takes as an item.
    preset : str, default "aligned"
        The features and the grid: "aligned", "detailed", "outline", "object", "texture",
        "pattern", "tuzel" or "patches".
    colour : bool, default False
        Whether to add two chromaticity features. For a grey image, their rows and columns are
        those of the identity matrix.

    Returns
    -------
    ndarray of float64, shape (regions, D, D)
        SPD matrices, with the regions in row-major order. They are computed in float32.

    Raises
    ------
    InputError
        If the preset is unknown, or the image cannot be read.

    References
    ----------
    Oncel Tuzel, Fatih Porikli and Peter Meer, "Region Covariance: A Fast Descriptor for Detection
    and Classification".
    """
    known = PRESETS | BASELINES
    if preset not in known:
        raise InputError(f"preset {preset!r}: expected one of {', '.join(known)}.")
    with ErrorContext(image, "image"):
        picture = prepare_image(image)
    (logs,) = Batch([picture])[replace(known[preset], colour=colour)]
    return spd.expm(spd.unpack(np.nan_to_num(logs)))
