"""The server under a bounded load from this process: python -m benchmarks.server [PART...]

`vectors` needs PYINDEX_PGVECTOR, the folder of a PostgreSQL's programs that has pgvector.
"""

import asyncio
import json
import os
import sys
import tempfile
import time
from itertools import count, cycle
from pathlib import Path

import numpy as np
import psycopg
import uvloop

import pyindex
from benchmarks import scale
from benchmarks.protocols import items, splits
from benchmarks.serving import TOKEN, connect, serving
from benchmarks.timing import compare, once, state
from pyindex.parallel import thread_count
from tests.postgres import running_server

CONNECTIONS, SECONDS = 8, 5


def request(path, body=b"", method="POST"):
    kind, body = (
        ("application/octet-stream", body)
        if isinstance(body, bytes)
        else ("application/json", json.dumps(body).encode())
    )
    head = f"{method} {path} HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {TOKEN}\r\n"
    return f"{head}Content-Type: {kind}\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body


async def sender(url):
    """A function that sends a request on one connection, and gives its status, body and seconds."""
    reader, writer = await asyncio.open_connection(sock=connect(url))

    async def send(data):
        start = time.perf_counter()
        writer.write(data)
        head = await reader.readuntil(b"\r\n\r\n")
        body = await reader.readexactly(int(head.split(b"content-length: ")[1].split(b"\r")[0]))
        return int(head[9:12]), body, time.perf_counter() - start

    return send


async def load(url, requests, is_done, connections=CONNECTIONS, pause=0):
    """Each connection sends the next request when its last is answered. Returns (number, reply)."""
    numbered, replies = cycle(enumerate(requests)), []

    async def work():
        send = await sender(url)
        while not is_done():
            number, data = next(numbered)
            replies.append((number, await send(data)))
            if pause:
                await asyncio.sleep(pause)

    await asyncio.gather(*(work() for _ in range(connections)))
    return replies


def for_a_while(url, requests, connections=CONNECTIONS):
    end = time.monotonic() + SECONDS
    replies = uvloop.run(load(url, requests, lambda: time.monotonic() > end, connections))
    assert {status for _, (status, _, _) in replies} == {200}
    return replies


def images():
    split = splits("lfw-5")[0]
    files = items(split.probes)
    with tempfile.TemporaryDirectory() as folder:
        building, index = once(lambda: pyindex.build(split.gallery, f"{folder}/index.db"))
        with index, serving(f"{folder}/index.db") as url:
            alone = once(lambda: [index.identify(file) for file in files])[0] / len(files)
            requests = [request("/v1/identify", file.read_bytes()) for file in files]
            for connections in (CONNECTIONS, 1):
                each = SECONDS / len(for_a_while(url, requests, connections))
                compare(f"identify a file, {connections} connections", each, "in process", alone)
            compare("evaluate", once(lambda: pyindex.evaluate(index))[0], "one build", building)


def pgvector(gallery, labels, probes):
    """Seconds for each query and the labels found, at the default ef_search and at a larger one."""

    def text(vector):
        return json.dumps(vector.astype(float).round(5).tolist())

    async def ask(url, width):
        numbered, found, end = cycle(enumerate(map(text, probes))), {}, time.monotonic() + SECONDS
        done = count()

        async def work():
            async with await psycopg.AsyncConnection.connect(url, autocommit=True) as connection:
                await connection.execute(f"SET hnsw.ef_search = {width}")
                while time.monotonic() < end:
                    number, probe = next(numbered)
                    query = "SELECT label FROM items ORDER BY vector <#> %s::vector LIMIT 5"
                    found[number] = (await (await connection.execute(query, [probe])).fetchone())[0]
                    next(done)

        await asyncio.gather(*(work() for _ in range(CONNECTIONS)))
        return SECONDS / next(done), found

    with running_server(Path(os.environ["PYINDEX_PGVECTOR"]), "-c shared_buffers=2GB") as server:
        with psycopg.connect(url := server.new_database(), autocommit=True) as connection:
            connection.execute("CREATE EXTENSION vector; SET maintenance_work_mem = '2GB'")
            connection.execute(f"CREATE TABLE items (label int, vector vector({len(probes[0])}))")
            with connection.cursor().copy("COPY items FROM STDIN") as copy:
                for label, vector in zip(labels.tolist(), gallery, strict=True):
                    copy.write_row((label, text(vector)))
            connection.execute("CREATE INDEX ON items USING hnsw (vector vector_ip_ops)")
        return {width: [uvloop.run(ask(url, width)) for _ in range(2)][-1] for width in (40, 200)}


async def disturbed(url, requests, probes):
    """Query steadily, and enrol and remove up to ten times a second, until a refit is live."""
    send, writes, is_live = await sender(url), [], False

    async def version():
        return json.loads((await send(request("/v1/identify", probes[0].tolist())))[1])["model"]

    queries = asyncio.create_task(load(url, requests, lambda: is_live, pause=0.01))
    before, numbers, end = await version(), count(), None
    await send(request("/v1/refit"))
    while end is None or time.monotonic() < end:
        number = next(numbers)
        vector = probes[number % len(probes)].tolist()
        writes.append(await send(request(f"/v1/enrol?identity={number}&key=new-{number}", vector)))
        writes.append(await send(request("/v1/remove", {"keys": [f"sample-{10 * number + 1}"]})))
        await asyncio.sleep(0.1)
        end = end or (time.monotonic() + SECONDS if await version() != before else None)
    is_live = True
    return [reply for _, reply in await queries], writes


def vectors():
    gallery, labels, probes, truth = scale.vectors("easy", 200_000)
    requests = [request("/v1/identify", probe.astype(float).round(5).tolist()) for probe in probes]

    def accuracy(found):
        return (
            f"{100 * np.mean([int(label) == truth[number] for number, label in found.items()]):.1f}"
        )

    with tempfile.TemporaryDirectory() as folder:
        pyindex.build(pyindex.Samples(gallery, labels), f"{folder}/index.db", kind="vector").close()
        with serving(f"{folder}/index.db") as url:
            state("identify a vector, one worker", SECONDS / len(for_a_while(url, requests)))
        with serving(f"{folder}/index.db", f"--workers={thread_count()}") as url:
            time.sleep(3)  # Until every worker has started.
            replies = for_a_while(url, requests)
            ours = {n: json.loads(body)["matches"][0]["identity"] for n, (_, body, _) in replies}
            queries, writes = uvloop.run(disturbed(url, requests, probes))
    for name, some in (("queries", queries), ("writes", writes), ("all", queries + writes)):
        times = 1000 * np.quantile([seconds for _, _, seconds in some], [0.5, 0.99, 1])
        failed = sum(status != 200 for status, _, _ in some)
        state(
            f"during a refit, {len(some)} {name}",
            f"{failed} failed; median, 99%, most: {times.round(1)} ms",
        )
    for width, (seconds, theirs) in pgvector(gallery, labels, probes).items():
        note = f"rank-1 {accuracy(ours)} against {accuracy(theirs)}"
        compare(
            "identify a vector",
            SECONDS / len(replies),
            f"pgvector, ef_search {width}",
            seconds,
            note,
        )


PARTS = {part.__name__: part for part in (images, vectors)}

if __name__ == "__main__":
    for argument in sys.argv[1:] or PARTS:
        PARTS[argument]()
