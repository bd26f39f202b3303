"""These commands inspect, check and copy an index."""

import io
from functools import partial
from pathlib import Path
from typing import Any

import click

import pyindex
from pyindex import tables
from pyindex.cli import common, show
from pyindex.cli.common import command


@command("list faces.db    # or: list faces.db ada --csv ada.csv", name="list")
@common.only_database
@click.argument("identity", required=False)
@click.option("--samples", is_flag=True, help="List every labelled sample.")
@click.option("--unlabelled", is_flag=True, help="List the samples that have no identity.")
@common.where
@common.paging
@common.csv
def list_(
    database: str,
    identity: str | None,
    samples: bool,
    unlabelled: bool,
    where: Any,
    csv: str | None,
    as_json: bool,
    **page: Any,
) -> None:
    """List the identities, or samples with where and when each is from."""
    if unlabelled and identity is not None:
        raise click.UsageError("Give either an identity or --unlabelled.")
    with pyindex.open(database) as index:
        if samples or unlabelled or where or identity is not None:
            listing = index.unlabelled if unlabelled else partial(index.samples, identity)
            found = listing(where=where, **page)
            return (
                common.write_csv(csv, tables.samples_csv(found))
                if csv
                else show.samples(as_json, found)
            )
        counts = index.counts(**page)
    if csv:
        return common.write_csv(csv, tables.csv_lines(("identity", "samples"), counts.items()))
    for (name, count), line in zip(counts.items(), show.table(counts.items()), strict=True):
        show.result(as_json, {"identity": name, "samples": count}, line)
    return None


@command("get faces.db ada/3.jpg --thumbnail ada.png")
@common.database
@click.argument("key")
@click.option("--thumbnail", type=Path, help="Save the stored picture here, as a PNG.")
def get(database: str, key: str, thumbnail: Path | None, as_json: bool) -> None:
    """Show one sample."""
    with pyindex.open(database) as index:
        sample = index.get(key)
    if thumbnail:
        if sample.thumbnail is None:
            raise pyindex.NotFoundError(f"key {key!r}: samples of its kind have no thumbnail.")
        sample.thumbnail.save(png := io.BytesIO(), "PNG")
        common.write_private(thumbnail, png.getvalue())
    show.samples(as_json, [sample])


@command("info faces.db")
@common.only_database
def info(database: str, as_json: bool) -> None:
    """Show the sizes, the settings and the accuracy to expect."""
    with pyindex.open(database) as index:
        found = index.info()
    show.result(as_json, found, *show.info(found, with_settings=True))


@command("check faces.db")
@common.only_database
@click.option("--repair/--no-repair", default=True, help="Rebuild damaged derived data.")
def check(database: str, repair: bool, as_json: bool) -> int:
    """Test every stored part. The status is 3 if damage remains."""
    with pyindex.open(database) as index:
        report = index.check(repair=repair)
    lines = [f"Repaired: {text}" for text in report.repaired] + report.problems
    show.result(as_json, {"ok": report.ok, **vars(report)}, *lines or ["No damage found."])
    return 0 if report else 3


_copying = common.together(common.database, common.destination, common.overwrite)


@command("backup faces.db backups/faces.db")
@_copying
def backup(**arguments: Any) -> None:
    """Copy one consistent snapshot, while others write."""
    _copy(**arguments)


@command("copy faces.db postgresql://app@db/people")
@_copying
def copy(**arguments: Any) -> None:
    """Copy between SQLite and PostgreSQL, or restore a backup."""
    _copy(**arguments)


def _copy(database: str, destination: str, overwrite: bool, as_json: bool) -> None:
    with pyindex.open(database) as index:
        index.copy(destination, overwrite=overwrite)
    with pyindex.open(destination) as written:
        name, count = written.name, len(written)
    summary = f"Copied {show.counted(count, 'sample')} to {name}."
    show.result(as_json, {"database": name, "samples": count}, summary)
