"""Writing a source's files into an index. `build`, `add`, `sync` and `scan` all come this way."""

import logging
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import PurePosixPath
from typing import TypeAlias

from pyindex.errors import InputError
from pyindex.ingest import tracking
from pyindex.ingest.draft import Draft, Rules
from pyindex.ingest.existing import Existing
from pyindex.ingest.linking import Linker
from pyindex.ingest.lookups import now
from pyindex.ingest.plan import IdentityIds, Plan
from pyindex.ingest.reading import File, SourceReader
from pyindex.ingest.settling import settle
from pyindex.jobs import Job
from pyindex.store import links, samples
from pyindex.store.database import Database
from pyindex.store.history import EditRow
from pyindex.store.links import Link, Listing
from pyindex.store.transaction import Transaction

Planner: TypeAlias = Callable[[Transaction], Plan]
BeforeRemoving: TypeAlias = Callable[[list[str], int], None]

_log = logging.getLogger("pyindex")
_COMMIT_SECONDS = 0.25  # A crash loses no more reading than this.
_MOST_PER_COMMIT = 1024


class SourceWrite:
    """One call's write of one source: a commit for each batch if the rules allow, and a last."""

    def __init__(self, database: Database, reader: SourceReader, rules: Rules, job: Job) -> None:
        self._reader, self._rules, self._job = reader, rules, job
        self._warnings: list[str] = []
        with database.planning() as txn:
            self._first_id = txn.state.next_sample_id
            linked = (
                links.of_corpus(txn, tracking.find_corpus(txn, reader).id) if reader.corpus else []
            )
        self.sample_count = len({key for *_, key in linked if key})
        """How many samples the corpus had."""
        self._known, self._unread, self._gone = tracking.compare(linked, reader, job)

    def write_batches(self, commit: Callable[[Planner], Plan], prune: bool = False) -> Planner:
        """Read the files and commit their batches. Return the planner of the last commit."""
        reader = self._reader
        batches = filter(None, chain([self._known], reader.read(self._unread, self._job)))
        if self._rules.commits_batches:
            for batch in _gathered(batches):
                plan = commit(partial(self._plan, batch, is_last=False))
                reader.changes.extend(plan.changes)
                self._warnings += plan.warnings
            return partial(self._plan, [], prune=prune)
        files = reader.in_order(chain.from_iterable(batches))
        if reader.corpus and not files:
            raise InputError(f"{reader.corpus.location}: none of its samples can be read.")
        return partial(self._plan, files, prune=prune)

    def finish(self, last: Plan) -> Plan:
        """Give the last plan the changes of the whole call, with each sample listed once."""
        changes = self._reader.changes
        changes.extend(last.changes)
        changed = {*changes.added, *changes.replaced, *changes.relabelled, *changes.returned}
        changed |= {*changes.moved, *changes.moved.values()}
        changes.unchanged[:] = [k for k in dict.fromkeys(changes.unchanged) if k not in changed]
        for warning in [*self._warnings, *last.warnings]:
            _log.warning("%s", warning)
        return replace(last, changes=changes)

    def _plan(
        self, files: Sequence[File], txn: Transaction, is_last: bool = True, prune: bool = False
    ) -> Plan:
        reader, rules = self._reader, self._rules
        corpus = tracking.find_corpus(txn, reader) if reader.corpus else None
        leaving = self._gone if is_last else {}
        existing = Existing(txn, files, corpus, leaving)
        if unread := [file for file in files if self._needs_reading(file, existing)]:
            rest = [file for file in files if not self._needs_reading(file, existing)]
            files = reader.in_order(rest + reader.decoded(unread))
            existing = Existing(txn, files, corpus, leaving)

        draft = Draft(existing, rules, files, self._gone)
        plan, names = draft.plan, {file.labels.identity for file in files if rules.has_labels}
        ids = IdentityIds(txn, plan, names, existing.corpus_id)
        first_ids = Linker(draft, ids, self._first_id).link(files)
        if corpus and is_last:
            self._leave(txn, draft, corpus.id)
        settle(draft, prune)

        plan.keys = [draft.rows[id_].key for id_ in first_ids]
        if not corpus and any(old.identity_id != new.identity_id for old, new in plan.updates):
            # A person has labelled samples by adding their files.
            name = next(iter(names)) if len(names) == 1 else None
            plan.edit = EditRow("label" if name else "update", name, time=now())
        plan.is_from_corpus = corpus is not None
        plan.layout = reader.layout if plan.inserts else None
        is_in_use = plan.links or (corpus and corpus.id in existing.corpora)
        plan.corpus = corpus if is_in_use and corpus not in existing.corpora.values() else None
        if not is_last:  # A later batch may have their files.
            plan.changes.missing.clear()
        return plan

    def _needs_reading(self, file: File, existing: Existing) -> bool:
        """Whether a file was only hashed, and its links have gone since or cannot serve."""
        if file.regions is not None:
            return False
        known = existing.known_links(file)
        was_removed = any(not existing.samples[link.sample_id] for link in known)
        return not known or (was_removed and self._rules.is_deliberate)

    def _leave(self, txn: Transaction, draft: Draft, corpus_id: int) -> None:
        """Unlink the files that are gone. One that cannot be read just now has not gone."""
        unreadable = self._reader.unreadable if self._rules.keeps_unreadable else set()
        for path in self._gone:
            lost = [link for link in draft.existing.links_at[path] if draft.is_lost(link)]
            is_followed = self._rules.follows_absence or any(
                x.sample_id in draft.rows for x in lost
            )
            if lost and is_followed and not any(_is_within(link, unreadable) for link in lost):
                draft.plan.links.setdefault((corpus_id, path), [])
                draft.include(link.sample_id for link in lost)
        if self._rules.follows_absence:
            missing = [row.id for row in samples.missing_from(txn, corpus_id)]
            draft.existing.load(missing)
            draft.include(missing)


def _gathered(batches: Iterable[Sequence[File]]) -> Iterator[list[File]]:
    """Join the batches that are read in a short time, since each commit rewrites index pages."""
    files: list[File] = []
    start = time.monotonic()
    try:
        for batch in batches:
            files += batch
            if time.monotonic() - start > _COMMIT_SECONDS or len(files) >= _MOST_PER_COMMIT:
                yield files
                files, start = [], time.monotonic()
    except KeyboardInterrupt:
        yield files  # What has been read is kept for the next run.
        raise
    yield from [files] if files else []


def _is_within(link: Link, places: Collection[str]) -> bool:
    if not places:
        return False
    path = Listing.parse(link.listing).path
    folders = map(str, PurePosixPath(path).parents)
    return any(part in places for part in (path, path.rpartition("#")[0], *folders))
