import os
import shutil
from datetime import UTC, date, datetime

import numpy as np
import pytest
from PIL import ExifTags, Image
from skimage import data as photos

import pyindex
from benchmarks.clusters import f_score
from pyindex import InputError, Range, Sample
from pyindex.readers.reader import Reader
from tests.networks.test_networks import weights  # noqa: F401
from tests.readers.test_image_sets import write_video
from tests.subjects import QUICK, best, gallery, save, shot


@pytest.fixture
def pile(tmp_path):
    for subject in range(4):
        for number in range(3):
            save(tmp_path / f"pile/{2020 + number}/{subject}.png", shot(subject, 10 + number))
    return tmp_path / "pile"


@pytest.fixture
def empty(place):
    with pyindex.create(place, **QUICK) as index:
        yield index


def keys(samples):
    return [sample.key for sample in samples]


def test_unlabelled_samples_answer_nothing_and_change_no_model(index, pile):
    before = index.embed([shot(0, 0)]), index.info().model
    assert len(index.scan(pile).added) == len(index.unlabelled()) == index.info().unlabelled == 12
    index.refit()
    np.testing.assert_array_equal(index.embed([shot(0, 0)]), before[0])
    assert (len(index), index.info().model.threshold) == (32, before[1].threshold)
    assert {m.sample[0] for m in index.search(shot(0, 10), 100)} == {"s"}
    sample = index.get("2021/3.png")
    assert (sample.identity, sample.source) == (None, str(pile / "2021/3.png"))
    assert abs((datetime.now(UTC) - sample.added).total_seconds()) < 600
    assert index.check() == pyindex.CheckReport([], [])


def test_a_second_scan_reads_only_what_is_new_and_follows_the_rest(empty, pile, monkeypatch):
    empty.scan(pile)
    empty.label(["2020/0.png", "2020/1.png", "2020/2.png"], "ada")
    (pile / "2020/0.png").rename(pile / "moved.png")
    save(pile / "2020/1.png", shot(7, 0))
    (pile / "2020/2.png").unlink()
    (pile / "2021/0.png").rename(pile / "swap")
    (pile / "2021/1.png").rename(pile / "2021/0.png")
    (pile / "swap").rename(pile / "2021/1.png")
    save(pile / "new.png", shot(9, 0))
    save(pile / "2022/1.png", shot(8, 0))
    (pile / "2022/2.png").unlink()
    os.utime(pile / "2022/0.png", (0, 0))
    read, real = [], Reader.regions
    monkeypatch.setattr(Reader, "regions", lambda r, i, n: read.append(i.name) or real(r, i, n))

    changes = empty.scan(pile)
    assert sorted(read) == ["1.png", "1.png", "new.png"]
    assert changes.moved == {
        "2020/0.png": "moved.png",
        "2021/0.png": "2021/1.png",
        "2021/1.png": "2021/0.png",
    }
    (newcomer,) = set(changes.added) - {"new.png"}
    assert (changes.replaced, changes.removed) == (["2022/1.png"], ["2022/2.png"])
    assert sorted(changes.missing) == ["2020/1.png", "2020/2.png"]
    assert (empty.get(newcomer).identity, empty.counts()) == (None, {"ada": 3})
    assert empty.get(newcomer).source == str(pile / "2020/1.png")

    again = empty.scan(pile.rename(pile.with_name("elsewhere")))
    assert (len(again.unchanged), again.added, len(read)) == (11, [], 3)
    assert empty.get("moved.png").source == str(pile.with_name("elsewhere") / "moved.png")
    assert empty.check() == pyindex.CheckReport([], [])


def test_damaged_files_are_listed_and_removed_samples_do_not_come_back(empty, pile):
    (pile / "cut.png").write_bytes((pile / "2020/0.png").read_bytes()[:200])
    (pile / "notes.txt").write_text("Holiday")
    changes = empty.scan(pile)
    assert (len(changes.added), len(changes.ignored)) == (12, 1)
    assert ["cut.png" in problem for problem in changes.skipped] == [True]
    empty.remove("2020/0.png")
    assert empty.scan(pile).added == []
    for folder in list(pile.iterdir()):
        shutil.rmtree(folder) if folder.is_dir() else folder.unlink()
    with pytest.raises(InputError, match="mounted"):
        empty.scan(pile)


def test_a_scan_that_is_stopped_resumes(empty, tmp_path):
    for number in range(200):
        save(tmp_path / f"many/{number:03}.png", shot(number % 5, number))

    def stop(stage, done, _total):
        if stage == "reading" and done > 128:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        empty.scan(tmp_path / "many", progress=stop)
    changes = empty.scan(tmp_path / "many")
    assert (len(changes.unchanged), len(changes.added)) == (128, 72)


def test_files_that_are_enrolled_are_not_scanned_again_and_sync_labels_what_a_scan_found(
    corpus, path
):
    with pyindex.build(corpus, path, **QUICK) as index:
        save(corpus / "s0/new.png", shot(0, 9))
        assert index.scan(corpus).added == ["s0/new.png"]
        assert (index.sync(corpus).relabelled, index.unlabelled()) == (["s0/new.png"], [])


@pytest.mark.parametrize("kind", ["vector", "spd", "sequence", "image-set"])
def test_every_kind_goes_from_a_scan_to_a_name(kind, path):
    def item(subject, number):
        mixing = np.random.default_rng(subject).normal(size=(6, 6))
        frames = np.random.default_rng([subject, number]).normal(size=(400, 6)) @ mixing
        pictures = [shot(subject, 3 * number + n) for n in range(3)]
        moments = frames.T @ frames / 400
        return {"vector": moments.ravel(), "spd": moments, "sequence": frames}.get(kind, pictures)

    items = [item(number % 8, number) for number in range(48)]
    with pyindex.create(path, kind=kind) as index:
        added = index.scan(items).added
        assert index.scan(items[:5]).unchanged == added[:5]
        truth = {key: number % 8 for number, key in enumerate(added)}
        assert f_score([cluster.keys for cluster in index.clusters()], truth) > 85
        for subject in range(8):
            index.label(added[subject:24:8], f"s{subject}")
        found = [answer.matches[0].identity for answer in index.suggestions().values()]
        assert found == [f"s{number % 8}" for number in range(24)]


def test_ranges_filter_by_capture_time_and_by_numbers(index, tmp_path):
    for day in (1, 2, 3):
        exif = Image.Exif()
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = f"2024:05:0{day} 18:30:00"
        Image.fromarray(shot(1, 10 + day)).save(file := tmp_path / f"{day}.jpg", exif=exif)
        index.add(file, "s1", str(day), {"age": str(day), "seen": f"2020-01-0{day}"})
    assert index.get("2").taken == datetime(2024, 5, 2, 18, 30)
    for where, expected in (
        ({"taken": Range(high=date(2024, 5, 2))}, ["1", "2"]),
        ({"taken": Range("2024-05-02", exclude_low=True)}, ["3"]),
        ({"taken": Range("2024-05-02T18:30", "2024-05-03T12:00")}, ["2"]),
        ({"age": Range(1.5, 3, exclude_high=True)}, ["2"]),
        ({"seen": Range("2020-01-02"), "age": [1, 3]}, ["3"]),
        ({"added": Range(high="2001-01-01")}, []),
    ):
        assert keys(index.samples(where=where)) == expected
        assert sorted(m.sample for m in index.search(shot(1, 0), where=where)) == expected
    for bounds in ((), ("soon",), (1, "2024-05-01")):
        with pytest.raises(InputError, match="expected numbers, or times"):
            Range(*bounds)


def test_listings_are_paged(index):
    assert index.samples(offset=5, limit=3) == index.samples()[5:8]
    assert index.samples("s1", where={"shot": Range(1)}, offset=1) == index.samples("s1")[2:]
    assert index.counts(offset=2, limit=2) == {"s2": 4, "s3": 4}
    assert index.counts(containing="S7") == {"s7": 4}
    with pytest.raises(InputError, match="offset"):
        index.unlabelled(offset=-1)


def test_the_original_is_shown_only_while_it_is_the_file_that_was_indexed(path, tmp_path):
    file = save(tmp_path / "cat.png", photos.chelsea())
    with pyindex.build(
        [*gallery(2, 2), Sample(pyindex.Cropped(file, (50, 40, 300, 250)), "cat", "k")], path
    ) as index:
        assert (index.get("k").box, index.picture("k").size) == ((50, 40, 300, 250), (451, 300))
        assert index.picture("k").getpixel((50, 100)) == (255, 196, 0)
        save(file, photos.coffee())
        assert index.picture("k").size == index.get("k").thumbnail.size
        assert best(index, shot(0, 0)) == "s0"


def test_every_face_of_a_photo_or_a_video_is_a_sample(weights, path, tmp_path):  # noqa: F811
    face = photos.astronaut()[:256, 100:356]
    save(tmp_path / "pile/twins.png", np.hstack([face, face]))
    save(tmp_path / "pile/cup.png", photos.coffee())
    grey = np.asarray(Image.fromarray(face).convert("L"))
    write_video(tmp_path / "pile/clip.mp4", [grey] * 25 + [grey * 0] * 125 + [grey] * 25)
    with pyindex.create(path, features="face", weights=weights) as index:
        index.scan(tmp_path / "pile")
        early, late, *twins = index.unlabelled()
        assert (early.time < 1, late.time > 4, [twin.time for twin in twins]) == (
            True,
            True,
            [None] * 2,
        )
        assert sorted(twin.box[0] < 256 for twin in twins) == [False, True]
        assert index.picture(late.key).size == (256, 256)
        assert not any(set(keys(twins)) <= set(cluster.keys) for cluster in index.clusters())
        index.label([early.key], "Eileen")
        named = [bool(answer.matches) for answer in index.suggestions(keys(twins)).values()]
        assert sorted(named) == [False, True]
        assert len(index.scan(tmp_path / "pile").unchanged) == 4
