"""Every failure is JSON with a stable code, and a message that suits someone with no terminal."""

import re
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

import pyindex

_CODES: dict[type[Exception], tuple[int, str]] = {
    pyindex.InputError: (400, "bad_input"),
    pyindex.NotFoundError: (404, "not_found"),
    pyindex.ConflictError: (409, "conflict"),
    pyindex.BusyError: (503, "busy"),
    pyindex.StorageError: (500, "storage"),
    pyindex.MissingExtraError: (501, "missing_extra"),
    pyindex.NetworkError: (500, "network"),
    pyindex.PyIndexError: (500, "internal"),
}
_BY_STATUS = {
    400: "bad_input",
    401: "unauthorized",
    403: "read_only",
    404: "not_found",
    405: "wrong_method",
    408: "too_slow",
    413: "too_large",
    415: "bad_input",
}
_FLAGS = re.compile(r" \(--face largest\)|,? or leave the column out with --columns.*build")


def refusal(status: int, message: str, code: str | None = None) -> JSONResponse:
    headers = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}.get(status)
    text = message.encode(errors="backslashreplace").decode()
    error = {"code": code or _BY_STATUS.get(status, "internal"), "message": text}
    return JSONResponse({"error": error}, status, headers)


def install(app: FastAPI, index: pyindex.Index) -> None:
    async def ours(_request: Request, error: Exception) -> JSONResponse:
        status, code = next(_CODES[kind] for kind in type(error).__mro__ if kind in _CODES)
        return refusal(status, _FLAGS.sub("", str(error)).replace(index.name, "the index"), code)

    async def invalid(_request: Request, error: Any) -> JSONResponse:
        first = error.errors()[0]
        return refusal(400, f"{'.'.join(map(str, first['loc'][1:])) or 'body'}: {first['msg']}.")

    async def http(_request: Request, error: Any) -> JSONResponse:
        return refusal(error.status_code, error.detail)

    async def unexpected(_request: Request, _error: Exception) -> JSONResponse:
        return refusal(500, "The server failed. Its log has the cause.")

    app.add_exception_handler(pyindex.PyIndexError, ours)
    app.add_exception_handler(RequestValidationError, invalid)
    app.add_exception_handler(HTTPException, http)
    app.add_exception_handler(Exception, unexpected)
