"""The HTTP API, on a real server."""

import io
import json
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest
from PIL import Image

import pyindex
from benchmarks.serving import READ_TOKEN, TOKEN, connect, serving
from pyindex.cli import main
from tests.subjects import QUICK, gallery, save, shot


def png(subject, number):
    Image.fromarray(shot(subject, number)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def client_of(url, token=TOKEN):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    return httpx.Client(base_url=url, headers=headers, trust_env=False, timeout=60)


def code_of(response):
    assert "--" not in response.json()["error"]["message"]
    return response.status_code, response.json()["error"]["code"]


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """A server whose index no test changes: its URL, its database and its log."""
    folder = tmp_path_factory.mktemp("served")
    pyindex.build(gallery(8, 4), folder / "index.db", **QUICK).close()
    with (
        (folder / "log").open("w") as log,
        serving(folder / "index.db", "--max-upload=1", stderr=log) as url,
    ):
        yield url, folder / "index.db", folder / "log"


@pytest.fixture
def client(shared):
    with client_of(shared[0]) as opened:
        yield opened


def test_queries_give_the_command_lines_json(client, shared, tmp_path, capsys):
    file = str(save(tmp_path / "probe.png", shot(2, 9)))
    for route, more in (("identify", []), ("search", ["-k5"]), ("verify", ["s2"])):
        main([route.replace("identify", "query"), str(shared[1]), file, *more, "--json"])
        parameters = {"name": file} | ({"identity": "s2"} if route == "verify" else {})
        answer = client.post(f"/v1/{route}", content=png(2, 9), params=parameters)
        assert answer.json() == json.loads(capsys.readouterr().out)
    filters = {"among": ["s1", "s2"], "where": '{"shot": {"low": 3}}'}
    matches = client.post("/v1/identify", content=png(2, 9), params=filters).json()["matches"]
    assert [match["sample"] for match in matches] == ["s2/3.png", "s1/3.png"]


def test_concurrent_requests_each_get_their_own_answer(client):
    def ask(number):
        answer = client.post(
            "/v1/identify", content=png(number % 8, 9) if number % 5 else b"junk"
        ).json()
        return answer["matches"][0]["identity"] if "matches" in answer else None

    with ThreadPoolExecutor(12) as pool:
        assert list(pool.map(ask, range(60))) == [f"s{n % 8}" if n % 5 else None for n in range(60)]


def test_every_route_with_data_needs_a_token_and_every_change_the_writing_one(shared):
    with client_of(shared[0], None) as nobody, client_of(shared[0], READ_TOKEN) as reader:
        schema = nobody.get("/openapi.json").json()["paths"]
        routes = [
            (method, path, entry) for path in schema for method, entry in schema[path].items()
        ]
        for method, path, entry in [
            *routes,
            ("get", "/ui/identities", {}),
            ("get", "/ui/health", {}),
        ]:
            expected = 200 if path in ("/health", "/metrics") else 401
            assert nobody.request(method, path, params={"token": TOKEN}).status_code == expected
            assert (reader.request(method, path).status_code == 403) == (
                entry.get("tags") == ["edits"]
            )
        assert code_of(nobody.get("/v1/info", headers={"Authorization": "Bearer"})) == (
            401,
            "unauthorized",
        )
        assert reader.get("/v1/picture", params={"key": "s0/0.png"}).content[:2] == b"\xff\xd8"
        asked = {"Origin": "http://other.test", "Access-Control-Request-Method": "POST"}
        for response in (
            nobody.options("/v1/remove", headers=asked),
            reader.get("/v1/info", headers=asked),
        ):
            assert not [
                name for name in response.headers if name.startswith(("access-", "set-cookie"))
            ]
        assert 'route="/v1/picture",status="200"' in nobody.get("/metrics").text
    assert TOKEN not in shared[2].read_text()


def test_failures_have_stable_codes(client, shared, tmp_path):
    file = str(save(tmp_path / "probe.png", shot(2, 9)))
    for response, expected in (
        (client.post("/v1/identify", content=file), (400, "bad_input")),
        (client.post("/v1/identify", json=file), (400, "bad_input")),
        (client.post("/v1/identify", json=[file]), (400, "bad_input")),
        (client.post("/v1/identify", content=png(0, 0)[:99]), (400, "bad_input")),
        (client.post("/v1/identify?amog=s1", content=png(0, 0)), (400, "bad_input")),
        (client.post("/v1/identify?where=[", content=png(0, 0)), (400, "bad_input")),
        (client.post("/v1/identify", files={"file": png(0, 0)}), (415, "bad_input")),
        (client.post("/v1/label", json={"keys": "s0/0.png"}), (400, "bad_input")),
        (client.get("/v1/sample?key=missing"), (404, "not_found")),
        (client.get("/v1/nothing"), (404, "not_found")),
        (client.post("/v1/rename", json={"old": "s0", "new": "s1"}), (409, "conflict")),
    ):
        assert code_of(response) == expected
        assert str(shared[1]) not in response.text


def test_oversized_and_slow_requests_are_refused(shared):
    head = f"POST /v1/identify HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {TOKEN}\r\n"
    requests = {
        f"{head}Content-Length: 99999999999\r\n\r\n": b"HTTP/1.1 413",
        f"{head}Transfer-Encoding: chunked\r\n\r\n100001\r\n{'a' * 0x100001}": b"HTTP/1.1 413",
        f"{head}Content-Length: 10\r\n\r\nhalf": b"HTTP/1.1 408",
        head: b"",
    }

    def status(request):
        with connect(shared[0]) as connection:
            connection.sendall(request.encode())
            return connection.recv(12)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(status, requests)) == list(requests.values())


def test_two_workers_share_an_index_and_refit_it_in_the_background(index, place):
    with serving(place, "--workers=2") as url, client_of(url) as client:

        def enrol(number):
            return client.post(
                "/v1/enrol", content=png(20, number % 8), params={"identity": "ada"}
            ).json()["key"]

        with ThreadPoolExecutor(6) as pool:
            keys = list(pool.map(enrol, range(24)))
        assert (len(set(keys)), index.counts()["ada"]) == (8, 8)
        assert code_of(client.post("/v1/enrol?identity=other", content=png(20, 0))) == (
            409,
            "conflict",
        )
        entry = client.post("/v1/label", json={"keys": keys[:1], "identity": None}).json()
        assert [row["key"] for row in client.get("/v1/suggestions").json()] == keys[:1]
        assert client.post("/v1/undo", json={"entry": entry["id"]}).json()["undone"]
        assert client.get("/v1/identities?containing=AD").json() == [
            {"identity": "ada", "samples": 8}
        ]
        deadline = time.monotonic() + 60
        while client.get("/v1/info").json()["model"]["version"] == 1:
            assert time.monotonic() < deadline
            time.sleep(0.2)
        assert len(client.post("/v1/remove", json={"identity": "ada"}).json()["removed"]) == 8


def test_vectors_come_as_json_or_as_files(path):
    vectors = np.random.default_rng(0).normal(size=(8, 40))
    pyindex.create(path, kind="vector").close()
    with serving(path) as url, client_of(url) as client:
        for number, vector in enumerate(vectors):
            client.post(
                "/v1/enrol", json=vector.tolist(), params={"identity": number}
            ).raise_for_status()
        np.save(file := io.BytesIO(), vectors[3])
        for body in ({"json": vectors[3].tolist()}, {"content": file.getvalue()}):
            assert client.post("/v1/identify", **body).json()["matches"][0]["identity"] == "3"
        for body in (
            {"json": [1, 2]},
            {"content": b"junk"},
            {"content": b"1", "params": {"format": "../x"}},
        ):
            assert code_of(response := client.post("/v1/identify", **body)) == (400, "bad_input")
            assert "/tmp" not in response.text


def test_a_token_is_made_and_printed_and_a_taken_port_is_named(shared, monkeypatch, capsys):
    monkeypatch.delenv("PYINDEX_TOKEN", raising=False)
    command = [sys.executable, "-m", "pyindex", "serve", shared[1], "--port=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        printed = process.stdout.readline()
        process.terminate()
    assert re.fullmatch(r"Open http://127\.0\.0\.1:\d+/#token=[\w-]{32}\n", printed)
    assert main(["serve", str(shared[1]), "--port", shared[0].rpartition(":")[2]]) == 1
    assert "cannot be listened on" in capsys.readouterr().err


def test_a_group_is_set_and_cleared(path):
    with (
        pyindex.build(gallery(4, 2), path, **QUICK) as index,
        serving(path) as url,
        client_of(url) as client,
    ):
        for given, stored in (("may", "may"), (None, "may"), ("", None)):
            client.post("/v1/update", json={"key": "s0/0.png", "group": given}).raise_for_status()
            assert index.get("s0/0.png").group == stored


def test_the_health_screens_button_distinguishes_a_close_pair(path):
    twin = [pyindex.Sample(shot(0, number), "twin") for number in range(10, 14)]
    with (
        pyindex.build(gallery(30, 4) + twin, path, **QUICK) as index,
        serving(path) as url,
        client_of(url) as client,
    ):
        screen = client.get("/ui/health").text
        button = re.search(r"""data-post="(\S+)" data-body='([^']+)'>These are different""", screen)
        assert client.post(button[1], json=json.loads(button[2])).json()["action"] == "distinguish"
        (edit,) = index.history()
        assert {edit.previous, edit.identity} == {"s0", "twin"}
