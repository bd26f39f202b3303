"""Write the golden files of a new format or recipe: python -m tests.golden.write

A database that is there is left alone, and so is a recipe's descriptor: they were released.
"""

import json
import lzma
import os
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from skimage import data

import pyindex
from pyindex.descriptors.pictures import Mirrored
from pyindex.store.schema import REVISIONS
from tests.descriptors.test_descriptors import RECIPES, described
from tests.golden import observing
from tests.golden.cases import CASES, HOME, MACHINE, opening_options

HERE = Path(__file__).parent


def write_case(folder, name):
    """The database, its probes, and what the index holds and answers."""
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "index.db")
        HOME.mkdir()
        try:
            probes = CASES[name](path)
        finally:
            shutil.rmtree(HOME)
        database = path.read_bytes()
        with pyindex.open(path, **opening_options(name, Path(scratch))) as index:
            info = index.info()
            expected = {
                "options": [info.kind, info.features, info.false_accept_rate, info.auto_refit],
                "set_by_hand": info.set_by_hand,
                "settings": info.model and info.model.settings,
                "samples": [[s.key, s.identity, s.group, s.metadata] for s in index.samples()],
                "matches": [
                    [[match.identity, match.score, match.sample] for match in answer.matches]
                    for answer in index.identify_many(probes, k=3)
                ],
                "columns": [info.columns, info.columns_left_out],
                "populations": observing.populations(index),
                "catalogue": observing.catalogue(index),
            }
            expected["undoing"] = observing.undo_everything(index)
    (folder / f"{name}.db.xz").write_bytes(lzma.compress(database))
    np.save(folder / f"{name}.npy", probes)
    (folder / f"{name}.json").write_text(json.dumps(expected) + "\n")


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
    os.environ["PYINDEX_MACHINE"] = MACHINE
    (newest := HERE / REVISIONS[-1]).mkdir(exist_ok=True)
    for name in CASES:
        if not (newest / f"{name}.json").exists():
            write_case(newest, name)
    write_descriptors(HERE / "descriptors.json")
