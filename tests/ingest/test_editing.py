import logging
from dataclasses import replace
from unicodedata import normalize

import numpy as np
import pytest

import pyindex
from benchmarks import protocols
from pyindex import ConflictError, NotFoundError, PyIndexError, Sample
from pyindex.kinds import KINDS
from tests.subjects import QUICK, best, contents, gallery, save, shot


def test_a_sample_is_read_back_and_corrected(index):
    metadata = {"note": "'); DROP TABLE x; -- \0 é", "height": np.float32(1.5), "tags": [1, None]}
    key = index.add(shot(20, 0), "Robert'); --", metadata=metadata, group="day 1")
    sample = index.get(key)
    assert sample == pyindex.StoredSample(key, "Robert'); --", "day 1", metadata, None)
    np.testing.assert_array_equal(sample.thumbnail, shot(20, 0))
    index.update(key, identity="bobby")
    assert (index.get(key).metadata, best(index, shot(20, 1))) == (metadata, "bobby")
    index.update(key, metadata={})
    assert index.samples("bobby") == [pyindex.StoredSample(key, "bobby", "day 1", {}, None)]
    assert list(index.identities()) == ["bobby", *(f"s{i}" for i in range(8))]


def test_changes_by_one_connection_are_in_the_next_answer_of_another(index, place):
    probe = shot(3, 9)
    with pyindex.open(place) as other:
        first = other.identify(probe).matches[0].sample
        index.remove(first)
        assert first not in [match.sample for match in other.search(probe, 99)]
        index.rename("s3", "three")
        assert best(other, probe) == "three"
        index.merge("three", into="s4")
        assert (best(other, probe), other.counts()["s4"]) == ("s4", 7)
        index.remove_identity("s4")
        names = [match.identity for match in other.identify(probe).matches]
    assert len(names) == 5
    assert "s4" not in names


def test_labels_stay_right_after_a_middle_row_is_removed_and_another_added(index, place):
    index.remove("s2/1.png", "s7/3.png")
    with pyindex.open(place) as reopened:
        reopened.add(shot(9, 0), "s9", "s9/0.png")
        for key, identity in contents(reopened).items():
            (match,) = reopened.search(shot(int(key[1]), int(key[3])), 1)
            assert (match.sample, match.identity, match.score) == (key, identity, pytest.approx(1))


def test_an_index_can_be_emptied_and_filled_again(index):
    for identity in index.identities():
        index.remove_identity(identity)
    assert (index.info().model, index.identify(shot(0, 0)).matches) == (None, [])
    index.add(shot(0, 0), "again")
    assert best(index, shot(0, 1)) == "again"
    assert index.check() == pyindex.CheckReport([], [])


@pytest.mark.parametrize(
    ("change", "error"),
    [
        (lambda i: i.remove("s0/0.png", "nothing"), NotFoundError),
        (lambda i: i.remove_identity("nobody"), NotFoundError),
        (lambda i: i.rename("s0", "s1"), ConflictError),
        (lambda i: i.merge("s0", into="s0"), ConflictError),
        (lambda i: i.merge("s0", into="nobody"), NotFoundError),
        (lambda i: i.update("s0/0.png", "new", {"bad": object()}), PyIndexError),
        (lambda i: i.add(shot(9, 0), "s0", "s0/0.png"), ConflictError),
        (lambda i: i.add(shot(0, 0), "other", "s0/0.png"), ConflictError),
        (lambda i: i.add_many([Sample(shot(9, 0), "s9"), Sample(b"junk", "s9")]), PyIndexError),
        (lambda i: i.refit(features="sift"), PyIndexError),
    ],
)
def test_a_refused_change_changes_nothing(index, change, error):
    before = index.samples(), index.info()
    with pytest.raises(error):
        change(index)
    assert (index.samples(), index.info()) == before


def test_a_file_is_added_once_and_never_replaces_another_of_its_name(index, tmp_path):
    capture = save(tmp_path / "camera/capture.png", shot(9, 0))
    first = index.add(capture, "s9")
    assert (first, index.add(capture, "s9"), len(index)) == ("camera/capture.png", first, 33)
    second = index.add(save(capture, shot(9, 1)), "s9")
    assert second != first
    assert (index.add(capture, "s9"), len(index)) == (second, 34)


def test_it_is_automatic_as_it_grows_unless_told_not_to(index):
    index.add_many(gallery(9, 4)[32:])
    assert (index.identify(shot(8, 9)).model, index.info().refit_due) == (1, False)
    index.add_many(gallery(10, 4)[36:])
    assert (index.identify(shot(8, 9)).model, index.info().refit_due) == (2, False)
    index.configure(auto_refit=False)
    index.add_many(gallery(20, 4)[40:])
    assert (index.identify(shot(19, 9)).model, index.info().refit_due) == (2, True)
    assert best(index, shot(19, 9)) == "s19"


def test_a_large_index_says_that_a_refit_is_due(path, monkeypatch, caplog):
    monkeypatch.setitem(KINDS, "image", replace(KINDS["image"], quick_refit=10))
    with pyindex.build(gallery(6, 2), path, **QUICK | {"dimension": 31}) as index:
        with caplog.at_level(logging.WARNING):
            index.add_many(gallery(9, 2)[12:])
        assert "refit is due" in caplog.text
        assert "refit is due" in index.info().notes[0]
        index.refit()
        assert (index.info().notes, index.info().model.version) == ([], 2)


def test_settings_given_by_hand_outlast_refits_until_they_are_handed_back(index):
    index.refit(dimension=8, height=1)
    index.refit()
    assert index.info().model.settings["dimension"] == index.embed([shot(0, 0)]).shape[1] == 8
    assert len(index.info().model.nodes) == 3
    index.refit(dimension=None, features=None)
    assert ("dimension" in index.info().set_by_hand, index.features) == (False, "auto")


@pytest.mark.usefixtures("data")
def test_enrolling_one_at_a_time_is_as_good_as_building(tmp_path):
    split = protocols.splits("orl-5")[0]
    split = split.enrolling(split.identities[:15])
    with (
        pyindex.create(tmp_path / "a") as grown,
        pyindex.build(split.gallery, tmp_path / "b") as built,
    ):
        for sample in split.gallery:
            grown.add(sample.item, sample.identity)
        probes = protocols.items(split.probes)
        slow, fast = (
            protocols.rank_one(i.identify_many(probes), split.probes) for i in (grown, built)
        )
    assert slow >= fast - 1.5


@pytest.mark.parametrize("stored", ["NFC", "NFD"])
def test_a_filter_matches_text_in_either_normal_form(index, stored):
    index.update("s3/0.png", metadata={normalize(stored, "región"): normalize(stored, "Málaga")})
    for asked in ("NFC", "NFD"):
        where = {normalize(asked, "región"): normalize(asked, "Málaga")}
        assert [match.sample for match in index.search(shot(0, 0), where=where)] == ["s3/0.png"]
