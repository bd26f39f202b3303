import numpy as np
import pytest

import pyindex
from pyindex import PyIndexError, Sample
from pyindex.search import retrieval
from tests.subjects import QUICK, best, gallery, shot


def brute_force(vectors, samples, probe, scoring):
    """Each identity's score and nearest sample, best first."""
    ranked = []
    for identity in {sample.identity for sample in samples}:
        rows = [i for i, sample in enumerate(samples) if sample.identity == identity]
        cosines, total = vectors[rows] @ probe, vectors[rows].sum(axis=0)
        score = max(total @ probe / np.linalg.norm(total), 2 * cosines.max() - 1)
        nearest = samples[rows[cosines.argmax()]].key
        ranked.append((score if scoring == "mean" else cosines.max(), identity, nearest))
    return sorted(ranked, reverse=True)


@pytest.fixture(params=[0, retrieval.ALL_SCORED], ids=["by FAISS", "everyone"])
def shortlist(request, monkeypatch):
    monkeypatch.setattr(retrieval, "ALL_SCORED", request.param)


@pytest.mark.usefixtures("shortlist")
@pytest.mark.parametrize("scoring", ["mean", "nearest"])
@pytest.mark.parametrize(
    ("filters", "passes"),
    [
        ({}, lambda s: True),
        ({"where": {"shot": [0, "2"]}}, lambda s: s.metadata["shot"] in (0, 2)),
        ({"among": ["s1", "s5", "s9", "nobody"]}, lambda s: s.identity in ("s1", "s5", "s9")),
        (
            {"excluding": "s0", "where": {"shot": 3}},
            lambda s: s.key[-5] == "3" and s.identity != "s0",
        ),
    ],
)
def test_answers_are_those_of_brute_force(scoring, filters, passes, path):
    everyone, probes = gallery(25, 6), [shot(subject, 50) for subject in range(30)]
    samples = list(filter(passes, everyone))
    with pyindex.build(everyone, path, **QUICK | {"scoring": scoring}) as index:
        vectors = index.embed(sample.item for sample in samples)
        answers = index.identify_many(probes, k=7, **filters)
        for item, probe, answer in zip(probes, index.embed(probes), answers, strict=True):
            expected = brute_force(vectors, samples, probe, scoring)[:7]
            assert [(m.identity, m.sample) for m in answer.matches] == [row[1:] for row in expected]
            assert [m.score for m in answer.matches] == pytest.approx(
                [r[0] for r in expected], abs=1e-4
            )
            nearest = [samples[row].key for row in np.argsort(-vectors @ probe)[:4]]
            assert [match.sample for match in index.search(item, 4, **filters)] == nearest


@pytest.mark.usefixtures("shortlist")
@pytest.mark.parametrize("scoring", ["mean", "nearest"])
def test_a_crowded_identity_does_not_push_the_others_out(scoring, path):
    samples = [*gallery(1, 100), Sample(shot(1, 0), "b", "b"), Sample(shot(2, 0), "c", "c")]
    with pyindex.build(samples, path, **QUICK | {"scoring": scoring}) as index:
        matches = index.identify(shot(0, 7), k=3).matches
    assert (matches[0].identity, matches[0].sample) == ("s0", "s0/7.png")
    assert {(match.identity, match.sample) for match in matches[1:]} == {("b", "b"), ("c", "c")}


@pytest.mark.usefixtures("shortlist")
def test_there_are_as_many_matches_as_exist(index):
    probe = shot(0, 9)
    assert len(index.identify(probe, k=10**9).matches) == 8
    assert len(index.search(probe, k=10**9)) == 32
    assert len(index.search(probe, among=["s1", "s2"], where={"shot": 1})) == 2
    for nothing in ({"among": []}, {"where": {"shot": 99}}):
        answer = index.identify(probe, **nothing)
        assert (answer.identity, answer.matches, index.search(probe, **nothing)) == (None, [], [])
    assert index.identify_many([]) == []


def test_an_empty_index_knows_nobody(place):
    with pyindex.create(place) as index:
        assert index.identify(shot(0, 0)) == pyindex.Answer(None, [], None, None)
        assert (index.search(shot(0, 0)), len(index), index.info().model) == ([], 0, None)
        assert index.check()
        with pytest.raises(PyIndexError, match="not an image"):
            index.identify(b"junk")


def test_a_new_look_of_an_identity_is_found_by_its_own_sample(index):
    index.add(shot(77, 0), "s2")
    assert index.identify(shot(77, 0)).identity == "s2"


def test_a_filter_follows_changes_to_metadata(index):
    assert best(index, shot(3, 9), where={"shot": 0}) == "s3"
    index.update("s3/0.png", metadata={"tags": ["red", "tall"], "shot": None})
    assert best(index, shot(3, 9), where={"shot": 0}) != "s3"
    assert [m.sample for m in index.search(shot(0, 0), where={"tags": "tall"})] == ["s3/0.png"]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda i: i.identify(shot(0, 0), k=0), "k=0"),
        (lambda i: i.identify("gone.jpg"), r"gone\.jpg: cannot be read"),
        (lambda i: i.identify(None), "probe 0: "),
        (lambda i: i.identify_many([shot(0, 0), np.zeros((2, 2, 7))]), "probe 1: expected shape"),
        (lambda i: i.identify_many("one.jpg"), "expected a list"),
        (lambda i: i.identify(shot(0, 0), amongst=["a"]), "amongst"),
        (lambda i: i.identify(shot(0, 0), false_accept_rate=0), "false_accept_rate=0"),
        (lambda i: i.identify_together([]), "at least one"),
        (lambda i: i.verify(shot(0, 0), "nobody"), "'nobody'"),
        (lambda i: i.close() or i.identify(shot(0, 0)), "closed"),
    ],
)
def test_bad_queries_are_named_with_their_cause(call, cause, path):
    with (
        pyindex.build(gallery(2, 2), path, **QUICK) as index,
        pytest.raises(PyIndexError, match=cause),
    ):
        call(index)


@pytest.mark.parametrize("items", ["probe.png", b"bytes", 3, np.array(3)])
def test_one_item_in_place_of_a_list_is_refused(index, items):
    for call in (index.identify_many, index.identify_together, index.calibrate):
        with pytest.raises(PyIndexError, match="expected a list of items"):
            call(items)


def test_a_path_with_nul_is_refused(index, path):
    for call in (index.identify, index.add_many, index.sync, index.backup, pyindex.open):
        with pytest.raises(PyIndexError, match="NUL"):
            call(f"{path}\0.png")
