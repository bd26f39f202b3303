import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

from pyindex import InputError, regions

PIXELS = np.random.default_rng(0).integers(0, 256, (32, 32), np.uint8)


def test_patches_are_the_covariance_of_each_pixels_neighbourhood():
    patches = sliding_window_view(np.pad(PIXELS / 255, 2, "edge"), (5, 5)).reshape(-1, 25)
    expected = np.cov(patches.T, bias=True) + 1e-5 * np.eye(25)
    np.testing.assert_allclose(regions.covariances(PIXELS, "patches"), [expected], atol=2e-4)


@pytest.mark.parametrize("colour", [False, True])
@pytest.mark.parametrize(("preset", "count"), [("aligned", 49), ("object", 9), ("texture", 1)])
def test_a_file_and_its_pixels_give_the_same_spd_matrices(tmp_path, preset, count, colour):
    Image.fromarray(PIXELS).save(tmp_path / "a.png")
    stack = regions.covariances(tmp_path / "a.png", preset, colour=colour)
    assert len(stack) == count
    assert np.linalg.eigvalsh(stack).min() > 0
    np.testing.assert_array_equal(stack, regions.covariances(PIXELS, preset, colour=colour))


def test_errors_name_the_preset_or_the_file(tmp_path):
    with pytest.raises(InputError, match="preset 'auto': expected one of aligned"):
        regions.covariances(PIXELS, "auto")
    with pytest.raises(InputError, match=r"absent\.png"):
        regions.covariances(tmp_path / "absent.png")
