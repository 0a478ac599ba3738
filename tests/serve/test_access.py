"""Whom both servers answer. Every request goes to the test's own server on loopback, whatever its header says."""

import http.client
import os
import socket
from pathlib import Path

import pytest
from harness import HOST, PATIENCE, Server, observation

from tachy import Error
from tachy._access import Access

PAGE = "http://localhost:3000"
UPGRADE = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==",
}
ALLOWED = ["--allow-origin", "HTTP://Localhost:3000/", "--allow-origin", "https://proxy.example:443"]
ORDINARY = [
    {},
    {"Host": "LOCALHOST:9000"},
    {"Host": "[::1]:8000"},
    {"Host": socket.gethostname()},
    {"Host": "127.0.0.1:8000", "Origin": "http://127.0.0.1:8000"},  # As websocket-client sends it.
    {"Origin": PAGE},
    {"Host": "proxy.example"},
    {"Host": "proxy.example", "Origin": "https://proxy.example"},
]
FOREIGN = [
    {"Origin": "https://page.example"},
    {"Origin": "null"},
    {"Origin": "http://localhost:3001"},
    {"Origin": f"{PAGE}.page.example"},
    {"Origin": "http://127.0.0.1"},
    {"Host": "page.example:8000"},
    {"Host": "localhost.page.example"},
    {"Host": "127.0.0.1.page.example"},
    {"Host": "page.example:8000", "Origin": "http://page.example:8000"},
]


def exchange(server, method, path, headers, body=None):
    connection = http.client.HTTPConnection(HOST, server.port, timeout=PATIENCE)
    connection.request(method, path, body, headers)
    response = connection.getresponse()
    connection.close()
    return response


def handshake(server, headers):
    return exchange(server, "GET", "/", UPGRADE | headers).status


def complete(server, headers):
    return exchange(server, "POST", "/v1/completions", headers, b'{"prompt": "Hello", "max_tokens": 1}')


@pytest.fixture(scope="module")
def policy(tiny):
    with Server(tiny, *ALLOWED) as running:
        yield running


@pytest.fixture(scope="module")
def chat(language_model):
    with Server(language_model, *ALLOWED) as running:
        yield running


@pytest.mark.parametrize("headers", ORDINARY + FOREIGN, ids=str)
def test_only_foreign_origins_and_hosts_are_refused(policy, chat, headers):
    statuses = handshake(policy, headers), complete(chat, headers).status
    assert statuses == ((403, 403) if headers in FOREIGN else (101, 200))
    for server in (policy, chat):
        assert exchange(server, "GET", "/metrics", headers).status == (403 if headers in FOREIGN else 200)
    ray = Access({"allow_origin": ",".join(ALLOWED[1::2])})
    refusal = ray.refusal({name.lower(): value for name, value in headers.items()}, HOST, needs_key=True)
    assert (refusal is not None) == (headers in FOREIGN)


def test_no_page_is_allowed_by_default(server):
    assert handshake(server, {"Origin": PAGE}) == 403
    server.wait_for(f"refused: .*{PAGE}.*--allow-origin")


def test_a_form_cannot_post(policy, chat):
    for server in (policy, chat):
        assert complete(server, {"Content-Type": "Text/Plain;charset=UTF-8"}).status == 403
    assert complete(chat, {"Content-Type": "text/plain", "Origin": PAGE}).status == 200
    assert complete(chat, {"Content-Type": "application/x-www-form-urlencoded"}).status == 200  # As `curl -d` sends it.


def test_an_allowed_page_can_read_replies(chat):
    asked = {"Origin": PAGE, "Access-Control-Request-Headers": "authorization,content-type"}
    preflight = exchange(chat, "OPTIONS", "/v1/completions", asked)
    assert (preflight.status, preflight.getheader("Access-Control-Allow-Headers")) == (
        200,
        "authorization,content-type",
    )
    stream = exchange(chat, "POST", "/v1/completions", {"Origin": PAGE}, b'{"prompt": "Hello", "stream": true}')
    for response in (preflight, stream, exchange(chat, "GET", "/v1/completions", {"Origin": PAGE})):
        assert response.getheader("Access-Control-Allow-Origin") == PAGE
    assert complete(chat, {}).getheader("Access-Control-Allow-Origin") is None


@pytest.mark.parametrize("host", ["0.0.0.0", "0"])
def test_other_machines_need_a_key(tachy, tiny, language_model, flux, host):
    for model in (tiny, language_model, flux("klein")):
        result = tachy("serve", model, "--host", host, "--port", 0, "--device", "cpu")
        assert result.returncode == 1
        assert "--no-api-key" in result.stderr
        assert "listening" not in result.stderr


def test_no_key_can_be_asked_for(tiny):
    with Server(tiny, "--host", "0.0.0.0", "--no-api-key") as server:
        assert handshake(server, {"Host": "gpu.example"}) == 101
        assert handshake(server, {"Host": "page.example", "Origin": "http://page.example"}) == 403


@pytest.mark.parametrize("host", [HOST, "0.0.0.0"])
def test_a_server_with_a_key_answers_to_any_name(tiny, tmp_path, host):
    (tmp_path / "key").write_bytes(b"\xef\xbb\xbfs3cret\r\n")
    flags = "--host", host, "--api-key-file", tmp_path / "key"
    with Server(tiny, *flags, env=os.environ | {"TACHY_API_KEY": "other"}) as server:
        named = {"Host": "gpu.example:8000"}
        keyed = named | {"Authorization": "Api-Key s3cret"}
        assert handshake(server, keyed) == handshake(server, keyed | {"Origin": "http://gpu.example:8000"}) == 101
        assert handshake(server, keyed | {"Origin": "https://page.example"}) == 403
        without_key = handshake(server, named), exchange(server, "GET", "/healthz", named).status
        assert without_key == ((403, 403) if host == HOST else (401, 200))


@pytest.mark.parametrize("flags", [["--api-key", "s3cret"], ["--api-key=s3cret"]])
def test_a_key_leaves_the_process_list(tiny, flags):
    with Server(tiny, *flags) as server:
        assert b"s3cret" not in Path(f"/proc/{server.process.pid}/cmdline").read_bytes()
        assert "actions" in server.client("s3cret").infer(observation())


def test_bad_settings_are_named(tachy, tiny, tmp_path):
    for name, value, words in (
        ("api_key_file", tmp_path / "absent", "No such file"),
        ("api_key_file", tmp_path, "Is a directory"),
        ("api_key_file", os.devnull, "the API key is empty"),
        ("api_key", "", "the API key is empty"),
        *(("allow_origin", url, "expected a scheme and a host") for url in ("*", "null", "localhost:1", f"{PAGE}/a")),
    ):
        assert words in tachy("serve", tiny, "--port", 0, f"--{name.replace('_', '-')}", value).stderr
        with pytest.raises(Error, match=words):
            Access({name: value})


def test_ray_needs_a_key_off_loopback(monkeypatch):
    def refusal(headers, **options):
        return Access(options).refusal({"host": "gpu.example"} | headers, "192.0.2.1", needs_key=True)

    monkeypatch.delenv("TACHY_API_KEY", raising=False)
    assert "no_api_key=true" in refusal({})
    assert "no_api_key=true" in refusal({}, no_api_key="false")
    assert refusal({}, no_api_key="true") is None
    monkeypatch.setenv("TACHY_API_KEY", "s3cret")
    assert "Authorization" in refusal({"authorization": "Api-Key s3cre"})
    assert refusal({"authorization": "Api-Key s3cret"}) is None
