"""The benchmark protocols: CSV files of path, identity and a role in each split."""

import csv
import os
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import pyindex

KINDS = {"eth-sets": "image-set", "hdm05": "sequence", "eeg": "spd"}


def data_folder():
    """The unpacked data sets, or None."""
    folder = os.environ.get("PYINDEX_DATA")
    return Path(folder) if folder and Path(folder).is_dir() else None


@dataclass(frozen=True)
class Split:
    gallery: list[pyindex.Sample]
    probes: list[pyindex.Sample]
    strangers: list[pyindex.Sample]

    def enrolling(self, identities):
        """The same split, with everyone else a stranger."""
        inside = set(identities)
        return Split(
            [s for s in self.gallery if s.identity in inside],
            [s for s in self.probes if s.identity in inside],
            [s for s in self.probes if s.identity not in inside] + self.strangers,
        )

    @property
    def identities(self):
        return sorted({sample.identity for sample in self.gallery})


def face_weights():
    """dlib's weights, as the `face-recognition-models` package ships them."""
    return Path(find_spec("face_recognition_models").origin).parent / "models"


def kind_of(protocol):
    return next((kind for start, kind in KINDS.items() if protocol.startswith(start)), "image")


def splits(protocol):
    if data_folder() is None:
        raise SystemExit("Set PYINDEX_DATA to the folder of unpacked data sets.")
    (file,) = data_folder().glob(f"*/{protocol}.csv")
    with file.open(encoding="utf-8") as stream:
        rows = list(csv.DictReader(stream))
    samples = [
        pyindex.Sample(
            file.parent / r["path"], r["identity"], r["path"], group=r.get("group") or None
        )
        for r in rows
    ]
    return [
        Split(
            *(
                [sample for sample, row in zip(samples, rows, strict=True) if row[column] == role]
                for role in ("gallery", "probe", "stranger")
            )
        )
        for column in rows[0]
        if column.startswith("split")
    ]


def items(samples):
    return [sample.item for sample in samples]


def percent(flags):
    flags = list(flags)
    return 100 * sum(flags) / len(flags)


def rank_one(answers, probes):
    return percent(
        a.matches[0].identity == p.identity for a, p in zip(answers, probes, strict=True)
    )


def named(answers, probes):
    return percent(a.identity == p.identity for a, p in zip(answers, probes, strict=True))


def accepted(answers):
    return percent(answer.identity is not None for answer in answers)
