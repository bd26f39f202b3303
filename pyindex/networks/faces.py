"""Finding, aligning and embedding faces with dlib."""

import os
import threading
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from pyindex.arrays import ArrayDict, Floats
from pyindex.errors import InputError, MissingExtraError, NetworkError, first_line
from pyindex.readers.decoding import upright_image
from pyindex.readers.reader import Box
from pyindex.readers.samples import uncropped

FILES = ("shape_predictor_5_face_landmarks.dat", "dlib_face_recognition_resnet_model_v1.dat")
_SEARCHED_SIDE = 1600  # Larger photos are shrunk to this, which is quicker and misses tiny faces.
_SMALL = 800  # The detector finds faces of 80 pixels and up, so a smaller photo is doubled.

_lock = threading.Lock()  # dlib's models keep their working state inside them.
os.register_at_fork(after_in_child=lambda: globals().update(_lock=threading.Lock()))


class FaceModel:
    def __init__(self, weights: str | None) -> None:
        try:
            import dlib
        except ImportError:
            raise MissingExtraError.of('features="face"', "face") from None
        if weights is None:
            raise NetworkError(f"weights: name the folder that holds dlib's {' and '.join(FILES)}.")
        try:
            self._aligner = dlib.shape_predictor(str(Path(weights, FILES[0])))
            self._embedder = dlib.face_recognition_model_v1(str(Path(weights, FILES[1])))
        except RuntimeError as error:
            cause = first_line(error)
            raise NetworkError(
                f"{weights}: it must hold {' and '.join(FILES)} ({cause})."
            ) from None
        self._detector, self._cut_out = dlib.get_frontal_face_detector(), dlib.get_face_chip

    def find(self, item: Any, only_largest: bool) -> dict[Box, Image.Image]:
        """Aligned faces, largest first, by their boxes in the pixels of the upright photo."""
        photo = upright_image(item).convert("RGB")
        factor = -(-max(photo.size) // _SEARCHED_SIDE)
        pixels = np.array(photo.reduce(factor))
        with _lock:
            found = self._detector(pixels, int(max(pixels.shape) <= _SMALL))
        crop = uncropped(item)[1]
        origin = np.zeros(4) if crop is None else np.tile(np.rint(crop[:2]).clip(0), 2)
        faces = {}
        for face in sorted(found, key=lambda face: -face.area())[: 1 if only_largest else None]:
            corners = np.array([face.left(), face.top(), face.right() + 1, face.bottom() + 1])
            left, top, right, bottom = map(int, origin + (factor * corners).clip(0, photo.size * 2))
            chip = self._cut_out(pixels, self._aligner(pixels, face))
            faces[left, top, right, bottom] = Image.fromarray(chip)
        return faces

    def __call__(self, chip: Image.Image) -> Floats:
        with _lock:
            return np.array(self._embedder.compute_face_descriptor(np.array(chip)))


def only_face(faces: list[tuple[Box, ArrayDict]]) -> ArrayDict:
    if not faces:
        raise InputError("no face was found in it.")
    if len(faces) > 1:
        raise InputError(
            f'it shows {len(faces)} faces. Crop it, or pass face="largest" (--face largest).'
        )
    return faces[0][1]
