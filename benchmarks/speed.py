"""Every feature beside its peer, in one run: python -m benchmarks.speed [PART...]

Ratios above 1 are in our favour. `kernels` runs on one thread, and the rest on every core. Run it
on an idle machine, with OPENBLAS_CORETYPE unset unless a peer is faster with it.
"""

import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest import mock

import cv2
import numpy as np
import threadpoolctl
from PIL import Image
from pyriemann.geometry import base as peer
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.pipeline import make_pipeline

import pyindex
from benchmarks import features, numpy_descriptor, scale
from benchmarks.accuracy import built
from benchmarks.protocols import items, rank_one, splits
from benchmarks.timing import compare, fastest, once, state
from pyindex import grassmann, spd
from pyindex.descriptors.feature import Batch
from pyindex.descriptors.pictures import PRESETS
from pyindex.readers.images import prepare_image

RANDOM = np.random.default_rng(0)


@contextmanager
def threads(count):
    cv2.setNumThreads(count)
    with (
        mock.patch.dict(os.environ, OMP_NUM_THREADS=str(count)),
        threadpoolctl.threadpool_limits(count),
    ):
        yield
    cv2.setNumThreads(-1)


def per_item(work, count, ours, name, theirs, rounds=5):
    first, second = fastest(ours, theirs, rounds=rounds)
    compare(work, first / count, name, second / count)


def covariances(count, size):
    frames = RANDOM.normal(size=(count, size, 2 * size))
    return frames @ frames.mT / size


def matrix_functions(size, count):
    stack = covariances(count, size)
    for name in ("logm", "expm"):
        ours, theirs = partial(getattr(spd, name), stack), partial(getattr(peer, name), stack)
        per_item(f"{name}, {count} of {size}x{size}", count, ours, "pyRiemann", theirs, rounds=9)


def blocked_svd(bases):
    joined = bases.mT.reshape(-1, bases.shape[1])
    for first, basis in enumerate(bases[:-1], 1):
        products = (joined[first * basis.shape[1] :] @ basis).reshape(
            -1, basis.shape[1], basis.shape[1]
        )
        np.linalg.norm(np.arccos(np.linalg.svd(products, compute_uv=False).clip(max=1)), axis=1)


def describing(label, pictures, recipe):
    per_item(
        f"describe {label}",
        len(pictures),
        lambda: Batch(pictures)[recipe],
        "NumPy, OpenCV, pyRiemann",
        lambda: [numpy_descriptor.describe(picture, recipe) for picture in pictures],
    )


@threads(1)
def kernels():
    for size, count in ((5, 8000), (14, 1), (14, 2000), (16, 2000), (32, 400), (93, 48), (400, 8)):
        matrix_functions(size, count)
    frames = RANDOM.normal(size=(1010, 93)).cumsum(axis=0)
    windows = np.array(
        [np.cov(frames[s : s + 20].T, bias=True) + 1e-3 * np.eye(93) for s in range(0, 1000, 10)]
    )
    per_item(
        "logs of 20-frame windows, 93 channels",
        100,
        lambda: spd.window_logs(frames, 20, 10, 1e-3),
        "pyRiemann",
        lambda: peer.logm(windows),
    )
    bases = np.linalg.qr(RANDOM.normal(size=(256, 256, 16)))[0]
    per_item(
        "pairwise arc, 256 of 16 in 256",
        1,
        lambda: grassmann.pairwise_distances(bases),
        "blocked NumPy SVD",
        lambda: blocked_svd(bases),
    )
    files = items(splits("lfw-5")[0].gallery[:96])
    small = [prepare_image(Image.open(file).convert("L").resize((64, 64))) for file in files]
    for name in ("aligned", "object", "texture"):
        describing(f"64x64 grey, {name}", small, PRESETS[name])
    for name, recipe in PRESETS.items():
        describing(
            f"lfw colour, {name}", list(map(prepare_image, files)), replace(recipe, colour=True)
        )


def scaling():
    stack, split = covariances(20_000, 14), splits("lfw-5")[0]
    pictures = list(map(prepare_image, items(split.gallery)))
    with built(split.gallery, features="detailed:mirrored", keep=1, height=0) as index:
        for work, job in {
            "logm": lambda: spd.logm(stack),
            "describe": lambda: Batch(pictures)[PRESETS["aligned"]],
            "identify_many, lfw files": lambda: index.identify_many(items(split.probes)),
        }.items():
            two, one = fastest(threads(2)(job), threads(1)(job), rounds=3)
            compare(f"{work}, two threads", two, "one thread", one)


def peer_pipeline(recipe, dimension):
    def describe(samples):
        logs = [numpy_descriptor.describe(prepare_image(item), recipe) for item in items(samples)]
        return numpy_descriptor.packed(np.array(logs)).reshape(len(logs), -1)

    lda = LinearDiscriminantAnalysis(solver="eigen", shrinkage=0.1)
    return describe, make_pipeline(PCA(dimension, svd_solver="randomized", random_state=0), lda)


def build(protocol, recipe, **given):
    split = splits(protocol)[0]
    probes = split.probes[:: 1 + len(split.probes) // 2000]
    describe, model = peer_pipeline(recipe, 256)
    theirs, _ = once(
        lambda: model.fit(describe(split.gallery), [s.identity for s in split.gallery])
    )
    threshold = 100 * model.score(describe(probes), [s.identity for s in probes])
    given |= {"keep": 1, "shrinkage": 0.03, "dimension": 256, "scoring": "mean", "height": 0}
    for label, options in (("settings given", given), ("default", {})):
        with tempfile.TemporaryDirectory() as folder:
            ours, index = once(partial(pyindex.build, split.gallery, f"{folder}/i.db", **options))
            with index:
                found = rank_one(index.identify_many(items(probes)), probes)
        note = f"rank-1 {found:.1f} against {threshold:.1f}"
        compare(f"build {protocol}, {label}", ours, "NumPy, scikit-learn", theirs, note)


def builds():
    with built([]):  # Imports are not what is timed.
        pass
    build("lfw-5", replace(PRESETS["aligned"], colour=True), features="aligned:mirrored")
    build("omniglot-10", PRESETS["outline"], features="outline", mirror=False)


def queries():
    split = splits("lfw-5")[0]
    probes, names = split.probes[::6], split.identities

    def grey(file):
        return cv2.resize(
            cv2.imread(str(file), cv2.IMREAD_GRAYSCALE), (64, 64), interpolation=cv2.INTER_AREA
        )

    lbph = cv2.face.LBPHFaceRecognizer_create()
    lbph.train(
        [grey(s.item) for s in split.gallery],
        np.array([names.index(s.identity) for s in split.gallery]),
    )
    with built(split.gallery) as index:
        file = probes[0].item
        per_item(
            "identify one file, lfw-5",
            len(probes),
            lambda: [index.identify(item) for item in items(probes)],
            "OpenCV LBPH",
            lambda: [lbph.predict(grey(item)) for item in items(probes)],
        )
        features.compile_package()
        imports = [sys.executable, "-c", "import numpy, faiss, sqlalchemy, PIL.Image"]
        cold = partial(features.command, "query", index.name, file)
        per_item(
            "pyindex query, cold",
            1,
            cold,
            "the imports alone",
            partial(subprocess.check_call, imports),
            rounds=9,
        )
        size = Path(index.name).stat().st_size
        state("database per lfw image, model included", f"{size / len(index) / 1000:.1f} KB")
        index.configure(auto_refit=False)
        index.add_many(split.probes[:500])
        state(
            "database per further lfw image",
            f"{(Path(index.name).stat().st_size - size) / 500_000:.1f} KB",
        )
        for work, job in {
            "search": lambda: index.search(file),
            "verify": lambda: index.verify(file, names[0]),
            "identify under a new filter": lambda: index.identify(
                file, among=RANDOM.choice(names, 50)
            ),
            "add one image": lambda: index.add(RANDOM.random((99, 99)), "x"),
            "remove one image": lambda: index.remove(index.samples("x")[0].key),
            "check": index.check,
            "backup": lambda: index.backup(f"{index.name}.backup", overwrite=True),
        }.items():
            state(f"{work}, 1,290 images", fastest(job, rounds=3)[0])


PARTS = {
    part.__name__: part
    for part in (kernels, scaling, builds, queries, *features.PARTS, *scale.PARTS)
}

if __name__ == "__main__":
    for argument in sys.argv[1:] or PARTS:
        PARTS[argument]()
