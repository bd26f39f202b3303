"""Known, doubtful and unknown, on the galleries that make deciding hard."""

import json
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import pyindex
from benchmarks import decisions
from benchmarks.accuracy import built
from pyindex import Sample, Samples
from pyindex.cli import main
from pyindex.kinds import KINDS
from tests.store.test_golden import GOLDEN, unpack
from tests.subjects import QUICK, ROOT, gallery, save, shot

CENTRES = np.random.default_rng(0).normal(size=(3000, 64))
STRANGERS = np.arange(2000, 3000)


def draw(labels, seed, noise=0.6):
    return CENTRES[labels] + noise * np.random.default_rng(seed).normal(size=(len(labels), 64))


def vectors(identities, shots=5):
    labels = np.arange(identities).repeat(shots)
    return list(Samples(draw(labels, 1), labels))


def share_known(index, probes, **options):
    return index.rank(probes, 1, **options).accepted.mean()


def test_every_kind_of_result_has_a_status_and_a_risk_that_agree(index):
    probes = [shot(subject, 9) for subject in (*range(8), *range(100, 160))]
    answers, ranking = index.identify_many(probes), index.rank(probes)
    assert {answer.status for answer in answers} == {"known", "doubtful", "unknown"}
    assert ranking.status.tolist() == [answer.status for answer in answers]
    assert ranking.risk.tolist() == pytest.approx([answer.risk for answer in answers])
    for answer in answers:
        is_known = answer.status == "known"
        assert (
            (answer.identity is not None)
            == (answer.matches[0].score >= answer.threshold)
            == is_known
        )
        assert answer.risk <= 0.01 or not is_known
    true, false = index.verify(shot(0, 9), "s0"), index.verify(shot(0, 9), "s1")
    assert (true.status, bool(true), bool(false)) == ("known", True, False)
    assert true.risk <= 0.01 < false.risk


def test_the_risk_is_the_share_of_strangers_who_match_as_well():
    with built(vectors(200), kind="vector") as index:
        found = index.rank(draw(STRANGERS, 2), 1)
    assert [np.mean(found.risk <= r) <= 2 * r for r in (0.01, 0.05, 0.2)] == [True] * 3
    assert np.mean(found.risk <= 0.2) >= 0.1
    assert np.mean(found.status == "unknown") >= 0.55


@pytest.mark.parametrize("identities", [1, 3, 5])
def test_a_tiny_gallery_names_no_stranger_and_no_blank_but_its_own_samples(identities):
    with built(gallery(identities, 5), **QUICK) as index:
        strangers = [shot(subject, 0) for subject in range(100, 200)]
        assert share_known(index, strangers) == 0
        assert not any(index.verify(item, "s0") for item in strangers[:20])
        assert set(index.rank(decisions.BLANKS).status) == {"unknown"}
        copy = index.identify(shot(0, 0), false_accept_rate=1e-6)
        assert (copy.identity, copy.risk) == ("s0", None)
        assert index.identify(strangers[0], false_accept_rate=1).status == "known"


@pytest.mark.parametrize("extra", ["another name", "copies", "junk"])
def test_bad_labels_cost_the_others_nothing_and_are_named_by_info(extra):
    items = {
        "another name": draw([0] * 5, 3),
        "copies": draw([0] * 5, 1) + 0.01,
        "junk": draw(np.arange(12) // 2, 3),
    }[extra]
    with built(vectors(40) + [Sample(item, "bad") for item in items], kind="vector") as index:
        assert share_known(index, draw(np.arange(6, 40), 2)) == 1
        assert share_known(index, draw(STRANGERS, 2)) <= 0.03
        info = index.info()
        assert "'bad'" in " ".join(info.notes)
        if extra == "junk":
            assert (info.model.bins, info.model.close_pairs) == (["bad"], [])
            return
        assert (info.model.bins, info.model.close_pairs) == ([], [("0", "bad")])
        assert index.identify(draw([0], 2)[0]).status == "doubtful"
        index.merge("bad", into="0")
        assert (index.identify(draw([0], 2)[0]).identity, index.info().notes) == ("0", [])


def test_one_subject_under_two_names_costs_a_small_gallery_nothing():
    again = [Sample(item, "again") for item in draw([0] * 3, 3)]
    with built(vectors(12) + again, kind="vector") as index:
        assert share_known(index, draw(np.arange(1, 12), 2)) >= 0.9


@pytest.mark.parametrize("count", [1, 4, 12])
def test_strangers_from_a_second_source_are_not_named_before_or_after_a_refit(count):
    offset, labels = 2 * CENTRES[-1], np.arange(1000, 1000 + count).repeat(5)
    with built(vectors(100), kind="vector", auto_refit=False) as index:
        index.add_many(Samples(draw(labels, 1) + offset, labels))
        for _ in range(2):
            assert share_known(index, draw(STRANGERS[:-1], 2) + offset) <= 0.05
            assert share_known(index, draw(np.arange(100), 2)) >= 0.97
            index.refit()


@pytest.mark.parametrize("automatic", [True, False])
def test_an_outgrown_model_is_refitted_or_else_keeps_the_rate(automatic, monkeypatch):
    monkeypatch.setitem(KINDS, "vector", replace(KINDS["vector"], quick_refit=100))
    with built(vectors(3), kind="vector", auto_refit=automatic) as index:
        index.add_many(vectors(300)[15:])
        model = index.info().model
        assert share_known(index, draw(STRANGERS, 2)) <= 0.03
    assert (model.version, model.named is None) == ((2, False) if automatic else (1, True))


def test_the_figures_are_averaged_over_identities_or_withheld():
    hard = np.arange(1, 21).repeat(4)
    samples = [*Samples(draw([0] * 400, 1, 0.1), [0] * 400), *Samples(draw(hard, 1, 4), hard)]
    with built(samples, kind="vector") as index:
        model = index.info().model
    assert model.tested_identities == 21
    assert model.named <= model.accuracy < 0.5
    with built(vectors(3, 30) + vectors(50, 1)[3:], kind="vector") as index:
        info = index.info()
    assert (info.model.accuracy, info.model.named, info.model.tested_identities) == (None, None, 3)
    assert "only 3 of the identities" in info.notes[0]


def test_an_enrolled_zero_vector_names_no_zero_probe():
    with built([*vectors(20), Sample(np.zeros(64), "0")], kind="vector") as index:
        assert index.identify(np.zeros(64)).status == "unknown"
        assert share_known(index, draw(np.arange(20), 2)) == 1


def test_a_released_tiny_gallery_is_safe_as_soon_as_it_is_opened(path):
    (case,) = (case for case in GOLDEN if case.match("0001/image_sets"))
    strangers = [[shot(s, n)[::2, ::2] for n in range(5)] for s in range(100, 140)]
    with pyindex.open(unpack(case, path)) as index:
        assert (share_known(index, strangers), index.info().model.version) == (0, 1)


def test_a_filter_that_cannot_match_does_not_pass_for_a_stranger(corpus, path, caplog, capsys):
    with pyindex.build(corpus, path, **QUICK) as index:
        index.update("s0/0.png", metadata={"tenant": "a"})
        index.identify(shot(0, 9), where={"tenant": "b"})
        assert caplog.messages == []
        index.identify(shot(0, 9), where={"tenat": "a"})
    assert "no sample has metadata called 'tenat'" in caplog.text
    assert main(["query", str(path), str(corpus / "s0/0.png"), "--where", "year!=2021"]) == 2
    assert "only NAME=VALUE" in capsys.readouterr().err


def test_the_command_tells_an_identity_called_unknown_from_a_stranger(corpus, path, capsys):
    with pyindex.build(corpus, path, **QUICK) as index:
        index.rename("s0", "unknown")
    probes = [str(corpus / "s0/0.png"), str(save(corpus / "blank.png", decisions.BLANKS[0]))]
    main(["query", str(path), *probes, "-k", "1"])
    assert re.findall(r"png: (\S+)  \(risk", capsys.readouterr().out) == ['"unknown"', "unknown"]
    main(["query", str(path), *probes, "--json"])
    lines = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [(line["status"], round(line["risk"])) for line in lines] == [
        ("known", 0),
        ("unknown", 1),
    ]


def test_the_demo_names_enrolled_subjects_and_no_stranger():
    shown = subprocess.check_output([sys.executable, ROOT / "examples/demo.py"], text=True)
    enrolled, strangers = shown.split("Enrolled\n")[1].split("\n\nStrangers\n")
    assert " known" not in strangers
    for name, outcomes in (line.split(maxsplit=1) for line in enrolled.splitlines()):
        assert re.findall(r" known (\w+)", outcomes) == [name]


@pytest.mark.usefixtures("data")
@pytest.mark.parametrize(("identities", "least_named"), [(3, 15), (8, 65)])
def test_real_small_galleries_name_their_subjects_and_few_strangers(identities, least_named):
    rows = []
    for seed in range(4):
        split = decisions.draw("orl-5", identities, seed, most=100)
        with built(split.gallery) as index:
            rows.append(decisions.figures(index, split.probes, split.strangers))
    assert np.mean([row["named"] for row in rows]) >= least_named
    assert np.mean([row["strangers known"] for row in rows]) <= 3
