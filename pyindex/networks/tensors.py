"""This module converts images to the tensors that vision networks take."""

import numpy as np
from PIL import Image

from pyindex.arrays import Floats

_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
_DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)


def imagenet_tensor(picture: Image.Image, height: int, width: int) -> Floats:
    """The whole picture, uncropped, with ImageNet's normalisation: shape (1, 3, height, width)."""
    pixels = np.asarray(picture.resize((width, height), Image.Resampling.BICUBIC), np.float32)
    return np.ascontiguousarray(((pixels / 255 - _MEAN) / _DEVIATION).transpose(2, 0, 1)[None])
