"""From a request's body to an item. A client's text is never taken for a path."""

import re
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from fastapi import HTTPException, Request
from pydantic_core import from_json
from starlette.concurrency import run_in_threadpool

import pyindex

_USUAL_FORMATS = {"image-set": "mp4", "sequence": "csv"}
BODY = {
    "requestBody": {
        "required": True,
        "description": "A file's bytes, or a vector, a matrix or a sequence as a JSON array. Name a"
        " video's or a motion's type in the parameter `format`, such as bvh.",
        "content": {
            "application/octet-stream": {"schema": {"type": "string", "format": "binary"}},
            "application/json": {"schema": {"type": "array", "items": {}}},
        },
    }
}


async def item_of(request: Request) -> Any:
    body, content_type = await request.body(), request.headers.get("content-type", "")
    if content_type.startswith("multipart/"):
        raise HTTPException(415, "Send the file's bytes as the body, and not as a form.")
    if not body:
        raise pyindex.InputError("body: it is empty. Send a file's bytes, or a JSON array.")
    if content_type.startswith("application/json"):
        return _array(body)
    if (kind := request.app.state.kind) == "image":
        return body
    suffix = request.query_params.get("format") or _USUAL_FORMATS.get(kind, "npy")
    if not re.fullmatch(r"[A-Za-z0-9]{1,8}", suffix):
        raise pyindex.InputError("format: expected a file's extension, such as npy or bvh.")
    suffix = "npy" if body.startswith(np.lib.format.MAGIC_PREFIX) else suffix
    return await run_in_threadpool(_read_as_file, request.app.state.index, body, suffix)


def _array(body: bytes) -> Any:
    try:
        array = np.array(from_json(body))
    except ValueError:
        array = np.array(None)
    if array.dtype.kind not in "iuf" or not array.ndim:
        raise pyindex.InputError("body: expected a JSON array of numbers.")
    return array


def _read_as_file(index: pyindex.Index, body: bytes, suffix: str) -> Any:
    """These kinds' readers take paths, so the file is kept in a private folder while it is read."""
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, f"upload.{suffix}")).write_bytes(body)
        try:
            return next(index.prepare([pyindex.Sample(file, "upload")])).item
        except pyindex.InputError as error:
            raise pyindex.InputError(str(error).replace(f"{folder}/", "")) from None
