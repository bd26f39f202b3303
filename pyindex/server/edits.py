"""The routes that change the index. Those with a history answer with their entry in it."""

from hashlib import sha256
from typing import Any, Literal

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, ConfigDict
from starlette.concurrency import run_in_threadpool

import pyindex
from pyindex.server.parameters import Index, as_json, json_object
from pyindex.server.uploads import BODY, item_of

router = APIRouter(prefix="/v1", tags=["edits"])
_ENTRY: Any = pyindex.Edit | None


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid")


class _Edit(_Body):
    expect: pyindex.Expected | None = None
    """What the client saw. If it has changed, the answer is 409 and nothing is done."""


class Label(_Edit):
    keys: list[str]
    identity: str | None
    rejecting: list[str] = []


class Acceptance(_Edit):
    suggestions: dict[str, str]


class Rejection(_Edit):
    keys: list[str]
    identity: str


class Correction(_Edit):
    key: str
    identity: str | None = None
    metadata: dict[str, Any] | None = None
    group: str | None = None


class Rename(_Edit):
    old: str
    new: str


class Merge(_Edit):
    identity: str
    into: str


class Distinction(_Edit):
    first: str
    second: str


class Removal(_Edit):
    keys: list[str] = []
    identity: str | None = None


class Undo(_Body):
    entry: int | None = None


@router.post("/enrol", response_model=dict[str, str], openapi_extra=BODY)
async def enrol(
    request: Request,
    index: Index,
    identity: str,
    key: str | None = None,
    group: str | None = None,
    metadata: str | None = None,
    face: Literal["largest"] | None = None,
) -> Response:
    """Enrol the upload, and answer with its key. `metadata` is a JSON object.

    The default key is a hash of the body, so a request that is sent again enrols nothing new.
    """
    item, values = await item_of(request), json_object(metadata, "metadata")
    name = key or f"upload-{sha256(await request.body()).hexdigest()[:20]}"
    added = await run_in_threadpool(
        lambda: index.add(item, identity, name, values, group, face=face)
    )
    return as_json({"key": added})


@router.post("/label", response_model=_ENTRY)
def label(index: Index, body: Label) -> Response:
    """Give samples an identity, or with null take theirs off."""
    return as_json(
        index.label(body.keys, body.identity, rejecting=body.rejecting, expect=body.expect)
    )


@router.post("/accept", response_model=_ENTRY)
def accept(index: Index, body: Acceptance) -> Response:
    """Give unlabelled samples, by their keys, the existing identities that were suggested."""
    return as_json(index.accept(body.suggestions, expect=body.expect))


@router.post("/reject", response_model=_ENTRY)
def reject(index: Index, body: Rejection) -> Response:
    """Say that unlabelled samples are not of an identity."""
    return as_json(index.reject(body.keys, body.identity, expect=body.expect))


@router.post("/update", response_model=_ENTRY)
def update(index: Index, body: Correction) -> Response:
    """Correct a sample's identity or group, or replace its metadata. An empty group clears it."""
    return as_json(
        index.update(body.key, body.identity, body.metadata, group=body.group, expect=body.expect)
    )


@router.post("/rename", response_model=_ENTRY)
def rename(index: Index, body: Rename) -> Response:
    """Give an identity another name."""
    return as_json(index.rename(body.old, body.new, expect=body.expect))


@router.post("/merge", response_model=pyindex.Edit)
def merge(index: Index, body: Merge) -> Response:
    """Give all of one identity's samples to another."""
    return as_json(index.merge(body.identity, body.into, expect=body.expect))


@router.post("/distinguish", response_model=_ENTRY)
def distinguish(index: Index, body: Distinction) -> Response:
    """Say that two identities that look like one subject are different."""
    return as_json(index.distinguish(body.first, body.second, expect=body.expect))


@router.post("/undo", response_model=pyindex.Edit)
def undo(index: Index, body: Undo) -> Response:
    """Take an edit back. Name its entry, so that a request that is sent again undoes no other."""
    return as_json(index.undo(body.entry))


@router.post("/remove", response_model=dict[str, list[str]])
def remove(index: Index, body: Removal) -> Response:
    """Remove samples, or an identity with all of its own. This cannot be undone."""
    if bool(body.keys) == (body.identity is not None):
        raise pyindex.InputError("body: give either keys or an identity.")
    if body.identity is not None:
        return as_json({"removed": index.remove_identity(body.identity, expect=body.expect)})
    index.remove(*body.keys, expect=body.expect)
    return as_json({"removed": body.keys})


@router.post("/refit", status_code=202, response_model=dict[str, bool])
def refit(request: Request) -> Response:
    """Start a refit in another process. `/v1/info` shows the new model when it is live."""
    return as_json({"started": request.app.state.refitter.start()}, 202)
