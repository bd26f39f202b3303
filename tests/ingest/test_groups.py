"""Groups that a person gives to a scan, or to one sample."""

import pytest

import pyindex
from pyindex import ConflictError, InputError, Sample
from tests.subjects import QUICK, save, shot


def groups(index):
    return {s.key: s.group for s in index.samples() + index.unlabelled() if s.group}


def changes_since_fit(index):
    with index._database.reading() as txn:
        return txn.state.changes_since_fit


def test_a_scan_gives_its_group_only_to_the_samples_that_it_adds(place, tmp_path):
    folder = tmp_path / "pile"
    with pyindex.create(place, **QUICK) as index:
        save(folder / "a.png", shot(0, 0))
        index.scan(folder, group="may")
        (folder / "a.png").rename(folder / "moved.png")
        save(folder / "b.png", shot(1, 0))
        index.scan(folder, group="june")
        index.scan([Sample(shot(2, 0), "", "own", group="july")], group="june")
        index.label(["b.png"], "ada")
        assert groups(index) == {"moved.png": "may", "b.png": "june", "own": "july"}
        with pytest.raises(InputError, match="blank"):
            index.scan(folder, group=" ")


def test_a_sync_that_labels_a_scanned_folder_keeps_its_groups(corpus, path):
    with pyindex.create(path, **QUICK) as index:
        keys = index.scan(corpus, group="may").added
        index.update(keys[0], group="june")
        index.sync(corpus)
        assert len(index) == len(keys)
        assert groups(index) == dict.fromkeys(keys, "may") | {keys[0]: "june"}


def test_a_group_is_set_cleared_and_undone(index):
    key, before = "s0/0.png", changes_since_fit(index)
    first = index.update(key, group="may")
    assert (first.keys, groups(index)) == ([key], {key: "may"})
    assert changes_since_fit(index) == before + 1
    assert index.update(key, group="may") is None
    index.update(key, group="")
    assert not groups(index)
    with pytest.raises(ConflictError, match="came after it"):
        index.undo(first.id)
    index.undo()
    assert groups(index) == {key: "may"}
    index.undo()
    assert (groups(index), changes_since_fit(index)) == ({}, before)
    with pytest.raises(InputError, match="blank"):
        index.update(key, group=" ")
    assert index.check() == pyindex.CheckReport([], [])


def test_a_sync_keeps_a_corrected_group_until_the_corpus_changes_its_own(corpus, path):
    manifest = corpus / "list.csv"

    def write(group):
        rows = [f"s{s}/{n}.png,s{s},{group}" for s in range(2) for n in range(2)]
        manifest.write_text("\n".join(["path,identity,group", *rows]))

    write("may")
    with pyindex.build(manifest, path, **QUICK) as index:
        index.update("s0/0.png", group="june")
        index.update("s0/1.png", group="")
        index.sync(manifest)
        assert [sample.group for sample in index.samples("s0")] == ["june", None]
        write("july")
        index.sync(manifest)
        assert set(groups(index).values()) == {"july"}
