"""Write the golden files of a new format or recipe: python -m tests.golden.write

A database that is there is left alone, and so is a recipe's descriptor: they were released.
"""

import json
from dataclasses import replace
from pathlib import Path

from skimage import data

import pyindex
from pyindex.descriptors.pictures import Mirrored
from pyindex.store.schema import REVISIONS
from tests.subjects import QUICK, gallery, shot
from tests.test_descriptors import RECIPES, described

HERE = Path(__file__).parent


def write_database(path):
    samples = [replace(s, group=f"day {s.metadata['shot'] % 2}") for s in gallery(7, 3)]
    with pyindex.build(samples, path, **QUICK | {"dimension": 12, "height": 1}) as index:
        index.rename("s0", "Ada L.")
        index.remove("s2/1.png")
        index.add(shot(7, 0), "Sánchez")
        answers = index.identify_many([shot(subject, 50) for subject in range(10)], k=2)
        expected = {
            "samples": [[s.key, s.identity, s.group, s.metadata] for s in index.samples()],
            "answers": [
                [a.identity, [[m.identity, m.score, m.sample] for m in a.matches]] for a in answers
            ],
        }
    path.with_suffix(".json").write_text(json.dumps(expected) + "\n")


def write_descriptors(path):
    entries = json.loads(path.read_text()) if path.exists() else []
    features = [replace(recipe, colour=True) for recipe in RECIPES.values()]
    for feature in [*features, Mirrored(RECIPES["aligned"])]:
        recipe = json.loads(json.dumps(feature.recipe()))
        if recipe not in [entry["recipe"] for entry in entries]:
            values = described(feature, data.astronaut()).ravel().astype(float)
            step = 1 + len(values) // 60
            entries.append(
                {"recipe": recipe, "step": step, "values": values[::step].round(4).tolist()}
            )
    path.write_text("[\n" + ",\n".join(map(json.dumps, entries)) + "\n]\n")


if __name__ == "__main__":
    if not (database := HERE / f"{REVISIONS[-1]}.db").exists():
        write_database(database)
    write_descriptors(HERE / "descriptors.json")
