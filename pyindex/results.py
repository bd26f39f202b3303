"""What the index returns."""

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any, TypeVar

from numpy.typing import NDArray
from PIL import Image

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Match:
    identity: str
    score: float
    """From -1 to 1; higher is better."""
    sample: str
    """The key of the identity's sample that is most like the probe."""


@dataclass(frozen=True, slots=True)
class Answer:
    identity: str | None
    """The best match's identity, or None if its score is below the threshold."""
    matches: list[Match]
    threshold: float | None
    model: int | None
    """The version of the model that answered. An empty index has none, and no threshold."""
    local: bool = False
    """Whether a node of the MHT below the root ordered the matches."""
    box: tuple[int, int, int, int] | None = None
    """From `identify_faces`: the face's left, top, right and bottom in the upright photo."""


@dataclass(frozen=True)
class Ranking:
    """Arrays with a row per probe, and but for `accepted` a column per match, best first."""

    identities: NDArray[Any]
    scores: NDArray[Any]
    samples: NDArray[Any]
    accepted: NDArray[Any]
    """Whether the best match passed the threshold."""
    threshold: float | None
    model: int | None


@dataclass(frozen=True, slots=True)
class Verification:
    """True in a condition when the claim is accepted."""

    accepted: bool
    score: float
    threshold: float
    sample: str
    model: int

    def __bool__(self) -> bool:
        return self.accepted


@dataclass(frozen=True, slots=True)
class StoredSample:
    key: str
    identity: str
    group: str | None
    metadata: dict[str, Any]
    corpus: str | None
    thumbnail: Image.Image | None = field(default=None, compare=False, repr=False)
    """Filled in by `Index.get`, for kinds that can be looked at."""


@dataclass(frozen=True)
class Changes:
    """The keys that a call added, changed or removed, or would have in a dry run."""

    added: list[str] = field(default_factory=list)
    replaced: list[str] = field(default_factory=list)
    """Their files' contents changed."""
    relabelled: list[str] = field(default_factory=list)
    """The corpus now gives them another identity, group or metadata."""
    removed: list[str] = field(default_factory=list)
    unchanged: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    """A message for each input that `skip_bad` left out."""
    ignored: list[str] = field(default_factory=list)
    """The corpus's files that are not samples, such as a README."""
    moved: dict[str, str] = field(default_factory=dict)
    """The new key of each sample whose file moved inside its corpus, by its old key."""

    def extend(self, later: "Changes") -> None:
        self.moved.update(later.moved)
        for name in vars(self).keys() - {"moved"}:
            getattr(self, name).extend(getattr(later, name))


@dataclass(frozen=True)
class Alias:
    """A retired name that a corpus still uses. Its new files under that name go to `identity`."""

    name: str
    identity: str
    corpus: str


@dataclass(frozen=True)
class NodeInfo:
    """A node of the MHT."""

    parent: int | None
    leaves: tuple[int, ...]
    samples: int
    accuracy: float | None
    used: bool


@dataclass(frozen=True)
class ModelInfo:
    version: int
    fitted_samples: int
    fitted_identities: int
    settings: dict[str, Any]
    accuracy: float | None
    """Rank-1 on held-out gallery samples, or None if no sample could be held out."""
    held_out: int
    calibrated: bool
    strangers: int
    threshold: float
    false_accept_interval: tuple[float, float] | None
    """Where the true rate lies with 95% confidence, given the number of strangers."""
    nodes: list[NodeInfo]


@dataclass(frozen=True)
class Info:
    database: str
    kind: str
    features: str
    samples: int
    identities: int
    false_accept_rate: float
    auto_refit: bool
    refit_due: bool
    set_by_hand: dict[str, Any]
    model: ModelInfo | None
    notes: list[str]
    """What the user should know or try."""
    aliases: list[Alias] = field(default_factory=list)


@dataclass(frozen=True)
class CheckReport:
    """True in a condition when nothing is left wrong."""

    problems: list[str]
    repaired: list[str]

    @property
    def ok(self) -> bool:
        return not self.problems

    def __bool__(self) -> bool:
        return self.ok


def from_columns(kind: type[T], first: Sequence[Any], *others: Iterable[Any]) -> list[T]:
    """Records with slots, filled a field at a time: a third of the cost of a frozen `__init__`."""
    records: list[T] = list(map(object.__new__, repeat(kind, len(first))))
    slots = vars(kind)
    for name, column in zip(slots["__slots__"], (first, *others), strict=True):
        deque(map(slots[name].__set__, records, column), maxlen=0)
    return records
