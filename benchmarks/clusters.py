"""Clustering unlabelled samples: python -m benchmarks.clusters [STUDY...]

Figures are B-cubed F-scores, on the gallery and probe rows of a protocol's last split.
"""

import resource
import sys

import numpy as np
from sklearn.cluster import DBSCAN, HDBSCAN

from benchmarks.accuracy import built, report
from benchmarks.networks import DINOV2
from benchmarks.protocols import face_weights, splits
from benchmarks.timing import once
from pyindex.arrays import unit_rows
from pyindex.descriptors.pictures import picture_search_space
from pyindex.learning.clustering.linkage import b_cubed
from pyindex.models.version import describe

RADII = np.geomspace(0.005, 1, 40)


def everything(protocol):
    split = splits(protocol)[-1]
    return split.gallery + split.probes


def f_score(clusters, truth):
    """A sample that is in no cluster counts as one by itself. Those with no truth are left out."""
    numbers = {key: number for number, keys in enumerate(clusters) for key in keys}
    found = [numbers.get(key, -1 - position) for position, key in enumerate(truth)]
    return 100 * b_cubed(np.array(found), np.array(list(truth.values())))


def embeddings(index, keys):
    """The network's embedding, or else the centred descriptors of the prior presets."""
    inputs = [sample.item.arrays for sample in index.export(keys)]
    if "vector" in inputs[0]:
        return unit_rows(np.array([prepared["vector"] for prepared in inputs]))
    space = picture_search_space("auto", inputs, None, None)
    blocks = describe([space.features[name] for name in space.prior], inputs)
    centred = (np.nan_to_num(b - np.nanmean(b, axis=0)).reshape(len(b), -1) for b in blocks)
    return unit_rows(np.hstack(list(map(unit_rows, centred))))


def compare(title, index, truth):
    keys = [sample.key for sample in index.unlabelled()]
    vectors = embeddings(index, keys)
    distances = (1 - vectors @ vectors.T).clip(0).astype(float)

    def peer(model):
        labels = model.fit_predict(distances.copy())
        return f_score([np.array(keys)[labels == n] for n in range(labels.max() + 1)], truth)

    row = {"pyindex": f_score([cluster.keys for cluster in index.clusters()], truth)}
    row["HDBSCAN"] = peer(HDBSCAN(min_cluster_size=3, metric="precomputed", copy=False))
    row["DBSCAN at its best"] = max(
        peer(DBSCAN(r, min_samples=3, metric="precomputed")) for r in RADII
    )
    report(title, [row])


def pixels():
    for protocol in ("orl-5", "cows-5"):
        with built([]) as index:
            index.scan(samples := everything(protocol))
            compare(protocol, index, {sample.key: sample.identity for sample in samples})


def faces():
    """Every face is clustered. A photo's label is that of its largest."""
    with built([], features="face", weights=face_weights()) as index:
        index.scan(samples := everything("photos-2"))
        names, largest = {sample.key: sample.identity for sample in samples}, {}
        for face in index.unlabelled():
            largest.setdefault(face.key.partition("#")[0], face.key)
        compare("photos-2", index, {key: names[photo] for photo, key in largest.items()})


def half_labelled():
    for protocol in ("grocery-5", "eth-4"):
        samples = everything(protocol)
        names = np.random.default_rng(0).permutation(sorted({s.identity for s in samples}))
        known = set(names[: len(names) // 2])
        rest = [sample for sample in samples if sample.identity not in known]
        with built([s for s in samples if s.identity in known], features=f"hf:{DINOV2}") as index:
            index.scan(rest)
            compare(f"{protocol}, half", index, {sample.key: sample.identity for sample in rest})


def review():
    """Count a scripted reviewer's decisions, with two photos each of half of the people enrolled.

    Naming a group is one decision, and so is taking each wrong sample out of it first.
    """
    for protocol in ("orl-2", "cows-5"):
        split = splits(protocol)[-1]
        enrolled = split.enrolling(split.identities[::2]).gallery
        truth = {s.key: s.identity for s in everything(protocol) if s not in enrolled}
        decisions = 0
        with built(enrolled) as index:
            index.scan([sample for sample in everything(protocol) if sample.key in truth])
            while answers := index.suggestions():
                groups = {}
                for key, answer in answers.items():
                    groups.setdefault(answer.identity, []).append(key)
                groups.pop(None, None)
                for keys in [
                    *groups.values(),
                    *(cluster.keys for cluster in index.clusters()[:10]),
                ]:
                    names = [truth[key] for key in keys]
                    name = max(sorted(set(names)), key=names.count)
                    index.label([key for key in keys if truth[key] == name], name)
                    decisions += 1 + len(keys) - names.count(name)
        report(protocol, [{"decisions": decisions, "photos": len(truth)}])


def scale():
    """Ten samples of each subject, in 128 dimensions."""
    for count in (10_000, 100_000):
        random, labels = np.random.default_rng(0), np.arange(count) // 10
        vectors = random.standard_normal((count // 10, 128), np.float32)[labels]
        vectors = unit_rows(vectors + 0.7 * random.standard_normal(vectors.shape, np.float32))
        with built([], kind="vector") as index:
            scanning, changes = once(lambda index=index, vectors=vectors: index.scan(vectors))
            seconds, clusters = once(index.clusters)
        row = {"scan s": scanning, "clusters s": seconds}
        row["F"] = f_score(
            [c.keys for c in clusters], dict(zip(changes.added, labels, strict=True))
        )
        row["peak MB"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
        row["DBSCAN s"] = once(lambda v=vectors: DBSCAN(0.95, min_samples=3, n_jobs=-1).fit(v))[0]
        report(f"{count:,} vectors", [row])


STUDIES = {study.__name__: study for study in (scale, pixels, faces, half_labelled, review)}

if __name__ == "__main__":
    for argument in sys.argv[1:] or STUDIES:
        STUDIES[argument]()
