"""The application: its routes, its guard, and the files of the page."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from importlib.resources import files

from fastapi import FastAPI, Response

import pyindex
from pyindex.reports.templating import render
from pyindex.server import edits, errors, listings, queries, screens
from pyindex.server.batching import Batcher
from pyindex.server.grouping import Grouper
from pyindex.server.guard import Guard, Metrics
from pyindex.server.settings import Settings
from pyindex.server.upkeep import Background

_DESCRIPTION = (
    "Every route under /v1 needs the header `Authorization: Bearer TOKEN`. A failure is"
    ' `{"error": {"code": ..., "message": ...}}`.'
)


def make_app(settings: Settings | None = None) -> FastAPI:
    """Make the ASGI application. It never refits by itself: see `serve` and `Index.upkeep`.

    Parameters
    ----------
    settings : Settings, optional
        By default, those that `serve` has passed to its workers.

    Returns
    -------
    FastAPI
    """
    settings = settings or Settings.exported()
    index, metrics = settings.open(), Metrics()
    refitter = Background(settings, pyindex.Index.refit)

    @asynccontextmanager
    async def lifespan(_app: FastAPI) -> AsyncIterator[None]:
        with index:
            index.identify_many([])  # The first request should not wait for the gallery.
            yield
            refitter.stop()

    app = FastAPI(
        title="pyindex",
        version=version("pyindex-spd"),
        description=_DESCRIPTION,
        lifespan=lifespan,
        docs_url=None,  # These two pages would load scripts from elsewhere.
        redoc_url=None,
    )
    state = app.state
    state.index, state.kind, state.refitter = index, index.kind, refitter
    state.runs_network = index.finds_faces or bool(index.info().network)
    state.batcher, state.grouper = Batcher(), Grouper(index)
    app.add_route("/v1/identify", queries.identify_directly, ["POST"], include_in_schema=False)
    for part in (queries, edits, listings, screens):
        app.include_router(part.router)
    _add_public_routes(app, index, metrics)
    errors.install(app, index)
    app.add_middleware(Guard, settings=settings, metrics=metrics)
    schemes = {"token": {"type": "http", "scheme": "bearer"}}
    app.openapi().setdefault("components", {})["securitySchemes"] = schemes
    app.openapi()["security"] = [{"token": []}]
    return app


def _add_public_routes(app: FastAPI, index: pyindex.Index, metrics: Metrics) -> None:
    static = files("pyindex.server") / "static"

    @app.get("/health", openapi_extra={"security": []})
    def health() -> dict[str, str]:
        """Answers with status 200 if the database can be read."""
        len(index)
        return {"status": "ok"}

    @app.get("/metrics", response_class=Response, openapi_extra={"security": []})
    def prometheus() -> Response:
        """The requests' counts and times, for Prometheus."""
        return Response(metrics.text(), media_type="text/plain; version=0.0.4")

    @app.get("/", include_in_schema=False)
    def page() -> Response:
        return Response(render(screens.jinja, "shell.html"), media_type="text/html")

    @app.get("/app.css", include_in_schema=False)
    def style() -> Response:
        return Response(
            render(screens.jinja, "base.css") + (static / "app.css").read_text("utf-8"),
            media_type="text/css",
        )

    @app.get("/app.js", include_in_schema=False)
    def script() -> Response:
        return Response((static / "app.js").read_bytes(), media_type="text/javascript")
