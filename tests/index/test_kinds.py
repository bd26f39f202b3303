"""What every kind must do, and what is particular to vectors and matrices."""

import json
from operator import attrgetter

import numpy as np
import pytest
from sklearn.datasets import load_digits, load_wine
from sklearn.neighbors import KNeighborsClassifier

import pyindex
from benchmarks import protocols
from pyindex import InputError, Sample, Samples
from pyindex.cli import main
from pyindex.descriptors.units import channel_scales
from tests.subjects import best, save, shot


def signals(subject, number):
    mixing = np.random.default_rng(subject).normal(size=(6, 6))
    return np.random.default_rng([subject, number]).normal(size=(300, 6)) @ mixing


def vector(subject, number):
    noise = np.random.default_rng([subject, number + 1]).normal(size=40)
    return np.random.default_rng(subject).normal(size=40) + 0.15 * noise


MAKERS = {
    "image-set": lambda s, n: [shot(s, 3 * n + frame) for frame in range(3)],
    "sequence": signals,
    "spd": lambda s, n: np.cov(signals(s, n).T),
    "vector": vector,
}


def write(path, kind, item):
    if kind == "image-set":
        for number, frame in enumerate(item):
            save(path / f"{number}.png", frame)
        return path
    path.parent.mkdir(parents=True, exist_ok=True)
    np.save(path, item)
    return path.with_suffix(".npy")


@pytest.mark.parametrize("kind", MAKERS)
def test_every_kind_goes_through_its_whole_life(kind, place, tmp_path, capsys):
    make, corpus = MAKERS[kind], tmp_path / "corpus"
    for s, n in np.ndindex(12, 3):
        write(corpus / f"s{s}/{n}", kind, make(s, n))
    with pyindex.build(corpus, place, kind=kind) as index:
        answers = index.identify_many([make(s, 9) for s in range(32)])
        assert [a.matches[0].identity for a in answers[:12]] == [f"s{s}" for s in range(12)]
        assert sum(a.identity is not None for a in answers[:12]) >= 10
        assert sum(a.identity is not None for a in answers[12:]) <= 2
        index.add(make(40, 0), "new")
        index.remove_identity("s0")
        index.refit()
        assert (len(index.sync(corpus).excluded), len(index.add_many(corpus))) == (3, 36)
        assert index.check() == pyindex.CheckReport([], [])
        assert (index.get(index.samples("new")[0].key).thumbnail is None) == (kind != "image-set")
    assert main(["query", place, str(write(tmp_path / "probe", kind, make(40, 1))), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["matches"][0]["identity"] == "new"


@pytest.mark.parametrize("kind", MAKERS)
@pytest.mark.parametrize(("subjects", "shots"), [(1, 1), (2, 1), (3, 5)])
def test_a_tiny_gallery_of_any_kind_names_a_fresh_sample(kind, subjects, shots, path):
    with pyindex.create(path, kind=kind) as index:
        index.add_many(Sample(MAKERS[kind](s, n), f"s{s}") for s, n in np.ndindex(subjects, shots))
        assert index.identify(MAKERS[kind](0, 50), false_accept_rate=1).identity == "s0"
        assert index.identify(MAKERS[kind](0, 50)).status != "unknown"


@pytest.mark.parametrize(
    ("kind", "awkward"),
    [
        (
            "image-set",
            [[shot(0, 0)], [np.zeros((5, 5))] * 2, [np.ones((200, 90, 3)) * [1, 0, 0], shot(1, 0)]],
        ),
        (
            "sequence",
            [
                np.random.default_rng(0).normal(size=(2, 93)),
                np.ones((1, 93)),
                np.eye(120, 93) * (np.arange(93) > 9),
            ],
        ),
        ("spd", [np.ones((4, 4), np.float32), np.diag([1.0, 1, 1, 0]), np.eye(4) * 1e9]),
        ("vector", [np.zeros(3), np.full(3, 30), np.array([1, 0, -1e-30])]),
    ],
)
def test_degenerate_samples_give_finite_scores(kind, awkward, path):
    with pyindex.build(Samples(awkward, ["a", "b", "c"]), path, kind=kind) as index:
        ranking = index.rank(awkward)
    assert ranking.identities[:, 0].tolist() == ["a", "b", "c"]
    assert np.isfinite(ranking.scores).all()


@pytest.mark.parametrize(
    ("kind", "bad", "cause"),
    [
        ("spd", np.triu(np.ones((6, 6))), "not symmetric"),
        ("spd", np.diag([1, 1, 1, 1, 1, -1]), "negative eigenvalue"),
        ("spd", np.eye(6) * np.nan, "NaN"),
        ("spd", np.eye(5), "it has 5 rows, and the index's samples have 6"),
        ("spd", np.broadcast_to(1.0, (9999, 9999)), "up to 512"),
        ("vector", np.ones(41), "it has 41 numbers"),
        ("vector", np.full(40, np.inf), "infinity"),
        ("vector", np.ones((2, 40)), r"not shape \(2, 40\)"),
        ("sequence", np.ones((9, 7)), "it has 7 channels"),
        ("sequence", np.ones((0, 6)), "no frames"),
        ("sequence", np.broadcast_to(1.0, (10**8, 6)), "500,000 frames"),
        ("image-set", [], "no frames"),
        ("image-set", [shot(0, 0), b"junk"], "frame 1: it is not an image"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_item_is_named_as_a_sample_and_as_a_probe(kind, bad, cause, path):
    good = MAKERS[kind](0, 0)
    with pytest.raises(InputError, match=f"sample 1: .*{cause}"):
        pyindex.build(Samples([good, bad], ["a", "b"]), path, kind=kind)
    with pyindex.build([Sample(good, "a")], path, kind=kind) as index:
        with pytest.raises(InputError, match=f"sample k: .*{cause}"):
            index.add(bad, "b", "k")
        with pytest.raises(InputError, match=f"probe 1: .*{cause}"):
            index.identify_many([good, bad])


@pytest.mark.parametrize("kind", ["spd", "sequence", "vector"])
def test_the_scale_of_the_numbers_changes_nothing(kind, tmp_path):
    items, scores = np.array([MAKERS[kind](s, n) for s, n in np.ndindex(7, 3)]), []
    for scale in (1, 2.0**-70, 2.0**50):
        samples = Samples(items * scale, np.arange(21) // 3)
        with pyindex.build(samples, tmp_path / str(scale), kind=kind) as index:
            scores.append(index.rank([MAKERS[kind](0, 9) * scale]).scores)
    np.testing.assert_allclose(scores[1:], [scores[0]] * 2, atol=0.02)


def scores_of(samples, probes, path, **options):
    with pyindex.build(samples, path, **options) as index:
        answers = index.identify_many(probes, k=12)
    return np.array(
        [[m.score for m in sorted(a.matches, key=attrgetter("identity"))] for a in answers]
    )


@pytest.mark.parametrize("kind", ["sequence", "spd"])
def test_a_channel_in_another_unit_changes_nothing(kind, tmp_path):
    def scores(unit):
        def make(subject, number):
            frames = signals(subject, number) * [unit, 1, 1, 1, 1, 1]
            return frames if kind == "sequence" else np.cov(frames.T)

        samples = [Sample(make(s, n), f"s{s}", key=f"{s}/{n}") for s, n in np.ndindex(12, 3)]
        probes = [make(s, 9) for s in range(12)]
        # Other numbers fall into other folds, which may tip a close choice.
        given = {"shrinkage": 0.3, "keep": 1.0, "dimension": 16, "scoring": "mean"}
        return scores_of(samples, probes, tmp_path / f"{unit}.db", kind=kind, **given)

    large, small = scores(1000), scores(0.001)
    assert np.allclose(large, small, atol=0.02)
    assert (large.argmax(axis=1) == scores(1).argmax(axis=1)).all()


def test_a_channel_of_rounding_errors_is_not_magnified():
    scales = channel_scales(np.array([2, 2, 2, 1e-16]), np.array([9, 9, 9, 4e-16]))
    assert np.allclose(scales, scales[0])


@pytest.mark.parametrize("kind", ["sequence", "spd", "vector"])
def test_the_order_of_the_samples_changes_nothing(kind, tmp_path):
    samples = [Sample(MAKERS[kind](s, n), f"s{s}") for s, n in np.ndindex(12, 4)]
    shuffled = [samples[i] for i in np.random.default_rng(0).permutation(len(samples))]
    probes = [MAKERS[kind](s, 9) for s in range(12)]
    assert np.allclose(
        scores_of(samples, probes, tmp_path / "a.db", kind=kind),
        scores_of(shuffled, probes, tmp_path / "b.db", kind=kind),
        atol=2e-3,
    )


def test_matrices_that_differ_only_in_power_are_told_apart(path):
    powers = np.tile([1, 2, 4, 9, 20, 50, 100], 20)
    frames = np.random.default_rng(0).normal(size=(140, 4, 200))
    matrices = frames @ frames.mT * powers[:, None, None]
    with pyindex.build(Samples(matrices[:70], powers[:70]), path, kind="spd") as index:
        np.testing.assert_array_equal(
            index.rank(matrices[70:]).identities[:, 0].astype(int), powers[70:]
        )


def test_whole_arrays_go_in_and_out(path):
    vectors, labels = np.array([vector(n % 50, n) for n in range(5000)]), np.arange(5000) % 50
    with pyindex.build(
        Samples(vectors, labels, keys=np.arange(5000)), path, kind="vector"
    ) as index:
        ranking, answers = (
            index.rank(vectors[:1500], k=3),
            index.identify_many(list(vectors[:1500]), k=3),
        )
        assert ranking.identities.tolist() == [[m.identity for m in a.matches] for a in answers]
        np.testing.assert_array_equal(ranking.samples[:, 0].astype(int), np.arange(1500))
        assert ranking.accepted.all()
        assert index.add(vectors[7], "7", "7") == "7"
        vectors[4321, 5] = np.nan
        with pytest.raises(InputError, match=r"sample 4321: .*NaN.*\[5\]"):
            index.add_many(Samples(vectors, labels))
        with pytest.raises(InputError, match="probe 4321: "):
            index.rank(vectors)
        assert len(index) == 5000
    with pytest.raises(InputError, match="identities: "):
        Samples(vectors, labels[1:])


def test_near_twins_are_told_apart_in_a_large_batch(path):
    random = np.random.default_rng(0)
    vectors = np.repeat(random.normal(size=(1000, 64)), 2, axis=0) + 1e-4 * random.normal(
        size=(2000, 64)
    )
    with pyindex.build(Samples(vectors, np.arange(2000)), path, kind="vector") as index:
        np.testing.assert_array_equal(
            index.rank(vectors, 1).identities[:, 0].astype(int), np.arange(2000)
        )


@pytest.mark.parametrize("load", [load_digits, load_wine])
def test_vectors_do_no_worse_than_plain_nearest_neighbours(load, path):
    vectors, labels = load(return_X_y=True)
    with pyindex.build(Samples(vectors[::2], labels[::2]), path, kind="vector") as index:
        ours = np.mean(index.rank(vectors[1::2], 1).identities[:, 0].astype(int) == labels[1::2])
    for metric in ("euclidean", "cosine"):
        peer = KNeighborsClassifier(1, metric=metric).fit(vectors[::2], labels[::2])
        assert ours >= peer.score(vectors[1::2], labels[1::2]) - 0.003


@pytest.mark.parametrize(("protocol", "least"), [("eeg-people", 76), ("hdm05-actors", 99)])
@pytest.mark.usefixtures("data")
def test_real_recordings_are_named(protocol, least, path):
    split = protocols.splits(protocol)[0]
    with pyindex.build(split.gallery, path, kind=protocols.kind_of(protocol)) as index:
        assert (
            protocols.rank_one(index.identify_many(protocols.items(split.probes)), split.probes)
            >= least
        )
        assert best(index, split.gallery[3].item) == split.gallery[3].identity
