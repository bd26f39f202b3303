"""The pages of `pyindex query --html` and `pyindex evaluate --html`."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from PIL import Image

from pyindex.errors import InputError, NotFoundError
from pyindex.evaluation import Evaluation
from pyindex.index.index import Index
from pyindex.readers.images import prepare_image, thumbnail
from pyindex.readers.samples import Cropped, path_of
from pyindex.reports import charts
from pyindex.reports.markup import Markup, card, page, tag
from pyindex.results import Answer, risk_text

# Each pair embeds two images, so this bounds the size of the page.
_PAIRS_SHOWN = 12


def query_page(index: Index, answers: Iterable[tuple[Any, Answer]]) -> str:
    """Render an HTML page that shows each probe beside its matches.

    Parameters
    ----------
    index : Index
        The open index that gave the answers. The matches' thumbnails are read from it.
    answers : iterable of (item, Answer)
        Each probe, with the answer that the index gave for it.

    Returns
    -------
    str
        A self-contained HTML document. It embeds the thumbnails, so it is as private as they are.

    Raises
    ------
    StorageError
        If the index is closed or cannot be read.
    """
    sections = []
    for number, (item, answer) in enumerate(answers):
        threshold_note = [] if answer.threshold is None else [f"threshold {answer.threshold:.3f}"]
        risk_note = [] if answer.risk is None else [f"risk {risk_text(answer.risk)}"]
        probe = card(
            _probe_thumbnail(index, item, answer),
            "probe",
            path_of(item) or str(number),
            *risk_note,
            *threshold_note,
            style="probe",
        )
        matches = [
            _sample_card(index, m.sample, f"{m.score:.3f}", "" if rank else answer.status)
            for rank, m in enumerate(answer.matches)
        ]
        best = answer.matches[0].identity if answer.matches else ""
        title = {"known": best, "doubtful": f"perhaps {best}", "unknown": ""}[answer.status]
        sections += [
            tag("h2", tag("span", answer.status, class_=f"status {answer.status}"), title),
            tag("div", probe, *matches, class_="row"),
        ]
    return page(f"Answers from {index.name}", *sections)


def evaluation_page(index: Index, found: Evaluation) -> str:
    """Render an evaluation as an HTML page, with its curves, likely errors and model tree.

    Parameters
    ----------
    index : Index
        The open index that was evaluated. Thumbnails and the model tree are read from it.
    found : Evaluation
        The result of `pyindex.evaluate` for that index.

    Returns
    -------
    str
        A self-contained HTML document. It embeds the thumbnails, so it is as private as they are.

    Raises
    ------
    StorageError
        If the index is closed or cannot be read.
    InputError
        If a probe's file can no longer be read.
    """
    figures = {
        "rank 1": found.rank_one,
        "named": found.named,
        "doubtful": found.doubtful,
        "strangers accepted": found.false_accepts,
        "strangers unknown": found.strangers_unknown,
    }
    headline = [
        tag("div", tag("b", f"{v:.1%}"), tag("small", name))
        for name, v in figures.items()
        if v is not None
    ]
    plots = [charts.cmc(found.cmc)] if found.cmc else []
    plots += [charts.open_set(found.open_set)] if found.open_set else []
    plots.append(charts.distributions(found.genuine_scores, found.stranger_scores, found.threshold))
    tested = f"{found.probes:,} probes and {found.strangers:,} strangers, by {found.method}."
    confused = [
        (c.probe, c.identity, c.sample, f"taken for it {c.count}x") for c in found.confusions
    ]
    suspects = [(s.probe, s.identity, s.sample, f"{s.score:.3f}") for s in found.suspects]
    sections = [
        tag("p", tested, class_="note"),
        tag("div", *headline, class_="row figures"),
        tag("h2", "Curves"),
        tag("div", *plots, class_="row"),
        *_pairs(index, found, "Most confused", confused),
        *_pairs(index, found, "Perhaps mislabelled", suspects),
        *_pairs(index, found, "Duplicates", [(a, "probe", b, "") for a, b in found.duplicates]),
    ]
    if model := index.info().model:
        legend = "The root, and the nodes that were tested against it. Shaded nodes answer."
        sections += [
            tag("h2", "Model Hierarchical Tree"),
            tag("p", legend, class_="note"),
            charts.tree(model.nodes),
        ]
    return page(f"Evaluation of {index.name}", *sections)


def _pairs(
    index: Index, found: Evaluation, title: str, pairs: Sequence[tuple[str, str, str, str]]
) -> Iterator[Markup]:
    def probe(key: str, identity: str) -> Markup:
        if key in found.items:
            return card(index.thumbnail(found.items[key]), identity, key)
        return _sample_card(index, key, "")

    if pairs:
        shown = [
            tag("div", probe(key, identity), _sample_card(index, sample, note), class_="pair")
            for key, identity, sample, note in pairs[:_PAIRS_SHOWN]
        ]
        yield tag("h2", title)
        yield tag("div", *shown, class_="row")


def _sample_card(index: Index, key: str, note: str, style: str = "") -> Markup:
    try:
        sample = index.get(key)
    except NotFoundError:
        return card(None, "removed since", note)
    metadata = (f"{name}: {value}" for name, value in sample.metadata.items())
    return card(sample.thumbnail, sample.identity or "", note, key, *metadata, style=style)


def _probe_thumbnail(index: Index, item: Any, answer: Answer) -> Image.Image | None:
    if answer.box:
        return thumbnail(prepare_image(Cropped(item, answer.box)))
    try:
        return index.thumbnail(item)
    except InputError:  # A photo with no face.
        return None
