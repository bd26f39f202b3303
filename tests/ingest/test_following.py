"""A label belongs to a picture, and only a person deletes it."""

import os
import shutil
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from skimage import data as photos

import pyindex
from tests.networks.test_networks import weights  # noqa: F401
from tests.subjects import QUICK, best, save, shot


def picture(subject):
    return Image.fromarray(shot(subject, 0)).resize((96, 96), Image.Resampling.BICUBIC)


def tag(path):
    """Other bytes for the same pixels."""
    Image.open(path).copy().save(path, compress_level=1, dpi=(300, 300))


@pytest.fixture
def folder(tmp_path):
    for subject in range(6):
        save(
            tmp_path / f"photos/{'usb' if subject < 3 else 'disk'}/{subject}.png",
            np.array(picture(subject)),
        )
    return tmp_path / "photos"


@pytest.fixture
def catalogue(folder, place):
    with pyindex.create(place, auto_refit=False, **QUICK) as index:
        index.scan(folder)
        for subject in range(3):
            index.label([f"usb/{subject}.png"], f"s{subject}")
        yield index
        assert index.check(repair=False).ok


def test_a_drive_that_is_away_keeps_its_labels_and_history(catalogue, folder):
    catalogue.reject(["disk/3.png"], "s0")
    history = catalogue.history()
    (folder / "usb").rename(folder.parent / "away")
    (folder / "disk/3.png").rename(folder.parent / "3.png")
    changes = catalogue.scan(folder)
    assert (len(changes.missing), changes.removed) == (4, [])
    assert [sample.missing for sample in catalogue.samples()] == [True] * 3
    assert best(catalogue, picture(1)) == "s1"
    (folder.parent / "away").rename(folder / "usb")
    changes = catalogue.scan(folder)
    assert (len(changes.returned), changes.added, changes.missing) == (3, [], ["disk/3.png"])
    assert catalogue.history() == history


def test_only_a_prune_that_is_approved_deletes_what_is_missing(catalogue, folder):
    (folder / "usb/0.png").unlink()

    def refuse(keys, _):
        raise KeyError(*keys)

    with pytest.raises(KeyError, match=r"usb/0\.png"):
        catalogue.scan(folder, prune=True, before_removing=refuse)
    assert len(catalogue) == 3
    assert catalogue.scan(folder, prune=True).removed == ["usb/0.png"]
    assert (len(catalogue), str(catalogue.history()[0])) == (2, "removed 1 sample")


def test_another_picture_at_a_path_gets_neither_its_label_nor_its_key(catalogue, folder):
    picture(20).save(folder / "usb/0.png")
    changes = catalogue.scan(folder)
    assert [catalogue.get(key).identity for key in changes.added] == [None]
    assert (changes.missing, catalogue.get("usb/0.png").identity) == (["usb/0.png"], "s0")


def test_a_small_subject_before_a_fixed_camera_makes_another_picture(path, tmp_path):
    scene = photos.coffee()
    file = save(tmp_path / "card/0001.jpg", scene)
    with pyindex.create(path, **QUICK) as index:
        index.label(index.scan(file.parent).added, "empty")
        scene[200:225, 300:325] = 255 - scene[200:225, 300:325]
        save(file, scene)
        assert index.scan(file.parent).missing == ["0001.jpg"]


RENDITIONS = {
    "tagged.png": lambda image: image,
    "converted.jpg": lambda image: image,
    "halved.png": lambda image: image.resize((48, 48)),
    "turned.png": lambda image: image.transpose(Image.Transpose.ROTATE_90),
}


@pytest.mark.parametrize("name", RENDITIONS)
@pytest.mark.parametrize("is_scanned_between", [False, True])
def test_a_label_follows_its_picture(catalogue, folder, name, is_scanned_between):
    entry = catalogue.history()[-1]
    RENDITIONS[name](picture(0)).save(folder / name, dpi=(72, 72), quality=90)
    if is_scanned_between:
        assert catalogue.scan(folder).copies == [name]
    (folder / "usb/0.png").unlink()
    assert catalogue.scan(folder).moved == {"usb/0.png": name}
    sample = catalogue.get(name)
    assert (sample.identity, sample.missing, sample.source) == ("s0", False, str(folder / name))
    assert catalogue.undo(entry.id).keys == [name]


def test_a_picture_that_is_turned_upright_is_described_anew(catalogue, folder, place):
    turned = picture(0).transpose(Image.Transpose.ROTATE_270)
    with pyindex.open(place) as reader:
        reader.search(turned)
        turned.save(folder / "usb/0.png")
        assert catalogue.scan(folder).replaced == ["usb/0.png"]
        assert reader.search(turned, 1) == [pyindex.Match("s0", pytest.approx(1), "usb/0.png")]


@pytest.mark.parametrize("order", [1, -1])
def test_a_label_follows_between_folders_in_either_order(catalogue, folder, order):
    other = save(folder.parent / "other/9.png", np.array(picture(9))).parent
    catalogue.scan(other)
    shutil.move(folder / "usb/0.png", other / "0.png")
    for each in [folder, other][::order]:
        catalogue.scan(each)
    (sample,) = catalogue.samples("s0")
    assert (sample.missing, sample.source) == (False, str(other / "0.png"))
    assert len(catalogue) + len(catalogue.unlabelled()) == 7


def test_one_picture_is_one_sample_whichever_command_meets_it(catalogue, folder):
    (folder / "latest").symlink_to("disk")
    assert catalogue.scan(folder).added == []
    (folder / "latest").unlink()
    assert catalogue.add(folder / "disk/3.png", "ada") == "disk/3.png"
    assert catalogue.add((folder / "disk/4.png").read_bytes(), "grace") == "disk/4.png"
    assert catalogue.sync(folder).relabelled == ["disk/5.png"]
    assert list(catalogue.counts()) == ["ada", "disk", "grace", "s0", "s1", "s2"]
    assert (len(catalogue), catalogue.unlabelled()) == (6, [])


def test_names_that_differ_only_in_their_unicode_form_are_two_files(catalogue, folder):
    composed, decomposed = (folder / unicodedata.normalize(f, "zoë.png") for f in ("NFC", "NFD"))
    picture(10).save(decomposed)
    (key,) = catalogue.scan(folder).added
    decomposed.rename(composed)
    catalogue.scan(folder)
    assert catalogue.get(key).source == str(composed)
    picture(11).save(decomposed)
    assert len(catalogue.scan(folder).added) == 1


def test_a_stack_that_is_cut_short_keeps_its_labels(path, tmp_path):
    (tmp_path / "stacks").mkdir()
    for name, seed in (("a", 0), ("b", 1)):
        np.save(tmp_path / f"stacks/{name}.npy", np.random.default_rng(seed).normal(size=(20, 8)))
    with pyindex.create(path, kind="vector") as index:
        index.scan(tmp_path / "stacks")
        index.label(["a.npy#3"], "ada")
        os.truncate(tmp_path / "stacks/a.npy", 500)
        changes = index.scan(tmp_path / "stacks")
        assert (len(changes.skipped), changes.removed, changes.missing) == (1, [], [])


def test_a_removed_person_stays_removed_until_added_on_purpose(corpus, place):
    (corpus / "s1").rename(corpus / "Wintersmith")
    with pyindex.build(corpus, place, **QUICK) as index:
        index.remove_identity("Wintersmith")
        tag(corpus / "Wintersmith/0.png")
        (corpus / "Wintersmith/1.png").rename(corpus / "Wintersmith/moved.png")
        assert index.scan(corpus).added == []
        save(corpus / "Wintersmith/new.png", np.array(picture(1)).T)
        changes = index.sync(corpus)
        assert (changes.added, len(changes.excluded)) == ([], 4)
        if "://" not in place:
            files = Path(place).parent.glob("index.db*")
            assert not any(b"Wintersmith" in file.read_bytes() for file in files)
        index.add_many(corpus)
        assert (index.sync(corpus).excluded, index.counts()["Wintersmith"]) == ([], 4)


def test_sync_keeps_what_a_person_decided_and_drops_the_rest(corpus, place):
    with pyindex.build(corpus, place, **QUICK) as index:
        index.update("s0/0.png", identity="s1")
        index.rename("s2", "Ada")
        for name in ("s0", "s2"):
            (corpus / name).rename(corpus.parent / name)
        changes = index.sync(corpus)
        assert sorted(changes.removed) == ["s0/1.png", "s0/2.png"]
        assert len(changes.missing) == 4
        for name in ("s0", "s2"):
            (corpus.parent / name).rename(corpus / name)
        index.sync(corpus)
        assert [index.counts()[name] for name in ("s0", "s1", "Ada")] == [2, 4, 3]


def test_an_unlabelled_sample_that_moves_to_another_identity_gets_a_vector(corpus, place):
    with pyindex.build(corpus, place, **QUICK) as index:
        index.label([sample.key for sample in index.samples()], None)
        assert index.sync(corpus).relabelled == []
        (corpus / "s0/0.png").rename(corpus / "s1/moved.png")
        index.sync(corpus)
    with pyindex.open(place) as index:
        assert (best(index, shot(0, 0)), index.check(repair=False).ok) == ("s1", True)


def test_two_scans_that_plan_at_once_apply_a_swap_once(catalogue, folder, place):
    picture(0).save(folder / "usb/1.png"), picture(1).save(folder / "usb/0.png")

    def scan_meanwhile(stage, *_):
        with pyindex.open(place) as other:
            other.scan(folder)

    catalogue.scan(folder, progress=scan_meanwhile)
    assert [catalogue.get(f"usb/{n}.png").identity for n in (0, 1)] == ["s1", "s0"]


def test_the_faces_of_a_photo_keep_their_labels_and_removals(weights, path, tmp_path):  # noqa: F811
    face = photos.astronaut()[:256, 100:356]
    photo = Image.fromarray(np.hstack([face, face[:, ::-1], face // 2])).resize((1152, 384))
    file = save(tmp_path / "pile/group.png", np.array(photo))
    with pyindex.create(path, features="face", weights=weights) as index:
        index.scan(file.parent)
        left, middle, right = sorted(index.unlabelled(), key=lambda sample: sample.box)
        index.label([left.key], "left")
        index.label([right.key], "right")
        index.remove(middle.key)
        file.unlink()
        photo.resize((768, 256)).save(file.with_name("small.jpg"), quality=90)
        changes = index.scan(file.parent)
        assert (changes.added, changes.missing, changes.excluded) == ([], [], ["small.jpg"])
        assert [sample.box[0] // 256 for sample in index.samples()] == [0, 2]
