"""`pyindex serve` in a process of its own, on loopback."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

TOKEN, READ_TOKEN = "the-token-that-writes", "the-token-that-reads"


@contextmanager
def serving(database, *options, **popen):
    """Yield the server's URL once it listens."""
    environment = os.environ | {"PYINDEX_TOKEN": TOKEN, "PYINDEX_READ_TOKEN": READ_TOKEN}
    command = [sys.executable, "-m", "pyindex", "serve", database, "--port=0", "--json", *options]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, **popen) as process:
        try:
            url = json.loads(process.stdout.readline())["url"].rstrip("/")
            while not _answers(url):
                assert process.poll() is None, "the server did not start"
                time.sleep(0.05)
            yield url
        finally:
            process.terminate()


def connect(url):
    return socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2])), timeout=30)


def _answers(url):
    with suppress(OSError), connect(url) as connection:
        connection.sendall(b"GET /health HTTP/1.1\r\nHost: a\r\n\r\n")
        return b" 200 " in connection.recv(100)
    return False
