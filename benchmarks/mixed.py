"""Several populations in one index, against an index for each: python -m benchmarks.mixed [NAME...]

Each protocol gives its last split. 70% of its identities are enrolled, and the rest are strangers.
"""

import sys
from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from benchmarks.accuracy import built, report
from benchmarks.protocols import Split, accepted, items, named, percent, rank_one, splits
from benchmarks.timing import once

MIXTURES = {
    "six": ("lfw-5", "yaleb-2", "orl-2", "eth-4", "grocery-5", "cows-5"),
    "four": ("orl-5", "nyala-5", "yaleb-5", "cows-5"),
    "two": ("lfw-5", "cows-5"),
}
MOST_PROBES = 400


def population(protocol, seed=0):
    split = splits(protocol)[-1]
    names = np.random.default_rng(seed).permutation(split.identities)
    inside = set(names[: int(0.7 * len(names))])
    everyone = sorted(split.gallery + split.probes + split.strangers, key=lambda s: s.key)
    split = replace(
        split.enrolling(inside), strangers=[s for s in everyone if s.identity not in inside]
    )

    def renamed(samples, most=None):
        order = np.random.default_rng(0).permutation(len(samples))[:most]
        return [
            replace(samples[i], identity=f"{protocol}/{samples[i].identity}", key=None)
            for i in order
        ]

    return Split(
        renamed(split.gallery),
        renamed(split.probes, MOST_PROBES),
        renamed(split.strangers, MOST_PROBES),
    )


def figures(index, split):
    answers = index.identify_many(items(split.probes))
    seconds, _ = once(lambda: [index.identify(item) for item in items(split.probes[:100])])
    return {
        "rank-1": rank_one(answers, split.probes),
        "named": named(answers, split.probes),
        "strangers": accepted(index.identify_many(items(split.strangers))),
        "local": percent(answer.local for answer in answers),
        "identify us": 1e6 * seconds / len(split.probes[:100]),
    }


def compare(protocols):
    populations, alone, mixed = list(map(population, protocols)), [], []
    with ExitStack() as stack:

        def build(gallery):
            return once(lambda: stack.enter_context(built(gallery)))

        together, index = build([sample for split in populations for sample in split.gallery])
        apart = 0
        for protocol, split in zip(protocols, populations, strict=True):
            seconds, own = build(split.gallery)
            apart += seconds
            alone.append(figures(own, split))
            mixed.append(figures(index, split))
            report(f"{protocol}, alone", alone[-1:])
            report(f"{protocol}, mixed", mixed[-1:])
        features = index.info().model.settings["features"]
    report("an index each", alone, f"builds {apart:.1f} s")
    report("one index", mixed, f"build {together:.1f} s; {features}")


if __name__ == "__main__":
    for name in sys.argv[1:] or MIXTURES:
        compare(MIXTURES.get(name) or name.split("+"))
