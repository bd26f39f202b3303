"""The commands that ask about probes."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

import pyindex
from pyindex.cli import common, show
from pyindex.cli.common import command
from pyindex.results import risk_text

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
        probes = common.unstacked(index, items)
        if together:
            answers = [(probes[0], index.identify_together(probes, k, **options))]
        elif index.finds_faces:
            nobody = [pyindex.Answer(None, [], None, None)]
            answers = [
                (i, a) for i in items for a in index.identify_faces(i, k, **options) or nobody
            ]
        else:
            answers = list(zip(probes, index.identify_many(probes, k, **options), strict=True))
        if html:
            from pyindex.reports import query_page

            common.write_private(html, query_page(index, answers).encode())
    for item, answer in answers:
        item = " + ".join(items) if together else str(item)
        verdict = _verdict(answer) + (f" at {answer.box}" if answer.box else "")
        if answer.matches and not closed_set:
            verdict += f"  ({_evidence(answer)})"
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
    """Test the claim that an item shows an identity. The status is 3 unless it is accepted."""
    with pyindex.open(database) as index:
        claim = index.verify(item, identity, false_accept_rate=false_accept_rate)
    verdict = {"known": "accepted", "doubtful": "doubtful", "unknown": "rejected"}[claim.status]
    show.result(as_json, claim, f"{verdict}: score {claim.score:.3f}  ({_evidence(claim)})")
    return 0 if claim else 3


def _verdict(answer: pyindex.Answer) -> str:
    """The name alone means that it is known, so a name that reads like a status is quoted."""
    if not answer.matches:
        return "unknown, with no face or no sample to compare"
    name = answer.matches[0].identity
    name = f'"{name}"' if name.lower().startswith(("unknown", "doubtful")) else name
    return {"known": name, "doubtful": f"doubtful, perhaps {name}", "unknown": "unknown"}[
        answer.status
    ]


def _evidence(result: pyindex.Answer | pyindex.Verification) -> str:
    risk = "risk not known" if result.risk is None else f"risk {risk_text(result.risk)}"
    return f"{risk}, threshold {result.threshold:.3f}"


def _nonempty(filters: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in filters.items() if value not in (None, ())}


def _match_table(matches: list[pyindex.Match]) -> list[str]:
    return show.table(
        (f"{rank:>3}", match.identity, f"{match.score:6.3f}", match.sample)
        for rank, match in enumerate(matches, 1)
    )
