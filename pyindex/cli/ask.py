"""The commands that ask about probes."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

import pyindex
from pyindex.cli import common, show
from pyindex.cli.common import command

_filters = common.together(
    common.face,
    click.option(
        "--where",
        multiple=True,
        metavar="NAME=VALUE",
        callback=common.pairs,
        help="Only samples with this metadata.",
    ),
    click.option("--among", multiple=True, metavar="IDENTITY", help="Only these identities."),
    click.option("--excluding", multiple=True, metavar="IDENTITY", help="Not these identities."),
)


@command("query faces.db probe.jpg -k 3")
@common.database
@click.argument("items", nargs=-1, required=True)
@click.option("-k", default=5, show_default=True, help="How many identities to list.")
@common.rate
@click.option("--closed-set", is_flag=True, help="Always name the best match.")
@click.option("--together", is_flag=True, help="The items show one subject: give one answer.")
@common.html
@_filters
def query(
    database: str,
    items: tuple[str, ...],
    k: int,
    false_accept_rate: float | None,
    closed_set: bool,
    together: bool,
    html: Path | None,
    as_json: bool,
    **filters: Any,
) -> None:
    """Say who or what each item is. --json prints a line for each."""
    options = _nonempty(filters | {"false_accept_rate": 1 if closed_set else false_accept_rate})
    with pyindex.open(database) as index:
        if together:
            answers = [(items[0], index.identify_together(items, k, **options))]
        elif index.finds_faces:
            nobody = [pyindex.Answer(None, [], None, None)]
            answers = [
                (i, a) for i in items for a in index.identify_faces(i, k, **options) or nobody
            ]
        else:
            answers = list(zip(items, index.identify_many(items, k, **options), strict=True))
        if html:
            from pyindex.reports import query_page

            common.write_private(html, query_page(index, answers).encode())
    for item, answer in answers:
        item = " + ".join(items) if together else item
        verdict = "unknown" if answer.identity is None else answer.identity
        if answer.box:
            verdict += f" at {answer.box}"
        if answer.threshold is not None and not closed_set:
            verdict += f"  (threshold {answer.threshold:.3f})"
        report = {"query": item, **asdict(answer)}
        show.result(as_json, report, f"{item}: {verdict}", *_match_table(answer.matches))


@command("search faces.db probe.jpg -k 20")
@common.database
@click.argument("item")
@click.option("-k", default=10, show_default=True, help="How many samples to list.")
@_filters
def search(database: str, item: str, k: int, as_json: bool, **filters: Any) -> None:
    """List the samples nearest to an item."""
    with pyindex.open(database) as index:
        matches = index.search(item, k, **_nonempty(filters))
    show.result(as_json, {"query": item, "matches": matches}, *_match_table(matches))


@command("verify faces.db probe.jpg ada")
@common.database
@click.argument("item")
@click.argument("identity")
@common.rate
def verify(
    database: str, item: str, identity: str, false_accept_rate: float | None, as_json: bool
) -> int:
    """Test the claim that an item shows an identity. The status is 3 if it is rejected."""
    with pyindex.open(database) as index:
        claim = index.verify(item, identity, false_accept_rate=false_accept_rate)
    verdict = "accepted" if claim else "rejected"
    show.result(as_json, claim, f"{verdict}: {claim.score:.3f} against {claim.threshold:.3f}")
    return 0 if claim else 3


def _nonempty(filters: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in filters.items() if value not in (None, ())}


def _match_table(matches: list[pyindex.Match]) -> list[str]:
    return show.table(
        (f"{rank:>3}", match.identity, f"{match.score:6.3f}", match.sample)
        for rank, match in enumerate(matches, 1)
    )
