"""One index for several populations, whose nodes read the stored descriptors."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pyindex
from benchmarks import mixed
from benchmarks.protocols import accepted, items, named, rank_one
from pyindex import Sample
from pyindex.cli import main

ENROLLED = 16
OPTIONS = {"kind": "spd", "keep": 1, "auto_refit": False}


def matrix(family, subject, number):
    """What tells one family's subjects apart is noise in the other, and family 1 is harder."""
    own, random = np.random.default_rng([family, subject]), np.random.default_rng([subject, number])
    log = np.diag(np.repeat([3.0, -3.0] if family else [-3.0, 3.0], 4))
    identity, noise = (slice(0, 4), slice(4, 8))[:: 1 if family else -1]
    log[identity, identity] += 0.3 * own.normal(size=(4, 4))
    log[noise, noise] += 0.3 * random.normal(size=(4, 4))
    log += (0.06 if family else 0.02) * random.normal(size=(8, 8))
    values, vectors = np.linalg.eigh(log + log.T)
    return (vectors * np.exp(values / 2)) @ vectors.T


def samples(subjects, numbers):
    return [
        Sample(matrix(f, s, n), f"{'ab'[f]}{s}", f"{'ab'[f]}{s}/{n}", {"shot": n})
        for f in (0, 1)
        for s in subjects
        for n in numbers
    ]


GALLERY, PROBES = samples(range(ENROLLED), range(5)), samples(range(ENROLLED), [50, 51])
STRANGERS = samples(range(100, 200), [0])


@pytest.fixture
def index(place):
    with pyindex.build(GALLERY, place, **OPTIONS) as built:
        yield built


def test_each_population_gets_a_node_with_its_own_threshold(index, place, capsys):
    nodes = [node for node in index.info().model.nodes if node.used]
    assert sorted({name[0] for name in node.examples}.pop() for node in nodes) == ["a", "b"]
    assert [node.identities for node in nodes] == [ENROLLED] * 2
    assert len({node.threshold for node in nodes}) == 2

    answers = index.identify_many(items(PROBES))
    assert all(answer.local for answer in answers)
    assert rank_one(answers, PROBES) > 95
    assert named(answers, PROBES) > 50
    assert main(["info", place]) == 0
    assert capsys.readouterr().out.count("local, answers") == 2


@pytest.mark.parametrize("family", "ab")
def test_a_population_does_about_as_well_as_in_an_index_of_its_own(family, tmp_path):
    gallery, probes, strangers = (
        [s for s in some if s.identity[0] == family] for some in (GALLERY, PROBES, STRANGERS)
    )
    figures = []
    for name, enrolled in (("own", gallery), ("mixed", GALLERY)):
        with pyindex.build(enrolled, tmp_path / f"{name}.db", **OPTIONS) as index:
            answers, refusals = (index.identify_many(items(some)) for some in (probes, strangers))
            figures.append([rank_one(answers, probes), accepted(refusals)])
    assert figures[1] == pytest.approx(figures[0], abs=7)


def test_answers_are_the_same_alone_in_a_batch_on_threads_and_after_reopening(index, place):
    together = index.identify_many(items(PROBES), k=20)
    with pyindex.open(place) as reopened, ThreadPoolExecutor(4) as pool:
        alone = list(pool.map(lambda item: reopened.identify(item, k=20), items(PROBES)))
    for first, second in zip(together, alone, strict=True):
        assert (first.status, first.matches[0].sample) == (second.status, second.matches[0].sample)
        scores = [match.score for match in first.matches]
        assert scores == pytest.approx([match.score for match in second.matches], abs=2e-3)
        assert scores == sorted(scores, reverse=True)


def test_a_node_follows_adds_corrections_removals_and_filters(index):
    copy = index.identify(GALLERY[7].item).matches[0]
    assert (copy.sample, copy.score) == (GALLERY[7].key, pytest.approx(1, abs=1e-4))

    index.add_many(samples([300], range(4)))
    newcomer = index.identify(matrix(0, 300, 50))
    assert (newcomer.local, newcomer.matches[0].identity) == (True, "a300")
    assert index.identify(matrix(0, 300, 50), excluding=["a300"]).identity is None
    assert index.identify(matrix(0, 3, 50), where={"shot": 2}).matches[0].sample == "a3/2"
    assert index.identify(matrix(0, 3, 50), among=["b1", "b2"]).identity is None
    index.merge("a300", into="a1")
    assert index.identify(matrix(0, 300, 2)).matches[0].sample == "a300/2"
    index.remove_identity("a1")
    assert "a1" not in {match.identity for match in index.identify(matrix(0, 1, 0), k=40).matches}


def test_claims_and_pooled_probes_are_judged_by_the_population(index):
    assert index.verify(matrix(0, 3, 50), "a3")
    assert not index.verify(matrix(0, 3, 50), "a4")
    assert index.verify(matrix(0, 3, 50), "b3").status == "unknown"
    pooled = index.identify_together([matrix(1, 3, number) for number in (50, 51, 52)])
    assert (pooled.local, pooled.matches[0].identity) == (True, "b3")


def test_given_strangers_calibrate_the_nodes_that_they_come_to(index):
    def thresholds():
        return {n.examples[0][0]: n.threshold for n in index.info().model.nodes if n.used}

    before = thresholds()
    index.calibrate([sample.item for sample in STRANGERS if sample.identity[0] == "a"])
    assert thresholds()["b"] == before["b"]
    assert thresholds()["a"] != before["a"]


def test_a_query_that_a_refit_overtakes_still_finds_its_descriptors(index, place):
    def probes():
        with pyindex.open(place) as other:
            other.refit()
        yield from items(PROBES)

    answers = index.identify_many(probes())
    assert {answer.model for answer in answers} == {1}
    assert rank_one(answers, PROBES) > 95


def test_real_populations_do_as_well_in_one_index_as_in_an_index_each(data, tmp_path):
    populations = [mixed.population(name) for name in ("yaleb-2", "cows-5", "orl-2")]
    with pyindex.build([s for p in populations for s in p.gallery], tmp_path / "all.db") as index:
        for split, least in zip(populations, (90, 82, 92), strict=True):
            answers = index.identify_many(items(split.probes))
            assert rank_one(answers, split.probes) > least
            assert named(answers, split.probes) > 40
            assert accepted(index.identify_many(items(split.strangers))) <= 3
