import numpy as np
import pytest
from PIL import Image
from scipy.cluster.hierarchy import linkage

import pyindex
from benchmarks import clusters
from pyindex.arrays import unit_rows
from pyindex.kernels import native
from pyindex.learning.clustering.linkage import Linkage, b_cubed
from pyindex.search import neighbour_graph

NO_PAIRS = np.zeros((0, 2), np.int64)


def subjects(count, each, noise=0.6):
    random, labels = np.random.default_rng(0), np.arange(count * each) % count
    vectors = random.normal(size=(count, 64))[labels] + noise * random.normal(
        size=(len(labels), 64)
    )
    return unit_rows(vectors.astype(np.float32)), labels


def test_on_a_complete_graph_the_merges_are_those_of_scipy():
    vectors = subjects(6, 10)[0]
    edges = np.column_stack(np.triu_indices(60, 1))
    links = native.average_linkage(vectors, np.ones(60, int), edges, NO_PAIRS, -2)[2]
    np.testing.assert_allclose(1 - links, linkage(vectors, "average", "cosine")[:, 2], atol=1e-5)


def test_b_cubed_is_as_its_definition():
    found, truth = np.random.default_rng(0).integers(0, 5, (2, 40))
    same, right = found[:, None] == found, truth[:, None] == truth
    precision, recall = (np.mean((same & right).sum(1) / side.sum(1)) for side in (same, right))
    assert b_cubed(found, truth) == pytest.approx(2 / (1 / precision + 1 / recall))


def test_rows_that_must_stay_apart_do():
    vectors, labels = subjects(20, 6)
    found = Linkage(vectors, neighbour_graph.nearest_rows, np.array([[0, 20]])).clusters(1)
    assert found[0] != found[20]
    assert b_cubed(found, labels) > 0.95


@pytest.mark.parametrize(("count", "each"), [(1, 1), (2, 5), (3, 20), (60, 1), (300, 5)])
def test_clear_subjects_are_found_whatever_their_number(count, each, path, monkeypatch):
    monkeypatch.setattr(neighbour_graph, "_MOST_EXACT", 1000)
    vectors, labels = subjects(count, each)
    with pyindex.create(path, kind="vector") as index:
        truth = dict(zip(index.scan(vectors).added, labels, strict=True))
        found = [cluster.keys for cluster in index.clusters()]
    assert sorted(key for keys in found for key in keys) == sorted(truth)
    assert list(map(len, found)) == sorted(map(len, found), reverse=True)
    assert clusters.f_score(found, truth) > 90


def test_real_faces_are_grouped_with_no_labels(data, path):
    samples = clusters.everything("orl-5")
    with pyindex.create(path) as index:
        index.scan(samples)
        found = [cluster.keys for cluster in index.clusters()]
    assert clusters.f_score(found, {sample.key: sample.identity for sample in samples}) > 92


def test_near_copies_share_a_number_unless_they_must_stay_apart():
    vectors, labels = subjects(20, 3, noise=0.1)
    assert b_cubed(Linkage(vectors, neighbour_graph.nearest_rows).near_copies(), labels) == 1
    found = Linkage(vectors, neighbour_graph.nearest_rows, np.array([[0, 20]])).near_copies()
    assert found[0] != found[20]


def test_subjects_whose_samples_are_all_near_copies_are_not_merged(path):
    vectors, labels = subjects(60, 5, noise=0.3)
    with pyindex.create(path, kind="vector") as index:
        truth = dict(zip(index.scan(vectors).added, labels, strict=True))
        assert clusters.f_score([cluster.keys for cluster in index.clusters()], truth) == 100


def test_bursts_are_grouped_about_as_well_as_single_frames(data, tmp_path):
    random, scores = np.random.default_rng(0), []

    def frame(file):
        angle, shift = random.normal(0, 0.5), tuple(random.normal(0, 0.7, 2))
        with Image.open(file) as photo:
            return photo.rotate(angle, Image.Resampling.BILINEAR, translate=shift, fillcolor=45)

    for frames in (1, 3):
        samples = [
            pyindex.Sample(frame(file), str(person), f"{person}/{file.name}/{number}")
            for person in range(1, 21)
            for file in sorted((data / "orl" / "images" / f"s{person}").iterdir())[:6]
            for number in range(frames)
        ]
        with pyindex.create(tmp_path / f"{frames}.db") as index:
            index.scan(samples)
            found = [cluster.keys for cluster in index.clusters()]
        scores.append(clusters.f_score(found, {sample.key: sample.identity for sample in samples}))
    assert scores[1] > scores[0] - 5  # Without stand-ins, these bursts lose ten points.
