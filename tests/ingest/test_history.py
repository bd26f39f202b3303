from dataclasses import replace
from pathlib import Path

import pytest

import pyindex
from pyindex import ConflictError, Expected, NotFoundError, Sample
from pyindex.kinds import KINDS
from tests.subjects import QUICK, best, contents, gallery, save, shot


def scan(index, subjects, numbers=(10, 11)):
    samples = [Sample(shot(s, n), "", f"new/{s}-{n}") for s in subjects for n in numbers]
    return index.scan(samples).added


def test_labels_reach_every_connection_and_can_be_taken_off(index, place):
    keys = scan(index, [20])
    with pyindex.open(place) as other:
        index.add(shot(0, 30), "s0")
        assert best(other, shot(20, 12)) != "ada"
        with pytest.raises(NotFoundError, match="missing"):
            index.label([*keys, "missing"], "ada")
        index.label(keys, "ada")
        assert (best(other, shot(20, 12)), other.unlabelled()) == ("ada", [])
        index.label(keys, None)
        assert "ada" not in [match.identity for match in other.identify(shot(20, 12), k=20).matches]
        assert [sample.key for sample in other.unlabelled()] == keys
    assert index.check() == pyindex.CheckReport([], [])


def test_a_rejected_suggestion_does_not_come_back(index):
    first, second = scan(index, [3])

    def suggested(key):
        return [match.identity for match in index.suggestions(k=9)[key].matches]

    index.reject([first], "s3")
    index.label(["s3/0.png"], None)
    index.rename("s3", "ada")
    index.merge("ada", "s4")
    index.refit()
    assert ["s4" in suggested(key) for key in (first, second, "s3/0.png")] == [False, True, False]
    for _ in range(4):
        index.undo()
    assert suggested(first)[0] == "s3"


def test_every_edit_is_listed_and_undone_in_turn(index):
    keys, states = scan(index, [20]), []
    for edit in (
        lambda: index.label(keys, "ada"),
        lambda: index.update("s0/0.png", "ada", {"site": "oslo"}),
        lambda: index.rename("ada", "Ada L."),
        lambda: index.merge("s1", "Ada L."),
        lambda: index.label(["s2/0.png", keys[0]], None),
    ):
        states.append({s.key: s for s in index.samples() + index.unlabelled()})
        edit()
    history = index.history()
    assert list(map(str, history)) == [
        "unlabelled 2 samples",
        "merged 's1' into 'Ada L.'",
        "renamed 'ada' to 'Ada L.'",
        "corrected 's0/0.png'",
        "labelled 2 samples as 'ada'",
    ]
    assert index.history(offset=1, limit=2) == history[1:3]
    for entry in history:
        assert index.undo().id == entry.id
        assert {s.key: s for s in index.samples() + index.unlabelled()} == states.pop()
    assert all(entry.undone >= entry.time for entry in index.history())
    with pytest.raises(NotFoundError, match="no edit to undo"):
        index.undo()
    with pytest.raises(ConflictError, match="already been undone"):
        index.undo(history[0].id)


def test_an_overtaken_undo_is_refused_by_name_and_an_independent_one_is_not(index):
    index.label(["s0/0.png"], "ada")
    index.label(["s1/0.png"], "grace")
    index.rename("ada", "Ada L.")
    renamed, independent, overtaken = index.history()
    before = contents(index)
    with pytest.raises(ConflictError, match=f"entry {renamed.id}, renamed 'ada' to 'Ada L.', came"):
        index.undo(overtaken.id)
    index.undo(independent.id)
    assert contents(index) == before | {"s1/0.png": "s1"}
    index.add(shot(30, 0), "ada")
    with pytest.raises(ConflictError, match="another identity is now called 'ada'"):
        index.undo(renamed.id)


def test_undoing_a_merge_gives_the_folder_back(corpus, path):
    with pyindex.build(corpus, path, **QUICK) as index:
        index.rename("s0", "ada")
        index.merge("ada", "s1")
        index.undo()
        save(corpus / "s0/new.png", shot(0, 9))
        index.sync(corpus)
        assert index.get("s0/new.png").identity == "ada"


def test_a_removed_person_is_in_no_history_under_any_name(index, place):
    keys = scan(index, [20], range(4))
    index.label(keys, "Former Name")
    index.label(keys[:1], "s0")
    index.rename("Former Name", "Later Name")
    index.label(keys[1:2], "Other Self")
    index.merge("Other Self", "Later Name")
    index.rename("s5", "kept")
    index.remove_identity("Later Name")
    assert list(map(str, index.history())) == ["removed 3 samples", "renamed 's5' to 'kept'"]
    if "://" not in place:
        stored = b"".join(file.read_bytes() for file in Path(place).parent.glob("index.db*"))
        assert not [
            name for name in (b"Former Name", b"Later Name", b"Other Self") if name in stored
        ]


def offered(index, key):
    return {match.identity for match in index.suggestions([key], k=20)[key].matches}


def test_undoing_a_merge_gives_each_rejection_back_to_its_identity(index):
    (key,) = scan(index, [20], [0])
    index.reject([key], "s0")
    index.merge("s0", "s1")
    assert "s1" not in offered(index, key)
    index.undo()
    assert offered(index, key) & {"s0", "s1"} == {"s1"}


def test_undo_brings_an_identity_back_with_its_rejections(index):
    first, second = scan(index, [20, 21], [0])
    index.label([first], "ada")
    index.reject([second], "ada")
    index.label([first], None)
    index.undo()
    assert (index.get(first).identity, "ada" in offered(index, second)) == ("ada", False)


def test_undo_is_not_stuck_behind_a_name_that_has_changed_or_gone(index):
    first, second = scan(index, [20])
    named = index.label([first], "ada")
    renamed = index.rename("ada", "Ada L.")
    index.label([second], "Ada L.")
    index.undo(renamed.id)
    assert index.undo().keys == [second]
    index.reject([second], "ada")
    index.undo(named.id)
    assert (index.undo().action, len(index.unlabelled())) == ("reject", 2)


def test_undoing_a_label_fits_no_model(index):
    index.label(scan(index, [20], [0]), "ada")
    index.refit()
    before = index.info().model.version
    index.undo()
    assert (index.info().model.version, index.info().refit_due) == (before, False)


def test_a_removal_leaves_the_history_of_someone_else_who_has_the_name(index):
    first, second = scan(index, [20, 21], [0])
    index.label([first], "new")
    index.rename("new", "ada")
    kept = index.label([second], "new")
    index.remove_identity("ada")
    removal, *others = index.history()
    assert (removal.action, removal.identity, removal.keys, others) == ("remove", None, [], [kept])
    with pytest.raises(ConflictError, match="a removal cannot be undone"):
        index.undo(removal.id)


def test_one_action_is_one_entry(index):
    *keys, odd = scan(index, [0, 1, 20, 21], [10])
    index.accept({keys[0]: "s0", keys[1]: "s1"})
    index.label(keys[2:], "ada", rejecting=[odd])
    assert "ada" not in offered(index, odd)
    assert [index.undo().keys for _ in range(2)] == [keys[2:], keys[:2]]
    index.label(keys[2:], "ada")
    assert ("ada" in offered(index, odd), len(index)) == (True, 33)


@pytest.mark.parametrize(
    "edit",
    [
        lambda index, key: index.label([key], "s2", expect=Expected(labels={key: None})),
        lambda index, key: index.label([key], "s7", expect=Expected(identities=["s7"])),
        lambda index, key: index.accept({key: "s2"}),
        lambda index, _: index.remove_identity("s0", expect=Expected(counts={"s0": 4})),
    ],
)
def test_an_edit_is_refused_if_what_it_expects_has_changed(index, edit):
    (key,) = scan(index, [20], [0])
    index.label([key], "s1")
    index.merge("s7", "s0")
    before = contents(index), index.history()
    with pytest.raises(ConflictError, match="Nothing was changed"):
        edit(index, key)
    assert (contents(index), index.history()) == before


def test_a_removed_person_leaves_the_model_in_a_gallery_of_any_size(path, monkeypatch):
    monkeypatch.setitem(KINDS, "image", replace(KINDS["image"], quick_refit=10))
    with pyindex.build(gallery(10, 4), path, **QUICK | {"dimension": 29}) as index:
        index.add(shot(20, 0), "newcomer")
        index.remove_identity("newcomer")
        index.merge("s8", "s9")
        assert index.info().model.version == 1
        index.remove_identity("s0")
        assert (index.info().model.version, index.info().refit_due) == (2, False)
