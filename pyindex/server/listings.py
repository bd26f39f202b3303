"""The routes that show what the index holds."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response

import pyindex
from pyindex import tables
from pyindex.reports.templating import jpeg
from pyindex.server.parameters import WHERE, Index, Limit, Offset, as_json, conditions

router = APIRouter(prefix="/v1", tags=["listings"])
_REVIEW_ORDER = ("doubtful", "known", "unknown")


@router.get("/info", response_model=pyindex.Info)
def info(index: Index) -> Response:
    """The sizes, the settings and the accuracy to expect."""
    return as_json(index.info())


@router.get("/identities", response_model=list[dict[str, Any]])
def identities(
    index: Index, containing: str = "", offset: Offset = 0, limit: Limit = 100
) -> Response:
    """Each `identity` with its number of `samples`, sorted by name."""
    counts = index.counts(containing=containing, offset=offset, limit=limit)
    return as_json([{"identity": name, "samples": count} for name, count in counts.items()])


@router.get("/samples")
def samples(
    index: Index,
    identity: str | None = None,
    unlabelled: bool = False,
    where: Annotated[str | None, Query(description=WHERE)] = None,
    offset: Offset = 0,
    limit: Limit = 100,
) -> Response:
    """One identity's samples, all labelled ones, or the unlabelled ones."""
    page: dict[str, Any] = {"where": conditions(where), "offset": offset, "limit": limit}
    return as_json(index.unlabelled(**page) if unlabelled else index.samples(identity, **page))


@router.get("/sample")
def sample(index: Index, key: str) -> Response:
    """One sample."""
    return as_json(index.get(key))


@router.get("/picture", response_class=Response)
def picture(index: Index, key: str, original: bool = False) -> Response:
    """A sample's thumbnail as a JPEG, or its original with its box where that can be read."""
    if (found := index.picture(key) if original else index.get(key).thumbnail) is None:
        raise pyindex.NotFoundError(f"key {key!r}: samples of its kind have no picture.")
    return Response(jpeg(found), media_type="image/jpeg")


@router.get("/suggestions", response_model=list[dict[str, Any]])
def suggestions(index: Index, offset: Offset = 0, limit: Limit = 100) -> Response:
    """A page of unlabelled samples, each as its `key` and an answer, the doubtful first."""
    answers = index.suggestions(offset=offset, limit=limit).items()
    ordered = sorted(
        answers, key=lambda pair: (_REVIEW_ORDER.index(pair[1].status), pair[1].risk or 0)
    )
    return as_json([{"key": key, **tables.plain(answer)} for key, answer in ordered])


@router.get("/clusters", response_model=dict[str, Any])
def clusters(
    request: Request, offset: Offset = 0, limit: Limit = 100, refresh: bool = False
) -> Response:
    """A page of `clusters`, with `next_offset` and `is_stale`. Status 202 means: ask again soon."""
    page = request.app.state.grouper.page(offset, limit, refresh)
    return as_json(page._asdict()) if page else as_json({"working": True}, 202)


@router.get("/history", response_model=list[pyindex.Edit])
def history(index: Index, offset: Offset = 0, limit: Limit = 100) -> Response:
    """The edits, newest first."""
    return as_json(index.history(offset=offset, limit=limit))


@router.get("/table.csv", response_class=Response)
def table(index: Index, identity: str | None = None) -> Response:
    """Where and when each labelled sample is from, for a spreadsheet."""
    text = "".join(tables.samples_csv(index.samples(identity)))
    headers = {"Content-Disposition": 'attachment; filename="catalogue.csv"'}
    return Response(text.encode("utf-8-sig"), headers=headers, media_type="text/csv; charset=utf-8")
