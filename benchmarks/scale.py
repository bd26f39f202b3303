"""A million vectors, and 100,000 images: the large parts of `benchmarks.speed`.

Vectors are Omniglot descriptors reduced to 256 dimensions. An identity is a triple of characters,
and a sample the sum of one drawing of each; probes use drawings that no gallery sample has.
"""

import json
import os
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path
from unittest import mock

import faiss
import numpy as np

import pyindex
from benchmarks.protocols import data_folder, items, splits
from benchmarks.timing import compare, fastest, once, state
from pyindex.arrays import top_k, unit_rows
from pyindex.descriptors.feature import Batch
from pyindex.descriptors.pictures import PRESETS
from pyindex.learning.transforms.subspaces import lda, pca
from pyindex.readers.images import prepare_image
from pyindex.search.nearest.table import VectorTable

SAMPLES, PROBES = int(os.environ.get("PYINDEX_BENCHMARK_SAMPLES", 10**6)), 5000


@cache
def descriptors():
    """Shape (gallery or probe, character, drawing, numbers)."""
    file = data_folder() / "omniglot-outline.npy"
    if not file.exists():
        split = splits("omniglot-10")[0]
        sides = [sorted(side, key=lambda s: s.identity) for side in (split.gallery, split.probes)]
        logs = [Batch(list(map(prepare_image, items(side))))[PRESETS["outline"]] for side in sides]
        np.save(file, np.reshape(logs, (2, len(split.identities), 10, -1)))
    return np.load(file)


def vectors(difficulty, count):
    """The gallery, its labels, the probes and theirs. `looks` gives an identity three triples."""
    drawings, random = descriptors(), np.random.default_rng(0)
    flat = drawings[0].reshape(-1, drawings.shape[-1])
    space = (
        pca(flat, 256) if difficulty == "hard" else lda(flat, np.arange(len(flat)) // 10, 256, 0.03)
    )
    drawings, looks = space.project(drawings), 3 if difficulty == "looks" else 1
    if difficulty != "hard":  # Drawings of one character are also drawn closer together.
        drawings = drawings + drawings.mean(axis=2, keepdims=True)
    triples = random.integers(drawings.shape[1], size=(count // 10, looks, 3))

    def draw(side, labels):
        characters = triples[labels, np.arange(len(labels)) % looks]
        out = np.empty((len(labels), 256), np.float32)
        for first in range(0, len(labels), 10_000):
            some = characters[first : first + 10_000]
            out[first : first + 10_000] = unit_rows(
                drawings[side][some, random.integers(10, size=some.shape)].sum(1)
            )
        return out

    labels, truth = np.arange(count) // 10, random.integers(count // 10, size=PROBES)
    return draw(0, labels), labels, draw(1, truth), truth


def in_new_process(function, *arguments):
    """Its result, so that its memory is its own."""
    call = f"scale.{function.__name__}(*sys.argv[1:])"
    code = f"import json, sys; from benchmarks import scale; print(json.dumps({call}))"
    return json.loads(subprocess.check_output([sys.executable, "-c", code, *map(str, arguments)]))


def megabytes(field):
    (line,) = (
        line
        for line in Path("/proc/self/status").read_text().splitlines()
        if line.startswith(field)
    )
    return f"{int(line.split()[1]) / 1024:.0f} MB"


def build_vectors(difficulty, count, place):
    gallery, labels, _, _ = vectors(difficulty, int(count))
    seconds, index = once(
        lambda: pyindex.build(pyindex.Samples(gallery, labels), place, kind="vector")
    )
    with index:
        return seconds, megabytes("VmHWM"), index.info().model.settings


def serve(place):
    probes = np.random.default_rng(0).normal(size=(2000, 256))
    seconds, (index, _) = once(lambda: (opened := pyindex.open(place), opened.identify(probes[0])))
    index.identify_many(probes)
    return seconds, megabytes("RssAnon")


def lance_table(folder, gallery, labels):
    import lancedb
    import pyarrow

    column = pyarrow.FixedSizeListArray.from_arrays(gallery.ravel(), 256)
    table = lancedb.connect(folder).create_table(
        "t", pyarrow.table({"vector": column, "label": labels})
    )
    table.create_index("vector", config=lancedb.index.IvfRq(distance_type="cosine"))
    return table


def faiss_over_samples(gallery, probes):
    """Scanning the fewest lists at which 99% of probes find their exact nearest, as we must."""
    index = faiss.index_factory(256, "IVF1024,PQ128x4fs,RFlat", faiss.METRIC_INNER_PRODUCT)
    index.train(gallery[:: max(1, len(gallery) // 50_000)])
    index.add(gallery)
    exact = faiss.knn(probes, gallery, 1, faiss.METRIC_INNER_PRODUCT)[1][:, 0]
    index.k_factor = 8
    for lists in (4, 8, 16, 24, 32, 48, 64, 96, 128, 192, 256):
        faiss.extract_index_ivf(index).nprobe = lists
        if np.mean(index.search(probes, 5)[1][:, 0] == exact) >= 0.99:
            break
    return index


def exhaustive(index, probes, **filters):
    """The top identities when every prototype, or every sample, is scanned exactly."""

    def exactly(table, some, count):
        blocks = np.array_split(some, 1 + len(some) // 64)
        live, count = table.live, min(count, len(table.live))
        vectors = table.vectors[live]
        rows = np.vstack([live[top_k(block @ vectors.T, count)] for block in blocks])
        return table.nearest_among(some, rows, count)

    with mock.patch.object(VectorTable, "nearest", exactly):
        return index.rank(probes, 1, **filters).identities[:, 0]


def against_peers(difficulty):
    gallery, labels, probes, truth = vectors(difficulty, SAMPLES)
    with tempfile.TemporaryDirectory() as folder:
        place = f"{folder}/index.db"
        seconds, peak, settings = in_new_process(build_vectors, difficulty, SAMPLES, place)
        theirs, table = once(lambda: lance_table(folder, gallery, labels))
        compare(
            f"build, {difficulty}", seconds, "LanceDB IVF_RQ", theirs, f"peak {peak}; {settings}"
        )
        opening, private = min(in_new_process(serve, place) for _ in range(3))
        state("open and answer once", opening)
        state("private memory while serving", private)

        def lance(probe):
            return table.search(probe).select(["label", "_distance"]).limit(5).to_list()[0]["label"]

        def accuracy(found):
            return f"{100 * np.mean(np.asarray(found).astype(int) == truth[: len(found)]):.1f}"

        with pyindex.open(place) as index:
            found, few = index.rank(probes, 1).identities[:, 0], probes[:300]
            ours, theirs = fastest(
                lambda: [index.identify(p) for p in few], lambda: list(map(lance, few)), rounds=2
            )
            note = f"rank-1 {accuracy(found[:300])} against {accuracy(list(map(lance, few)))}"
            compare("identify one vector", ours / 300, "LanceDB IVF_RQ", theirs / 300, note)
            plain = faiss_over_samples(gallery, probes[:1000])
            ours, arrays, theirs = fastest(
                lambda: index.identify_many(probes),
                lambda: index.rank(probes),
                lambda: plain.search(probes, 5),
                rounds=3,
            )
            nearest = labels[plain.search(probes, 1)[1][:, 0]]
            note = f"rank-1 {accuracy(found)} against {accuracy(nearest)}"
            compare(
                "identify_many, per vector",
                ours / PROBES,
                "FAISS IVF, FastScan",
                theirs / PROBES,
                note,
            )
            compare("rank, per vector", arrays / PROBES, "FAISS IVF, FastScan", theirs / PROBES)
            state(
                "top identity as exhaustive",
                f"{np.mean(found[:2000] == exhaustive(index, probes[:2000])):.2%}",
            )
            half = {"among": range(0, SAMPLES // 10, 2)}
            some = probes[:1000]  # Half of them are then strangers.
            same = index.rank(some, 1, **half).identities[:, 0] == exhaustive(index, some, **half)
            state("the same, among half", f"{np.mean(same):.2%}")
            state("search for samples", fastest(lambda: index.search(probes[0]))[0])

            keys = []
            ours, theirs = fastest(
                lambda: keys.append(index.add(probes[0], "0")),
                lambda: table.add([{"vector": probes[0], "label": -1}]),
            )
            compare("add one", ours, "LanceDB", theirs)
            index.identify(probes[0]), index.add(probes[1], "1")
            state("the first query after an add", once(lambda: index.identify(probes[0]))[0])
            rows = iter(range(9))
            ours, theirs = fastest(
                lambda: index.remove(keys.pop()), lambda: table.delete(f"_rowid = {next(rows)}")
            )
            compare("remove one", ours, "LanceDB", theirs)
            if difficulty == "easy":  # These depend on the size alone.
                state("remove an identity", once(lambda: index.remove_identity("5"))[0])
                state("open after that", in_new_process(serve, place)[0])
                tenth = in_new_process(
                    build_vectors, difficulty, SAMPLES // 10, f"{folder}/tenth.db"
                )[0]
                compare("build a tenth", tenth, "the whole", seconds)


def hard():
    against_peers("hard")


def easy():
    against_peers("easy")


def looks():
    against_peers("looks")


def build_images(count):
    """Shifted crops of real photographs, in groups of ten."""
    photos = [
        s.item
        for split in splits("lfw-5")[:1]
        for s in split.gallery + split.probes + split.strangers
    ]
    samples = (
        pyindex.Sample(
            pyindex.Cropped(
                photos[n // 10 % len(photos)], (n % 10, n // 35_410, 110 + n % 10, 135)
            ),
            n // 10,
        )
        for n in range(int(count))
    )
    with tempfile.TemporaryDirectory() as folder:
        seconds, index = once(lambda: pyindex.build(samples, f"{folder}/index.db"))
        index.close()
    return seconds, megabytes("VmHWM")


def images():
    (tenth, _), (whole, peak) = (in_new_process(build_images, count) for count in (10_000, 100_000))
    compare("build 10,000 images", tenth, "100,000", whole, f"peak {peak}")


PARTS = (hard, easy, looks, images)
