"""This command serves the review page and the HTTP API."""

import os
import secrets
import socket
from importlib.util import find_spec
from urllib.parse import quote

import click

import pyindex
from pyindex.cli import common, show
from pyindex.cli.common import command


@command("serve photos.db --port 8080")
@common.only_database
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8000,
    show_default=True,
    help="With 0, any that is free.",
)
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--workers", type=click.IntRange(1), default=1, help="How many processes answer.")
@click.option("--max-upload", type=click.IntRange(1), default=64, show_default=True, help="In MB.")
def serve(
    database: str, host: str, port: int, workers: int, max_upload: int, as_json: bool
) -> None:
    """Serve the review page and the HTTP API.

    The token comes from PYINDEX_TOKEN, or is made and printed. PYINDEX_READ_TOKEN may hold a second
    one, which cannot change anything.
    """
    if not all(map(find_spec, ("fastapi", "httptools", "prometheus_client", "uvicorn"))):
        raise pyindex.MissingExtraError.of("serve", "server")
    from pyindex import server

    given = os.environ.get("PYINDEX_TOKEN")
    token = given or secrets.token_urlsafe(24)
    settings = server.Settings(
        database, token, os.environ.get("PYINDEX_READ_TOKEN"), max_upload << 20
    )
    settings.open().close()  # These two failures should be one line, and not a worker's traceback.
    port = _free_port(host, port)
    url = f"http://{f'[{host}]' if ':' in host else host}:{port}/"
    # A browser never sends what follows the #, so no log can have it.
    lines = [f"Open {url}" + ("" if given else f"#token={quote(token)}")]
    lines += [] if given else [f"The token for other programs is {token}"]
    show.result(
        as_json, {"url": url, "token": None if given else token}, *lines, "Ctrl-C stops it."
    )
    server.serve(settings, host, port, workers)


def _free_port(host: str, port: int) -> int:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        with socket.create_server((host, port), family=family) as listener:
            return int(listener.getsockname()[1])
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise pyindex.InputError(f"{host}:{port}: cannot be listened on ({cause}).") from None
