"""The HTTP API and the review page (extra `server`), which use only the public `Index`."""

from pyindex.server.app import make_app
from pyindex.server.running import serve
from pyindex.server.settings import Settings

__all__ = ["Settings", "make_app", "serve"]
