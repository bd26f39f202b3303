"""Two processes move files, scan and label in the same folders, and are killed at random moments.

Each has pictures of its own, so the labels to expect do not depend on the order of their commits.
"""

import json
import logging
import os
import random
import signal
import time
from contextlib import suppress
from pathlib import Path

import pyindex
from tests.ingest.pictures import File, stored_pictures
from tests.subjects import QUICK, run_python

PICTURES = 12
FOLDERS = ("card", "album")
ROUNDS = 8


def file_of(root, picture):
    (path,) = root.glob(f"*/{picture}-*.png")
    return path


def work_forever(place, root, worker, seed, report):
    """Report each label before it is given, and again once the call has returned."""
    choose = random.Random(f"{worker}-{seed}")
    # The first two pictures never move, so that no folder is ever empty.
    own = range(2 + worker, PICTURES, 2)
    with pyindex.open(place) as index:
        while True:
            for picture in choose.sample(own, 2):
                name = f"{picture}-{choose.randrange(3)}.png"
                file_of(root, picture).rename(root / choose.choice(FOLDERS) / name)
            index.scan(root / choose.choice(FOLDERS))
            keys = {sample.key for sample in index.samples() + index.unlabelled()}
            picture, name = choose.choice(own), choose.choice("abc")
            for key in (key for key in keys if key.startswith(f"{picture}-")):
                report(["begun", picture, name])
                try:
                    index.label([key], name)
                except pyindex.NotFoundError:  # The other's scan has just followed the file.
                    report(["refused", picture, name])
                else:
                    report(["done", picture, name])


def start(place, root, worker, seed):
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        try:
            work_forever(
                place,
                root,
                worker,
                seed,
                lambda x: os.write(writing, f"{json.dumps(x)}\n".encode()),
            )
        except Exception as error:
            os.write(2, f"{error!r}\n".encode())
        finally:
            os._exit(1)
    os.close(writing)
    return child, os.fdopen(reading)


def run_and_kill(place, root, seed, labels):
    """Return the labels that each picture may have, given those that it had."""
    workers = [start(place, root, worker, seed) for worker in range(2)]
    allowed = {picture: {label} for picture, label in labels.items()}
    choose = random.Random(seed)
    try:
        reports = [[pipe.readline()] for _, pipe in workers]
        for child, _ in choose.sample(workers, 2):
            time.sleep(choose.uniform(0, 0.3))
            os.kill(child, signal.SIGKILL)
    finally:
        for child, _ in workers:
            with suppress(ProcessLookupError):
                os.kill(child, signal.SIGKILL)
    for (child, pipe), first in zip(workers, reports, strict=True):
        assert os.waitpid(child, 0)[1] == signal.SIGKILL, "a worker failed by itself"
        with pipe:
            lines = [json.loads(line) for line in [*first, *pipe]]
        allowed |= {picture: {name} for stage, picture, name in lines if stage == "done"}
        stage, picture, name = lines[-1]
        allowed[picture] |= {name} if stage == "begun" else set()
    return allowed


def main(place, root, rounds):
    logging.disable(logging.WARNING)  # A scan skips a file that the other process has just moved.
    root, labels = Path(root), dict.fromkeys(range(PICTURES))
    for picture in labels:
        File(picture).write(root / FOLDERS[picture % 2] / f"{picture}-0.png")
    pyindex.create(place, **QUICK).close()
    for seed in range(int(rounds)):
        allowed = run_and_kill(place, root, seed, labels)
        with pyindex.open(place) as index:
            assert index.check(repair=False) == pyindex.CheckReport([], [])
            for folder in FOLDERS:
                index.scan(root / folder)
            stored = stored_pictures(index, PICTURES)
        assert stored.keys() == labels.keys()
        for picture, sample in stored.items():
            path = file_of(root, picture)
            assert (sample.key, sample.source, sample.missing) == (path.name, str(path), False)
            assert sample.identity in allowed[picture]
            labels[picture] = sample.identity
    assert any(labels.values())


def test_two_processes_with_kills_lose_and_misplace_no_label(place, tmp_path):
    code = "from tests.ingest.test_two_at_once import main; main(*sys.argv[1:])"
    run_python(code, place, tmp_path / "folders", ROUNDS)
