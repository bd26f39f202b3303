"""This module defines the command group, and the arguments that several commands share."""

import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from pyindex import Index, Progress, Range
from pyindex.kinds import kind_named

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

DATABASE_VARIABLE = "PYINDEX_DATABASE"


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(package_name="pyindex-spd", prog_name="pyindex")
def cli() -> None:
    """Index labelled samples, and ask who or what a new one is.

    DATABASE is a SQLite file or a PostgreSQL URL. Write - for the one in PYINDEX_DATABASE, which
    keeps its password out of the shell's history.

    \b
    Exit status: 0 done, 1 bad input or state, 2 wrong usage, 3 a check or a claim failed,
    4 the database is busy, 130 interrupted.
    """


def command(example: str, name: str | None = None) -> Decorator:
    """Register a subcommand that takes `--json` and shows `example` in its help."""

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")
        return cli.command(name, epilog=f"\b\nExample:\n  pyindex {example}")(as_json(function))

    return register


def together(*decorators: Decorator) -> Decorator:
    """Combine several Click decorators into one."""

    def apply(function: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


def _resolve_database(_context: click.Context, _parameter: click.Parameter, value: str) -> str:
    if value == "-" and DATABASE_VARIABLE not in os.environ:
        raise click.UsageError(f"Name a database, or set {DATABASE_VARIABLE}.")
    return os.environ[DATABASE_VARIABLE] if value == "-" else value


def pairs(_context: click.Context, _parameter: click.Parameter, values: Sequence[str]) -> Any:
    """Parse repeated NAME=VALUE options into a mapping. A repeated name gets a list."""
    found: dict[str, list[str]] = {}
    for value in values:
        name, equals, text = value.partition("=")
        if not equals:
            raise click.BadParameter(f"{value!r} is not NAME=VALUE.")
        if name.endswith(("<", ">", "!")):
            raise click.BadParameter(
                f"{value!r}: only NAME=VALUE, and for --where a range, is understood."
            )
        found.setdefault(name, []).append(text)
    return {name: texts if texts[1:] else texts[0] for name, texts in found.items()} or None


def _conditions(context: click.Context, parameter: click.Parameter, values: Sequence[str]) -> Any:
    """Parse NAME=VALUE as `pairs` does, and NAME<BOUND and its kin into ranges."""
    equalities, bounds = [], dict[str, dict[str, Any]]()
    for value in values:
        if not (match := re.fullmatch(r"([^=<>]+?) *([<>])(=?) *(.*)", value)):
            equalities.append(value)
            continue
        name, sign, inclusive, bound = match.groups()
        side = "high" if sign == "<" else "low"
        bounds.setdefault(name, {}).update({side: bound, f"exclude_{side}": not inclusive})
    equal = pairs(context, parameter, equalities) or {}
    if both := equal.keys() & bounds.keys():
        raise click.BadParameter(f"{min(both)!r}: give it either values or a range.")
    return equal | {name: Range(**sides) for name, sides in bounds.items()} or None


def _csv_path(_context: click.Context, _parameter: click.Parameter, value: str | None) -> Any:
    """The file is optional, so a probe that follows the option must not be taken for it."""
    if value not in (None, "-") and not str(value).lower().endswith(".csv"):
        raise click.BadParameter(f"{value!r} does not end in .csv. With no file, put --csv last.")
    return value


where = click.option(
    "--where",
    multiple=True,
    metavar="CONDITION",
    callback=_conditions,
    help="Only samples with NAME=VALUE, or in a range such as 'taken>=2024-05-01' or 'age<3'.",
)
csv = click.option(
    "--csv",
    is_flag=False,
    flag_value="-",
    metavar="[FILE]",
    callback=_csv_path,
    help="Write a table for a spreadsheet, to a file or else to the output.",
)
paging = together(
    click.option("--offset", type=click.IntRange(0), default=0, help="Skip this many rows."),
    click.option("--limit", type=click.IntRange(0), help="List at most this many."),
)
database = click.argument("database", callback=_resolve_database)
only_database = click.argument("database", callback=_resolve_database, default="-")
destination = click.argument("destination", callback=_resolve_database)
overwrite = click.option("--overwrite", is_flag=True, help="Replace an index that is there.")
html = click.option("--html", type=Path, metavar="FILE", help="Also write a page with pictures.")
yes = click.option("--yes", "-y", is_flag=True, help="Do not ask before removing many samples.")
prune = click.option("--prune", is_flag=True, help="Remove the missing samples, after asking.")
rate = click.option(
    "--false-accept-rate", type=float, help="The share of strangers that may be given a name."
)
metadata = click.option(
    "--metadata", multiple=True, metavar="NAME=VALUE", callback=pairs, help="Repeat for more."
)
pattern = click.option(
    "--pattern", help="A regular expression whose group is a file name's identity."
)
face = click.option("--face", type=click.Choice(["largest"]), help="Of several faces, take this.")
skip_bad = click.option("--skip-bad", is_flag=True, help="Go on past files that cannot be read.")
reading = together(pattern, face, skip_bad)


def given(options: dict[str, Any]) -> dict[str, Any]:
    """Return the options that the user set, which are those that are not None."""
    return {name: value for name, value in options.items() if value is not None}


def unstacked(index: Index, paths: Sequence[str]) -> list[Any]:
    """Return the items that some files hold. A stack of vectors or matrices gives one per row."""
    unstack = kind_named(index.kind).reader.unstack
    return [item for path in paths for item in (unstack and unstack(path)) or [path]]


def write_csv(place: str, lines: Iterable[str]) -> None:
    if place == "-":
        for line in lines:
            click.echo(line, nl=False)
    else:  # Excel reads UTF-8 only after a byte order mark.
        write_private(Path(place), "".join(lines).encode("utf-8-sig"))


def approving_removals(agreed: bool, prunes: bool) -> Callable[[list[str], int], None]:
    def approve(keys: list[str], of: int) -> None:
        if prunes and keys:
            confirm(f"Remove what has no file, with any labels ({len(keys):,} in all)?", agreed)
        elif len(keys) > max(10, of // 2):
            confirm(f"Remove {len(keys):,} of the corpus's {of:,} samples?", agreed)

    return approve


def confirm(question: str, agreed: bool) -> None:
    if not agreed and not sys.stdin.isatty():
        raise click.UsageError(f"{question} Pass --yes if so.")
    if not agreed:
        click.confirm(question, abort=True, err=True)


def write_private(path: Path, data: bytes) -> None:
    """Write a file that may show people. It is readable by its owner alone."""
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        if path.is_file():  # An older file keeps its mode, and a device such as stdout has its own.
            os.fchmod(file.fileno(), 0o600)
        file.write(data)


@contextmanager
def progress_bar() -> Iterator[Progress | None]:
    """Yield a callback that draws progress on stderr, or None if that is not a terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    from tqdm import tqdm

    with tqdm(unit=" samples", leave=False) as bar:

        def report(stage: str, done: int, total: int | None) -> None:
            if (stage, total) != (bar.desc, bar.total):
                bar.desc, bar.total, bar.bar_format = stage, total, None if done else "{desc}..."
                bar.reset()
            bar.update(done - bar.n)

        yield report
