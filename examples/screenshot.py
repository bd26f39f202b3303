"""Remake docs/review.jpg, and print the README's output: python -m examples.screenshot

Its pictures are parts of scikit-image's sample photographs, which are in the public domain or CC0.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from skimage import data

import pyindex
from benchmarks.serving import TOKEN, serving
from tests.server.browsing import chromium

PHOTOS = {
    "Chelsea": "chelsea",
    "Eileen": "astronaut",
    "espresso": "coffee",
    "rocket": "rocket",
    "deep field": "hubble_deep_field",
    "retina": "retina",
    "brick": "brick",
    "grass": "grass",
}


def view(name, seed, share):
    picture, random = Image.fromarray(getattr(data, name)()), np.random.default_rng(seed)
    side = int(share * min(picture.size))
    left, top = (int((size - side) * random.uniform(0.2, 0.8)) for size in picture.size)
    return picture.crop((left, top, left + side, top + side))


gallery = [
    pyindex.Sample(view(photo, seed, 0.6 + seed / 20), name)
    for name, photo in PHOTOS.items()
    for seed in range(5)
]
with tempfile.TemporaryDirectory(prefix="photos-") as folder:
    view("chelsea", 9, 1).rotate(4).crop((12, 12, 288, 288)).save(
        photo := Path(folder, "IMG_0412.jpg"), quality=95
    )
    with pyindex.build(gallery, database := f"{folder}/index.db") as index:
        index.scan(photo)
    view("coffee", 9, 0.7).save(Path(folder, "cup.jpg"))
    view("clock", 9, 1).save(Path(folder, "clock.jpg"))
    query = ["query", "index.db", "cup.jpg", "clock.jpg", "-k", "2"]
    subprocess.run([sys.executable, "-m", "pyindex", *query], cwd=folder, check=False)
    with serving(database) as url, chromium() as browser:
        page = browser.new_page(viewport={"width": 1180, "height": 600})
        page.goto(f"{url}/#token={TOKEN}")
        page.wait_for_selector("body:not(.busy) .viewer")
        page.evaluate("document.querySelector('main dl').remove()")  # It shows a temporary path.
        page.wait_for_timeout(600)
        page.screenshot(path=Path(__file__).parents[1] / "docs/review.jpg", quality=88)
