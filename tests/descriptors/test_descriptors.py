import json
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from skimage import data

from benchmarks import numpy_descriptor
from pyindex.descriptors.feature import Batch, from_recipe
from pyindex.descriptors.pictures import BASELINES, PRESETS, Mirrored, Rotated
from pyindex.kernels import LEVEL, supported_levels
from pyindex.readers.images import prepare_image
from tests.subjects import ROOT, shot

RECIPES = PRESETS | BASELINES


def described(feature, *images):
    return Batch([prepare_image(image) for image in images])[feature]


@pytest.mark.parametrize("colour", [False, True])
@pytest.mark.parametrize("name", RECIPES)
@pytest.mark.parametrize("window", [np.s_[:300, 100:360], np.s_[90:130, 200:223]])
def test_descriptors_agree_with_numpy_opencv_and_pyriemann(name, colour, window):
    recipe, image = replace(RECIPES[name], colour=colour), data.astronaut()[window]
    expected = numpy_descriptor.packed(numpy_descriptor.describe(prepare_image(image), recipe))
    np.testing.assert_allclose(described(recipe, image)[0], expected, atol=0.02)


@pytest.mark.parametrize("name", ["aligned", "detailed", "object", "pattern"])
def test_the_mirrored_descriptor_is_the_mean_over_the_picture_and_its_mirror_image(name):
    recipe, image = replace(PRESETS[name], colour=True), data.astronaut()[:256, 100:356]
    both = described(recipe, image, image[:, ::-1]).mean(axis=0)
    left_half = both.reshape(recipe.grid, recipe.grid, -1)[:, : (recipe.grid + 1) // 2]
    np.testing.assert_allclose(
        described(Mirrored(recipe), image)[0], np.vstack(left_half), atol=0.01
    )


@pytest.mark.parametrize("name", RECIPES)
def test_blank_and_tiny_pictures_give_finite_descriptors(name):
    images = [np.zeros((9, 9)), np.ones((70, 300)), np.ones((1, 1)), shot(0, 0)[:1], np.eye(2)]
    assert np.isfinite(described(RECIPES[name], *images)).all()
    red = [image[..., None] * [1, 0, 0] for image in images[1:]]
    assert np.isfinite(described(replace(RECIPES[name], colour=True), *red)).all()


def test_a_descriptor_does_not_depend_on_its_batch():
    images = [shot(number, 0) for number in range(37)]
    alone = [described(PRESETS["aligned"], image)[0] for image in images]
    np.testing.assert_array_equal(described(PRESETS["aligned"], *images), alone)


def test_released_recipes_still_give_their_descriptors():
    for golden in json.loads((ROOT / "tests/golden/descriptors.json").read_text()):
        found = described(from_recipe(golden["recipe"]), data.astronaut()).ravel()
        np.testing.assert_allclose(found[:: golden["step"]], golden["values"], atol=5e-3)


@pytest.mark.parametrize("level", [level for level in supported_levels() if level != LEVEL])
def test_the_kernels_pass_in_the_other_instruction_sets(level):
    files = [
        *("tests/test_spd.py", "tests/test_grassmann.py", "tests/descriptors/test_descriptors.py"),
        *("tests/learning/test_lie_lpp.py", "tests/readers/test_sequences.py"),
    ]
    command = [sys.executable, "-m", "pytest", "-qx", "-k", "not other_instruction_sets", *files]
    environment = os.environ | {"PYINDEX_SIMD": level}
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:]


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("name", ["aligned", "object", "texture", "pattern"])
def test_the_rotated_descriptor_is_the_mean_over_the_pictures_quarter_turns(name, mirrored):
    regions, pixels = replace(PRESETS[name], colour=True), data.astronaut()[::4, ::4]
    views = [np.rot90(pixels, turn) for turn in range(4)]
    views += [view[:, ::-1] for view in views] * mirrored
    batch, half = Batch([prepare_image(view.copy()) for view in views]), (regions.grid + 1) // 2
    mean = batch[regions].mean(axis=0).reshape(regions.grid, regions.grid, -1)
    found = batch[Rotated(regions, mirrored)][0]
    np.testing.assert_allclose(found, mean[:half, :half].reshape(half**2, -1), atol=0.03)
