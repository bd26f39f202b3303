"""This command measures an index's accuracy."""

from pathlib import Path
from typing import Any

import click

import pyindex
from pyindex.cli import common, show
from pyindex.cli.common import command

_LISTED = 10


@command("evaluate faces.db held_out/")
@common.only_database
@click.argument("probes", required=False)
@common.pattern
@common.skip_bad
@common.html
def evaluate(
    database: str, probes: str | None, html: Path | None, as_json: bool, **reading: Any
) -> None:
    """Measure accuracy on labelled probes, or by cross-validation."""
    with pyindex.open(database) as index, common.progress_bar() as progress:
        found = pyindex.evaluate(index, probes, progress=progress, **reading)
        if html:
            from pyindex.reports import evaluation_page

            common.write_private(html, evaluation_page(index, found).encode())
    show.result(as_json, found, *_lines(found))


def _lines(found: pyindex.Evaluation) -> list[str]:
    shares = [(f"rank {k}", found.cmc[k - 1]) for k in (1, 2, 5, 10, 20) if k <= len(found.cmc)]
    at_threshold = [
        ("named", found.named),
        ("doubtful", found.doubtful),
        ("strangers accepted", found.false_accepts),
        ("strangers unknown", found.strangers_unknown),
    ]
    sections = {
        "Closed set": [(name, f"{share:.1%}") for name, share in shares],
        f"At the threshold, {found.threshold:.3f}": [
            (name, f"{share:.1%}") for name, share in at_threshold if share is not None
        ],
        "Named, by the share of strangers accepted": [
            (f"{rate:.1%}", f"{share:.1%}") for rate, share in found.open_set[:-1]
        ],
        "Most confused": [
            (c.identity, f"taken for {c.taken_for} {c.count}x") for c in found.confusions
        ],
        "Perhaps mislabelled": [
            (s.probe, f"looks like {s.looks_like} ({s.score:.3f})") for s in found.suspects
        ],
        "Duplicates": found.duplicates,
    }
    tested = (
        f"{show.counted(found.probes, 'probe')} and {show.counted(found.strangers, 'stranger')}"
    )
    lines = [f"{tested}, by {found.method}."]
    for title, rows in sections.items():
        if rows:
            lines += ["", title, *(f"  {line}" for line in show.table(rows[:_LISTED]))]
            lines += ["  ... --json has more"] if rows[_LISTED:] else []
    return lines
