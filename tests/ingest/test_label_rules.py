"""Small cases of how labels follow pictures between a corpus and scanned folders."""

import pytest
from PIL import ExifTags, Image

import pyindex
from tests.ingest.pictures import File
from tests.subjects import QUICK, contents


@pytest.fixture
def empty(path):
    with pyindex.create(path, **QUICK) as index:
        yield index


def test_a_scanned_copy_does_not_stop_a_move_to_another_identity(empty, tmp_path):
    listed = File(0).write(tmp_path / "corpus/ada/1.png")
    File(0).write(tmp_path / "card/copy.png")
    empty.sync(tmp_path / "corpus")
    empty.scan(tmp_path / "card")
    listed.parent.rename(tmp_path / "corpus/grace")
    empty.sync(tmp_path / "corpus")
    assert contents(empty) == {"grace/1.png": "grace"}


def test_a_sync_gives_its_label_once_the_rejection_is_undone(empty, tmp_path):
    File(0).write(tmp_path / "corpus/ada/1.png")
    File(1).write(tmp_path / "card/2.png")
    empty.sync(tmp_path / "corpus")
    empty.scan(tmp_path / "card")
    empty.reject(["2.png"], "ada")
    File(1).write(tmp_path / "corpus/ada/2.png")
    empty.sync(tmp_path / "corpus")
    assert empty.get("2.png").identity is None
    empty.undo()
    assert empty.sync(tmp_path / "corpus").relabelled == ["2.png"]
    assert empty.get("2.png").identity == "ada"


def test_pruning_a_folder_spares_the_samples_of_another(empty, tmp_path):
    files = [File(0).write(tmp_path / folder / "1.png") for folder in ("album", "card")]
    File(1).write(tmp_path / "card/2.png")
    for file in files:
        empty.scan(file.parent)
    empty.label(["1.png"], "ada")
    for file in files:
        file.unlink()
    assert empty.scan(tmp_path / "card", prune=True).removed == []
    assert empty.get("1.png").missing


def test_a_correction_can_be_undone_after_its_old_identity_left_the_corpus(empty, tmp_path):
    files = [File(number).write(tmp_path / f"corpus/ada/{number}.png") for number in range(2)]
    empty.sync(tmp_path / "corpus")
    empty.label(["ada/0.png"], "grace")
    files[1].unlink()
    empty.sync(tmp_path / "corpus")
    empty.undo()
    assert contents(empty) == {"ada/0.png": "ada"}


def test_a_stale_edit_does_not_label_the_next_picture_at_a_path(empty, tmp_path):
    file = File(0).write(tmp_path / "card/1.png")
    empty.scan(file.parent)
    seen = pyindex.Expected(ids={"1.png": empty.get("1.png").id})
    File(1).write(file)
    empty.scan(file.parent)
    with pytest.raises(pyindex.ConflictError, match="replaced"):
        empty.label(["1.png"], "ada", expect=seen)


def test_a_new_file_of_a_removed_person_stays_out_after_the_old_ones_go(empty, tmp_path):
    old, _ = (File(n).write(tmp_path / f"corpus/{name}/1.png") for n, name in enumerate("ab"))
    empty.sync(tmp_path / "corpus")
    empty.remove_identity("a")
    File(2).write(tmp_path / "corpus/a/2.png")
    empty.sync(tmp_path / "corpus")
    old.unlink()
    assert empty.sync(tmp_path / "corpus").excluded == ["a/2.png"]


def test_a_corrected_clock_does_not_part_a_picture_from_its_label(empty, tmp_path):
    def write(name, hour, side=96):
        exif = Image.Exif()
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = f"2024:05:01 {hour}:00:00"
        picture.resize((side, side)).save(tmp_path / "card" / name, exif=exif.tobytes())

    picture = Image.open(File(0).write(tmp_path / "card/1.png")).copy()
    write("1.png", 10), write("backup.png", 10)
    empty.label(empty.scan(tmp_path / "card").added, "ada")
    for side in (96, 64):
        write("1.png", 11, side)
        assert empty.scan(tmp_path / "card").unchanged == ["1.png"]
    assert empty.get("1.png").taken.hour == 11


def test_the_largest_copy_is_the_one_that_is_described(path, tmp_path):
    file = File(0).write(tmp_path / "corpus/ada/1.png")
    Image.open(file).resize((48, 48)).save(file.with_name("1-thumbnail.png"))
    with pyindex.build(tmp_path / "corpus", path, **QUICK) as index:
        assert [index.get(s.key).thumbnail.size for s in index.samples()] == [(96, 96)]


def test_labelling_by_adding_a_file_can_be_undone(empty, tmp_path):
    file = File(0).write(tmp_path / "card/1.png")
    empty.scan(file.parent)
    empty.add(file, "ada")
    assert (str(empty.undo()), len(empty)) == ("labelled '1.png' as 'ada'", 0)


def test_a_confirmed_label_outlasts_its_file(empty, tmp_path):
    files = [File(number).write(tmp_path / f"corpus/ada/{number}.png") for number in range(2)]
    empty.sync(tmp_path / "corpus")
    assert empty.label(["ada/0.png"], "ada") is None
    files[0].unlink()
    assert empty.sync(tmp_path / "corpus").missing == ["ada/0.png"]


def test_undoing_a_merge_gives_back_the_files_that_came_under_its_alias(empty, tmp_path):
    for number, name in enumerate(["ada", "grace"]):
        File(number).write(tmp_path / f"corpus/{name}/1.png")
    empty.sync(tmp_path / "corpus")
    empty.merge("ada", "grace")
    File(2).write(tmp_path / "corpus/ada/2.png")
    empty.sync(tmp_path / "corpus")
    empty.undo()
    assert empty.counts() == {"ada": 2, "grace": 1}
