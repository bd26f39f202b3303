"""The routes that ask about an upload."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import QueryParams

import pyindex
from pyindex import tables
from pyindex.server.parameters import Asking, Index, as_json
from pyindex.server.uploads import BODY, item_of

router = APIRouter(prefix="/v1", tags=["queries"])
_LARGEST_BATCHED = 200_000  # Bytes. A larger picture would hold the others in its batch up.


@dataclass(frozen=True)
class Identified(pyindex.Answer):
    query: str = ""


@dataclass(frozen=True)
class Found:
    query: str
    matches: list[pyindex.Match]


class Claim(Asking):
    identity: str


@router.post("/identify", response_model=Identified, openapi_extra=BODY)
async def identify(request: Request, asking: Annotated[Asking, Query()]) -> Response:
    """Say who or what the upload is."""
    state, item, options = request.app.state, await item_of(request), asking.options()
    index: pyindex.Index = state.index
    if state.runs_network or (isinstance(item, bytes) and len(item) > _LARGEST_BATCHED):
        answer = await run_in_threadpool(lambda: index.identify(item, asking.k, **options))
    else:
        answer = await state.batcher.answer(
            item,
            (asking.k, repr(options)),
            lambda items: index.identify_many(items, asking.k, **options),
        )
    return as_json({"query": asking.name, **tables.plain(answer)})


async def identify_directly(request: Request) -> Response:
    """The same route without FastAPI's handling of parameters, which is slower than the search."""
    return await identify(request, _parsed(request.scope["query_string"]))


@lru_cache(256)
def _parsed(query_string: bytes) -> Asking:
    given = QueryParams(query_string)
    lists = {name: given.getlist(name) for name in ("among", "excluding") if name in given}
    try:
        return Asking.model_validate({**given, **lists})
    except ValidationError as error:
        problems = [each | {"loc": ("query", *each["loc"])} for each in error.errors()]
        raise RequestValidationError(problems) from None


@router.post("/identify/faces", response_model=list[Identified], openapi_extra=BODY)
async def identify_faces(
    request: Request, index: Index, asking: Annotated[Asking, Query()]
) -> Response:
    """Say who each face in the uploaded photo is."""
    item, options = await item_of(request), asking.options()
    answers = await run_in_threadpool(lambda: index.identify_faces(item, asking.k, **options))
    return as_json([{"query": asking.name, **tables.plain(answer)} for answer in answers])


@router.post("/verify", response_model=pyindex.Verification, openapi_extra=BODY)
async def verify(request: Request, index: Index, claim: Annotated[Claim, Query()]) -> Response:
    """Test the claim that the upload shows an identity."""
    item, options = await item_of(request), claim.options()
    return as_json(await run_in_threadpool(lambda: index.verify(item, claim.identity, **options)))


@router.post("/search", response_model=Found, openapi_extra=BODY)
async def search(request: Request, index: Index, asking: Annotated[Asking, Query()]) -> Response:
    """List the samples that are nearest to the upload."""
    item, options = await item_of(request), asking.options()
    matches = await run_in_threadpool(lambda: index.search(item, asking.k, **options))
    return as_json(Found(asking.name, matches))
