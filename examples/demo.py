"""Index patches of scikit-image's photographs, then identify fresh patches and some strangers."""

import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
from PIL import Image
from skimage import data

import pyindex

ENROLLED = ("brick", "grass", "gravel", "moon", "coins", "text", "page", "immunohistochemistry")
STRANGERS = ("clock", "hubble_deep_field", "camera", "coffee")
SIDE = 96
PROBES = 10


def patches(name, half, count):
    """From the left half of a photograph or from its right, so that no pixel is in both."""
    picture = Image.fromarray(getattr(data, name)()).convert("L")
    random = np.random.default_rng(half)
    for _ in range(count):
        left = half * picture.width // 2 + int(random.integers(picture.width // 2 - SIDE))
        top = int(random.integers(picture.height - SIDE))
        yield picture.crop((left, top, left + SIDE, top + SIDE))


def outcome(answer):
    """A doubtful answer still suggests its best match."""
    return answer.status + ("" if answer.status == "unknown" else f" {answer.matches[0].identity}")


with tempfile.TemporaryDirectory() as folder:
    corpus = Path(folder, "corpus")
    for name in ENROLLED:
        (corpus / name).mkdir(parents=True)
        for number, patch in enumerate(patches(name, half=0, count=20)):
            patch.save(corpus / name / f"{number}.png")

    with pyindex.build(corpus, Path(folder, "demo.db")) as index:
        print(f"Indexed {len(index)} patches from the left halves of {len(ENROLLED)} photographs.")
        print(f"These are the answers for {PROBES} patches from the right half of each.")
        for title, names in (("Enrolled", ENROLLED), ("Strangers", STRANGERS)):
            print(f"\n{title}")
            for name in names:
                answers = index.identify_many(patches(name, half=1, count=PROBES))
                counts = Counter(map(outcome, answers)).most_common()
                print(f"  {name:22}" + ", ".join(f"{count} {text}" for text, count in counts))
