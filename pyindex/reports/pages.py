"""The pages of `pyindex query --html` and `pyindex evaluate --html`."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from PIL import Image

from pyindex.errors import InputError, NotFoundError
from pyindex.evaluation import Evaluation
from pyindex.index.index import Index
from pyindex.readers.images import prepare_image, thumbnail
from pyindex.readers.samples import Cropped, path_of
from pyindex.reports import charts
from pyindex.reports.templating import environment, render
from pyindex.results import Answer, StoredSample

# Each pair embeds two images, so this bounds the size of the page.
_PAIRS_SHOWN = 12

_jinja = environment()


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
    rows = [
        {
            "name": path_of(item) or str(number),
            "picture": _probe_thumbnail(index, item, answer),
            "answer": answer,
            "samples": [_stored(index, match.sample) for match in answer.matches],
        }
        for number, (item, answer) in enumerate(answers)
    ]
    return render(_jinja, "answers.html", title=f"Answers from {index.name}", rows=rows)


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
    plots = [charts.cmc(found.cmc)] if found.cmc else []
    plots += [charts.open_set(found.open_set)] if found.open_set else []
    plots.append(charts.distributions(found.genuine_scores, found.stranger_scores, found.threshold))
    listed = {
        "Most confused": [
            (c.probe, c.identity, c.sample, f"taken for it {c.count}x") for c in found.confusions
        ],
        "Perhaps mislabelled": [
            (s.probe, s.identity, s.sample, f"{s.score:.3f}") for s in found.suspects
        ],
        "Duplicates": [(probe, "probe", sample, "") for probe, sample in found.duplicates],
    }

    def probe(key: str, identity: str) -> StoredSample | None:
        if key in found.items:
            return StoredSample(key, identity, None, {}, None, index.thumbnail(found.items[key]))
        return _stored(index, key)

    pairs = {
        title: [
            (probe(key, name), _stored(index, other), note)
            for key, name, other, note in rows[:_PAIRS_SHOWN]
        ]
        for title, rows in listed.items()
    }
    values = {"found": found, "plots": plots, "pairs": pairs, "model": index.info().model}
    return render(_jinja, "evaluation.html", title=f"Evaluation of {index.name}", **values)


def _stored(index: Index, key: str) -> StoredSample | None:
    with suppress(NotFoundError):
        return index.get(key)
    return None


def _probe_thumbnail(index: Index, item: Any, answer: Answer) -> Image.Image | None:
    try:
        if answer.box:
            return thumbnail(prepare_image(Cropped(item, answer.box)))
        return index.thumbnail(item)
    except InputError:  # A photo with no face, or a video.
        return None
