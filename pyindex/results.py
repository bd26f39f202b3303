"""What the index returns."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, TypeAlias

from numpy.typing import NDArray
from PIL import Image

POOR_ACCURACY = 0.8  # Below this rank-1, the user is told what to try.

Status: TypeAlias = Literal["known", "doubtful", "unknown"]
"""How far a best match can be trusted.

"known" keeps the false-accept rate. "unknown" says that the subject is probably not enrolled.
"doubtful" is the rest: the match is a suggestion for a person to look at.
"""


@dataclass(frozen=True, slots=True)
class Match:
    """An identity that a probe resembles."""

    identity: str
    """The identity's name."""
    score: float
    """From -1 to 1, and higher is better. Compare scores only within one model version, and in
    a mixed gallery only within one population."""
    sample: str
    """The key of the identity's sample that is most like the probe."""


@dataclass(frozen=True, slots=True)
class Answer:
    """Who or what a probe is."""

    identity: str | None
    """The best match's identity if the status is "known", and otherwise None."""
    matches: list[Match]
    """The best identities, best first, whatever the status."""
    threshold: float | None
    """The score that the best match needed to be known. A close runner-up raises it. It is 1 if no
    score would have done, as for a blank probe or one outside its identity's own spread."""
    model: int | None
    """The version of the model that answered. An empty index has none, and no threshold."""
    local: bool = False
    """Whether a node of the MHT below the root ordered the matches."""
    box: tuple[int, int, int, int] | None = None
    """From `identify_faces`: the face's left, top, right and bottom in the upright photo."""
    status: Status = "unknown"
    """Whether the best match is "known", "doubtful" or "unknown"."""
    risk: float | None = None
    """The share of strangers who would match this well, or None where that cannot be estimated.
    It is a p-value, and the match is known if it is at most the false-accept rate."""
    time: float | None = None
    """From `identify_faces` of a video: the seconds into it at which the face has its `box`."""


@dataclass(frozen=True)
class Ranking:
    """The answers for many probes, as arrays with a row for each probe."""

    identities: NDArray[Any]
    """The best identities' names, with a column for each rank."""
    scores: NDArray[Any]
    """Their scores."""
    samples: NDArray[Any]
    """The keys of their samples that are most like the probe."""
    accepted: NDArray[Any]
    """Whether each probe's best match is known."""
    threshold: float | None
    """The score that a typical match needed to be known. Each `Answer` has its own."""
    model: int | None
    """The version of the model that answered. An empty index has none."""
    status: NDArray[Any]
    """Each probe's status: "known", "doubtful" or "unknown"."""
    risk: NDArray[Any]
    """The share of strangers who would match as well as each probe, or NaN if that is not known."""


@dataclass(frozen=True, slots=True)
class Verification:
    """The outcome of `Index.verify`. It is true in a condition when the claim is accepted."""

    accepted: bool
    """Whether the status is "known"."""
    score: float
    """The probe's score against the claimed identity."""
    threshold: float
    """The score that it needed."""
    sample: str
    """The key of that identity's sample that is most like the probe."""
    model: int
    """The version of the model that answered."""
    status: Status = "unknown"
    """The claim is accepted if this is "known", and is probably false if it is "unknown"."""
    risk: float | None = None
    """The share of false claims that would score this well, or None if that is not known."""

    def __bool__(self) -> bool:
        return self.accepted


@dataclass(frozen=True, slots=True)
class StoredSample:
    """A sample in an index."""

    key: str
    """Its unique name in the index."""
    identity: str | None
    """The name of the identity that it belongs to, or None while it is unlabelled."""
    group: str | None
    """The sitting or recording that it is from, if that was given."""
    metadata: dict[str, Any]
    """The values that were stored with it."""
    corpus: str | None
    """The folder or manifest that it came from, or None if it was added by itself."""
    thumbnail: Image.Image | None = field(default=None, compare=False, repr=False)
    """The stored picture. Only `Index.get` fills it in, and only for kinds that have pictures."""
    source: str | None = field(default=None, compare=False)
    """The path of the file that it was read from, if it came from one."""
    box: tuple[int, ...] | None = field(default=None, compare=False)
    """Its crop or its face in that file: left, top, right and bottom, or start and stop."""
    time: float | None = field(default=None, compare=False)
    """The seconds into a video at which it appears."""
    taken: datetime | None = field(default=None, compare=False)
    """When its photo was taken, from EXIF. This is the camera's own clock, with no time zone."""
    added: datetime | None = field(default=None, compare=False)
    """When it was stored, in UTC. A sample that version 0.1.0 stored has none."""
    missing: bool = field(default=False, compare=False)
    """Whether the last scan or sync found no file with its picture. It still answers queries."""
    id: int = field(default=0, compare=False)
    """A number that never changes and is never given to another sample, as a key may be."""


@dataclass(frozen=True)
class Cluster:
    """Unlabelled samples that seem to be one subject, who is not known."""

    keys: list[str]
    """Their keys, with the most typical first."""


@dataclass(frozen=True)
class Edit:
    """An entry in an index's history. As text, it says what was done."""

    id: int
    """What `Index.undo` takes. Later edits have higher ids."""
    time: datetime
    """When it was made, in UTC."""
    action: str
    """One of "label", "accept", "reject", "update", "rename", "merge", "distinguish", "remove"."""
    identity: str | None
    """The name that the samples or the identity got, that was rejected, or the second of a pair."""
    previous: str | None
    """The name that a rename or a merge retired, or the first of a distinguished pair."""
    keys: list[str]
    """The samples that it changed. A rename, a distinction and a removal list none."""
    undone: datetime | None = None
    """When it was undone, if it was."""
    removed: int = 0
    """How many samples a removal took. Nothing else is kept about it."""

    def __str__(self) -> str:
        which = repr(self.keys[0]) if len(self.keys) == 1 else f"{len(self.keys):,} samples"
        return {
            "label": f"labelled {which} as {self.identity!r}"
            if self.identity
            else f"unlabelled {which}",
            "accept": f"accepted the suggestion{'s' * (len(self.keys) > 1)} for {which}",
            "remove": f"removed {self.removed:,} sample{'s' * (self.removed > 1)}",
            "reject": f"rejected {self.identity!r} for {which}",
            "update": f"corrected {which}",
            "rename": f"renamed {self.previous!r} to {self.identity!r}",
            "merge": f"merged {self.previous!r} into {self.identity!r}",
            "distinguish": f"marked {self.previous!r} and {self.identity!r} as different subjects",
        }[self.action]


@dataclass(frozen=True)
class Expected:
    """What a person saw when they decided on an edit. It is refused if any of this has changed."""

    labels: Mapping[str, str | None] = field(default_factory=dict)
    """The identity of each of these samples, by its key. It is None for an unlabelled one."""
    ids: Mapping[str, int] = field(default_factory=dict)
    """The `id` of each of these samples, by its key, which a scan may give to another picture."""
    identities: Sequence[str] = ()
    """Identities that exist."""
    counts: Mapping[str, int] = field(default_factory=dict)
    """The number of samples of each of these identities."""


@dataclass(frozen=True)
class Changes:
    """The keys that a call added, changed or removed, or would have in a dry run."""

    added: list[str] = field(default_factory=list)
    """These samples are new."""
    replaced: list[str] = field(default_factory=list)
    """Their files hold other pictures now, or were turned or enlarged."""
    relabelled: list[str] = field(default_factory=list)
    """The corpus now gives them another identity, group or metadata."""
    removed: list[str] = field(default_factory=list)
    """Their files have left the corpus, and nobody had decided about them; or they were pruned."""
    unchanged: list[str] = field(default_factory=list)
    """The index already had these as they are."""
    skipped: list[str] = field(default_factory=list)
    """A message for each input that `skip_bad` left out."""
    ignored: list[str] = field(default_factory=list)
    """The corpus's files that are not samples, such as a README."""
    moved: dict[str, str] = field(default_factory=dict)
    """The new key of each sample whose file moved, by its old key."""
    missing: list[str] = field(default_factory=list)
    """These stay, though no file has their pictures now."""
    returned: list[str] = field(default_factory=list)
    """These were missing, and their files are back."""
    copies: list[str] = field(default_factory=list)
    """The paths of new files that show a sample which another file of the corpus shows."""
    excluded: list[str] = field(default_factory=list)
    """The paths of files that were left out because they show someone who was removed."""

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
    """How many of the samples that the model was fitted to lie in its leaves."""
    accuracy: float | None
    """Its rank-1 on the held-out samples that fell into its leaves, or None if it was not tried."""
    used: bool
    """Whether it answers for any leaf."""
    identities: int = 0
    """How many identities lie in its leaves now."""
    examples: list[str] = field(default_factory=list)
    """The names of a few of them."""
    features: str | None = None
    """The features that its subspace reads, if it is below the root and answers."""
    threshold: float | None = None
    """The score that a typical match needs there, if it has a calibration of its own."""


@dataclass(frozen=True)
class ModelInfo:
    """The model in force, and what to expect of it."""

    version: int
    """Its number, which each refit raises."""
    fitted_samples: int
    """How many samples it was fitted to. In a large gallery, that is only some."""
    fitted_identities: int
    """How many identities those samples belong to."""
    settings: dict[str, Any]
    """The features and the other settings, whether they were chosen or given."""
    accuracy: float | None
    """Rank-1 on held-out samples, averaged over identities. It is None if too few identities could
    be tested, or if the gallery has changed too much since. `Info.notes` then says which."""
    held_out: int
    """How many samples were held out."""
    calibrated: bool
    """Whether the scores of strangers are known, from held-out identities or from `calibrate`."""
    strangers: int
    """How many samples of strangers that rests on."""
    threshold: float
    """The score that a typical match needs to be known. In a mixed gallery it is that of the
    largest population, and `nodes` has the others'."""
    false_accept_interval: tuple[float, float] | None
    """The 95% confidence interval of `false_accepts`, given the number of strangers."""
    nodes: list[NodeInfo]
    """The MHT's nodes: first the leaves, then the merges, and last the root."""
    named: float | None = None
    """The share of enrolled subjects' probes that are expected to be known and right. It is
    averaged over identities, and is None whenever `accuracy` is."""
    tested_identities: int = 0
    """How many identities the held-out samples belong to."""
    close_pairs: list[tuple[str, str]] = field(default_factory=list)
    """Pairs of identities that look like one subject, the closest first."""
    bins: list[str] = field(default_factory=list)
    """Identities that look like a bin of many subjects."""
    false_accepts: float | None = None
    """The share of the held-out or given strangers that the rule in force names."""
    caveat: str | None = None
    """Why the held-out samples cannot show how another day will go, or None if they can."""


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
    """How many labelled samples it holds."""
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
    columns: list[str] = field(default_factory=list)
    """The names of a sequence's channels, if its files name them."""
    columns_left_out: list[str] = field(default_factory=list)
    """The columns of its CSV files that are not channels, such as clocks and labels."""
    network: dict[str, Any] = field(default_factory=dict)
    """How its pretrained network is run: the options of `build` that apply to it."""
    unlabelled: int = 0
    """How many samples wait for an identity."""


@dataclass(frozen=True)
class HeldOutFigures:
    """How a model did on the samples that were held out while it was fitted."""

    accuracy: float | None
    """Rank-1, averaged over the tested identities, or None if there were none."""
    named: float | None
    """The share that strangers' scores would let be known and right, averaged in the same way."""
    tested_identities: int
    """How many identities had a sample to hold out."""
    samples: int
    """How many samples the index had then."""
    features: str
    """The features that the model chose."""


@dataclass(frozen=True)
class RefitPreview:
    """The outcome of `Index.refit(dry_run=True)`."""

    current: HeldOutFigures
    """The figures of the model in force, from when it was fitted."""
    proposed: HeldOutFigures
    """Those of the model that a refit would make now."""
    is_worse: bool
    """Whether they are so clearly worse that an automatic refit would not go live."""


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


def risk_text(risk: float) -> str:
    """A risk as people should read it, with no more precision than an estimate has."""
    return "under 0.01%" if risk < 1e-4 else f"{float(f'{100 * risk:.2g}'):g}%"


def tree_outline(nodes: Sequence[NodeInfo]) -> list[tuple[int, NodeInfo]]:
    """The root and the nodes that answer or were tested, each under its ancestors with a depth."""

    def below(position: int, depth: int) -> Iterator[tuple[int, NodeInfo]]:
        node = nodes[position]
        if is_shown := node.parent is None or node.used or node.accuracy is not None:
            yield depth, node
        children = [child for child, other in enumerate(nodes) if other.parent == position]
        for child in sorted(children, key=lambda child: -nodes[child].samples):
            yield from below(child, depth + is_shown)

    return list(below(len(nodes) - 1, 0))
