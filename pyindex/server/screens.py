"""The review page's screens, as HTML that `static/app.js` fetches and shows."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse
from starlette.concurrency import run_in_threadpool

import pyindex
from pyindex.reports.templating import environment, render
from pyindex.server.parameters import Index, Offset
from pyindex.server.uploads import item_of

router = APIRouter(prefix="/ui", include_in_schema=False)
jinja = environment("pyindex.server")
jinja.filters["counted"] = lambda n, one, many=None: f"{n:,} {one if n == 1 else many or one + 's'}"

_CANDIDATES, _SAMPLES_OF_EACH = 3, 5
_PAGE = 60
_GROUPS, _SHOWN_OF_A_GROUP, _MOST_OF_A_GROUP = 8, 16, 600
_PAIRS = 8


def _screen(request: Request, screen: str, **values: Any) -> HTMLResponse:
    return HTMLResponse(
        render(jinja, f"{screen}.html", may_write=request.state.may_write, **values)
    )


def _get_all(index: pyindex.Index, keys: Iterable[str]) -> list[pyindex.StoredSample]:
    """With their thumbnails. Someone else may have removed one just now."""
    found = []
    for key in keys:
        with suppress(pyindex.NotFoundError):
            found.append(index.get(key))
    return found


def _examples(
    index: pyindex.Index, identity: str, count: int, first: Iterable[str] = ()
) -> list[pyindex.StoredSample]:
    keys = dict.fromkeys(first)
    with suppress(pyindex.NotFoundError):
        keys |= dict.fromkeys(sample.key for sample in index.samples(identity, limit=count))
    return _get_all(index, list(keys)[:count])


def _candidates(index: pyindex.Index, answer: pyindex.Answer) -> list[tuple[Any, Any]]:
    """Each of the best matches with some of its samples, the nearest first."""
    matches = answer.matches[:_CANDIDATES]
    return [(m, _examples(index, m.identity, _SAMPLES_OF_EACH, [m.sample])) for m in matches]


@router.get("/review")
def review(request: Request, index: Index, key: str | None = None) -> HTMLResponse:
    """One unlabelled sample beside its candidates. With no key, the queue has come to its end."""
    info = index.info()
    if key is None or not info.model:
        return _screen(request, "review_end", info=info)
    if not (answer := index.suggestions([key], _CANDIDATES).get(key)):
        raise pyindex.NotFoundError(f"key {key!r}: it has been labelled meanwhile.")
    shown = {"sample": index.get(key), "picture": index.picture(key), "answer": answer}
    return _screen(request, "review", info=info, candidates=_candidates(index, answer), **shown)


@router.get("/groups")
def groups(
    request: Request, index: Index, offset: Offset = 0, refresh: bool = False, whole: bool = False
) -> HTMLResponse:
    """A long group shows its most typical samples and its least, where any mistakes will be."""
    page = request.app.state.grouper.page(offset, 1 if whole else _GROUPS, refresh)
    half, shown = (_MOST_OF_A_GROUP if whole else _SHOWN_OF_A_GROUP) // 2, []
    for cluster in page.clusters if page else ():
        keys = dict.fromkeys(cluster.keys[:half] + cluster.keys[-half:])
        shown.append((cluster, _get_all(index, keys)))
    return _screen(request, "groups", page=page, groups=shown, offset=offset, whole=whole)


@router.get("/identities")
def identities(
    request: Request, index: Index, search: str = "", offset: Offset = 0
) -> HTMLResponse:
    counts = index.counts(containing=search, offset=offset, limit=_PAGE + 1)
    rows = [(name, count, _examples(index, name, 1)) for name, count in counts.items()]
    return _screen(request, "identities", rows=rows, search=search, offset=offset, size=_PAGE)


@router.get("/identity")
def identity(request: Request, index: Index, name: str, offset: Offset = 0) -> HTMLResponse:
    rows = _get_all(index, (s.key for s in index.samples(name, offset=offset, limit=_PAGE + 1)))
    count = index.counts(containing=name).get(name, len(rows))
    return _screen(
        request, "identity", name=name, count=count, rows=rows, offset=offset, size=_PAGE
    )


@router.get("/sample")
def sample(request: Request, index: Index, key: str) -> HTMLResponse:
    return _screen(request, "sample", sample=index.get(key), picture=index.picture(key))


@router.get("/identify")
def identify_form(request: Request, index: Index) -> HTMLResponse:
    return _screen(request, "identify", kind=index.kind, found=None)


@router.post("/identify")
async def identify(request: Request, index: Index) -> HTMLResponse:
    item = await item_of(request)

    def screen() -> HTMLResponse:
        answers = index.identify_faces(item) if index.finds_faces else [index.identify(item)]
        found = [(_probe(index, item, a), a, _candidates(index, a)) for a in answers]
        return _screen(request, "identify", kind=index.kind, found=found)

    return await run_in_threadpool(screen)


def _probe(index: pyindex.Index, item: Any, answer: pyindex.Answer) -> Any:
    if answer.box:  # The detector needs some of the face's surroundings to find it again.
        left, top, right, bottom = answer.box
        margin = (right - left) // 3
        item = pyindex.Cropped(item, (left - margin, top - margin, right + margin, bottom + margin))
    with suppress(pyindex.InputError):
        return index.thumbnail(item)
    return None


@router.get("/health")
def health(request: Request, index: Index) -> HTMLResponse:
    info = index.info()
    close = info.model.close_pairs[:_PAIRS] if info.model else []
    pairs = [[(name, _examples(index, name, 4)) for name in pair] for pair in close]
    return _screen(request, "health", info=info, pairs=pairs)


@router.get("/history")
def history(request: Request, index: Index, offset: Offset = 0) -> HTMLResponse:
    rows = index.history(offset=offset, limit=_PAGE + 1)
    return _screen(request, "history", rows=rows, offset=offset, size=_PAGE)
