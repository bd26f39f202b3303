"""Index patches of scikit-image's photographs, then name fresh patches and some strangers."""

import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from skimage import data

import pyindex

ENROLLED = ("brick", "grass", "gravel", "moon", "coins", "text", "page", "immunohistochemistry")
STRANGERS = ("clock", "hubble_deep_field")
SIDE = 96


def patches(name, half, count):
    """From the left half of a photograph or from its right, so that no pixel is in both."""
    picture = Image.fromarray(getattr(data, name)()).convert("L")
    random = np.random.default_rng(half)
    for _ in range(count):
        left = half * picture.width // 2 + random.integers(picture.width // 2 - SIDE)
        top = random.integers(picture.height - SIDE)
        yield picture.crop((left, top, left + SIDE, top + SIDE))


with tempfile.TemporaryDirectory() as folder:
    corpus = Path(folder, "corpus")
    for name in ENROLLED:
        (corpus / name).mkdir(parents=True)
        for number, patch in enumerate(patches(name, half=0, count=20)):
            patch.save(corpus / name / f"{number}.png")

    with pyindex.build(corpus, Path(folder, "demo.db")) as index:
        print(f"Indexed {len(index)} patches of {len(ENROLLED)} photographs.\n")
        print(f"{'a new patch of':36}{'answer':24}best match")
        for name in ENROLLED + STRANGERS:
            answer = index.identify(next(patches(name, half=1, count=1)))
            label = name if name in ENROLLED else f"{name} (a stranger)"
            best = answer.matches[0]
            print(f"{label:36}{answer.identity or 'unknown':24}{best.sample} {best.score:.2f}")
