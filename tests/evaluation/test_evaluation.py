import json
import os
from dataclasses import replace

import numpy as np
import pytest

import pyindex
from pyindex import Sample, Samples
from pyindex.cli import main
from tests.subjects import QUICK, gallery, run_python, save, shot


def test_probes_give_the_figures_that_their_answers_do(index):
    probes = [Sample(shot(s, 9), f"s{s}", f"p{s}") for s in range(7)]
    probes += [Sample(shot(0, 10), "s7", "wrong"), Sample(shot(1, 0), "s1", "enrolled")]
    probes += [Sample(shot(s, 0), f"s{s}") for s in range(100, 200)]
    found = pyindex.evaluate(index, probes)
    assert (found.probes, found.strangers, found.rank_one, found.cmc[-1]) == (8, 100, 7 / 8, 1)
    answers = index.identify_many(probe.item for probe in probes[9:])
    assert found.false_accepts == np.mean([answer.identity is not None for answer in answers])
    assert (found.open_set[0][0], found.open_set[-1]) == (0.01, (1, 7 / 8))
    assert [(c.identity, c.taken_for, c.count) for c in found.confusions] == [("s7", "s0", 1)]
    assert (found.suspects[0].probe, found.duplicates) == ("wrong", [("enrolled", "s1/0.png")])


def test_cross_validation_finds_wrong_labels_and_duplicates(path):
    samples = gallery(20, 6)
    samples[0] = replace(samples[0], identity="s9")
    retouched = shot(5, 0)
    retouched[0, :3] += 1
    samples += [Sample(shot(3, 0), "s3", "copy"), Sample(retouched, "s5", "retouched")]
    with pyindex.build(samples, path, **QUICK) as index:
        found = pyindex.evaluate(index)
    assert (found.probes, found.strangers) == (122, 122)
    assert 0.95 < found.rank_one < 1
    assert "s0/0.png" in [suspect.probe for suspect in found.suspects if suspect.looks_like == "s0"]
    assert {("copy", "s3/0.png"), ("retouched", "s5/0.png")} <= set(found.duplicates)


def test_labels_that_mean_nothing_evaluate_at_chance(path):
    with pyindex.build([Sample(shot(n, 0), f"s{n % 10}") for n in range(120)], path) as index:
        assert pyindex.evaluate(index).rank_one < 0.25
        with pytest.raises(pyindex.InputError, match="none is new"):
            pyindex.evaluate(index, [Sample(shot(0, 0), "s0")])


def test_the_command_prints_the_same(corpus, path, tmp_path, capsys):
    pyindex.build(corpus, path, **QUICK).close()
    save(tmp_path / "probes/s1/a.png", shot(1, 9))
    assert main(["evaluate", str(path), str(tmp_path / "probes"), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["cmc"][0] == 1
    assert main(["evaluate", str(path)]) == 0
    with pyindex.open(path) as index:
        found, model = pyindex.evaluate(index), index.info().model
        preview = index.refit(dry_run=True)
    assert f"{model.held_out} probes and 24 strangers" in capsys.readouterr().out
    assert [found.rank_one, preview.current.accuracy] == pytest.approx([model.accuracy] * 2)
    assert [found.named, preview.current.named] == pytest.approx([model.named] * 2)


def test_fresh_probes_in_two_dimensions_are_not_duplicates(path):
    labels = np.arange(1000) % 10
    points = np.random.default_rng(0).normal(labels[:, None], 1, (1000, 2))
    with pyindex.build(Samples(points[:500], labels[:500]), path, kind="vector") as index:
        found = pyindex.evaluate(index, Samples(points[499:], labels[499:]))
    assert (found.probes, found.duplicates) == (500, [("sample-0", "sample-500")])


def test_the_folds_are_the_same_in_every_run(path):
    samples = [Sample(shot(n, 0), f"s{n % 6}", group="one sitting") for n in range(30)]
    pyindex.build(samples, path, **QUICK).close()
    code = "print(pyindex.evaluate(pyindex.open(sys.argv[1])).cmc)"
    runs = {run_python(code, path, env=os.environ | {"PYTHONHASHSEED": seed}) for seed in "12"}
    assert len(runs) == 1
