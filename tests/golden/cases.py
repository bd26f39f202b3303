"""The small indexes that every released format is pinned with. They use the public API alone.

Together they hold every kind of sample, every class of feature and every table of the schema.
"""

import math
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
from skimage import data as photos

import pyindex
from benchmarks.protocols import face_weights
from pyindex import Cropped, Sample, Samples
from tests.networks.test_networks import write_onnx
from tests.query import test_mixed_galleries as mixed
from tests.subjects import QUICK, gallery, save, shot

# An index stores paths and the name of its machine, so the cases are always written with these.
HOME = Path("/tmp/pyindex-golden")
MACHINE = "golden"
CORPUS = HOME / "corpus"
# A folder is recognised by its files' bytes, which a later encoder would change. So compressed
# files are kept here, and the others are PGM or PPM. The video shows scikit-image's astronaut.
FILES = Path(__file__).parent / "files"
SMALL = {"keep": 0.6, "shrinkage": 0.1, "dimension": 8, "scoring": "mean", "height": 0}
CASES = {}
FOLDERS = {}


def case(function):
    """Register a function that builds an index at a path, and returns probes for it."""
    CASES[function.__name__] = function
    return function


def folders_of(name):
    """Register a function that writes a case's files under a folder.

    It returns the calls that follow those files, each as the name of a method and its source.
    """
    return lambda function: FOLDERS.setdefault(name, function)


def token_network(picture):
    """A stand-in for a vision transformer: an embedding, and a token for each patch."""
    pixels = np.asarray(picture.convert("L").resize((12, 12)), float) - 128
    return pixels[::2, ::2].ravel(), pixels.reshape(4, 3, 4, 3).swapaxes(1, 2).reshape(16, 9)


def opening_options(name, scratch):
    if name == "faces":
        return {"weights": face_weights()}
    if name == "onnx_network":
        return {"features": write_onnx(scratch / "net.onnx", seed=0)}
    return {"features": token_network} if name == "network" else {}


def write_edited_corpus(folder):
    for sample in gallery(8, 3):
        subject, number = sample.key.split("/")
        save(folder / subject / f"day {int(number[0]) % 2}" / number, sample.item)
    return folder


@case
def edited(path):
    with pyindex.build(write_edited_corpus(CORPUS), path, **QUICK | {"dimension": 8}) as index:
        index.configure(false_accept_rate=0.05, auto_refit=False)
        index.rename("s0", "Ada L.")
        index.merge("s1", into="s2")
        index.update("s3/day 0/0.png", identity="s4", metadata={"site": "Tromsø", "year": 2021})
        index.update("s5/day 1/1.png", metadata={"site": "Ma\u0301laga", "tags": ["a", "b"]})
        index.remove("s6/day 0/2.png")
        index.add(shot(8, 0), "Sánchez", "by hand", {"site": "Tromsø"}, "visit")
        index.calibrate([shot(subject, 0) for subject in range(100, 122)])
    return [shot(subject, 50) for subject in range(10)]


def _tinted(subject, number):
    return np.dstack([shot(subject, number), shot(subject + 50, number), shot(subject, 0)])[
        ::2, ::2
    ]


@case
def colour(path):
    samples = [Sample(_tinted(s, n), f"s{s}") for s in range(3) for n in range(2)]
    options = SMALL | {"features": "outline+texture", "mirror": True, "dimension": 4}
    pyindex.build(samples, path, **options).close()
    return [_tinted(subject, 50) for subject in range(4)]


def _clip(subject, number):
    return np.array([shot(subject, 10 * number + frame)[::2, ::2] for frame in range(5)])


@case
def image_sets(path):
    samples = [Sample(list(_clip(s, n)), f"s{s}") for s in range(3) for n in range(2)]
    options = SMALL | {"features": "outline+spread", "keep": 0.3, "dimension": 4, "mirror": False}
    pyindex.build(samples, path, kind="image-set", **options).close()
    return [_clip(subject, 5) for subject in range(4)]


@case
def frame_covariances(path):
    samples = [Sample(list(_clip(s, n)), f"s{s}") for s in range(3) for n in range(2)]
    options = SMALL | {"features": "frames", "keep": 0.01, "dimension": 4}
    pyindex.build(samples, path, kind="image-set", **options).close()
    return [_clip(subject, 5) for subject in range(4)]


def _signal(subject, number):
    mixing = np.random.default_rng(subject).normal(size=(5, 5))
    return (np.random.default_rng([subject, number]).normal(size=(60, 5)) @ mixing).astype("f4")


def _signals(path, convert, **options):
    samples = [Sample(convert(_signal(s, n)), f"s{s}") for s in range(7) for n in range(3)]
    pyindex.build(samples, path, **SMALL | options).close()
    return [convert(_signal(subject, 50)) for subject in range(9)]


@case
def sequences(path):
    return _signals(path, np.asarray, kind="sequence", features="timed+onset+covariance")


@case
def windows(path):
    return _signals(path, np.asarray, kind="sequence", features="windows")


@case
def matrices(path):
    return _signals(path, lambda frames: frames.T @ frames, kind="spd", features="recentred+plain")


@case
def matrix_distances(path):
    """Classes that differ only in power. Format 0001 stores a plain search for them."""
    random, labels = np.random.default_rng(0), np.arange(90) % 6
    frames = random.normal(size=(90, 3, 200)) * 1.5 ** labels[:, None, None]
    stack = (frames @ frames.mT).astype("f4")
    pyindex.build(Samples(stack[:72], labels[:72]), path, kind="spd").close()
    return list(stack[72:])


def _points(count, length):
    random, labels = np.random.default_rng(0), np.arange(count) % 8
    points = random.normal(size=(8, length))[labels] + 0.4 * random.normal(size=(count, length))
    return points.astype("f4"), labels


@case
def vector_directions(path):
    points, labels = _points(40, 32)
    options = {"kind": "vector", "features": "direction", "shrinkage": math.inf}
    pyindex.build(Samples(points[:32], labels[:32]), path, **options).close()
    return list(points[32:])


@case
def vector_positions(path):
    points, labels = _points(40, 6)
    options = SMALL | {"kind": "vector", "features": "position", "scoring": "nearest"}
    pyindex.build(Samples(points[:32], labels[:32]), path, **options).close()
    return list(points[32:])


@case
def local_models(path):
    """Four families, in each of which another family's noise tells the identities apart."""
    random, labels = np.random.default_rng(0), np.arange(540) % 60
    family, axes = labels % 4, np.linalg.qr(random.normal(size=(4, 24, 24)))[0]
    own = random.normal(size=(60, 6))[labels] + 0.2 * random.normal(size=(540, 6))
    inside = np.hstack([own, 1.2 * random.normal(size=(540, 18))])
    centres = np.array([[-9, -7], [9, -7], [-9, 7], [9, 7]])[family]
    points = np.hstack([centres, np.vecmat(inside, axes[family])]).astype("f4")
    options = {"kind": "vector", "features": "direction", "shrinkage": 0.03, "height": 2}
    with pyindex.build(Samples(points[:520], labels[:520]), path, **options) as index:
        assert any(answer.local for answer in index.identify_many(points[520:]))
    return list(points[520:])


@case
def network(path):
    samples = [replace(sample, item=sample.item[::2, ::2]) for sample in gallery(7, 2)]
    pyindex.build(samples, path, **SMALL | {"features": token_network}).close()
    return [shot(subject, 50)[::2, ::2] for subject in range(9)]


@case
def onnx_network(path):
    """Its feature map gives the tokens, and its recipe is stored."""
    options = SMALL | {"features": write_onnx(HOME / "net.onnx", seed=0)}
    pyindex.build(gallery(7, 2), path, **options).close()
    return [shot(subject, 50) for subject in range(9)]


@case
def named_channels(path):
    """The index stores which columns of its CSV files are channels, and which are left out."""
    for subject in range(7):
        (folder := CORPUS / f"s{subject}").mkdir(parents=True)
        for number in range(3):
            rows = np.column_stack([np.arange(60) / 50, _signal(subject, number)])
            header = "time,a,b,c,d,e"
            np.savetxt(folder / f"{number}.csv", rows, "%.3f", ",", header=header, comments="")
    options = SMALL | {"kind": "sequence", "features": "covariance"}
    pyindex.build(CORPUS, path, **options).close()
    return [_signal(subject, 50) for subject in range(9)]


@case
def populations(path):
    with pyindex.build(mixed.GALLERY, path, **mixed.OPTIONS) as index:
        assert len({node.threshold for node in index.info().model.nodes if node.used} - {None}) == 2
    return [sample.item for sample in mixed.PROBES[::5]]


def _write_people(folder, subjects):
    for subject in range(subjects):
        for number in range(3):
            save(folder / f"s{subject}/{number}.pgm", shot(subject, number))
    return folder


def _picture_probes():
    return [shot(subject, 50) for subject in range(10)]


@folders_of("scanned_folder")
def _write_pile(home):
    pile = home / "pile"
    for subject in (0, 1, 2, 20):
        for year in (2020, 2021):
            save(pile / f"{year}/{subject}.pgm", shot(subject, year))
    shutil.copyfile(FILES / "dated.jpg", pile / "2021/dated.jpg")
    for copy in ("labelled copy", "removed copy"):
        shutil.copyfile(pile / "2020/0.pgm", pile / f"{copy}.pgm")
    shutil.copyfile(pile / "2020/1.pgm", pile / "unlabelled copy.pgm")
    save(pile / "Tromsø/removed.pgm", shot(3, 10))
    save(pile / "Tromsø/removed after labelling.pgm", shot(3, 11))
    (pile / "notes.txt").write_text("This is not a picture.")
    return [("scan", pile)]


@case
def scanned_folder(path):
    ((_, pile),) = _write_pile(HOME)
    with pyindex.build(gallery(8, 3), path, **QUICK | {"dimension": 8}) as index:
        index.scan(pile)
        index.label(["2020/0.pgm", "labelled copy.pgm"], "s0")
        index.label(["2021/dated.jpg"], "s2")
        index.label(["2020/20.pgm", "Tromsø/removed after labelling.pgm"], "Sánchez")
        index.reject(["2020/1.pgm", "2021/1.pgm"], "s1")
        index.reject(["2020/1.pgm", "Tromsø/removed.pgm"], "s4")
        index.remove("Tromsø/removed.pgm", "Tromsø/removed after labelling.pgm", "removed copy.pgm")
    return _picture_probes()


@case
def scanned_items(path):
    file = save(HOME / "loose.pgm", np.hstack([shot(4, 10), shot(5, 10)]))
    named = Sample(shot(2, 10), "", "named", {"site": "Tromsø"}, "visit")
    halves = [Cropped(file, (0, 0, 32, 32)), Cropped(file, (32, 0, 64, 32))]
    with pyindex.build(gallery(8, 3), path, **QUICK | {"dimension": 8}) as index:
        first, second = index.scan(np.array([shot(0, 10), shot(1, 10)])).added
        index.scan([named, (FILES / "dated.jpg").read_bytes()])
        left, _ = index.scan(halves).added
        index.label([first], "s0")
        index.label([left], "s4")
        index.reject([second, "named"], "s1")
    return _picture_probes()


@folders_of("nothing_labelled")
def _write_unsorted(home):
    return [("scan", _write_people(home / "unsorted", 2))]


@case
def nothing_labelled(path):
    """It has samples, but no identity and no model."""
    ((_, folder),) = _write_unsorted(HOME)
    with pyindex.create(path, **QUICK | {"dimension": 8}) as index:
        index.scan(folder)
    return _picture_probes()[:2]


@folders_of("built_and_scanned")
def _write_album(home):
    album = _write_people(home / "album", 8)
    for name, subject in (("labelled", 1), ("unlabelled", 2), ("removed", 3)):
        save(album / f"{name}.pgm", shot(subject, 10))
    shutil.copyfile(album / "s4/0.pgm", album / "copy.pgm")
    return [("sync", album), ("scan", album)]


@case
def built_and_scanned(path):
    """The build skips the files that are in no identity's folder, and the scan takes them."""
    (_, album), _ = _write_album(HOME)
    late = (album / "s2/2.pgm").rename(HOME / "late.pgm")
    with pyindex.build(album, path, skip_bad=True, **QUICK | {"dimension": 8}) as index:
        late.rename(album / "s2/2.pgm")  # The scan sees this file before the sync does.
        index.scan(album)
        index.sync(album, skip_bad=True)
        index.label(["labelled.pgm"], "s1")
        index.label(["s5/0.pgm"], None)
        index.label(["s6/0.pgm"], "s7")
        index.remove("removed.pgm")
    return _picture_probes()


@folders_of("manifest")
def _write_manifest(home):
    lines = ["path,identity,group,site"]
    for file in sorted(_write_people(home / "listed/photos", 7).glob("*/*")):
        name = file.parent.name
        lines.append(f"photos/{name}/{file.name},{name},day {int(file.stem) % 2},north")
    (manifest := home / "listed/manifest.csv").write_text("\n".join(lines) + "\n")
    return [("sync", manifest)]


@case
def manifest(path):
    ((_, source),) = _write_manifest(HOME)
    with pyindex.build(source, path, **QUICK | {"dimension": 8}) as index:
        index.rename("s0", "Ada")
        index.update("photos/s1/0.pgm", metadata={"site": "south"})
    return _picture_probes()


@folders_of("history")
def _write_people_and_inbox(home):
    for subject in (0, 1, 2, 20, 21):
        for number in (10, 11):
            save(home / f"inbox/{subject}-{number}.pgm", shot(subject, number))
    return [("sync", _write_people(home / "people", 8)), ("scan", home / "inbox")]


@case
def history(path):
    (_, people), (_, inbox) = _write_people_and_inbox(HOME)
    with pyindex.build(people, path, **QUICK | {"dimension": 8}) as index:
        index.scan(inbox)
        index.label(["0-10.pgm", "0-11.pgm"], "s0")
        index.label(["0-11.pgm", "s7/2.pgm"], None)
        index.reject(["1-10.pgm", "2-10.pgm"], "s1")
        index.reject(["2-10.pgm"], "s5")
        index.update("s3/0.pgm", identity="s4", metadata={"site": "Tromsø", "year": 2021})
        index.update("s3/0.pgm", metadata={"tags": ["a", "b"]})
        index.update("2-11.pgm", metadata={"note": "It has no identity."})
        index.rename("s0", "Ada")
        index.rename("Ada", "Ada L.")
        # The second merge has to carry the aliases that the rename and the first merge left.
        index.rename("s1", "Bo")
        index.merge("Bo", into="s2")
        index.merge("s2", into="s6")

        # An identity goes with its last label, and comes back: once by a label, once by an undo.
        index.label(["20-10.pgm"], "Cy")
        index.reject(["21-10.pgm"], "Cy")
        index.label(["20-10.pgm"], None)
        index.label(["20-11.pgm"], "Cy")
        index.undo(index.merge("s5", into="s4").id)

        # Each other action is undone too, and one of them from under a later entry.
        index.undo(index.label(["21-11.pgm"], "Di").id)
        index.undo(index.label(["s4/1.pgm"], None).id)
        index.undo(index.reject(["1-11.pgm"], "s3").id)
        index.undo(index.rename("s7", "Ed").id)
        earlier = index.update("s4/2.pgm", metadata={"site": "Málaga"})
        index.label(["21-11.pgm"], "Flo")
        index.undo(earlier.id)
    return _picture_probes()


def _astronaut():
    return photos.astronaut()[32:208, 136:312]


@folders_of("faces")
def _write_photos(home):
    face, folder = _astronaut(), home / "photos"
    save(folder / "pair.ppm", np.hstack([face, face[:, ::-1]]))
    save(folder / "one removed.ppm", np.vstack([face[:, ::-1], face]))
    save(folder / "no face.ppm", photos.coffee()[::4, ::4])
    shutil.copyfile(FILES / "clip.mp4", folder / "clip.mp4")
    return [("scan", folder)]


@case
def faces(path):
    face, ((_, folder),) = _astronaut(), _write_photos(HOME)
    weights = shutil.copytree(face_weights(), HOME / "weights")
    samples = [Sample(face, "Eileen"), Sample(face[:, ::-1, ::-1], "Mirrored")]
    with pyindex.build(samples, path, features="face", weights=weights) as index:
        _, removed, _, labelled, _ = sorted(index.scan(folder).added)
        index.label([labelled], "Eileen")
        index.remove(removed)
    return [photos.astronaut()[37:197, 143:303] // 2 + 40]
