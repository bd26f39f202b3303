import os
import shutil
import socket

import pytest

import pyindex
from pyindex import PyIndexError
from tests.subjects import QUICK, best, contents, save, shot, write_corpus


@pytest.fixture
def synced(corpus, place):
    with pyindex.build(corpus, place, **QUICK) as index:
        yield index


def test_sync_goes_by_content_and_a_dry_run_changes_nothing(synced, corpus):
    swapped = save(corpus / "s0/x.bmp", shot(0, 7))
    synced.sync(corpus)
    times = swapped.stat()
    os.utime(save(swapped, shot(0, 8)), ns=(times.st_atime_ns, times.st_mtime_ns))
    assert swapped.stat().st_size == times.st_size
    shutil.rmtree(corpus / "s1")
    save(corpus / "s9/0.png", shot(9, 0))
    before = contents(synced)

    planned = synced.sync(corpus, dry_run=True)
    assert contents(synced) == before
    assert (planned.added, planned.replaced) == (["s9/0.png"], ["s0/x.bmp"])
    assert planned.removed == [f"s1/{n}.png" for n in range(3)]
    assert synced.sync(corpus) == planned
    assert synced.search(shot(0, 8), 1) == [pyindex.Match("s0", pytest.approx(1), "s0/x.bmp")]
    assert "s1" not in synced.counts()
    assert synced.check() == pyindex.CheckReport([], [])


def test_touched_files_are_not_added_twice(synced, corpus):
    for file in corpus.rglob("*.png"):
        file.touch()
    assert len(synced.sync(corpus).unchanged) == 24
    assert synced.add_many(corpus) == list(contents(synced))
    assert synced.add(corpus / "s0/0.png", "s0") == "s0/0.png"
    assert len(synced) == 24


def test_renames_merges_and_corrections_are_kept(synced, corpus):
    synced.rename("s0", "Ada")
    synced.merge("s1", into="Ada")
    synced.rename("Ada", "Ada L.")
    synced.update("s2/0.png", identity="s3", metadata={"fixed": True})
    for name in ("s0/new.png", "s1/new.png", "s1/0.png", "s2/0.png", "s2/new.png"):
        save(corpus / name, shot(int(name[1]), 20))
    synced.sync(corpus)
    assert list(synced.counts().items())[:3] == [("Ada L.", 8), ("s2", 3), ("s3", 4)]
    assert synced.get("s2/0.png").metadata == {"fixed": True}


def test_only_that_corpus_is_touched_even_where_paths_coincide(synced, corpus, tmp_path):
    by_hand = synced.add(shot(0, 9), "s0")
    other = save(tmp_path / "other/s0/0.png", shot(0, 8)).parents[1]
    (twin,) = synced.add_many(other)
    shutil.rmtree(corpus / "s0")
    synced.sync(corpus)
    assert [sample.key for sample in synced.samples("s0")] == [by_hand, twin]
    assert synced.sync(other) == pyindex.Changes(unchanged=[twin])


def test_a_moved_corpus_is_recognised_and_a_lookalike_is_not(synced, corpus, tmp_path):
    moved = corpus.rename(tmp_path / "moved")
    lookalike = write_corpus(tmp_path / "lookalike", 6, 3)
    for file in lookalike.rglob("*.png"):
        save(file, shot(int(file.parent.name[1]), 50 + int(file.stem)))
    assert synced.sync(lookalike, dry_run=True).removed == []
    (moved / "s0/0.png").unlink()
    changes = synced.sync(moved)
    assert (changes.removed, changes.added) == (["s0/0.png"], [])


def test_a_missing_or_unmounted_folder_empties_nothing(synced, corpus):
    shutil.rmtree(corpus)
    with pytest.raises(PyIndexError, match="No such file"):
        synced.sync(corpus)
    corpus.mkdir()
    with pytest.raises(PyIndexError, match="mounted"):
        synced.sync(corpus)
    (corpus / "s0").symlink_to("/nowhere")
    with pytest.raises(PyIndexError, match="none of its samples"):
        synced.sync(corpus, skip_bad=True)
    assert len(synced) == 24


def test_what_cannot_be_read_is_kept(synced, corpus):
    (corpus / "s0/0.png").write_bytes(b"")
    shutil.rmtree(corpus / "s1")
    (corpus / "s1").symlink_to("/nowhere")
    changes = synced.sync(corpus, skip_bad=True)
    assert (len(changes.skipped), changes.removed, len(synced)) == (2, [], 24)


def test_a_manifests_new_labels_are_taken(corpus, path):
    manifest = corpus / "list.csv"
    manifest.write_text("path,identity,site\ns0/0.png,a,oslo\ns1/0.png,b,oslo\n")
    with pyindex.build(manifest, path, **QUICK) as index:
        index.update("s0/0.png", identity="corrected")
        manifest.write_text("path,identity,site\ns0/0.png,a,rome\ns1/0.png,c,oslo\n")
        assert index.sync(manifest).relabelled == ["s0/0.png", "s1/0.png"]
        assert contents(index) == {"s0/0.png": "corrected", "s1/0.png": "c"}
        assert best(index, shot(1, 0), where={"site": "rome"}) == "corrected"
        assert list(index.identities()) == ["c", "corrected"]


def test_after_a_merge_is_undone_new_files_go_to_the_living_name(synced, corpus):
    synced.merge("s1", into="s0")
    assert synced.info().aliases == [pyindex.Alias("s1", "s0", str(corpus))]
    for number in range(3):
        synced.update(f"s1/{number}.png", identity="s1")
    save(corpus / "s1/new.png", shot(1, 9))
    synced.sync(corpus)
    assert (synced.get("s1/new.png").identity, synced.info().aliases) == ("s1", [])


def test_an_alias_belongs_to_the_corpus_that_used_it(synced, corpus, tmp_path):
    synced.rename("s5", "Bob")
    (other,) = synced.add_many(save(tmp_path / "day 2/s5/other.png", shot(30, 0)).parents[1])
    save(corpus / "s5/new.png", shot(5, 9))
    synced.sync(corpus)
    assert (synced.get(other).identity, synced.get("s5/new.png").identity) == ("s5", "Bob")


@pytest.mark.parametrize(
    ("target", "identity"), [("s3/2025/0.png", "s4"), ("s3/renamed.png", "s4"), ("s5/9.png", "s5")]
)
def test_a_moved_file_keeps_its_corrections(synced, corpus, target, identity):
    synced.update("s3/0.png", identity="s4", metadata={"checked": "yes"})
    synced.search(shot(3, 0))
    os.renames(corpus / "s3/0.png", corpus / target)
    changes = synced.sync(corpus, before_removing=lambda keys, _: keys and pytest.fail(keys[0]))
    assert (changes.moved, changes.added, changes.removed) == ({"s3/0.png": target}, [], [])
    assert synced.search(shot(3, 0), 1) == [pyindex.Match(identity, pytest.approx(1), target)]
    assert synced.get(target).metadata == {"checked": "yes"}


def test_files_that_swap_names_keep_their_corrections(synced, corpus):
    synced.update("s3/0.png", identity="s4")
    save(corpus / "s3/0.png", shot(3, 1)), save(corpus / "s3/1.png", shot(3, 0))
    assert synced.sync(corpus).moved == {"s3/0.png": "s3/1.png", "s3/1.png": "s3/0.png"}
    assert [synced.get(f"s3/{n}.png").identity for n in (0, 1)] == ["s3", "s4"]
    assert synced.check() == pyindex.CheckReport([], [])


def test_a_folder_renamed_after_its_identity_keeps_its_corrections(synced, corpus):
    synced.update("s3/0.png", identity="s4")
    synced.rename("s3", "Ada")
    (corpus / "s3").rename(corpus / "Ada")
    synced.sync(corpus)
    assert [synced.get(f"Ada/{n}.png").identity for n in range(3)] == ["s4", "Ada", "Ada"]


def test_one_file_under_two_names_is_refused_or_in_a_corpus_listed(
    synced, corpus, tmp_path, caplog
):
    copy = shutil.copy(corpus / "s6/0.png", tmp_path)
    with pytest.raises(pyindex.ConflictError, match=r"enrolled as 's6', under 's6/0\.png'"):
        synced.add(copy, "s7")
    synced.add(pyindex.Cropped(copy, (0, 0, 16, 32)), "s7")
    synced.add(copy, "s7", key="on purpose")
    shutil.copy(corpus / "s1/0.png", corpus / "s2/twin.png")
    assert synced.sync(corpus).added == ["s2/twin.png"]
    pyindex.build(corpus, tmp_path / "again.db", **QUICK).close()
    assert [("s2/twin.png" in text, "s1/0.png" in text) for text in caplog.messages] == [(1, 1)] * 2


def test_two_machines_with_one_path_keep_their_own_samples(postgres, corpus, tmp_path, monkeypatch):
    def sync_from(machine, folder):
        monkeypatch.setattr(socket, "gethostname", lambda: machine)
        try:
            return index.sync(folder.rename(tmp_path / "data"))
        finally:
            (tmp_path / "data").rename(folder)

    similar = write_corpus(tmp_path / "similar", 7, 3)
    save(similar / "s9/0.png", shot(9, 0))
    with pyindex.create(postgres.new_database(), **QUICK) as index:
        sync_from("north", corpus)
        assert sync_from("south", similar).added == ["s9/0.png"]
        assert (sync_from("north", corpus).removed, len(index)) == ([], 25)
        (corpus / "s0/0.png").unlink()  # South has this picture too.
        (corpus / "s7/0.png").unlink()
        assert sync_from("another that mounts north's folder", corpus).removed == ["s7/0.png"]
