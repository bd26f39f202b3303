"""Accuracy through the public API with default settings: python -m benchmarks.accuracy [NAME...]

A name is a protocol, or one of the studies below. Figures are percentages, averaged over splits.
"""

import sys
import tempfile
import time
from collections import Counter
from contextlib import contextmanager
from functools import partial
from itertools import groupby

import numpy as np

import pyindex
from benchmarks.protocols import accepted, items, kind_of, named, percent, rank_one, splits

PROTOCOLS = [
    *("orl-1", "orl-2", "orl-5", "yaleb-2", "yaleb-5", "kth-5", "eth-4", "eth-category", "lfw-5"),
    *("omniglot-10", "eth-sets", "hdm05-actors", "hdm05-1", "eeg-people"),
]


@contextmanager
def built(samples, **options):
    with tempfile.TemporaryDirectory() as folder:
        place = f"{folder}/index.db"
        make = partial(pyindex.build, samples) if samples else pyindex.create
        with make(place, **options) as index:
            yield index


def report(title, rows, note=""):
    means = {name: np.mean([row[name] for row in rows]) for name in rows[0]}
    print(f"{title:28}", *(f"{name} {mean:.1f} " for name, mean in means.items()), note, flush=True)


def open_set(index, split, **filters):
    answers = index.identify_many(items(split.probes), **filters)
    strangers = index.identify_many(
        items(split.strangers[:: 1 + len(split.strangers) // 4000]), **filters
    )
    return {"named": named(answers, split.probes), "strangers": accepted(strangers)}


def together(index, split, size=3):
    by_identity = groupby(sorted(split.probes, key=lambda s: s.identity), lambda s: s.identity)
    right = []
    for identity, group in by_identity:
        photos = items(group)
        for start in range(0, len(photos) - size + 1, size):
            right.append(
                index.identify_together(photos[start : start + size]).matches[0].identity
                == identity
            )
    return percent(right)


def protocol(name, **options):
    rows, choices = [], Counter()
    for split in splits(name):
        start = time.perf_counter()
        with built(split.gallery, kind=kind_of(name), **options) as index:
            seconds = time.perf_counter() - start
            answers, model = index.identify_many(items(split.probes)), index.info().model
            row = {
                "rank-1": rank_one(answers, split.probes),
                "expected": 100 * (model.accuracy or np.nan),
            }
            row |= {"local": percent(answer.local for answer in answers), "build s": seconds}
            if split.strangers:
                row |= open_set(index, split) | {"three together": together(index, split)}
            choices[
                " ".join(
                    str(model.settings[n])
                    for n in ("features", "keep", "shrinkage", "dimension", "scoring")
                )
            ] += 1
        rows.append(row)
    report(name, rows, f"\n{'':29}{[round(row['rank-1'], 1) for row in rows]} {dict(choices)}")


def enrolment():
    """One sample at a time against one build, at the end and at sizes between two refits."""
    for name in ("orl-5", "yaleb-5"):
        rows = []
        for split in splits(name)[:2]:
            row = {}
            with built([]) as grown:
                for count, sample in enumerate(split.gallery, 1):
                    grown.add(sample.item, sample.identity)
                    if count in (120, 145, 170, len(split.gallery)):
                        probes = split.enrolling(grown.identities()).probes
                        with built(split.gallery[:count]) as whole:
                            for label, index in (("grown", grown), ("built", whole)):
                                row[f"{label} at {count}"] = rank_one(
                                    index.identify_many(items(probes)), probes
                                )
            rows.append(row)
        report(f"{name}, one at a time", rows)


STUDIES = {study.__name__: study for study in (enrolment,)}

if __name__ == "__main__":
    for argument in sys.argv[1:] or [*PROTOCOLS, *STUDIES]:
        STUDIES[argument]() if argument in STUDIES else protocol(argument)
