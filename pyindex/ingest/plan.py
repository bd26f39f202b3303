"""A plan is everything that one write changes. Making one reads the database and writes nothing."""

from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import count

from pyindex.readers.reader import Layout
from pyindex.results import Changes, Edit
from pyindex.store import corpora, history, identities
from pyindex.store.corpora import AliasRow, CorpusRow
from pyindex.store.fingerprints import Fingerprint
from pyindex.store.history import EditRow
from pyindex.store.links import FileId, Link
from pyindex.store.samples import SampleRow
from pyindex.store.transaction import Transaction


@dataclass
class Plan:
    inserts: list[SampleRow] = field(default_factory=list)
    updates: list[tuple[SampleRow, SampleRow]] = field(default_factory=list)
    """Pairs of a row and its new version."""
    inputs: dict[int, bytes] = field(default_factory=dict)
    """By sample id, the input of each new sample and of each that gets a better one."""
    drops: list[SampleRow] = field(default_factory=list)
    """Samples whose files are gone, or that are pruned. They come back as new with their files."""
    removals: list[SampleRow] = field(default_factory=list)
    """Samples that a person removes. Their fingerprints stay, and keep them out."""
    readmitted: set[int] = field(default_factory=set)
    """The ids of removed samples whose pictures are enrolled again on purpose."""
    fingerprints: list[Fingerprint] = field(default_factory=list)
    links: dict[FileId, list[Link]] = field(default_factory=dict)
    """All the links that each of these files is to have."""
    absent: set[FileId] = field(default_factory=set)
    """Files of other corpora that are not there now, and must be read when they come back."""
    names: dict[int, str] = field(default_factory=dict)
    """The identities that are made or renamed. One that is left with no sample goes by itself."""
    aliases: dict[AliasRow, bool] = field(default_factory=dict)
    rejections: dict[tuple[int, int], bool] = field(default_factory=dict)
    """This and `aliases` map what begins to True, and what ends to False."""
    strangers: set[bytes] = field(default_factory=set)
    """The inputs of stored strangers that go."""
    corpus: CorpusRow | None = None
    """The corpus, if it is new or has moved."""
    is_from_corpus: bool = False
    layout: Layout | None = None
    edit: EditRow | None = None
    """The entry for the history, or the one that is undone."""
    named_in_edit: set[int] = field(default_factory=set)
    """Identities that the entry names but may not change. Removing one must still erase it."""
    entry: Edit | None = None
    """That entry as users see it, once the plan has been applied."""
    changes: Changes = field(default_factory=Changes)
    keys: list[str] = field(default_factory=list)
    """The key of each incoming file's first sample."""
    warnings: list[str] = field(default_factory=list)

    def __bool__(self) -> bool:
        rows = self.inserts or self.updates or self.deleted or self.fingerprints
        return bool(rows or self.links or self.corpus or self.edit)

    @property
    def deleted(self) -> list[SampleRow]:
        return self.drops + self.removals

    @property
    def entering(self) -> list[SampleRow]:
        """The samples that need a vector: they join the gallery, or have a new input in it."""
        changed = (new for old, new in self.updates if not old.identity_id or new.id in self.inputs)
        return [row for row in (*self.inserts, *changed) if row.identity_id]


class IdentityIds:
    """The identity that each name stands for. `obtain` adds one to the plan for a new name."""

    def __init__(
        self, txn: Transaction, plan: Plan, names: Collection[str], corpus_id: int | None = None
    ) -> None:
        self.known = identities.ids_of(txn, names)
        self._former = history.former_ids(txn) if len(self.known) < len(names) else {}
        self.known |= corpora.aliases_of(txn, corpus_id) if corpus_id else {}
        self._plan, self._new_ids = plan, count(txn.state.next_identity_id)

    def obtain(self, name: str) -> int:
        if name not in self.known:
            self.known[name] = self._former.get(name) or next(self._new_ids)
            self._plan.names[self.known[name]] = name
        return self.known[name]
