"""Which network an index uses, and reading images through it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Self, cast

from PIL import Image

from pyindex.arrays import ArrayDict, Random
from pyindex.errors import InputError, NetworkError
from pyindex.networks import faces
from pyindex.networks.loading import load
from pyindex.networks.model import Model
from pyindex.networks.onnx import OnnxNetwork
from pyindex.networks.recipe import DEFAULT_SIDE, OPTIONS, Recipe
from pyindex.readers import videos
from pyindex.readers.decoding import is_image, upright_pixels
from pyindex.readers.exif import capture_time
from pyindex.readers.images import blank_pictures, noise_picture, prepare_image
from pyindex.readers.numeric import noise_vector, vector_layout
from pyindex.readers.reader import Reader, same_network
from pyindex.readers.samples import path_of

_HF_DEFAULTS: dict[str, Any] = {"input_size": DEFAULT_SIDE, "precision": "int8"}
_ENOUGH_PIXELS = 896  # A JPEG is decoded at no less than this side, four times a usual input's.


@dataclass(frozen=True)
class Network:
    name: str
    """`hf:` and a model's name or folder, an ONNX file, `face`, `face:` and an ONNX file, or
    `callable:` and its name."""
    weights: str | None = None
    fingerprint: tuple[float, ...] = ()
    """A few numbers that identify it wherever its files are."""
    function: Model | None = None
    """The caller's callable, which is never stored."""
    recipe: Recipe = field(default_factory=Recipe)

    @classmethod
    def named(cls, features: Any, weights: Any = None) -> Self | None:
        """The network that `features` stands for, or None if it names presets."""
        if callable(features):
            name = "callable:" + getattr(features, "__name__", type(features).__name__)
            return cls(name, function=Model(name, features))
        name = str(features)
        scheme, _, rest = name.partition(":")
        if scheme == "face":
            name = f"face:{Path(rest).resolve()}" if rest else scheme
            return cls(name, weights and str(Path(weights).resolve()))
        if name.lower().endswith(".onnx"):
            return cls(str(Path(name).resolve()))
        if name.startswith("hf:"):
            return cls(f"hf:{Path(rest).resolve()}" if Path(rest).is_dir() else name)
        return None

    def set_up(self, options: Mapping[str, Any], rotate: bool) -> Self:
        """Load the network for a new index, and record how it is run and its fingerprint."""
        if unused := sorted(options.keys() - set(self.option_names)):
            raise InputError(f"{unused[0]}: the network {self.name} takes no such option.")
        if self.name.startswith("face:") and "input_range" not in options:
            raise InputError(
                "input_range: face networks differ in the values that they take, so give it. SFace"
                " takes 0 to 255, and ArcFace -1 to 1 or 0 to 255 by its origin."
            )
        defaults = _HF_DEFAULTS if self.name.startswith("hf:") else {}
        recipe = Recipe.checked(defaults | dict(options))
        recipe = replace(recipe, turns=4 if rotate and not self.finds_faces else 1)
        model = replace(self, recipe=recipe)._model()
        runner = model.run.embedder if isinstance(model.run, faces.FaceModel) else model.run
        if isinstance(runner, OnnxNetwork):  # What was found out is stored too, for `info` to show.
            recipe = replace(recipe, input_size=runner.size, outputs=tuple(runner.outputs))
        return replace(self, recipe=recipe, fingerprint=model.fingerprint(recipe))

    @property
    def finds_faces(self) -> bool:
        return self.name.partition(":")[0] == "face"

    @property
    def option_names(self) -> tuple[str, ...]:
        """The options of the recipe that apply to this kind of network."""
        if self.name.startswith("hf:"):
            return "input_size", "precision"
        is_onnx = self.name.lower().endswith(".onnx") and not self.name.startswith("callable:")
        return tuple(name for name in OPTIONS if name != "precision") if is_onnx else ()

    @property
    def settings(self) -> dict[str, Any]:
        values = {name: getattr(self.recipe, name) for name in self.option_names}
        return {name: value for name, value in values.items() if value is not None}

    def relocated(self, other: "Network") -> Self:
        """The same network, with the files or the callable that the caller gave to `open`."""
        name = self.name if other.name == "face" and self.finds_faces else other.name
        return replace(
            self, name=name, weights=other.weights or self.weights, function=other.function
        )

    def reader(self, face: str | None) -> Reader:
        reader = Reader(
            "image",
            self._read,
            is_image,
            _noise,
            vector_layout,
            are_blank=blank_pictures,
            fingerprint=self.fingerprint,
            capture_time=capture_time,
        )
        if not self.finds_faces:
            return reader
        convert = partial(self._read_one_face, only_largest=face == "largest")
        return replace(
            reader, convert=convert, find_regions=self._read_regions, has_regions=may_show_faces
        )

    def _read(self, item: Any) -> ArrayDict:
        model, pixels = self._verified_model(), upright_pixels(item, _ENOUGH_PIXELS)
        picture = Image.fromarray(pixels).convert("RGB")
        return prepare_image(pixels) | model.outputs(picture, self.recipe)

    def _read_one_face(self, item: Any, only_largest: bool) -> ArrayDict:
        return faces.only_face(self._read_faces(item, only_largest))

    def _read_regions(self, item: Any) -> list[ArrayDict]:
        if not videos.is_video(item):
            return self._read_faces(item)
        frames = videos.timed_frames(Path(path_of(item) or ""), faces.FRAME_INTERVAL)
        seen = ((time, self._read_faces(frame)) for time, frame in frames)
        return faces.appearances(seen, is_dlib=self.name == "face")

    def _read_faces(self, item: Any, only_largest: bool = False) -> list[ArrayDict]:
        model = self._verified_model()
        return [
            prepare_image(chip) | model.outputs(chip, self.recipe) | place
            for chip, place in cast(faces.FaceModel, model.run).find(item, only_largest)
        ]

    def _model(self) -> Model:
        return self.function or load(self.name, self.weights, self.recipe)

    def _verified_model(self) -> Model:
        model = self._model()
        if not same_network(self.fingerprint, model.fingerprint(self.recipe)):
            raise NetworkError(
                f"{self.name}: it is not the network that the index was built with. Use that one,"
                " or build a new index from the original images."
            )
        return model


def may_show_faces(path: Path) -> bool:
    return videos.is_video(path) or is_image(path)


def _noise(like: ArrayDict, random: Random) -> ArrayDict:
    logs = {
        name: array for name, array in like.items() if name == "tokens" or f"{name} step" in like
    }
    shuffled = {name: random.permuted(array, axis=-1) for name, array in logs.items()}
    return like | noise_vector(like, random) | noise_picture(like, random) | shuffled
