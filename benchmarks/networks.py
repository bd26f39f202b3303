"""Networks, beside the usual ways to use them: python -m benchmarks.networks [PROTOCOL... | speed]

A protocol gives its last split, with up to 600 of its probes.
"""

import subprocess
import sys
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

import pyindex
from benchmarks.accuracy import built, open_set, report
from benchmarks.protocols import Split, face_weights, items, percent, rank_one, splits
from benchmarks.timing import once
from pyindex.arrays import unit_rows
from pyindex.parallel import thread_count

DINOV2 = "facebook/dinov2-small"
PROTOCOLS = ("grocery-5", "cows-5", "nyala-5", "nyala-mega", "lfw-5", "eth-4", "photos-2")
MOST_PROBES = 600


def last_split(protocol):
    split = splits(protocol)[-1]
    some = np.random.default_rng(0).permutation(len(split.probes))[:MOST_PROBES]
    return Split(split.gallery, [split.probes[row] for row in some], [])


def peers(split):
    """Cosine search and logistic regression, on the network's embedding."""
    (gallery, labels), (probes, truth) = (
        (np.array([s.item.arrays["vector"] for s in side]), np.array([s.identity for s in side]))
        for side in (split.gallery, split.probes)
    )
    nearest = (unit_rows(probes) @ unit_rows(gallery).T).argmax(axis=1)
    scaler = StandardScaler().fit(gallery)
    linear = LogisticRegression(max_iter=1000).fit(scaler.transform(gallery), labels)
    return {
        "cosine search": percent(labels[nearest] == truth),
        "logistic regression": 100 * linear.score(scaler.transform(probes), truth),
    }


def compare(protocol, draws=1, **options):
    """The network sees each image once. A probe that it refuses counts as an error."""
    whole, sides = last_split(protocol), ([], [])
    with built([], **options) as empty:
        for side, samples in zip(sides, (whole.gallery, whole.probes), strict=True):
            for sample in samples:
                with suppress(pyindex.InputError):
                    side.extend(empty.prepare([sample]))
    split = Split(*sides, [])
    with built(split.gallery, **options) as index:
        row = {"rank-1": rank_one(index.identify_many(items(split.probes)), split.probes)}
        features = index.info().model.settings["features"]
    share = len(split.probes) / len(whole.probes)
    row = {name: share * value for name, value in (row | peers(split)).items()}
    if "weights" not in options:
        with built(whole.gallery) as index:
            row["pixels"] = rank_one(index.identify_many(items(whole.probes)), whole.probes)
    report(protocol, [row], features)
    rows = []
    for seed in range(draws):
        shuffled = np.random.default_rng(seed).permutation(split.identities)
        half = split.enrolling(shuffled[: len(shuffled) // 2])
        with built(half.gallery, **options) as index:
            rows.append(open_set(index, half))
    report("  half enrolled", rows)


def transformers_seconds(files):
    """Seconds for each file in float32, at the best of several batch sizes."""
    import torch
    import transformers

    torch.set_num_threads(thread_count())
    model = transformers.AutoModel.from_pretrained(DINOV2)

    def embed(size):
        for start in range(0, len(files), size):
            pictures = [
                Image.open(f).convert("RGB").resize((224, 224)) for f in files[start:][:size]
            ]
            model(torch.from_numpy(np.array(pictures, np.float32)).permute(0, 3, 1, 2) / 255)

    with torch.inference_mode():
        return min(once(lambda size=size: embed(size))[0] for size in (1, 4, 16)) / len(files)


def speed():
    split = last_split("grocery-5")
    gallery, probes = [replace(s, key=None) for s in split.gallery], items(split.probes)
    peer = transformers_seconds(probes[:48])
    with tempfile.TemporaryDirectory() as folder:
        place = Path(folder, "index.db")
        pyindex.create(Path(folder, "warm.db"), features=f"hf:{DINOV2}").close()
        building, index = once(lambda: pyindex.build(gallery, place, features=f"hf:{DINOV2}"))
        with index:
            asking = once(lambda: index.identify_many(probes))[0]
            alone = once(lambda: [index.identify(probe) for probe in probes[:20]])[0] / 20
        row = {"Transformers ms": 1e3 * peer, "identify ms": 1e3 * alone}
        row["build x"], row["identify_many x"] = (
            peer * len(gallery) / building,
            peer * len(probes) / asking,
        )
        row["KB a sample"] = place.stat().st_size / 1e3 / len(gallery)
        for name, arguments in (
            ("cold query ms", ["-m", "pyindex", "query", place, probes[0]]),
            ("imports ms", ["-c", "import numpy, faiss, sqlalchemy, PIL.Image, onnxruntime"]),
        ):
            run = lambda a=arguments: subprocess.run([sys.executable, *a], capture_output=True)  # noqa: E731
            row[name] = 1e3 * min(once(run)[0] for _ in range(3))
    report("grocery-5", [row])


if __name__ == "__main__":
    for name in sys.argv[1:] or [*PROTOCOLS, "speed"]:
        if name == "speed":
            speed()
        elif name == "photos-2":
            compare(name, draws=12, features="face", weights=face_weights(), face="largest")
        else:
            compare(name, features=f"hf:{DINOV2}")
