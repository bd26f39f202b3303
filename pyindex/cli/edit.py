"""These commands change what an index holds."""

from typing import Any

import click

import pyindex
from pyindex.cli import common, show
from pyindex.cli.common import command
from pyindex.ingest.reading import unstacked
from pyindex.kinds import kind_named


@command("add faces.db new_faces/    # or: add faces.db 1.jpg 2.jpg --identity ada")
@common.database
@click.argument("sources", nargs=-1, required=True)
@click.option("--identity", help="Each source is then one sample of this identity.")
@click.option("--key", help="The key of a single sample.")
@click.option("--group", help="The sitting or recording that the samples are from.")
@common.metadata
@common.reading
def add(
    database: str,
    sources: tuple[str, ...],
    identity: str | None,
    pattern: str | None,
    skip_bad: bool,
    face: str | None,
    as_json: bool,
    **labels: Any,
) -> None:
    """Enrol folders, manifests or files. Files that are already there are left alone."""
    if identity is None and common.given(labels):
        raise click.UsageError("--key, --group and --metadata go with --identity.")
    batches: list[Any] = list(sources)
    with pyindex.open(database) as index, common.progress_bar() as progress:
        if identity is not None:
            files = [pyindex.Sample(source, identity, **labels) for source in sources]
            reader = kind_named(index.kind).reader
            batches = [[sample for file in files for sample in unstacked(file, reader)]]
        keys = [
            key
            for batch in batches
            for key in index.add_many(
                batch, pattern=pattern, skip_bad=skip_bad, face=face, progress=progress
            )
        ]
        total = len(index)
    summary = f"Enrolled {show.counted(len(keys), 'sample')}; the index holds {total:,}."
    show.result(as_json, {"keys": keys, "samples": total}, *(keys if identity else ()), summary)


@command("sync faces.db faces/ --dry-run")
@common.database
@click.argument("source")
@click.option("--dry-run", is_flag=True, help="List what would change, and change nothing.")
@common.reading
@common.prune
@common.yes
def sync(database: str, source: str, yes: bool, as_json: bool, **options: Any) -> None:
    """Make the samples that came from a folder or manifest match it."""
    approve = common.approving_removals(yes, options["prune"])
    with pyindex.open(database) as index, common.progress_bar() as progress:
        changes = index.sync(source, progress=progress, before_removing=approve, **options)
    show.result(as_json, changes, *show.changes(changes, with_keys=True))


@command("remove faces.db ada/3.jpg    # or: remove faces.db --identity ada")
@common.database
@click.argument("keys", nargs=-1)
@click.option("--identity", help="Remove this identity with all its samples.")
@common.yes
def remove(
    database: str, keys: tuple[str, ...], identity: str | None, yes: bool, as_json: bool
) -> None:
    """Remove samples by their keys, or a whole identity."""
    if bool(keys) == (identity is not None):
        raise click.UsageError("Give either keys or --identity.")
    with pyindex.open(database) as index:
        if identity is None:
            index.remove(*keys)
            removed = list(keys)
        else:
            count = len(index.samples(identity))
            common.confirm(f"Remove {identity!r} with {show.counted(count, 'sample')}?", yes)
            seen = pyindex.Expected(counts={identity: count})
            removed = index.remove_identity(identity, expect=seen)
    show.result(as_json, {"removed": removed}, f"Removed {show.counted(len(removed), 'sample')}.")


@command("rename faces.db ada 'Ada L.'")
@common.database
@click.argument("old")
@click.argument("new")
def rename(database: str, old: str, new: str, as_json: bool) -> None:
    """Give an identity another name."""
    with pyindex.open(database) as index:
        index.rename(old, new)
    show.result(as_json, {"renamed": old, "to": new}, f"Renamed {old} to {new}.")


@command("merge faces.db ada2 ada")
@common.database
@click.argument("identity")
@click.argument("into")
def merge(database: str, identity: str, into: str, as_json: bool) -> None:
    """Give all of one identity's samples to another."""
    with pyindex.open(database) as index:
        index.merge(identity, into)
    show.result(as_json, {"merged": identity, "into": into}, f"Merged {identity} into {into}.")


@command("distinguish faces.db ada grace")
@common.database
@click.argument("first")
@click.argument("second")
def distinguish(database: str, first: str, second: str, as_json: bool) -> None:
    """Say that two identities that look like one subject are different."""
    with pyindex.open(database) as index:
        index.distinguish(first, second)
    summary = f"Marked {first} and {second} as different subjects."
    show.result(as_json, {"distinguished": [first, second]}, summary)


@command("update faces.db ada/3.jpg --identity grace --metadata site=oslo")
@common.database
@click.argument("key")
@click.option("--identity", help="The sample's right identity.")
@click.option("--group", help="The sitting or recording that it is from. '' clears its group.")
@common.metadata
@click.option("--unset", multiple=True, metavar="NAME", help="Metadata to delete.")
def update(
    database: str,
    key: str,
    identity: str | None,
    group: str | None,
    metadata: dict[str, Any] | None,
    unset: tuple[str, ...],
    as_json: bool,
) -> None:
    """Correct a sample's identity, its group, or some of its metadata."""
    with pyindex.open(database) as index:
        kept = {name: v for name, v in index.get(key).metadata.items() if name not in unset}
        index.update(
            key, identity, kept | (metadata or {}) if metadata or unset else None, group=group
        )
        show.samples(as_json, [index.get(key)])
