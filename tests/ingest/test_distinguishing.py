"""A pair of identities that a person has dismissed stays dismissed."""

import shutil

import pytest

import pyindex
from pyindex import ConflictError, Expected, NotFoundError, Sample
from pyindex.store import identities, rejections
from tests.subjects import QUICK, shot


def distinct(index, among=None):
    among = among or list(index.identities())
    with index._database.reading() as txn:
        names = {id_: name for name, id_ in identities.ids_of(txn, among).items()}
        return sorted(sorted(map(names.get, p)) for p in rejections.distinct_pairs(txn, names))


def enrol_rejecting(index, identity, rejected):
    index.scan([Sample(shot(20, 0), "", "new")])
    index.reject(["new"], rejected)
    index.label(["new"], identity)


def test_it_is_one_edit_that_can_be_undone(index):
    edit = index.distinguish("s0", "s1")
    assert str(edit) == "marked 's0' and 's1' as different subjects"
    assert index.distinguish("s1", "s0") is None
    assert (index.history(), distinct(index)) == ([edit], [["s0", "s1"]])
    assert not distinct(index, among=["s0", "s2"])
    index.undo()
    assert not distinct(index)


def test_it_needs_two_identities_as_they_were_seen(index):
    with pytest.raises(ConflictError, match="itself"):
        index.distinguish("s0", "s0")
    with pytest.raises(NotFoundError, match="nobody"):
        index.distinguish("s0", "nobody")
    with pytest.raises(ConflictError, match="now has 4"):
        index.distinguish("s0", "s1", expect=Expected(counts={"s0": 3}))
    assert not index.history()


def test_it_outlasts_other_edits_and_refits(index):
    edit = index.distinguish("s0", "s1")
    index.remove("s0/0.png", "s1/3.png")
    index.label(["s0/1.png"], "s2")
    index.rename("s0", "ada")
    index.refit()
    assert distinct(index) == [["ada", "s1"]]
    index.merge("s1", into="s3")
    assert distinct(index) == [["ada", "s3"]]
    index.merge("s3", into="ada")
    assert not distinct(index)
    for _ in range(3):
        index.undo()
    assert distinct(index) == [["s0", "s1"]]
    index.undo(edit.id)
    assert not distinct(index)
    assert index.check() == pyindex.CheckReport([], [])


def test_one_rejected_suggestion_dismisses_no_pair(index):
    enrol_rejecting(index, "twin", rejected="s0")
    assert not distinct(index)


@pytest.mark.parametrize("removed", ["s0", "twin"])
def test_removing_either_identity_erases_the_entry(index, removed):
    enrol_rejecting(index, "twin", rejected="s0")
    index.distinguish("s0", "twin")
    assert distinct(index) == [["s0", "twin"]]
    index.remove_identity(removed)
    assert not any(removed in str(edit) for edit in index.history())


def test_a_sync_still_drops_the_samples_whose_files_are_gone(corpus, path):
    with pyindex.build(corpus, path, **QUICK) as index:
        index.distinguish("s0", "s1")
        (corpus / "s0/0.png").unlink()
        assert index.sync(corpus).removed == ["s0/0.png"]
        shutil.rmtree(corpus / "s1")
        assert len(index.sync(corpus).missing) == 3
        assert distinct(index) == [["s0", "s1"]]
