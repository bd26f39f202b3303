"""Networks against cosine search on their own embeddings: python -m benchmarks.networks"""

import sys
from contextlib import suppress

import numpy as np

import pyindex
from benchmarks.accuracy import built, open_set, report
from benchmarks.protocols import Split, face_weights, items, percent, rank_one, splits
from pyindex.arrays import unit_rows


def cosine_search(split):
    gallery, probes = (
        unit_rows(np.array([sample.item.arrays["vector"] for sample in side]))
        for side in (split.gallery, split.probes)
    )
    nearest = (probes @ gallery.T).argmax(axis=1)
    return percent(
        split.gallery[row].identity == p.identity
        for row, p in zip(nearest, split.probes, strict=True)
    )


def compare(protocol, **options):
    """The network sees each image once. A probe that it refuses counts as an error."""
    everything, prepared, rows, halves = splits(protocol), {}, [], []
    with built([], **options) as empty:
        for sample in everything[0].gallery + everything[0].probes:
            with suppress(pyindex.InputError):
                (prepared[sample.key],) = empty.prepare([sample])
    for number, whole in enumerate(everything):
        split = Split(
            *([prepared[s.key] for s in side if s.key in prepared] for side in vars(whole).values())
        )
        share = len(split.probes) / len(whole.probes)
        with built(split.gallery, **options) as index:
            ours = rank_one(index.identify_many(items(split.probes)), split.probes)
            features = index.info().model.settings["features"]
        rows.append({"rank-1": share * ours, "cosine search": share * cosine_search(split)})
        shuffled = np.random.default_rng(number).permutation(split.identities)
        half = split.enrolling(shuffled[: len(shuffled) // 2])
        with built(half.gallery, **options) as index:
            halves.append(open_set(index, half))
    report(protocol, rows, f"{features}; {len(prepared)} images read")
    report("  half enrolled", halves)


if __name__ == "__main__":
    for name in sys.argv[1:] or ["kth-5", "eth-4", "photos-2"]:
        if name == "photos-2":
            compare(name, features="face", weights=face_weights(), face="largest")
        else:
            compare(name, features="hf:facebook/dinov2-small")
