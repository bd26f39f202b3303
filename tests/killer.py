"""Kills writers at random moments: python -m tests.killer DATABASE KILLS

Each writer is a fork, so that no time goes to imports. It reports each change before it begins
and after it returns.
"""

import json
import logging
import os
import random
import signal
import sys
import time
from collections import Counter

import pyindex
from pyindex.search import snapshots
from tests.subjects import QUICK, contents, gallery, shot


def write_forever(place, seed, report):
    choose = random.Random(seed)
    with pyindex.open(place) as index:
        while True:
            before = contents(index)
            name = choose.choice(
                ["add", "remove", "refit"]
                if 10 < len(before) < 40
                else ["add" if len(before) <= 10 else "remove"]
            )
            new = {f"{seed}-{choose.random()}": f"s{choose.randrange(8)}" for _ in range(3)}
            gone = choose.sample(sorted(before), 3)
            after = {
                "add": before | new,
                "remove": {k: before[k] for k in before.keys() - gone},
                "refit": before,
            }
            report([name, after[name]])
            if name == "add":
                index.add_many(pyindex.Sample(shot(int(v[1]), seed), v, k) for k, v in new.items())
            elif name == "remove":
                index.remove(*gone)
            else:
                index.refit()
            report(["done", after[name]])
            index.identify(shot(0, 0))


def kill_once(place, seed, acknowledged):
    """Returns the name of the change that was cut off, and what the index holds afterwards."""
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        try:
            write_forever(
                place, seed, lambda line: os.write(writing, f"{json.dumps(line)}\n".encode())
            )
        finally:
            os._exit(1)
    os.close(writing)
    with os.fdopen(reading) as pipe:
        first = pipe.readline()
        time.sleep(random.Random(seed).uniform(0, 0.08))
        os.kill(child, signal.SIGKILL)
        assert os.waitpid(child, 0)[1] == signal.SIGKILL, "the writer failed by itself"
        lines = [json.loads(line) for line in [first, *pipe] if line.endswith("\n")]
    acknowledged = ([acknowledged] + [state for name, state in lines if name == "done"])[-1]
    with pyindex.open(place) as index:
        found = contents(index)
        assert found in (acknowledged, lines[-1][1])
        assert index.check(repair=False) == pyindex.CheckReport([], [])
        assert {match.sample for match in index.search(shot(0, 0), 99)} == set(found)
    return lines[-1][0], found


def main(place, kills):
    snapshots.SMALLEST_CACHED = 1
    logging.disable(logging.WARNING)  # A writer often adds a picture that it has removed.
    with pyindex.build(gallery(8, 3), place, **QUICK) as index:
        state, tally = contents(index), Counter()
    for seed in range(kills):
        name, state = kill_once(place, seed, state)
        tally[name] += 1
    print(json.dumps(tally))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
