"""An identity search index: point it at labelled samples, then ask who or what a new one is."""

import logging

from pyindex import grassmann, motion, regions, spd
from pyindex.configuration import BuildOptions, QueryOptions, RefitOptions
from pyindex.errors import (
    BusyError,
    ConflictError,
    InputError,
    MissingExtraError,
    NetworkError,
    NotFoundError,
    PyIndexError,
    StorageError,
)
from pyindex.evaluation import Evaluation, evaluate
from pyindex.index.index import Index
from pyindex.index.opening import build, create, open
from pyindex.jobs import Progress
from pyindex.readers.samples import Cropped, Sample, Samples
from pyindex.results import (
    Alias,
    Answer,
    Changes,
    CheckReport,
    Cluster,
    Edit,
    Expected,
    Info,
    Match,
    Ranking,
    RefitPreview,
    Status,
    StoredSample,
    Verification,
)
from pyindex.search.ranges import Range
from pyindex.terminal import escape_record

logging.getLogger("pyindex").addFilter(escape_record)

__all__ = [
    "Alias",
    "Answer",
    "BuildOptions",
    "BusyError",
    "Changes",
    "CheckReport",
    "Cluster",
    "ConflictError",
    "Cropped",
    "Edit",
    "Evaluation",
    "Expected",
    "Index",
    "Info",
    "InputError",
    "Match",
    "MissingExtraError",
    "NetworkError",
    "NotFoundError",
    "Progress",
    "PyIndexError",
    "QueryOptions",
    "Range",
    "Ranking",
    "RefitOptions",
    "RefitPreview",
    "Sample",
    "Samples",
    "Status",
    "StorageError",
    "StoredSample",
    "Verification",
    "build",
    "create",
    "evaluate",
    "grassmann",
    "motion",
    "open",
    "regions",
    "spd",
]
