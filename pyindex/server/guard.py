"""What every request passes first: the token, the limits on its size and pace, and the metrics.

The token travels only in a header, and there are no cookies and no CORS headers. So another site in
the same browser can neither make a request that counts nor read an answer.
"""

import asyncio
import os
import time
from hmac import compare_digest

import prometheus_client as prometheus
from prometheus_client.multiprocess import MultiProcessCollector
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pyindex.server.errors import refusal
from pyindex.server.settings import Settings

_PUBLIC = {"/", "/app.js", "/app.css", "/health", "/metrics", "/openapi.json"}
# Every other POST changes the index, so a new route is closed to the read-only token by default.
_QUERIES = {"/v1/identify", "/v1/identify/faces", "/v1/verify", "/v1/search", "/ui/identify"}
_SLOWEST = 20_000  # Bytes a second, on average.
_HEADERS = [
    (b"cache-control", b"no-store"),
    (b"x-content-type-options", b"nosniff"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"referrer-policy", b"no-referrer"),
    (
        b"content-security-policy",
        b"default-src 'self'; img-src data:; base-uri 'none'; form-action 'none';"
        b" frame-ancestors 'none'",
    ),
]


class Metrics:
    """They hold routes and statuses, and nothing of the index."""

    def __init__(self) -> None:
        self._registry = prometheus.CollectorRegistry()
        self.requests = prometheus.Histogram(
            "pyindex_request_seconds",
            "The time taken to answer requests.",
            ["route", "status"],
            registry=self._registry,
            buckets=(0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5),
        )

    def text(self) -> bytes:
        registry = self._registry
        if "PROMETHEUS_MULTIPROC_DIR" in os.environ:
            MultiProcessCollector(registry := prometheus.CollectorRegistry())  # type: ignore[no-untyped-call]
        return prometheus.generate_latest(registry)


class Guard:
    def __init__(self, app: ASGIApp, settings: Settings, metrics: Metrics) -> None:
        self._app, self._settings, self._metrics = app, settings, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        start, status = time.perf_counter(), 500

        async def sending(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status, message["headers"] = message["status"], [*message["headers"], *_HEADERS]
                if status in (401, 403, 408, 413):  # The rest of its body is not waited for.
                    message["headers"].append((b"connection", b"close"))
            await send(message)

        try:
            problem = self._problem(scope)
            await (refusal(*problem) if problem else self._app)(
                scope, self._limited(receive), sending
            )
        finally:
            route = scope["path"] if "endpoint" in scope and status not in (404, 405) else "other"
            self._metrics.requests.labels(route, status).observe(time.perf_counter() - start)
        return None

    def _problem(self, scope: Scope) -> tuple[int, str] | None:
        headers, settings, path = dict(scope["headers"]), self._settings, scope["path"]
        if path in _PUBLIC:
            return None
        scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
        may_write, may_read = (
            bool(wanted)
            and scheme.lower() == b"bearer"
            and compare_digest(token, (wanted or "").encode())
            for wanted in (settings.token, settings.read_token)
        )
        if not (may_write or may_read):
            return 401, 'Send the token in the header "Authorization: Bearer TOKEN".'
        if not (may_write or scope["method"] in ("GET", "HEAD") or path in _QUERIES):
            return 403, "This token is read-only."
        scope.setdefault("state", {})["may_write"] = may_write
        return (
            self._too_large
            if int(headers.get(b"content-length", 0)) > settings.largest_upload
            else None
        )

    @property
    def _too_large(self) -> tuple[int, str]:
        return 413, f"The request is over {self._settings.largest_upload / 2**20:g} MB."

    def _limited(self, receive: Receive) -> Receive:
        start, size, is_whole, patience = time.monotonic(), 0, False, self._settings.patience

        async def limited() -> Message:
            nonlocal size, is_whole
            if is_whole:
                return await receive()
            allowed = min(patience, start + patience + size / _SLOWEST - time.monotonic())
            try:
                async with asyncio.timeout(allowed):
                    message = await receive()
            except TimeoutError:
                raise HTTPException(408, "The request came too slowly.") from None
            size, is_whole = size + len(message.get("body", b"")), not message.get("more_body")
            if size > self._settings.largest_upload:
                raise HTTPException(*self._too_large)
            return message

        return limited
