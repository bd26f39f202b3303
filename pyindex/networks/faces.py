"""Finding and aligning faces with dlib, and embedding them with its network or a user's."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from pyindex.arrays import ArrayDict, Bytes, Floats, unit_rows
from pyindex.errors import InputError, MissingExtraError, NetworkError, first_line
from pyindex.forking import ForkSafeLock
from pyindex.networks.onnx import OnnxNetwork
from pyindex.readers.decoding import upright_image
from pyindex.readers.images import prepare_image
from pyindex.readers.likeness import sketch
from pyindex.readers.samples import uncropped

FILES = ("shape_predictor_5_face_landmarks.dat", "dlib_face_recognition_resnet_model_v1.dat")
_SOURCE = "https://github.com/davisking/dlib-models"
# Where ArcFace and SFace expect the eyes and the base of the nose, in 112x112 pixels.
_ARCFACE_TEMPLATE = np.array([38.3 + 51.7j, 73.5 + 51.5j, 56 + 79j])
FRAME_INTERVAL = 0.5  # Seconds between the frames of a video that are searched.
_LONGEST_GAP = 3  # Seconds. A face that is away for longer makes another appearance.
_SAME_TRACK_BY_DLIB, _SAME_TRACK = 0.92, 0.45  # Cosines. The second suits ArcFace and its kin.
_SEARCHED_SIDE = 1600  # Larger photos are shrunk to this, which is quicker and misses tiny faces.
_SMALL = 800  # The detector finds faces of 80 pixels and up, so a smaller photo is doubled.

_lock = ForkSafeLock()  # dlib's models keep their working state inside them.


class FaceModel:
    def __init__(self, weights: str | None, embedder: OnnxNetwork | None) -> None:
        try:
            import dlib
        except ImportError:
            raise MissingExtraError.of('features="face"', "face") from None
        needed = " and ".join(FILES[: 1 if embedder else 2])
        if weights is None:
            raise NetworkError(
                f"weights: name the folder that holds dlib's {needed}, from {_SOURCE}."
            )
        self.embedder = embedder
        try:
            self._aligner = dlib.shape_predictor(str(Path(weights, FILES[0])))
            if embedder is None:
                self._resnet = dlib.face_recognition_model_v1(str(Path(weights, FILES[1])))
        except RuntimeError as error:
            raise NetworkError(f"{weights}: it must hold {needed} ({first_line(error)}).") from None
        self._detector, self._cut_out = dlib.get_frontal_face_detector(), dlib.get_face_chip

    def find(self, item: Any, only_largest: bool) -> list[tuple[Image.Image, ArrayDict]]:
        """Return the aligned faces, largest first, each with the arrays that say where it is from.

        `box` is in the pixels of the upright photo, and `photo` is that photo's sketch.
        """
        photo = upright_image(item).convert("RGB")
        factor = -(-max(photo.size) // _SEARCHED_SIDE)
        pixels = np.array(photo.reduce(factor))
        with _lock:
            found = self._detector(pixels, int(max(pixels.shape) <= _SMALL))
        crop = uncropped(item)[1]
        origin = np.zeros(4) if crop is None else np.tile(np.rint(crop[:2]).clip(0), 2)
        faces, whole = [], prepare_image(pixels) if len(found) else {}
        for face in sorted(found, key=lambda face: -face.area())[: 1 if only_largest else None]:
            corners = np.array([face.left(), face.top(), face.right() + 1, face.bottom() + 1])
            box = (factor * corners).clip(0, photo.size * 2)
            place = {
                "box": (origin + box).astype(np.int64),
                "photo": sketch(whole, box / (photo.size * 2)),
            }
            faces.append((self._aligned(pixels, self._aligner(pixels, face)), place))
        return faces

    def _aligned(self, pixels: Bytes, landmarks: Any) -> Image.Image:
        if self.embedder is None:
            return Image.fromarray(self._cut_out(pixels, landmarks))
        right, right_inner, left, left_inner, nose = (complex(p.x, p.y) for p in landmarks.parts())
        found = [(left + left_inner) / 2, (right + right_inner) / 2, nose]
        # Between complex numbers, a similarity transform is a line. A larger cut avoids aliasing.
        scale, shift = np.polyfit(_ARCFACE_TEMPLATE, found, 1)
        side = max(112, round(112 * abs(scale)))
        a, b = scale.real * 112 / side, scale.imag * 112 / side
        matrix = a, -b, shift.real, b, a, shift.imag
        return Image.fromarray(pixels).transform(
            (side, side), Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR
        )

    def __call__(self, chip: Image.Image) -> Floats | None:
        if self.embedder:
            return self.embedder(chip)[0]
        with _lock:
            return np.array(self._resnet.compute_face_descriptor(np.array(chip)))


def only_face(faces: list[ArrayDict]) -> ArrayDict:
    if not faces:
        raise InputError("no face was found in it.")
    if len(faces) > 1:
        raise InputError(
            f'it shows {len(faces)} faces. Crop it, or pass face="largest" (--face largest).'
        )
    return faces[0]


class _Track(NamedTuple):
    time: float
    direction: Floats
    """Of the face at that time, which is the last that it was seen."""
    best: ArrayDict


def appearances(frames: Iterable[tuple[float, list[ArrayDict]]], is_dlib: bool) -> list[ArrayDict]:
    """Follow the faces through a video, and give each appearance's largest, with its time."""
    tracks: list[_Track] = []
    for time, found in frames:
        for face in found:
            seen = _Track(time, unit_rows(face["vector"]), face | {"time": np.array([time])})
            likeness = {
                number: float(track.direction @ seen.direction)
                for number, track in enumerate(tracks)
                if time - _LONGEST_GAP <= track.time < time
            }
            number = max(likeness, key=likeness.__getitem__, default=0)
            if likeness.get(number, 0) < (_SAME_TRACK_BY_DLIB if is_dlib else _SAME_TRACK):
                tracks.append(seen)
            else:
                tracks[number] = seen._replace(best=max(tracks[number].best, seen.best, key=_width))
    return [track.best for track in tracks]


def _width(face: ArrayDict) -> int:
    return int(face["box"][2] - face["box"][0])
