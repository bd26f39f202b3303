"""These commands go from unlabelled samples to a catalogue, and take edits back."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

import pyindex
from pyindex import tables
from pyindex.cli import common, show
from pyindex.cli.ask import verdict_of
from pyindex.cli.common import command
from pyindex.cli.make import new_index
from pyindex.networks.network import Network
from pyindex.readers.samples import normalised

_KEYS_SHOWN = 3


@command("scan photos.db archive/ --features hf:facebook/dinov2-small")
@common.database
@click.argument("source")
@common.yes
@new_index
def scan(database: str, source: str, yes: bool, as_json: bool, **options: Any) -> None:
    """Store a folder's samples with no identity, or follow what has changed in it.

    If the index does not exist, it is made, with the options of `create`.
    """
    approve = common.approving_removals(yes)
    with _opened_or_made(database, source, options) as index, common.progress_bar() as progress:
        changes = index.scan(source, progress=progress, before_removing=approve)
        waiting = index.info().unlabelled
    advice = (
        f"{waiting:,} unlabelled. `pyindex serve` shows them, and `pyindex clusters` groups them."
    )
    show.result(as_json, changes, *show.changes(changes, False), *[advice] * bool(waiting))


@contextmanager
def _opened_or_made(database: str, source: str, options: dict[str, Any]) -> Iterator[pyindex.Index]:
    """The command that made an index can be repeated, so options that agree with it are allowed."""
    click.Path(exists=True).convert(source, None, None)
    given, index = common.given(options), None
    if given["overwrite"] or "://" in database or "=" in database or not Path(database).exists():
        with suppress(pyindex.ConflictError):
            index = pyindex.create(database, **given)
    if index is None:
        wanted = Network.named(given.get("features"))
        index = pyindex.open(database)
        asked = (
            given.get("kind", index.kind),
            wanted.name if wanted else given.get("features", index.features),
        )
        if asked != (has := (index.kind, index.features)):
            index.close()
            raise pyindex.ConflictError(
                f"{index.name}: it has the kind {has[0]} and the features {has[1]}. Leave those"
                " options out, or name a new database."
            )
    with index:
        yield index


@command("suggestions photos.db --accept-known")
@common.only_database
@click.option("--accept-known", is_flag=True, help="Label the samples whose answer is known.")
@common.paging
@common.csv
def suggestions(
    database: str, accept_known: bool, csv: str | None, as_json: bool, **page: Any
) -> None:
    """Say who each unlabelled sample may be. --json prints a line for each."""
    with pyindex.open(database) as index:
        answers, known = index.suggestions(**page), dict[str, list[str]]()
        for key, answer in answers.items():
            if accept_known and answer.identity is not None:
                known.setdefault(answer.identity, []).append(key)
        for identity, keys in known.items():
            index.label(keys, identity)
    if csv:
        return common.write_csv(csv, tables.answers_csv(answers.items()))
    lines = show.table((key, verdict_of(answer)) for key, answer in answers.items())
    for (key, answer), line in zip(answers.items(), lines, strict=True):
        show.result(as_json, {"key": key, **asdict(answer)}, line)
    if accept_known and not as_json:
        click.echo(f"Labelled {show.counted(sum(map(len, known.values())), 'sample')}.")
    return None


@command("clusters photos.db --limit 20")
@common.only_database
@click.option("--keys", "all_keys", is_flag=True, help="Show every key, and not the first few.")
@common.paging
@common.csv
def clusters(
    database: str, all_keys: bool, offset: int, limit: int | None, csv: str | None, as_json: bool
) -> None:
    """Propose new identities among the samples that are not known, largest first."""
    with pyindex.open(database) as index, common.progress_bar() as progress:
        found = list(enumerate(index.clusters(progress=progress), 1))[offset:][:limit]
    if csv:
        rows = ((number, key) for number, cluster in found for key in cluster.keys)
        return common.write_csv(csv, tables.csv_lines(("cluster", "key"), rows))
    shown = None if all_keys else _KEYS_SHOWN
    lines = show.table(
        (
            number,
            show.counted(len(c.keys), "sample"),
            shlex.join(c.keys[:shown]) + " ..." * (len(c.keys[:shown]) < len(c.keys)),
        )
        for number, c in found
    )
    for (_, cluster), line in zip(found, lines, strict=True):
        show.result(as_json, cluster, line)
    return None


@command(
    "label photos.db ada 2021/a.jpg 2022/b.jpg    # or: label photos.db ada --cluster 2021/a.jpg"
)
@common.database
@click.argument("identity")
@click.argument("keys", nargs=-1, required=True)
@click.option("--cluster", is_flag=True, help="Label the whole cluster that each key is in.")
def label(
    database: str, identity: str, keys: tuple[str, ...], cluster: bool, as_json: bool
) -> None:
    """Give samples an existing identity or a new one."""
    with pyindex.open(database) as index:
        chosen = dict.fromkeys(map(normalised, keys))
        for found in index.clusters() if cluster else ():
            chosen |= dict.fromkeys(found.keys if chosen.keys() & found.keys else ())
        index.label(chosen, identity)
    summary = f"Labelled {show.counted(len(chosen), 'sample')} as {identity}."
    show.result(as_json, {"identity": identity, "keys": list(chosen)}, summary)


@command("unlabel photos.db 2021/a.jpg")
@common.database
@click.argument("keys", nargs=-1, required=True)
def unlabel(database: str, keys: tuple[str, ...], as_json: bool) -> None:
    """Take the labels off samples. The identity that each had is not suggested for it again."""
    with pyindex.open(database) as index:
        index.label(keys, None)
    summary = f"Unlabelled {show.counted(len(keys), 'sample')}."
    show.result(as_json, {"identity": None, "keys": keys}, summary)


@command("reject photos.db ada 2021/c.jpg")
@common.database
@click.argument("identity")
@click.argument("keys", nargs=-1, required=True)
def reject(database: str, identity: str, keys: tuple[str, ...], as_json: bool) -> None:
    """Say that unlabelled samples are not of an identity."""
    with pyindex.open(database) as index:
        index.reject(keys, identity)
    summary = f"{identity} will not be suggested for {show.counted(len(keys), 'sample')}."
    show.result(as_json, {"rejected": identity, "keys": keys}, summary)


@command("history photos.db --limit 10")
@common.only_database
@common.paging
def history(database: str, as_json: bool, **page: Any) -> None:
    """List the edits, newest first. --json prints a line for each."""
    with pyindex.open(database) as index:
        edits = index.history(**page)
    lines = show.table(
        (edit.id, f"{edit.time.astimezone():%Y-%m-%d %H:%M}", edit, "(undone)" * bool(edit.undone))
        for edit in edits
    )
    for edit, line in zip(edits, lines, strict=True):
        show.result(as_json, edit, line)


@command("undo photos.db    # or, with an entry from `history`: undo photos.db 17")
@common.only_database
@click.argument("entry", type=int, required=False)
def undo(database: str, entry: int | None, as_json: bool) -> None:
    """Take back the last edit, or an earlier one that nothing has overtaken."""
    with pyindex.open(database) as index:
        edit = index.undo(entry)
    show.result(as_json, edit, f"Undid entry {edit.id}, which {edit}.")
