"""Made-up subjects that are quick to index: a pattern each, seen with a shift and some noise."""

import ctypes
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

import pyindex

ROOT = Path(__file__).parents[1]
QUICK = {
    "features": "outline",
    "mirror": False,
    "keep": 0.8,
    "shrinkage": 0.1,
    "dimension": 32,
    "scoring": "mean",
    "height": 0,
}


def shot(subject, number):
    pattern = gaussian_filter(np.random.default_rng(subject).normal(size=(36, 36)), 3)
    random = np.random.default_rng([subject, number])
    top, left = random.integers(1, 4, 2)
    view = pattern[top : top + 32, left : left + 32] / pattern.std()
    return (128 + 40 * view + random.normal(0, 2, view.shape)).clip(0, 255).astype(np.uint8)


def gallery(subjects, shots):
    return [
        pyindex.Sample(shot(s, n), f"s{s}", f"s{s}/{n}.png", {"shot": n})
        for s in range(subjects)
        for n in range(shots)
    ]


def save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)
    return path


def write_corpus(folder, subjects, shots):
    for sample in gallery(subjects, shots):
        save(folder / sample.key, sample.item)
    return folder


def best(index, item, **options):
    return index.identify(item, **options).matches[0].identity


def contents(index):
    return {sample.key: sample.identity for sample in index.samples()}


def obey_file_modes():
    """Take away this process's power to write anywhere, if it is root's.

    On Linux it stays root, because another user may be unable to read the modules in the clone.
    """
    if os.geteuid() != 0:
        return
    if sys.platform != "linux":
        os.setuid(65534)
        return
    version_3, dac_override = 0x20080522, 1 << 1  # From <linux/capability.h>.
    libc, header = ctypes.CDLL(None), (ctypes.c_uint32 * 2)(version_3, 0)
    capabilities = (ctypes.c_uint32 * 6)()
    assert libc.capget(header, capabilities) == 0
    capabilities[0] &= ~dac_override  # The effective set.
    capabilities[1] &= ~dac_override  # The permitted set, by which `os.access` judges root.
    assert libc.capset(header, capabilities) == 0


def python_command(code, *arguments, first="os"):
    preamble = f"import {first}\nimport os, sys, pyindex\nfrom tests.subjects import *\n"
    return [sys.executable, "-c", preamble + textwrap.dedent(code), *map(str, arguments)]


def run_python(code, *arguments, first="os", **options):
    """Run code in another process, and return what it printed."""
    done = subprocess.run(
        python_command(code, *arguments, first=first),
        cwd=ROOT,
        capture_output=True,
        text=True,
        timeout=120,
        **options,
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout
