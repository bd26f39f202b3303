"""These commands go from unlabelled samples to a catalogue, and take edits back."""

import shlex
from contextlib import suppress
from dataclasses import asdict
from typing import Any

import click

import pyindex
from pyindex import tables
from pyindex.cli import common, show
from pyindex.cli.ask import verdict_of
from pyindex.cli.common import command
from pyindex.cli.make import new_index
from pyindex.readers.samples import normalised

_KEYS_SHOWN = 3


@command("scan photos.db archive/ --features hf:facebook/dinov2-small")
@common.database
@click.argument("source")
@click.option("--group", help="The sitting or recording that the new samples are from.")
@common.prune
@common.yes
@new_index
def scan(
    database: str,
    source: str,
    group: str | None,
    prune: bool,
    yes: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Store a folder's samples with no identity, or follow what has changed in it.

    If the index does not exist, it is made, with the options of `create`. If it does, a rate
    or a choice of automatic refits is stored, and any other option must be as the index has it.
    """
    approve = common.approving_removals(yes, prune)
    click.Path(exists=True).convert(source, None, None)
    index = pyindex.create(database, exist_ok=True, **common.given(options))
    with index, common.progress_bar() as progress:
        changes = index.scan(
            source, group=group, prune=prune, progress=progress, before_removing=approve
        )
        waiting = index.info().unlabelled
    advice = (
        f"{waiting:,} unlabelled. `pyindex serve` shows them, and `pyindex clusters` groups them."
    )
    show.result(as_json, changes, *show.changes(changes, False), *[advice] * bool(waiting))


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
        answers = index.suggestions(**page)
        known = {key: answer.identity for key, answer in answers.items() if answer.identity}
        if accept_known:
            index.accept(known)
    if csv:
        return common.write_csv(csv, tables.answers_csv(answers.items()))
    lines = show.table((key, verdict_of(answer)) for key, answer in answers.items())
    for (key, answer), line in zip(answers.items(), lines, strict=True):
        show.result(as_json, {"key": key, **asdict(answer)}, line)
    if accept_known and not as_json:
        click.echo(f"Labelled {show.counted(len(known), 'sample')}.")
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
        every = index.clusters(progress=progress)
        with suppress(pyindex.StorageError):  # Whoever may not write cannot label them either.
            index.remember_clusters(every)
    found = list(enumerate(every, 1))[offset:][:limit]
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
@click.option(
    "--cluster", is_flag=True, help="Label each key's cluster, as `clusters` last found it."
)
def label(
    database: str, identity: str, keys: tuple[str, ...], cluster: bool, as_json: bool
) -> None:
    """Give samples an existing identity or a new one."""
    with pyindex.open(database) as index:
        chosen = dict.fromkeys(map(normalised, keys))
        members = [other for key in chosen if cluster for other in index.shown_cluster(key).keys]
        chosen |= dict.fromkeys(members)
        index.label(chosen, identity, expect=pyindex.Expected(labels=dict.fromkeys(members)))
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
