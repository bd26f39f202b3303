import shutil
import sqlite3
import unicodedata
from contextlib import closing

import numpy as np
import pytest

import pyindex
from benchmarks import protocols
from pyindex import PyIndexError, Sample
from tests.subjects import QUICK, best, contents, gallery, run_python, save, shot, write_corpus


@pytest.mark.parametrize(("protocol", "least"), [("orl-5", 99), ("yaleb-5", 99), ("lfw-5", 75)])
@pytest.mark.usefixtures("data")
def test_real_faces_are_named_by_default_and_alike_in_another_process(protocol, least, path):
    split = protocols.splits(protocol)[0]
    probes = protocols.items(split.probes)
    with pyindex.build(split.gallery, path) as index:
        assert protocols.rank_one(index.identify_many(probes), split.probes) >= least
        expected = index.identify_many(probes[::20])
    code = "print(pyindex.open(sys.argv[1]).identify_many(sys.argv[2:]))"
    assert run_python(code, path, *probes[::20]) == f"{expected}\n"


def test_a_folder_builds_and_answers_after_it_is_deleted(corpus, place):
    with pyindex.build(corpus, place) as index:
        shutil.rmtree(corpus)
        assert contents(index) == {s.key: s.identity for s in gallery(8, 3)}
        index.refit(features="object")
        answer = index.identify(shot(3, 9), k=3)
    assert (answer.matches[0].identity, answer.model, len(answer.matches)) == ("s3", 2, 3)
    assert answer.matches[0].sample.startswith("s3/")


@pytest.mark.parametrize(
    ("subjects", "shots"),
    [(1, 1), (1, 2), (2, 1), (3, 1), (1, 9), (2, 19), (38, 1), (6, 1), (51, 5)],
)
def test_any_size_of_gallery_finds_a_fresh_sample_and_rejects_noise(subjects, shots, path, capfd):
    noise = np.random.default_rng(5).integers(0, 256, (5, 64, 64), np.uint8)
    with pyindex.build(gallery(subjects, shots), path) as index:
        answer = index.identify(shot(0, 99))
        assert answer.matches[0].identity == "s0"
        assert answer.status in (["known"] if subjects >= 6 else ["known", "doubtful"])
        assert [answer.identity for answer in index.identify_many(noise)] == [None] * 5
        model = index.info().model
    assert model.calibrated == (subjects >= 6)
    assert (model.accuracy is None) == (1 in (subjects, shots))
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("image", [shot(0, 0), np.zeros((20, 20))])
@pytest.mark.parametrize("identities", [1, 3, 8])
def test_a_gallery_of_only_duplicates_builds_and_answers(image, identities, path):
    with pyindex.build([Sample(image, f"s{i % identities}") for i in range(24)], path) as index:
        matches = index.identify(image, k=9).matches
        assert len(index) == 24
    assert [match.score for match in matches] == pytest.approx([1] * identities, abs=1e-3)


def test_one_name_in_two_normal_forms_is_one_identity_and_the_file_can_move(tmp_path, path):
    for number, form in enumerate(["NFC", "NFD"]):
        save(
            tmp_path / "c" / unicodedata.normalize(form, f"Sánchez/김{number}.png"), shot(0, number)
        )
    pyindex.build(tmp_path / "c", path, **QUICK).close()
    assert {file.name for file in tmp_path.iterdir()} == {"c", path.name}
    (tmp_path / "索引 100%?#").mkdir()
    with pyindex.open(path.rename(tmp_path / "索引 100%?#" / "a.db")) as index:
        assert contents(index) == {f"Sánchez/김{n}.png": "Sánchez" for n in (0, 1)}
        assert index.verify(shot(0, 5), unicodedata.normalize("NFD", "Sánchez"))


def test_an_index_is_overwritten_only_when_asked_and_its_readers_follow(index, place):
    for make in (lambda: pyindex.build(gallery(2, 1), place), lambda: pyindex.create(place)):
        with pytest.raises(pyindex.ConflictError, match="already exists"):
            make()
    with pytest.raises(PyIndexError, match="sample 0"):
        pyindex.build([Sample(b"junk", "x")], place, overwrite=True)
    assert (len(index), best(index, shot(7, 9))) == (32, "s7")
    pyindex.build([Sample(shot(7, 0), "new")], place, overwrite=True, **QUICK).close()
    assert (len(index), best(index, shot(7, 9))) == (1, "new")


def test_another_file_is_overwritten_only_when_asked(corpus, path):
    path.write_text("my thesis")
    with pytest.raises(pyindex.ConflictError):
        pyindex.build(corpus, path)
    assert path.read_text() == "my thesis"
    with pyindex.build(corpus, path, overwrite=True, **QUICK) as index:
        assert len(index) == 24


def test_a_failed_build_names_the_file_and_leaves_nothing(corpus, path):
    (corpus / "s5/1.png").write_bytes((corpus / "s5/1.png").read_bytes()[:200])
    with pytest.raises(PyIndexError, match=r"s5/1\.png: .*cut short.*--skip-bad"):
        pyindex.build(corpus, path)
    assert list(path.parent.iterdir()) == [corpus]


def test_two_builds_of_one_database_do_not_mix(corpus, path):
    def intrude(*_):
        with pytest.raises(pyindex.BusyError, match="another process is building"):
            pyindex.create(path)

    with pyindex.build(corpus, path, progress=intrude, **QUICK) as index:
        assert len(index) == 24


def test_an_interrupted_build_cannot_be_opened_and_resumes(tmp_path, path, monkeypatch):
    corpus = write_corpus(tmp_path / "corpus", 30, 10)

    def interrupt(stage, done, _total):
        if (stage, done) == ("reading", 300):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        pyindex.build(corpus, path, progress=interrupt, **QUICK)
    assert not path.exists()
    with pytest.raises(PyIndexError, match="did not finish"):
        pyindex.open(f"{path}.partial")
    (corpus / "s0/0.png").unlink()
    with pyindex.build(corpus, path, **QUICK) as index:
        assert (len(index), len(index.built.unchanged), len(index.built.added)) == (299, 255, 44)
        assert best(index, shot(29, 99)) == "s29"


@pytest.mark.parametrize("corpus_changes", [False, True])
def test_a_resumed_build_keeps_its_model_unless_the_corpus_changed(tmp_path, path, corpus_changes):
    corpus, stages = write_corpus(tmp_path / "corpus", 30, 10), set()

    def interrupt(stage, _done, _total):
        if stage == "indexing":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        pyindex.build(corpus, path, progress=interrupt, **QUICK)
    if corpus_changes:
        (corpus / "s0/0.png").unlink()
    with (
        pyindex.build(corpus, path, progress=lambda stage, *_: stages.add(stage), **QUICK) as index,
        pyindex.build(corpus, tmp_path / "whole.db", **QUICK) as whole,
    ):
        assert ("fitting the model" in stages) == corpus_changes
        assert index.check(repair=False)
        assert not index.info().refit_due
        probes = [shot(subject, 99) for subject in range(30)]
        resumed, expected = index.rank(probes), whole.rank(probes)
    np.testing.assert_array_equal(resumed.samples[:, 0], expected.samples[:, 0])
    np.testing.assert_allclose(resumed.scores, expected.scores, atol=1e-4)


@pytest.mark.parametrize(
    ("source", "options", "cause"),
    [
        ("empty", {}, "empty: it holds no samples"),
        ("missing", {}, "missing: cannot be read .No such file"),
        ("corpus/s0/0.png", {}, r"0\.png: it is one sample"),
        ([], {}, "no samples"),
        (7, {}, "source: expected"),
        ([shot(0, 0)], {}, "sample 0: expected a Sample"),
        ([Sample(np.zeros(9), "a")], {}, r"sample 0: expected shape.*\(9,\)"),
        ([Sample(np.full((4, 4), np.nan), "a", "k")], {}, "sample k: .*NaN"),
        ([Sample(shot(0, 0), " ")], {}, "identity ' '.*blank"),
        ([Sample(shot(0, 0), "a\0")], {}, "NUL"),
        ([Sample(shot(0, 0), "\ud800")], {}, "not valid Unicode"),
        ([Sample(shot(0, 0), None)], {}, "expected text"),
        ([Sample(shot(0, 0), "a", metadata={"x": np.nan})], {}, "metadata"),
        ([Sample(shot(0, n), "a", "k") for n in (0, 1)], {}, "key 'k'"),
        ("corpus", {"kind": "smell"}, "kind 'smell'"),
        ("corpus", {"features": "sift"}, "features 'sift'"),
        ("corpus", {"keep": 2}, "keep=2"),
        ("corpus", {"shrink": 1}, "shrink: there is no such option"),
        ("corpus", {"false_accept_rate": 5}, "false_accept_rate=5"),
    ],
)
def test_bad_input_is_named_with_its_cause(source, options, cause, corpus, path, monkeypatch):
    monkeypatch.chdir(corpus.parent)
    (corpus.parent / "empty").mkdir()
    with pytest.raises(PyIndexError, match=cause):
        pyindex.build(source, path, **options)
    assert not list(path.parent.glob("index*"))


def test_what_is_no_index_is_refused_and_left_alone(tmp_path):
    (tmp_path / "text").write_text("hello " * 100)
    (tmp_path / "empty").touch()
    with closing(sqlite3.connect(tmp_path / "other")) as other:
        other.execute("CREATE TABLE t (x)")
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    for name in ("text", "empty", "other"):
        with pytest.raises(PyIndexError, match=f"{name}: it is not a pyindex database"):
            pyindex.open(tmp_path / name)
    for wrong in (tmp_path / "missing", f"sqlite:///{tmp_path}/missing", tmp_path):
        with pytest.raises(PyIndexError, match=r"no such file|a folder"):
            pyindex.open(wrong)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before
