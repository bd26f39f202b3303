"""The write path: python -m benchmarks.writes [likeness] [scans] [erasure]"""

import io
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

import pyindex
from benchmarks.protocols import data_folder
from benchmarks.timing import once, state

SETS = ("orl", "yaleb", "lfw", "kth", "eth80", "omniglot", "grocery", "cows", "nyala", "tigers")
SETS += ("zebras", "dreambooth")
RENDITIONS = {
    "JPEG 75": lambda picture: (picture, "JPEG"),
    "WebP": lambda picture: (picture, "WEBP"),
    "halved": lambda p: (p.resize((p.width // 2, p.height // 2)), "PNG"),
    "halved JPEG": lambda p: (p.resize((p.width // 2, p.height // 2)), "JPEG"),
    "turned JPEG": lambda picture: (picture.transpose(Image.Transpose.ROTATE_90), "JPEG"),
}


def pictures(name):
    files = sorted((data_folder() / name).rglob("*"))
    return [file for file in files if file.suffix.lower() in (".jpg", ".jpeg", ".png", ".pgm")]


def likeness():
    """The share of labels that follow each rendition, and how many files share a sample."""
    print(f"{'':12}{'files':>7}{'joined':>8}", *(f"{name:>12}" for name in RENDITIONS))
    for name in SETS:
        files = pictures(name)
        with tempfile.TemporaryDirectory() as scratch:
            with pyindex.create(Path(scratch, "all.db")) as index:
                joined = len(files) - len(index.scan(files).added)
            some = files[:: len(files) // 100][:100]
            shares = [followed(some, Path(scratch, n), r) for n, r in RENDITIONS.items()]
        print(f"{name:12}{len(files):7}{joined:8}", *(f"{share:12.0%}" for share in shares))


def followed(files, folder, rendition):
    folder.mkdir()
    for number, file in enumerate(files):
        shutil.copy(file, folder / f"{number}{file.suffix}")
    with pyindex.create(folder.with_suffix(".db")) as index:
        count = len(index.scan(folder).added)
        for file in list(folder.iterdir()):
            picture, kind = rendition(Image.open(io.BytesIO(file.read_bytes())).convert("RGB"))
            picture.save(folder / f"new {file.stem}.{kind.lower()}")
            file.unlink()
        moved = index.scan(folder).moved.items()
    return sum(f"new {Path(old).stem}" == Path(new).stem for old, new in moved) / count


def scans():
    """A first scan and a rescan, as medians of three runs."""
    for name in ("tigers", "yaleb", "omniglot"):
        times = []
        for _ in range(3):
            with tempfile.TemporaryDirectory() as scratch, pyindex.create(f"{scratch}/i.db") as x:
                folder = data_folder() / name
                times.append([once(lambda x=x, f=folder: x.scan(f))[0] for _ in range(2)])
        for work, column in zip(("scan", "rescan"), zip(*times, strict=True), strict=True):
            state(f"{work} {name}, {len(pictures(name)):,} files", statistics.median(column))


def erasure(count=1_000_000):
    """Removing an identity from a million vectors, apart from any refit."""
    random, labels = np.random.default_rng(0), np.arange(count) // 10
    vectors = random.standard_normal((count // 10, 128), np.float32)[labels]
    vectors += 0.5 * random.standard_normal(vectors.shape, np.float32)
    with tempfile.TemporaryDirectory() as scratch:
        source, place = pyindex.Samples(vectors, labels), f"{scratch}/i.db"
        seconds, index = once(lambda: pyindex.build(source, place, kind="vector", auto_refit=False))
        with index:
            state(f"build {count:,} vectors", seconds)
            times = [once(lambda n=n: index.remove_identity(str(n)))[0] for n in range(3)]
            state("remove an identity", statistics.median(times))


if __name__ == "__main__":
    for study in sys.argv[1:] or ("likeness", "scans", "erasure"):
        {"likeness": likeness, "scans": scans, "erasure": erasure}[study]()
