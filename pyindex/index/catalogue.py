"""The part of `Index` that keeps a catalogue: unlabelled samples, edits and their history."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, cast

from pyindex.errors import NotFoundError
from pyindex.index.base import IndexBase
from pyindex.index.listings import page_of
from pyindex.ingest import edits, lookups
from pyindex.ingest.draft import SCAN
from pyindex.ingest.reading import SourceReader
from pyindex.jobs import Job, Progress
from pyindex.models.training import GalleryEmptiedError, SampleLabels, Trainer
from pyindex.query import grouping, suggesting
from pyindex.query.query import EmptyQuery
from pyindex.readers.samples import clean_text, several
from pyindex.results import Answer, Changes, Cluster, Edit, Expected
from pyindex.store import history, samples, shown_clusters
from pyindex.store.samples import SampleRow


class Catalogue(IndexBase):
    def scan(
        self,
        source: str | os.PathLike[str] | Iterable[Any],
        *,
        group: str | None = None,
        prune: bool = False,
        progress: Progress | None = None,
        before_removing: Callable[[list[str], int], None] | None = None,
    ) -> Changes:
        """Store samples with no identity. They answer no query until they are labelled.

        Run on a folder again, it reads only what is new, and each label follows its picture. A
        sample that a person has decided about stays when its file is gone, and is marked as
        missing. Damaged files are skipped. Each batch is committed, so a scan can be resumed.

        Parameters
        ----------
        source : path, or iterable of items or of Sample
            A folder of any depth, one file, or the items. A `Sample`'s identity is ignored.
        group : str, optional
            The sitting or recording of the samples that this call adds, unless a `Sample` has its
            own. Those that are already stored keep theirs.
        prune, progress, before_removing
            As for `sync`.

        Returns
        -------
        Changes
            The keys of the samples, by what happened to them, and the files that were skipped.
        """
        rules = replace(SCAN, default_group=None if group is None else clean_text(group, "group"))
        reader = SourceReader.of(source, self._config(), skip_bad=True, is_scan=True)
        job = Job(progress)
        return self._writer.write(
            reader, rules, job, prune=prune, before_removing=before_removing
        ).changes

    def suggestions(
        self,
        keys: Iterable[str] | None = None,
        k: int = 5,
        *,
        offset: int = 0,
        limit: int | None = None,
    ) -> dict[str, Answer]:
        """Say who each unlabelled sample may be.

        No answer has an identity that was rejected for the sample, or that another face of its
        photo has.

        Parameters
        ----------
        keys : iterable of str, optional
            The samples to answer for. Those that have an identity are left out.
        k : int
            How many identities to list.
        offset, limit : int, optional
            Without `keys`, which of the unlabelled samples to answer for, as in `unlabelled`.

        Returns
        -------
        dict of str to Answer
            The answers by key, oldest first.

        Raises
        ------
        NotFoundError
            If a key is unknown.
        """
        with self._database.reading() as txn:
            if keys is None:
                rows = samples.page(txn, None, False, page_of(offset, limit))
            else:
                rows = lookups.rows_of_keys(txn, several(keys, "keys"))
        rows = [row for row in rows if row.identity_id is None]
        answers = self._suggestions(rows, k)
        return {row.key: answers[row.id] for row in rows if row.id in answers}

    def clusters(self, *, progress: Progress | None = None) -> list[Cluster]:
        """Propose new identities among the unlabelled samples whose suggestion is not "known".

        It needs no labels, and gets better with them, so call it again after naming some.

        Parameters
        ----------
        progress : callable, optional
            As for `add_many`.

        Returns
        -------
        list of Cluster
            The largest first. Each of those samples is in one, perhaps by itself.
        """
        with self._database.reading() as txn:
            rows, version = (
                samples.page(txn, None, False, slice(0, None)),
                self._snapshots.model(txn),
            )
            labelled = SampleLabels.of(samples.labelling(txn)) if version and rows else None
        if version:
            answers = self._suggestions(rows, 1)
            rows = [r for r in rows if r.id in answers and answers[r.id].status != "known"]
        trainer = Trainer(self._stored.inputs, self._config(), Job(progress))
        with suppress(GalleryEmptiedError):
            return grouping.propose(rows, labelled, version, trainer) if rows else []
        return []

    def remember_clusters(self, clusters: Iterable[Cluster]) -> None:
        """Keep the clusters that a person is shown, in place of any before, for `shown_cluster`.

        Parameters
        ----------
        clusters : iterable of Cluster
        """
        with self._database.writing() as txn:
            shown_clusters.replace(txn, [cluster.keys for cluster in clusters])

    def shown_cluster(self, key: str) -> Cluster:
        """Find a sample's cluster among those that were remembered, however labels have changed.

        Parameters
        ----------
        key : str
            Any sample of the cluster.

        Returns
        -------
        Cluster
            Those of its samples that are still unlabelled.

        Raises
        ------
        NotFoundError
            If the key is unknown, or was in none of the clusters.
        """
        with self._database.planning() as txn:
            keys = shown_clusters.unlabelled_with(txn, lookups.rows_of_keys(txn, [key])[0].id)
        if keys is None:
            raise NotFoundError(f"key {key!r}: no cluster was shown with it. List them again.")
        return Cluster(keys)

    def label(
        self,
        keys: Iterable[str],
        identity: str | None,
        *,
        rejecting: Iterable[str] = (),
        expect: Expected | None = None,
    ) -> Edit | None:
        """Give samples an identity, or take theirs off, in one transaction.

        Parameters
        ----------
        keys : iterable of str
            The samples, labelled or not.
        identity : str or None
            An existing identity or a new one. With None they become unlabelled, and the identity
            that each had is not suggested for it again.
        rejecting : iterable of str, optional
            Unlabelled samples that are not of that identity, such as the odd ones of a cluster.
        expect : Expected, optional
            What the caller saw. If it has changed, the edit is refused with a `ConflictError`.

        Returns
        -------
        Edit or None
            Its entry in the history, or None if nothing changed.

        Raises
        ------
        NotFoundError
            If a key is unknown. Nothing is labelled then.
        """
        chosen, others = list(several(keys, "keys")), list(several(rejecting, "rejecting"))
        return self._edit(lambda txn: edits.label(txn, chosen, identity, others), expect).entry

    def accept(
        self, suggestions: Mapping[str, str], *, expect: Expected | None = None
    ) -> Edit | None:
        """Give unlabelled samples the identities that were suggested for them, as one edit.

        Parameters
        ----------
        suggestions : mapping of str to str
            An existing identity for each key.
        expect : Expected, optional
            What else the caller saw.

        Returns
        -------
        Edit or None
            Its entry in the history, or None if there were no suggestions.

        Raises
        ------
        ConflictError
            If one has been labelled or rejected since, or its identity has gone. None is labelled.
        """
        return self._edit(lambda txn: edits.accept(txn, suggestions), expect).entry

    def reject(
        self, keys: Iterable[str], identity: str, *, expect: Expected | None = None
    ) -> Edit | None:
        """Say that unlabelled samples are not of an identity, so that it is not suggested again.

        Parameters
        ----------
        keys : iterable of str
            The samples.
        identity : str
            The identity that they are not.
        expect : Expected, optional
            What the caller saw. If it has changed, the edit is refused with a `ConflictError`.

        Returns
        -------
        Edit or None
            Its entry in the history, or None if nothing changed.

        Raises
        ------
        NotFoundError
            If a key or the identity is unknown.
        ConflictError
            If one of the samples has an identity.
        """
        chosen = list(several(keys, "keys"))
        return self._edit(lambda txn: edits.reject(txn, chosen, identity), expect).entry

    def rename(self, old: str, new: str, *, expect: Expected | None = None) -> Edit | None:
        """Give an identity another name.

        Parameters
        ----------
        old, new : str
            Its present name, and the one that it gets.
        expect : Expected, optional
            What the caller saw. If it has changed, the edit is refused with a `ConflictError`.

        Returns
        -------
        Edit or None
            Its entry in the history, or None if nothing changed.

        Raises
        ------
        NotFoundError
            If no identity is called `old`.
        ConflictError
            If another identity is called `new`. Use `merge` to join the two.
        """
        return self._edit(lambda txn: edits.rename(txn, old, new), expect).entry

    def merge(self, identity: str, into: str, *, expect: Expected | None = None) -> Edit:
        """Give all of one identity's samples to another.

        Parameters
        ----------
        identity, into : str
            The identity that goes, and the one that stays.
        expect : Expected, optional
            What the caller saw. If it has changed, the edit is refused with a `ConflictError`.

        Returns
        -------
        Edit
            Its entry in the history.

        Raises
        ------
        NotFoundError
            If either name is unknown.
        ConflictError
            If the two are the same.
        """
        return cast(Edit, self._edit(lambda txn: edits.merge(txn, identity, into), expect).entry)

    def distinguish(
        self, first: str, second: str, *, expect: Expected | None = None
    ) -> Edit | None:
        """Say that two identities are different subjects, so that they are no longer a close pair.

        It holds for as long as each keeps one of the samples that it has now. No answer changes.

        Parameters
        ----------
        first, second : str
            The identities, in either order.
        expect : Expected, optional
            What the caller saw. If it has changed, the edit is refused with a `ConflictError`.

        Returns
        -------
        Edit or None
            Its entry in the history, or None if they were already distinguished.

        Raises
        ------
        NotFoundError
            If either name is unknown.
        ConflictError
            If the two are the same.
        """
        return self._edit(lambda txn: edits.distinguish(txn, first, second), expect).entry

    def update(
        self,
        key: str,
        identity: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        *,
        group: str | None = None,
        expect: Expected | None = None,
    ) -> Edit | None:
        """Correct a sample. A later `sync` keeps the correction.

        Parameters
        ----------
        key : str
            The sample's key.
        identity : str, optional
            Its right identity, which may be a new one.
        metadata : mapping, optional
            Metadata that replace all that it had.
        group : str, optional
            The sitting or recording that it is from. An empty string clears its group.
        expect : Expected, optional
            What the caller saw. If it has changed, the edit is refused with a `ConflictError`.

        Returns
        -------
        Edit or None
            Its entry in the history, or None if nothing changed.

        Raises
        ------
        NotFoundError
            If no sample has that key.
        """
        return self._edit(
            lambda txn: edits.update(txn, key, identity, metadata, group), expect
        ).entry

    def history(self, *, offset: int = 0, limit: int | None = None) -> list[Edit]:
        """List the labels, rejections, corrections, renames, merges, distinctions and removals.

        Parameters
        ----------
        offset, limit : int, optional
            How many of the newest to skip, and how many to list at most.

        Returns
        -------
        list of Edit
            The newest first. Removed samples and identities are in none of them.
        """
        page_of(offset, limit)
        with self._database.reading() as txn:
            return lookups.as_edits(txn, history.newest(txn, offset, limit))

    def undo(self, entry: int | None = None) -> Edit:
        """Take an edit back. A removal cannot be undone.

        Parameters
        ----------
        entry : int, optional
            The `id` of an entry in the history. By default it is the last that is in force.

        Returns
        -------
        Edit
            The entry that was undone.

        Raises
        ------
        NotFoundError
            If there is no such entry.
        ConflictError
            If it is already undone, or a later change has overtaken it. The message names that one.
        """
        return cast(Edit, self._edit(lambda txn: edits.undo(txn, entry), None).entry)

    def _suggestions(self, rows: Sequence[SampleRow], k: int) -> dict[int, Answer]:
        query = self._query(k, {})
        if isinstance(query, EmptyQuery):
            return {row.id: Answer(None, [], None, None) for row in rows}
        with self._database.reading() as txn:
            ruled_out = suggesting.ruled_out(txn, rows)
        return suggesting.suggest(query, rows, ruled_out)
