"""Clients that come, go and share a language model, and its server's own start and end."""

import json
import os
import signal
import socket
from contextlib import ExitStack

import openai
import pytest
from harness import wait_until
from scripted_model import CHAT, END, HELLO, LONG_TOKEN, MODEL, Scripted, client_of, encoded, read_reply


def content(reply):
    status, body = reply
    assert status == 200, body
    return body["choices"][0]["message"]["content"]


def failure(reply):
    status, body = reply
    return status, body["error"]["message"]


def test_a_client_that_comes_during_start_up_waits(chat_folder):
    with Scripted(chat_folder, ready=False) as server, server.posted(encoded()) as early:
        wait_until(server.queued)
        assert server.get("/healthz") == (503, "the model is loading\n")
        server.load()
        server.say("a" + END)
        assert content(read_reply(early)) == "a"
        assert server.get("/healthz") == (200, "OK\n")


def test_a_model_that_does_not_load_ends_the_server_and_its_clients(chat_folder):
    with Scripted(chat_folder, ready=False) as server, server.posted(encoded()) as early:
        wait_until(server.queued)
        server.load(error="no weights")
        assert read_reply(early)[0] == 503
        assert server.wait() == 1
        assert "error: no weights" in server.log


def test_sigterm_during_start_up_ends_it(chat_folder):
    with Scripted(chat_folder, ready=False) as server:
        assert server.stop() == 0


@pytest.mark.parametrize("then", ["repeat", "stall"])
@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_stops_its_generation(scripted, stream, then):
    scripted.say("a", then)
    with scripted.posted(encoded(stream=stream)):
        scripted.heard()
    assert scripted.chat("b" + END).choices[0].message.content == "b"
    assert scripted.count("abandoned") == 1


def test_text_arrives_while_it_is_generated(scripted):
    with scripted.chat("a", "repeat", stream=True) as endless:
        assert next(chunk for chunk in endless if chunk.choices[0].delta.content)
    wait_until(lambda: scripted.count("abandoned") == 1)


def test_the_queue_is_bounded_keeps_its_order_and_forgets_those_who_leave(scripted):
    with ExitStack() as stack:
        running = stack.enter_context(scripted.posted(encoded()))
        scripted.heard()
        waiting = []
        for seed in range(64):
            waiting.append(stack.enter_context(scripted.posted(encoded(seed=seed))))
            wait_until(lambda: scripted.queued() == len(waiting))
        assert failure(scripted.post(encoded())) == (503, "64 requests are waiting already; try again later")

        staying = [waiting.pop(5), waiting.pop()]
        for leaving in waiting:
            leaving.close()
        wait_until(lambda: scripted.queued() == 2)
        for text in "abc":
            scripted.say(text + END)
        assert [content(read_reply(raw)) for raw in (running, *staying)] == ["a", "b", "c"]
        assert [scripted.heard()["seed"] for _ in staying] == [5, 63]
        assert scripted.count("abandoned") == 62


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (CHAT, encoded()),
        ("/v1/responses", b'{"input": "a", "max_output_tokens": 2000000000, "stream": true}'),
        ("/v1/run", b'{"prompt": "a"}'),
    ],
    ids=["chat", "responses", "run"],
)
def test_an_endless_reply_yields_to_a_request_that_waits(scripted, path, body):
    scripted.say("a", "slowly")
    with scripted.posted(body, path):
        scripted.heard()
        assert scripted.chat("b" + END).choices[0].message.content == "b"
        assert scripted.count("abandoned") == 0
    wait_until(lambda: scripted.count("abandoned") == 1)


def test_replies_that_take_turns_lose_nothing(scripted):
    tokens = 220  # More than a slow model draws in one turn.
    with scripted.posted(encoded(max_tokens=tokens)) as whole:
        prompt = scripted.heard()["tokens"]
        with scripted.posted(encoded(max_tokens=tokens, stream=True), version="1.0") as raw, raw.makefile() as stream:
            wait_until(scripted.queued)
            scripted.say("a1", "slowly")
            scripted.say("b2", "slowly")
            chunks = [json.loads(line.removeprefix("data: ")) for line in stream if line.startswith("data: {")]
        status, reply = read_reply(whole)
    scripted.wait_for("resumed\nresumed")
    assert content((status, reply)) == "a1" * (tokens // 2)
    assert "".join(chunk["choices"][0]["delta"].get("content", "") for chunk in chunks) == "b2" * (tokens // 2)
    assert (reply["usage"]["prompt_tokens"], reply["usage"]["completion_tokens"]) == (prompt, tokens)
    metrics = scripted.metrics()
    assert [metrics[f"tachy_{kind}_tokens_total"] for kind in ("prompt", "completion")] == [2 * prompt, 2 * tokens]


def test_a_client_that_does_not_read_holds_nobody_up_and_loses_nothing(scripted):
    # More than the kernel's buffers hold. Under ThreadSanitizer, 16 MB take longer than a client may leave them full.
    tokens = 5_000 if "TSAN_OPTIONS" in os.environ else 16_000
    with scripted.chat(LONG_TOKEN, "repeat", max_tokens=tokens, stream=True) as unread:
        assert scripted.chat("b" + END).choices[0].message.content == "b"
        assert sum(len(chunk.choices[0].delta.content or "") for chunk in unread) == tokens * len(LONG_TOKEN)


@pytest.mark.parametrize("stream", [False, True])
def test_a_failure_in_mid_reply_fails_only_that_request(scripted, stream):
    with pytest.raises(openai.APIError, match="the script has ended") as failed:
        list(scripted.chat("abc", stream=stream))
    assert failed.value.type == "server_error"
    assert scripted.get("/healthz")[0] == 200
    assert scripted.chat("b" + END).choices[0].message.content == "b"


def test_a_device_error_fails_every_request_from_then_on_and_the_health_check(scripted):
    with pytest.raises(openai.InternalServerError, match="fell off the bus"):
        scripted.chat("a", "break")
    with pytest.raises(openai.InternalServerError, match="must be restarted"):
        scripted.chat("b" + END)
    status, trouble = scripted.get("/healthz")
    assert (status, scripted.metrics()["tachy_healthy"], scripted.count("failed")) == (503, 0, 2)
    assert "fell off the bus" in trouble
    scripted.wait_for("error: the device has failed")


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_tells_every_client_and_ends_cleanly(scripted, how):
    with scripted.chat("", "stall", stream=True) as running, scripted.posted(encoded()) as waiting, scripted.connect():
        wait_until(scripted.queued)
        assert scripted.stop(how) == 0
        with pytest.raises(openai.APIError, match="shutting down"):
            list(running)
        assert failure(read_reply(waiting)) == (503, "the server is shutting down")


def test_api_key(chat_folder):
    with Scripted(chat_folder, env=os.environ | {"TACHY_API_KEY": "s3cret"}) as server:
        for wrong in ("s3cre", "s3cretBearer s3cret", "S3CRET"):
            with client_of(server, wrong) as client, pytest.raises(openai.AuthenticationError) as refused:
                client.chat.completions.create(model=MODEL, messages=HELLO)
            assert refused.value.code == "invalid_api_key"
        assert [server.get(path)[0] for path in ("/v1/models", "/healthz", "/metrics")] == [401, 200, 200]
        server.say("a" + END)
        with client_of(server, "s3cret") as client:
            assert client.chat.completions.create(model=MODEL, messages=HELLO).choices[0].message.content == "a"
    assert "s3cret" not in server.log


def test_bad_http(scripted):
    post = f"POST {CHAT} HTTP/1.1\r\n".encode()
    too_many = (8 << 20) + 1
    for request, status, words in (
        (b"\x16\x03\x01 not HTTP\r\n\r\n", 400, "not valid HTTP"),
        (b"GET /%ff%2 HTTP/1.1\r\n\r\n", 404, "nothing at /\\xff%2;"),
        (b"GET /v1/completions HTTP/1.1\r\n\r\n", 405, "expected POST"),
        (b"DELETE /v1/models HTTP/1.1\r\n\r\n", 405, "expected GET"),
        (post + b"X: " + b"a" * 20_000 + b"\r\n\r\n", 431, "16384 bytes"),
        (post + b"Content-Length: %d\r\n\r\n" % too_many + b" " * too_many, 413, "8388608 bytes"),
        (post + b"Transfer-Encoding: chunked\r\n\r\n%x\r\n" % too_many + b" " * too_many, 413, "8388608 bytes"),
    ):
        with scripted.connect() as raw:
            raw.sendall(request)
            got, message = failure(read_reply(raw))
        assert got == status
        assert words in message
    with scripted.connect() as raw:
        raw.sendall(post + b"Content-Length: 9\r\n\r\n{")
        raw.shutdown(socket.SHUT_WR)
        assert failure(read_reply(raw)) == (400, "the request is not valid HTTP: partial message")
    assert scripted.get("/healthz?probe=1", "HEAD") == (200, "")


def test_a_client_that_asks_before_it_sends_its_body(scripted):
    with scripted.connect() as raw:
        raw.sendall(
            f"POST {CHAT} HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: {len(encoded())}\r\n\r\n".encode()
        )
        assert raw.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        scripted.say("a" + END)
        raw.sendall(encoded())
        assert content(read_reply(raw)) == "a"


def test_a_stream_in_http_1_0_has_no_chunks(scripted):
    scripted.say("a" + END)
    with scripted.posted(encoded(stream=True), version="1.0") as raw, raw.makefile("rb") as file:
        header, _, events = file.read().partition(b"\r\n\r\n")
    assert b"Content-Type: text/event-stream" in header
    assert events.startswith(b"data: {")
    assert events.endswith(b"}\n\ndata: [DONE]\n\n")


def test_metrics_count_requests_and_tokens(scripted):
    prompt = scripted.chat("a" + END).usage.prompt_tokens
    scripted.chat("a", "repeat", max_tokens=5)
    metrics = scripted.metrics()
    tokens = [metrics[f"tachy_{kind}_tokens_total"] for kind in ("prompt", "cached", "completion")]
    assert tokens == [2 * prompt, prompt, 7]
    assert scripted.count("answered") == metrics["tachy_first_text_seconds_count"] == 2
    queue, first, whole = (metrics[f"tachy_{stage}_seconds_sum"] for stage in ("queue", "first_text", "request"))
    assert 0 < queue < first < whole
