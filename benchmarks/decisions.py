"""Known, doubtful or unknown, with default settings: python -m benchmarks.decisions [STUDY...]

Figures are percentages, averaged over draws of a split and of the identities to enrol. "Lost" is
the share of probes with the right best match that are unknown, and "risk r" the share of strangers
whose risk is at most r percent.
"""

import io
import logging
import sys
from dataclasses import replace
from functools import cache

import numpy as np
from PIL import Image

from benchmarks.accuracy import PROTOCOLS, built, report
from benchmarks.protocols import Split, items, kind_of, splits
from pyindex import Sample, Samples
from pyindex.kinds import KINDS

BLANKS = [np.full((112, 92), level, np.uint8) for level in (0, 64, 128, 255)]
splits = cache(splits)


@cache
def read_once(path, kind):
    return KINDS[kind].reader.as_item(KINDS[kind].reader.prepare(path, "", None))


def draw(protocol, count, seed, most=1000, is_read=True):
    """A split with `count` of its identities enrolled, or that share of them if it is a float."""
    split = splits(protocol)[seed % len(splits(protocol))]
    random, kind = np.random.default_rng(seed), kind_of(protocol)
    count = round(count * len(split.identities)) if isinstance(count, float) else count
    split = split.enrolling(random.permutation(split.identities)[:count])

    def read(samples, most):
        some = (samples[row] for row in np.sort(random.permutation(len(samples))[:most]))
        return [replace(s, item=read_once(s.item, kind)) if is_read else s for s in some]

    return Split(read(split.gallery, None), read(split.probes, most), read(split.strangers, most))


def through_network(split, seen, options):
    """The network sees each picture once, however many draws it is in."""
    parts = split.gallery, split.probes, split.strangers
    with built([], **options) as empty:
        new = [s for part in parts for s in part if s.key not in seen]
        seen |= {s.key: s.item for s in empty.prepare(new)} if new else {}
    return Split(*([replace(s, item=seen[s.key]) for s in part] for part in parts))


def figures(index, probes, strangers, **options):
    row = {}
    if probes:
        found = index.rank(items(probes), 1, **options)
        right = found.identities[:, 0] == np.array([str(s.identity) for s in probes], "T")
        row = {"rank-1": right, "named": right & found.accepted}
        row["misnamed"] = ~right & found.accepted
        row["lost"] = (found.status == "unknown")[right] if right.any() else 0
    if strangers:
        found = index.rank(items(strangers), 1, **options)
        row |= {"strangers known": found.accepted, "unknown": found.status == "unknown"}
        row |= {f"risk {r}": found.risk <= r / 100 for r in (1, 5, 20)}
    return {name: 100 * np.mean(flags) for name, flags in row.items()}


def study(protocol, count, draws, most=1000, **options):
    rows, seen = [], {}
    for seed in range(draws):
        split = draw(protocol, count, seed, most, is_read=not options)
        split = through_network(split, seen, options) if options else split
        with built(split.gallery, kind=kind_of(protocol), **options) as index:
            row, expected = figures(index, split.probes, split.strangers), index.info().model.named
            row["expected"] = np.nan if expected is None else 100 * expected
            if kind_of(protocol) == "image" and not options:
                row["blanks"] = 100 * index.rank(BLANKS).accepted.mean()
        rows.append(row)
    report(f"{protocol}, {f'{count:.0%}' if isinstance(count, float) else count}", rows)


def open_sets():
    """Eight draws of every protocol, with 60% of the identities enrolled."""
    counts = {"eth-category": 0.75, "omniglot-10": 100}
    for protocol in [*PROTOCOLS, "cows-5", "grocery-5", "nyala-5"]:
        study(protocol, counts.get(protocol, 0.6), 8, most=500)


def with_a_network():
    for protocol in ("dreambooth", "zebras", "tigers", "cows-5"):
        study(protocol, 0.6, 8, most=500, features="hf:facebook/dinov2-small")


def closed_sets():
    """How many right matches are unknown on each protocol."""
    for protocol in [*PROTOCOLS, "cows-5", "grocery-5", "nyala-5"]:
        study(protocol, 1.0, min(2, len(splits(protocol))))


def sizes():
    for protocol in ("orl-5", "lfw-5", "cows-5", "hdm05-actors"):
        for count in (1, 3, 5, 6, 8, 15, 100):
            if count < len(splits(protocol)[0].identities):
                study(protocol, count, {1: 24, 100: 2}.get(count, 10), most=200)


def second_source():
    """Strangers come from a second source, of which a few identities are added to a gallery."""
    for first, size, second in (
        *(("lfw-5", 100, "yaleb-5"), ("lfw-5", 100, "orl-5"), ("orl-5", 40, "yaleb-5")),
        *(("yaleb-5", 38, "orl-5"), ("orl-5", 40, "lfw-5"), ("grocery-5", 40, "cows-5")),
    ):
        for count in (1, 4, 12):
            rows = []
            for seed in range(2):
                other = draw(second, count, seed, 200)
                with built(draw(first, size, seed, 0).gallery, auto_refit=False) as index:
                    index.add_many(Sample(s.item, f"other {s.identity}") for s in other.gallery)
                    before = figures(index, [], other.strangers)["strangers known"]
                    index.refit()
                    after = figures(index, [], other.strangers)["strangers known"]
                rows.append({"known before a refit": before, "after": after})
            report(f"{first} + {count} of {second}", rows)


def resaved(sample):
    Image.fromarray(sample.item.arrays["luma"][0]).save(file := io.BytesIO(), "JPEG", quality=90)
    return file.getvalue()


def bad_labels():
    """The share named among those whom a duplicate, a junk label or newcomers leave alone."""
    for protocol, count in (("orl-5", 25), ("yaleb-5", 22), ("cows-5", 28)):
        rows = []
        for seed in range(4):
            split, larger = draw(protocol, count, seed), draw(protocol, count + 15, seed, 0)
            touched = split.identities[:6]
            spare = [[s.item for s in split.probes if s.identity == name] for name in touched]
            probes = [s for s in split.probes if s.identity not in touched]
            extras = {
                "clean": [],
                "duplicate": [Sample(item, "again") for item in spare[0][:5]],
                "copy": [Sample(resaved(split.gallery[0]), "again")],
                "junk": [Sample(item, "junk") for theirs in spare for item in theirs[:2]],
            }
            row = {}
            for title, extra in extras.items():
                with built(split.gallery + extra) as index:
                    row[title] = figures(index, probes, [])["named"]
                    if not extra:
                        index.add_many(
                            s for s in larger.gallery if s.identity not in split.identities
                        )
                        row["15 newcomers"] = figures(index, probes, [])["named"]
            rows.append(row)
        report(f"{protocol}, {count}", rows)


def growth():
    """Galleries that grow tenfold or more with no refit, a filter, and lopsided galleries."""
    for protocol, start, end in (("lfw-5", 3, 150), ("lfw-5", 15, 150), ("omniglot-10", 50, 500)):
        first, split = draw(protocol, start, 0, 0), draw(protocol, end, 0)
        with built(first.gallery, auto_refit=False) as index:
            index.add_many(s for s in split.gallery if s.identity not in set(first.identities))
            report(f"{protocol}, {start} to {end}", [figures(index, split.probes, split.strangers)])
    split = draw("lfw-5", 1.0, 0)
    with built(split.gallery) as index:
        for count in (1, 5, 30):
            filters = [split.identities[30 * n :][:count] for n in range(5)]
            rows = [figures(index, [], split.strangers, among=among) for among in filters]
            report(f"lfw-5, filtered to {count}", rows)
    rows = []
    for seed in range(3):
        split = draw("lfw-5", 1.0, seed)
        rich = np.random.default_rng(seed).permutation(split.identities)[:3]
        extra = [s for s in split.gallery + split.probes if s.identity in rich]
        with built(list({s.identity: s for s in split.gallery}.values()) + extra) as index:
            rows.append(
                figures(index, [s for s in split.probes if s.identity not in rich], split.strangers)
            )
    report("lfw-5, 155 with one photo", rows)
    for length, noise in ((128, 1.3), (128, 0.6), (16, 0.3)):
        report(f"one of 5,000 vectors of {length}", [lopsided(length, noise, s) for s in range(3)])


def lopsided(length, noise, seed):
    """One identity with 5,000 samples, and 500 with one."""
    random, labels = np.random.default_rng(seed), np.r_[np.zeros(5000, int), 1:501]
    centres = random.normal(size=(4501, length))

    def shots(labels):
        return Samples(centres[labels] + noise * random.normal(size=(len(labels), length)), labels)

    with built(shots(labels), kind="vector") as index:
        return figures(index, shots(np.arange(501)), shots(np.arange(501, 4501)))


STUDIES = {
    f.__name__: f
    for f in (open_sets, with_a_network, closed_sets, sizes, second_source, bad_labels, growth)
}

if __name__ == "__main__":
    logging.disable(logging.WARNING)
    for argument in sys.argv[1:] or STUDIES:
        STUDIES[argument]()
