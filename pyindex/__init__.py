"""An identity search index: point it at labelled samples, then ask who or what a new one is."""

from pyindex import grassmann, spd
from pyindex.errors import (
    BusyError,
    ConflictError,
    InputError,
    MissingExtraError,
    NotFoundError,
    PyIndexError,
    StorageError,
)
from pyindex.evaluation import Evaluation, evaluate
from pyindex.index.index import Index, build, create, open
from pyindex.index.results import (
    Answer,
    Changes,
    CheckReport,
    Info,
    Match,
    StoredSample,
    Verification,
)
from pyindex.index.work import Progress
from pyindex.inputs.samples import Cropped, Sample

__all__ = [
    "Answer",
    "BusyError",
    "Changes",
    "CheckReport",
    "ConflictError",
    "Cropped",
    "Evaluation",
    "Index",
    "Info",
    "InputError",
    "Match",
    "MissingExtraError",
    "NotFoundError",
    "Progress",
    "PyIndexError",
    "Sample",
    "StorageError",
    "StoredSample",
    "Verification",
    "build",
    "create",
    "evaluate",
    "grassmann",
    "open",
    "spd",
]
