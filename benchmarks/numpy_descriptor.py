"""The presets written with NumPy, OpenCV and pyRiemann: the speed peer, and the tests' oracle."""

import cv2
import numpy as np
from PIL import Image
from pyriemann.geometry.base import logm


def blur(plane, sigma):
    return cv2.GaussianBlur(plane, (0, 0), sigma, borderType=cv2.BORDER_REFLECT)


def resized(plane, side):
    plane = np.asarray(plane, np.float32)
    if plane.shape == (side, side):
        return plane
    return np.asarray(Image.fromarray(plane).resize((side, side), Image.Resampling.BILINEAR))


def jet(plane, scale):
    y, x = np.gradient(blur(plane, scale))
    xy, xx = np.gradient(x)
    return x, y, 2 * scale * xx, 2 * scale * np.gradient(y, axis=0), 3 * scale * xy


def position(side):
    return list((np.indices((side, side), np.float32) + 0.5) * 2 / side - 1)


def over_contrast(log, scales):
    for scale in scales:
        derivatives = jet(log, scale)
        contrast = blur(np.hypot(*derivatives[:2]), 4) + 0.002
        yield from (derivative / contrast for derivative in derivatives)


def aligned(grey, scales):
    log = np.log(grey + 0.02)
    detail = log - blur(log, 4)
    level = 0.3 * detail / np.sqrt(blur(detail**2, 6) + 1e-4)
    return [*position(len(grey)), level, *(np.tanh(d) / 2 for d in over_contrast(log, scales))]


def texture(grey, scales):
    return [2 * grey, *(np.sqrt(abs(d)) / 2 for d in over_contrast(np.log(grey + 0.02), scales))]


def object_(grey, scales):
    planes = [*position(len(grey)), 2 * grey]
    for scale in scales:
        x, y, xx, yy, xy = jet(np.log(grey + 0.02), scale)
        sizes = np.hypot(x, y), (xx + yy).clip(0), (-xx - yy).clip(0), np.hypot(xx - yy, xy * 4 / 3)
        planes += [np.sqrt(2.5 * scale * size) for size in sizes]
    return planes


def tuzel(grey, _scales):
    y, x = np.gradient(grey)
    derivatives = x, y, np.gradient(x, axis=1), np.gradient(y, axis=0)
    return [*position(len(grey)), grey, *map(abs, derivatives)]


def patches(grey, _scales):
    padded, side = np.pad(grey, 2, "edge"), len(grey)
    return [padded[i : i + side, j : j + side] for i in range(5) for j in range(5)]


FAMILIES = {
    "aligned": aligned,
    "object": object_,
    "texture": texture,
    "tuzel": tuzel,
    "patches": patches,
}


def chromaticities(grey, chroma, weight):
    if not len(chroma):
        return [np.zeros_like(grey)] * 2
    cb, cr = ((resized(plane, len(grey)) - 128) / 255 for plane in chroma)
    red, green, blue = grey + 1.402 * cr, grey - 0.344136 * cb - 0.714136 * cr, grey + 1.772 * cb
    gain = weight / ((red + green + blue).clip(0) + 0.1)
    return [(red - green) * gain, ((red + green) / 2 - blue) * gain]


def describe(picture, recipe):
    """The logs, one matrix per region, of a prepared picture under a `Regions` recipe."""
    grey = resized(picture["luma"][0], recipe.side) / 255
    planes = FAMILIES[recipe.family](grey, recipe.scales)
    if recipe.colour:
        planes += chromaticities(grey, picture["chroma"], 6 if recipe.family == "object" else 2)
    pixels = np.stack([*planes, np.ones_like(grey)], axis=-1)
    cells, size = recipe.grid + (recipe.grid > 1), pixels.shape[-1]
    if recipe.side % cells:
        edges = np.floor(np.linspace(0, recipe.side, cells + 1) + 0.5).astype(int)[1:-1]
        blocks = [
            b.reshape(-1, size)
            for band in np.split(pixels, edges)
            for b in np.split(band, edges, 1)
        ]
        sums = np.array([block.T @ block for block in blocks], float)
    else:
        blocks = pixels.reshape(cells, recipe.side // cells, cells, -1, size).swapaxes(1, 2)
        blocks = blocks.reshape(cells**2, -1, size)
        sums = (blocks.mT @ blocks).astype(float)
    if cells > 1:
        sums = sums.reshape(cells, cells, size, size)
        sums = (sums[1:, 1:] + sums[1:, :-1] + sums[:-1, 1:] + sums[:-1, :-1]).reshape(
            -1, size, size
        )
    moments = sums / sums[:, -1:, -1:]
    if not recipe.with_mean:
        moments = moments[:, :-1, :-1] - moments[:, :-1, -1:] * moments[:, -1:, :-1]
    return logm(moments + recipe.ridge * np.eye(moments.shape[-1]))


def packed(logs):
    i, j = np.triu_indices(logs.shape[-1])
    return (logs[..., i, j] * np.where(i == j, 1, np.sqrt(2))).astype(np.float32)
