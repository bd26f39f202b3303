"""What the index returns."""

from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray
from PIL import Image


@dataclass(frozen=True, slots=True)
class Match:
    """An identity that a probe resembles."""

    identity: str
    """The identity's name."""
    score: float
    """From -1 to 1, and higher is better. Compare scores only within one model version."""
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
    """An enrolled sample."""

    key: str
    """Its unique name in the index."""
    identity: str
    """The name of the identity that it belongs to."""
    group: str | None
    """The sitting or recording that it is from, if that was given."""
    metadata: dict[str, Any]
    """The values that were stored with it."""
    corpus: str | None
    """The folder or manifest that it came from, or None if it was added by itself."""
    thumbnail: Image.Image | None = field(default=None, compare=False, repr=False)
    """The stored picture. Only `Index.get` fills it in, and only for kinds that have pictures."""


@dataclass(frozen=True)
class Changes:
    """The keys that a call added, changed or removed, or would have in a dry run."""

    added: list[str] = field(default_factory=list)
    """These samples are new."""
    replaced: list[str] = field(default_factory=list)
    """Their files' contents changed."""
    relabelled: list[str] = field(default_factory=list)
    """The corpus now gives them another identity, group or metadata."""
    removed: list[str] = field(default_factory=list)
    """Their files have left the corpus."""
    unchanged: list[str] = field(default_factory=list)
    """The index already had these as they are."""
    skipped: list[str] = field(default_factory=list)
    """A message for each input that `skip_bad` left out."""
    ignored: list[str] = field(default_factory=list)
    """The corpus's files that are not samples, such as a README."""
    moved: dict[str, str] = field(default_factory=dict)
    """The new key of each sample whose file moved inside its corpus, by its old key."""

    def extend(self, later: "Changes") -> None:
        """Add the keys of a later part of the same call."""
        self.moved.update(later.moved)
        for name in vars(self).keys() - {"moved"}:
            getattr(self, name).extend(getattr(later, name))


@dataclass(frozen=True)
class Alias:
    """A retired name that a corpus still uses. Its new files under that name go to `identity`."""

    name: str
    """The name as the corpus has it."""
    identity: str
    """The name of the identity that it now stands for."""
    corpus: str
    """The path of the folder or manifest."""


@dataclass(frozen=True)
class NodeInfo:
    """A node of the Model Hierarchical Tree (MHT), which has a subspace for some of the gallery."""

    parent: int | None
    """The parent's position in `ModelInfo.nodes`, or None for the root."""
    leaves: tuple[int, ...]
    """The positions of the leaves below it."""
    samples: int
    """How many samples its subspace was fitted to."""
    accuracy: float | None
    """Its rank-1 on the held-out samples that fell into its leaves, or None if none did."""
    used: bool
    """Whether it answers for any leaf."""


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
    """A summary of an index."""

    database: str
    """Its path or URL, without any password."""
    kind: str
    """What one sample is, such as "image"."""
    features: str
    """What it was asked to describe samples by: "auto", presets, or a network."""
    samples: int
    """How many samples it holds."""
    identities: int
    """How many identities it holds."""
    false_accept_rate: float
    """The share of strangers that may be given a name, unless a query asks for another."""
    auto_refit: bool
    """Whether a write that makes a refit due also carries it out."""
    refit_due: bool
    """Whether the gallery has changed enough since the model was fitted to call for a refit."""
    set_by_hand: dict[str, Any]
    """The settings that were given, and that a refit therefore does not choose."""
    model: ModelInfo | None
    """The model in force, or None while the index is empty."""
    notes: list[str]
    """What the user should know or try."""
    aliases: list[Alias] = field(default_factory=list)
    """The retired names that corpora still use."""


@dataclass(frozen=True)
class CheckReport:
    """The outcome of `Index.check`. It is true in a condition when nothing is left wrong."""

    problems: list[str]
    """A message for each kind of damage that remains."""
    repaired: list[str]
    """A message for each kind of damage that was repaired."""

    @property
    def ok(self) -> bool:
        """Whether no damage remains."""
        return not self.problems

    def __bool__(self) -> bool:
        return self.ok
