"""The small indexes that every released format is pinned with. They use the public API alone.

Together they hold every kind of sample, every class of feature and every table of the schema.
"""

import math
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np

import pyindex
from pyindex import Sample, Samples
from tests.subjects import QUICK, gallery, save, shot

CORPUS = Path("/tmp/pyindex-golden/corpus")
SMALL = {"keep": 0.6, "shrinkage": 0.1, "dimension": 8, "scoring": "mean", "height": 0}
CASES = {}


def case(function):
    """Register a function that builds an index at a path, and returns probes for it."""
    CASES[function.__name__] = function
    return function


def token_network(picture):
    """A stand-in for a vision transformer: an embedding, and a token for each patch."""
    pixels = np.asarray(picture.convert("L").resize((12, 12)), float) - 128
    return pixels[::2, ::2].ravel(), pixels.reshape(4, 3, 4, 3).swapaxes(1, 2).reshape(16, 9)


def opening_options(name):
    return {"features": token_network} if name == "network" else {}


def write_edited_corpus(folder):
    for sample in gallery(8, 3):
        subject, number = sample.key.split("/")
        save(folder / subject / f"day {int(number[0]) % 2}" / number, sample.item)
    return folder


@case
def edited(path):
    shutil.rmtree(CORPUS, ignore_errors=True)
    with pyindex.build(write_edited_corpus(CORPUS), path, **QUICK | {"dimension": 8}) as index:
        index.configure(false_accept_rate=0.05, auto_refit=False)
        index.rename("s0", "Ada L.")
        index.merge("s1", into="s2")
        index.update("s3/day 0/0.png", identity="s4", metadata={"site": "Tromsø", "year": 2021})
        index.update("s5/day 1/1.png", metadata={"site": "Ma\u0301laga", "tags": ["a", "b"]})
        index.remove("s6/day 0/2.png")
        index.add(shot(8, 0), "Sánchez", "by hand", {"site": "Tromsø"}, "visit")
        index.calibrate([shot(subject, 0) for subject in range(100, 122)])
    shutil.rmtree(CORPUS.parent)
    return [shot(subject, 50) for subject in range(10)]


def _tinted(subject, number):
    return np.dstack([shot(subject, number), shot(subject + 50, number), shot(subject, 0)])[
        ::2, ::2
    ]


@case
def colour(path):
    samples = [Sample(_tinted(s, n), f"s{s}") for s in range(3) for n in range(2)]
    options = SMALL | {"features": "outline+texture", "mirror": True, "dimension": 4}
    pyindex.build(samples, path, **options).close()
    return [_tinted(subject, 50) for subject in range(4)]


def _clip(subject, number):
    return np.array([shot(subject, 10 * number + frame)[::2, ::2] for frame in range(5)])


@case
def image_sets(path):
    samples = [Sample(list(_clip(s, n)), f"s{s}") for s in range(3) for n in range(2)]
    options = SMALL | {"features": "outline+spread", "keep": 0.3, "dimension": 4, "mirror": False}
    pyindex.build(samples, path, kind="image-set", **options).close()
    return [_clip(subject, 5) for subject in range(4)]


@case
def frame_covariances(path):
    samples = [Sample(list(_clip(s, n)), f"s{s}") for s in range(3) for n in range(2)]
    options = SMALL | {"features": "frames", "keep": 0.01, "dimension": 4}
    pyindex.build(samples, path, kind="image-set", **options).close()
    return [_clip(subject, 5) for subject in range(4)]


def _signal(subject, number):
    mixing = np.random.default_rng(subject).normal(size=(5, 5))
    return (np.random.default_rng([subject, number]).normal(size=(60, 5)) @ mixing).astype("f4")


def _signals(path, convert, **options):
    samples = [Sample(convert(_signal(s, n)), f"s{s}") for s in range(7) for n in range(3)]
    pyindex.build(samples, path, **SMALL | options).close()
    return [convert(_signal(subject, 50)) for subject in range(9)]


@case
def sequences(path):
    return _signals(path, np.asarray, kind="sequence", features="timed+onset+covariance")


@case
def windows(path):
    return _signals(path, np.asarray, kind="sequence", features="windows")


@case
def matrices(path):
    return _signals(path, lambda frames: frames.T @ frames, kind="spd", features="recentred+plain")


@case
def matrix_distances(path):
    """Classes that differ only in power. Format 0001 stores a plain search for them."""
    random, labels = np.random.default_rng(0), np.arange(90) % 6
    frames = random.normal(size=(90, 3, 200)) * 1.5 ** labels[:, None, None]
    stack = (frames @ frames.mT).astype("f4")
    pyindex.build(Samples(stack[:72], labels[:72]), path, kind="spd").close()
    return list(stack[72:])


def _points(count, length):
    random, labels = np.random.default_rng(0), np.arange(count) % 8
    points = random.normal(size=(8, length))[labels] + 0.4 * random.normal(size=(count, length))
    return points.astype("f4"), labels


@case
def vector_directions(path):
    points, labels = _points(40, 32)
    options = {"kind": "vector", "features": "direction", "shrinkage": math.inf}
    pyindex.build(Samples(points[:32], labels[:32]), path, **options).close()
    return list(points[32:])


@case
def vector_positions(path):
    points, labels = _points(40, 6)
    options = SMALL | {"kind": "vector", "features": "position", "scoring": "nearest"}
    pyindex.build(Samples(points[:32], labels[:32]), path, **options).close()
    return list(points[32:])


@case
def local_models(path):
    """Four families, in each of which another family's noise tells the identities apart."""
    random, labels = np.random.default_rng(0), np.arange(540) % 60
    family, axes = labels % 4, np.linalg.qr(random.normal(size=(4, 24, 24)))[0]
    own = random.normal(size=(60, 6))[labels] + 0.2 * random.normal(size=(540, 6))
    inside = np.hstack([own, 1.2 * random.normal(size=(540, 18))])
    centres = np.array([[-9, -7], [9, -7], [-9, 7], [9, 7]])[family]
    points = np.hstack([centres, np.vecmat(inside, axes[family])]).astype("f4")
    options = {"kind": "vector", "features": "direction", "shrinkage": 0.03, "height": 2}
    with pyindex.build(Samples(points[:520], labels[:520]), path, **options) as index:
        assert any(answer.local for answer in index.identify_many(points[520:]))
    return list(points[520:])


@case
def network(path):
    samples = [replace(sample, item=sample.item[::2, ::2]) for sample in gallery(7, 2)]
    pyindex.build(samples, path, **SMALL | {"features": token_network}).close()
    return [shot(subject, 50)[::2, ::2] for subject in range(9)]
