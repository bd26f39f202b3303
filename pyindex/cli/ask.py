"""The commands that ask about probes."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import click

import pyindex
from pyindex import tables
from pyindex.cli import common, show
from pyindex.cli.common import command
from pyindex.kinds import kind_named
from pyindex.networks.network import may_show_faces
from pyindex.results import risk_text
from pyindex.sources.corpus import list_unlabelled

_PROBES_AT_ONCE = 2048

_filters = common.together(
    common.face,
    common.where,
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
@common.skip_bad
@common.html
@common.csv
@_filters
def query(
    database: str,
    items: tuple[str, ...],
    k: int,
    false_accept_rate: float | None,
    closed_set: bool,
    together: bool,
    skip_bad: bool,
    html: Path | None,
    csv: str | None,
    as_json: bool,
    **filters: Any,
) -> None:
    """Say who or what each item is, or each file in a folder. --json prints a line for each."""
    options = _nonempty(filters | {"false_accept_rate": 1 if closed_set else false_accept_rate})
    with pyindex.open(database) as index:
        probes = common.unstacked(index, _files(index, items, skip_bad))
        if together:
            answers = [(probes[0], index.identify_together(probes, k, **options))]
        else:
            with common.progress_bar() as progress:
                answers = list(_answers(index, probes, k, options, skip_bad, progress))
        if html:
            from pyindex.reports import query_page

            common.write_private(html, query_page(index, answers).encode())
    named = [(" + ".join(items) if together else str(item), answer) for item, answer in answers]
    if csv:
        return common.write_csv(csv, tables.answers_csv(named))
    for item, answer in named:
        verdict = verdict_of(answer) + (f" at {answer.box}" if answer.box else "")
        verdict += "" if answer.time is None else f", {answer.time:.1f} s"
        if answer.matches and not closed_set:
            verdict += f"  ({_evidence(answer)})"
        report = {"query": item, **asdict(answer)}
        show.result(as_json, report, f"{item}: {verdict}", *_match_table(answer.matches))
    return None


def _files(index: pyindex.Index, items: Sequence[str], skip_bad: bool) -> list[str]:
    """A folder stands for the files under it, unless it is one sample, such as an image set."""
    reader, files = kind_named(index.kind).reader, list[str]()
    if index.finds_faces:
        reader = replace(reader, has_regions=may_show_faces)
    for item in items:
        if not Path(item).is_dir() or (reader.takes_folders and reader.claims(Path(item))):
            files.append(item)
            continue
        corpus = list_unlabelled(item, reader)
        files += [str(sample.item) for sample in corpus.samples]
        for problem in corpus.problems.values():
            _skip(pyindex.InputError(problem), skip_bad)
    return files


def _answers(
    index: pyindex.Index,
    probes: Sequence[Any],
    k: int,
    options: dict[str, Any],
    skip_bad: bool,
    progress: pyindex.Progress | None,
) -> Iterator[tuple[Any, pyindex.Answer]]:
    index.identify_many([], k, **options)  # A wrong option is no bad file, and is never skipped.
    finds_faces, nobody = index.finds_faces, [pyindex.Answer(None, [], None, None)]

    def answer(batch: Sequence[Any]) -> list[tuple[Any, pyindex.Answer]]:
        try:
            if finds_faces:
                return [
                    (batch[0], a) for a in index.identify_faces(batch[0], k, **options) or nobody
                ]
            return list(zip(batch, index.identify_many(batch, k, **options), strict=True))
        except pyindex.InputError as error:
            if skip_bad and len(batch) > 1:
                return answer(batch[: len(batch) // 2]) + answer(batch[len(batch) // 2 :])
            _skip(error, skip_bad)
            return []

    size = 1 if finds_faces else _PROBES_AT_ONCE
    for start in range(0, len(probes), size):
        yield from answer(probes[start : start + size])
        if progress:
            progress("identifying", min(start + size, len(probes)), len(probes))


def _skip(error: pyindex.InputError, skip_bad: bool) -> None:
    if not skip_bad:
        raise error
    logging.getLogger("pyindex").warning("Skipped %s", error)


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


def verdict_of(answer: pyindex.Answer) -> str:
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
