"""Running the application under uvicorn, beside the process that refits."""

import asyncio
import os
import tempfile
from typing import Any

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from pyindex.server.settings import Settings
from pyindex.server.upkeep import Background, keep_up

_LONGEST_HEADERS = 1 << 20


def serve(settings: Settings, host: str = "127.0.0.1", port: int = 8000, workers: int = 1) -> None:
    """Answer requests until the process is stopped.

    Parameters
    ----------
    settings : Settings
        The database, the tokens and the limits.
    host, port : str, int
        Where to listen. There is no TLS, so put a proxy in front of any address but loopback.
    workers : int
        How many processes answer requests.
    """
    settings.export()
    upkeep = Background(settings, keep_up)
    with tempfile.TemporaryDirectory() as folder:
        if workers > 1:  # They add their metrics up through files.
            os.environ.setdefault("PROMETHEUS_MULTIPROC_DIR", folder)
        upkeep.start()
        try:
            uvicorn.run(
                "pyindex.server.app:make_app",
                factory=True,
                host=host,
                port=port,
                workers=workers,
                http=PromptProtocol,
                ws="none",
                access_log=False,  # A query string may hold a name.
                log_level="warning",
                server_header=False,
                proxy_headers=False,
                timeout_graceful_shutdown=10,
            )
        finally:
            upkeep.stop()


class PromptProtocol(HttpToolsProtocol):
    """uvicorn waits for headers without end, and the application never hears of those."""

    _deadline: asyncio.TimerHandle | None = None
    _header_bytes = 0

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._patience = Settings.exported().patience
        self._await_headers()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_waiting()
        super().connection_lost(exc)

    def data_received(self, data: Any) -> None:
        super().data_received(data)
        if self._deadline:
            self._header_bytes += len(data)
            if self._header_bytes > _LONGEST_HEADERS:
                self.send_400_response("The headers are too long.")

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._await_headers()

    def on_headers_complete(self) -> None:
        self._stop_waiting()
        super().on_headers_complete()

    def _await_headers(self) -> None:
        self._deadline = self._deadline or self.loop.call_later(
            self._patience, self.transport.close
        )

    def _stop_waiting(self) -> None:
        if self._deadline:
            self._deadline.cancel()
        self._deadline, self._header_bytes = None, 0
