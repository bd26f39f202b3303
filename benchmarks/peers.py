"""The best training-free peers on the image protocols: python -m benchmarks.peers [PROTOCOL...]

All see 64x64 images: OpenCV's LBPH, PCA and shrunk LDA on pixels, and pyRiemann's tangent space of
Tuzel's region covariances under logistic regression or shrunk LDA.
"""

import sys
import warnings
from functools import cache

import cv2
import numpy as np
from PIL import Image
from pyriemann.tangentspace import TangentSpace
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from benchmarks.accuracy import PROTOCOLS, report
from benchmarks.protocols import items, kind_of, percent, splits


@cache
def pixels(path):
    with Image.open(path) as image:
        return np.asarray(image.convert("RGB").resize((64, 64), Image.Resampling.BILINEAR))


def greys(samples):
    return np.array([cv2.cvtColor(pixels(path), cv2.COLOR_RGB2GRAY) for path in items(samples)])


@cache
def tuzel(path, grid):
    colour = pixels(path) / 255
    slopes = np.gradient(colour.mean(axis=2))
    bends = [np.gradient(slope, axis=axis) for axis, slope in enumerate(slopes)]
    features = np.dstack([*np.indices((64, 64)) / 64, colour, *np.abs([*slopes, *bends])])
    cells = [
        cell.reshape(-1, 9) for band in np.split(features, grid) for cell in np.split(band, grid, 1)
    ]
    return np.array([np.cov(cell.T, bias=True) for cell in cells]) + 1e-5 * np.eye(9)


def predictions(split, labels):
    gallery, probes = greys(split.gallery), greys(split.probes)
    lbph = cv2.face.LBPHFaceRecognizer_create()
    lbph.train(list(gallery), labels.astype(np.int32))
    yield "LBPH", [lbph.predict(image)[0] for image in probes]

    def lda(shrinkage):
        return LinearDiscriminantAnalysis(solver="lsqr", shrinkage=shrinkage)

    def classify(model, known, asked):
        try:
            return model.fit(known, labels).predict(asked)
        except ValueError:  # scikit-learn's LDA refuses one sample per class.
            return np.full(len(asked), -1)

    flat = [side.reshape(len(side), -1) / 255 for side in (gallery, probes)]
    yield (
        "PCA+LDA",
        classify(make_pipeline(PCA(min(200, len(labels) - 1), random_state=0), lda(0.03)), *flat),
    )
    for grid in (1, 4):
        known, asked = (
            np.stack([tuzel(p, grid) for p in items(side)], 1)
            for side in (split.gallery, split.probes)
        )
        spaces = [TangentSpace().fit(region) for region in known]
        tangents = [
            np.hstack([s.transform(r) for s, r in zip(spaces, side, strict=True)])
            for side in (known, asked)
        ]
        yield (
            f"pyRiemann {grid}x{grid} logistic",
            classify(LogisticRegression(C=10, max_iter=200), *tangents),
        )
        yield f"pyRiemann {grid}x{grid} LDA", classify(lda(0.1), *tangents)


def main(protocol):
    rows = []
    for split in splits(protocol):
        labels, truth = (
            np.searchsorted(split.identities, [s.identity for s in side])
            for side in (split.gallery, split.probes)
        )
        rows.append(
            {name: percent(np.equal(found, truth)) for name, found in predictions(split, labels)}
        )
    report(protocol, rows)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for argument in sys.argv[1:] or [
        p for p in PROTOCOLS if kind_of(p) == "image" and p != "omniglot-10"
    ]:
        main(argument)
