"""Results as JSON for scripts, or as tables for people."""

import math
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import click

from pyindex import Changes, Info, RefitPreview, StoredSample, tables
from pyindex.results import NodeInfo, tree_outline
from pyindex.terminal import printable

_NOTES = {
    "copies": "Copies show a picture that another file does, and share its sample.",
    "missing": "Missing samples keep their labels, and wait for their files. --prune removes them.",
    "excluded": "Excluded files are of removed samples or names. `pyindex add` enrols them again.",
}
_COLUMNS_SHOWN = 12


def result(as_json: bool, value: Any, *lines: str) -> None:
    if as_json:
        click.echo(tables.to_json(value))
    else:
        for line in lines:
            click.echo(printable(line))


def table(rows: Iterable[Sequence[object]]) -> list[str]:
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    return [
        "  ".join(
            cell + " " * (room - _width(cell)) for cell, room in zip(row, widths, strict=True)
        ).rstrip()
        for row in cells
    ]


def counted(count: int, thing: str) -> str:
    plural = thing[:-1] + "ies" if thing.endswith("y") else thing + "s"
    return f"{count:,} {thing if count == 1 else plural}"


def samples(as_json: bool, found: Sequence[StoredSample]) -> None:
    lines = table(
        (
            s.key,
            s.identity or "",
            s.group or "",
            s.taken or "",
            " ".join(f"{n}={v}" for n, v in s.metadata.items()),
            "(missing)" * s.missing,
        )
        for s in found
    )
    for sample, line in zip(found, lines, strict=True):
        result(as_json, sample, line)


def changes(found: Changes, with_keys: bool) -> list[str]:
    kinds = {name: keys for name, keys in vars(found).items() if keys}
    listed = ("added", "replaced", "relabelled", "removed", "missing", "returned", "excluded")
    rows = [(name, key) for name in listed for key in kinds.get(name, ()) if with_keys]
    rows += [("moved", f"{old} to {new}") for old, new in found.moved.items() if with_keys]
    counts = ", ".join(
        counted(len(keys), "copy") if name == "copies" else f"{len(keys):,} {name}"
        for name, keys in kinds.items()
    )
    return [*table(rows), counts, *(note for name, note in _NOTES.items() if name in kinds)]


def info(found: Info, with_settings: bool) -> list[str]:
    size = f"{counted(found.samples, 'sample')} of {counted(found.identities, 'identity')}"
    rows = [("database", found.database), ("holds", f"{size}, kind {found.kind}")]
    rows += [("unlabelled", counted(found.unlabelled, "sample"))] if found.unlabelled else []
    for title, names in (("columns", found.columns), ("left out", found.columns_left_out)):
        more = (
            f", and {len(names) - _COLUMNS_SHOWN} more (see --json)"
            if names[_COLUMNS_SHOWN:]
            else ""
        )
        rows += [(title, ", ".join(names[:_COLUMNS_SHOWN]) + more)] if names else []
    if with_settings and found.features != "auto":
        rows.append(("asked for", found.features))
        rows += [(name, _setting(value)) for name, value in found.network.items()]
    if model := found.model:
        if model.accuracy is not None and model.named is not None:
            whose = counted(model.tested_identities, "identity")
            tested = f"{model.held_out:,} held-out samples of {whose}"
            rows.append(("rank-1", f"{model.accuracy:.1%} have the right best match, on {tested}"))
            rows += [("", f"but {model.caveat}")] if model.caveat else []
            rows.append(("named", f"{model.named:.1%} are known and right"))
        strangers = "not calibrated"
        if interval := model.false_accept_interval:
            low, high = (f"{100 * bound:.2g}%" for bound in interval)
            strangers = (
                f"set for {100 * found.false_accept_rate:g}% of strangers; it accepts"
                f" {model.false_accepts:.1%} of those tested ({low} to {high})"
            )
        rows.append(("threshold", f"{model.threshold:.3f}, {strangers}"))
        if with_settings:
            local = sum(node.used for node in model.nodes[:-1])
            rows.append(
                ("model", f"version {model.version}, fitted to {model.fitted_samples:,} samples")
            )
            rows += [
                (name, f"{_setting(value)}{' (set by hand)' if name in found.set_by_hand else ''}")
                for name, value in model.settings.items()
            ]
            rows.append(("MHT", f"{counted(len(model.nodes), 'node')}, {local} local ones in use"))
    if with_settings:
        rows.append(("auto refit", _setting(found.auto_refit)))
        rows += [("alias", f"{a.name} in {a.corpus} is {a.identity}") for a in found.aliases]
    nodes = found.model.nodes if found.model and with_settings else []
    tree = ["", *_tree(nodes), ""] if len(nodes) > 1 else []
    return [*table(rows), *tree, *found.notes]


def preview(found: RefitPreview) -> list[str]:
    columns = [("", "rank-1", "named", "identities tested", "samples", "features")]
    for title, each in (("current", found.current), ("after a refit", found.proposed)):
        rank_one, named = ("" if v is None else f"{v:.1%}" for v in (each.accuracy, each.named))
        sizes = f"{each.tested_identities:,}", f"{each.samples:,}"
        columns.append((title, rank_one, named, *sizes, each.features))
    verdict = "That is clearly worse, so an automatic refit would not be used."
    return [*table(zip(*columns, strict=True)), *[verdict] * found.is_worse]


def _tree(nodes: Sequence[NodeInfo]) -> list[str]:
    rows = [("node", "identities", "samples", "rank-1", "threshold", "such as")]
    for depth, node in tree_outline(nodes):
        role = "answers" if node.used else "retrieves" if node.parent is None else "not used"
        rows.append(
            (
                f"{'  ' * depth}{'root' if node.parent is None else 'local'}, {role}",
                f"{node.identities:,}",
                f"{node.samples:,}",
                "" if node.accuracy is None else f"{node.accuracy:.1%}",
                f"{node.threshold:.3f}" if node.used and node.threshold is not None else "",
                ", ".join(node.examples),
            )
        )
    return table(rows)


def _setting(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, tuple):
        return ",".join(f"{each:g}" if isinstance(each, float) else str(each) for each in value)
    return str(math.inf if value is None else value)


def _width(text: str) -> int:
    return sum(
        2 if unicodedata.east_asian_width(c) in "WF" else not unicodedata.combining(c) for c in text
    )
