from pathlib import Path

import pytest

import pyindex
from pyindex import ConflictError, NotFoundError, Sample
from tests.subjects import QUICK, best, contents, save, shot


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
    assert list(map(str, index.history())) == ["renamed 's5' to 'kept'"]
    if "://" not in place:
        stored = b"".join(file.read_bytes() for file in Path(place).parent.glob("index.db*"))
        assert not [
            name for name in (b"Former Name", b"Later Name", b"Other Self") if name in stored
        ]
