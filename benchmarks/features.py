"""The parts of `benchmarks.speed` that time the other kinds of input, and each command."""

import compileall
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from pyriemann.tangentspace import TangentSpace
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import pyindex
from benchmarks.protocols import items, kind_of, percent, rank_one, splits
from benchmarks.timing import compare, fastest, once, state
from pyindex.readers.sequences import prepare_sequence


def command(*arguments):
    """Runs `pyindex` in a new process."""
    program = Path(sys.executable).with_name("pyindex")
    subprocess.run([program, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)


def compile_package():
    """As an install does."""
    compileall.compile_dir(Path(pyindex.__file__).parent, quiet=1)


def covariance(frames):
    return np.cov(frames.T) + 1e-2 * frames.var(axis=0).mean() * np.eye(frames.shape[1])


def beside_pyriemann(protocol, load, matrix):
    """Both get arrays, since pyRiemann reads no files."""
    split = splits(protocol)[0]
    gallery, probes = (
        [load(item) for item in items(side)] for side in (split.gallery, split.probes)
    )
    labels, peer = [s.identity for s in split.gallery], "pyRiemann, logistic"
    model = make_pipeline(TangentSpace(), LogisticRegression(C=10, max_iter=200))

    def predict(some):
        return model.predict(np.array([matrix(item) for item in some]))

    theirs, _ = once(lambda: model.fit(np.array([matrix(item) for item in gallery]), labels))
    threshold = percent(predict(probes) == [s.identity for s in split.probes])
    with tempfile.TemporaryDirectory() as folder:
        samples, kind = pyindex.Samples(gallery, labels), kind_of(protocol)
        ours, index = once(partial(pyindex.build, samples, f"{folder}/i.db", kind=kind))
        with index:
            found = rank_one(index.identify_many(probes), split.probes)
            note = f"rank-1 {found:.1f} against {threshold:.1f}"
            compare(f"build {protocol}", ours, peer, theirs, note)
            ours, theirs = fastest(lambda: index.identify(probes[0]), lambda: predict(probes[:1]))
            compare("  identify", ours, peer, theirs)
            ours, theirs = fastest(lambda: index.identify_many(probes), lambda: predict(probes))
            compare("  identify_many, each", ours / len(probes), peer, theirs / len(probes))


def kinds():
    beside_pyriemann("eeg-people", np.load, lambda matrix: matrix.astype(float))
    beside_pyriemann("hdm05-actors", lambda path: prepare_sequence(path)["frames"], covariance)
    for protocol in ("hdm05-actors", "eth-sets"):
        split = splits(protocol)[0]
        with tempfile.TemporaryDirectory() as folder:
            build = partial(pyindex.build, split.gallery, f"{folder}/i.db", kind=kind_of(protocol))
            seconds, index = once(build)
            state(f"build {protocol} from {len(split.gallery)} paths", seconds)
            with index:
                state("  identify a path", *fastest(partial(index.identify, split.probes[0].item)))


def commands():
    """Each from a cold start, on lfw-5."""
    compile_package()
    split = splits("lfw-5")[0]
    probe, name = split.probes[0].item, split.gallery[0].identity
    with tempfile.TemporaryDirectory() as folder:
        manifest, place = Path(folder, "faces.csv"), Path(folder, "faces.db")
        rows = (f"{sample.item},{sample.identity}\n" for sample in split.gallery)
        manifest.write_text("path,identity\n" + "".join(rows))
        for label, arguments in {
            "build": [manifest, place],
            "query": [place, probe],
            f"query {len(split.probes)} files": [place, *items(split.probes)],
            "query --html": [place, probe, "--html", f"{folder}/page.html"],
            "search": [place, probe],
            "verify": [place, split.gallery[0].item, name],
            "add": [place, probe, "--identity", "new", "--key", "k"],
            "update": [place, "k", "--metadata", "site=oslo"],
            "get": [place, "k"],
            "rename": [place, "new", "newer"],
            "merge": [place, "newer", name],
            "remove": [place, "k"],
            "sync": [place, manifest],
            "list": [place],
            "info": [place],
            "configure": [place, "--no-auto-refit"],
            "calibrate": [place, *items(split.strangers[:200])],
            "check": [place],
            "backup": [place, f"{folder}/copy.db"],
            "refit": [place],
            "evaluate": [place],
        }.items():
            state(f"pyindex {label}", once(partial(command, label.split()[0], *arguments))[0])


PARTS = (kinds, commands)
