"""/v1/run on both servers. tests/python/test_load_model.py holds the library to the references' answers."""

import base64
import http.client
import io
import json
import os
import socket
from contextlib import ExitStack, closing, contextmanager

import numpy as np
import pytest
from harness import BASE, HOST, PATIENCE, Server, observation, pack, unpack, wait_until
from PIL import Image
from scripted_model import END, read_reply

import tachy as package
from cosmos3_cases import DOMAIN_CASES, answer, relative_error
from cosmos3_checkpoint import write_checkpoint
from dinov2 import write_dinov2
from vision import ANSWERS, EMBEDDINGS, UPSCALINGS, picture

PICTURES = [picture(*size) for size in EMBEDDINGS["dinov2"].pictures]
MSGPACK = {"Content-Type": "application/msgpack"}


def encode(thing):
    if isinstance(thing, Image.Image):
        thing.save(file := io.BytesIO(), "PNG")
        thing = file.getvalue()
    if isinstance(thing, bytes):
        return {"base64": base64.b64encode(thing).decode()}
    return {"shape": thing.shape, **encode(thing.tobytes()), "dtype": thing.dtype.str}


def body_of(request):
    return request if isinstance(request, bytes) else json.dumps(request, default=encode).encode()


def run(server, request, headers=None):
    with closing(http.client.HTTPConnection(HOST, server.port, timeout=PATIENCE)) as connection:
        connection.request("POST", "/v1/run", body_of(request), headers or {})
        response = connection.getresponse()
        read = unpack if response.getheader("Content-Type") == MSGPACK["Content-Type"] else json.loads
        return response.status, read(response.read())


def results(server, request, headers=None):
    status, reply = run(server, request, headers)
    assert status == 200, reply
    return reply


def refusal(server, request, status=400, headers=None):
    got, reply = run(server, request, headers)
    assert got == status, reply
    return reply["error"]["message"]


@contextmanager
def posted(server, request):
    body = body_of(request)
    with socket.create_connection((HOST, server.port), PATIENCE) as raw:
        raw.sendall(b"POST /v1/run HTTP/1.1\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))
        yield raw


def count(server, status):
    return server.metrics()[f'tachy_requests_total{{status="{status}"}}']


@pytest.fixture(scope="module")
def encoder_folder(tmp_path_factory):
    write_dinov2(folder := tmp_path_factory.mktemp("dinov2"))
    return folder


@pytest.fixture(scope="module")
def encoder(encoder_folder):
    with Server(encoder_folder, "--name", "dino") as running:
        yield running


def test_a_policy_answers_as_its_websocket_does(server, client, usual):
    request = observation(request_id="a")
    lists = {key: value.tolist() if isinstance(value, np.ndarray) else value for key, value in request.items()}
    nested = {"observation": {"images": {"base_0_rgb": Image.fromarray(request[BASE])}}, BASE: None}
    for body, headers in ((request, {}), (lists, {}), (request | nested, {}), (pack(request), MSGPACK)):
        reply = results(server, body, headers)
        assert np.array_equal(reply["actions"], usual)
        assert reply.keys() == {"actions", "policy_timing", "server_timing", "request_id"}
        assert reply["request_id"] == "a"
    assert "'extra' is ignored" in results(server, observation(extra=request[BASE]))["warnings"][0]
    description = json.loads(server.get("/v1/run")[1])
    assert (description["task"], description["metadata"]) == ("policy", client.get_server_metadata())


def test_a_policy_refuses_risks_and_counts_them(server):
    before = count(server, "refused")
    assert "prompt" in refusal(server, observation(prompt=""))
    assert "'seed' twice" in refusal(server, body_of(observation())[:-1] + b', "seed": 1}')
    assert "not valid JSON" in refusal(server, b"{")
    assert count(server, "refused") == before + 3


def test_an_early_request_to_a_policy_waits_and_is_recorded(tiny, tmp_path):
    with Server(tiny, "--record", tmp_path, ready=False) as server:
        actions = results(server, observation())["actions"]
    (recording,) = tmp_path.iterdir()
    assert np.float32(actions).tobytes() in recording.read_bytes()


def test_requests_to_a_policy_share_its_limit_of_clients(tiny):
    with Server(tiny) as server, ExitStack() as stack:
        websockets = [stack.enter_context(server.socket()) for _ in range(64)]
        assert "the limit is 64" in refusal(server, observation(), 503)
        websockets[0].close()
        wait_until(lambda: server.metrics()["tachy_connections"] == 63)
        assert "actions" in results(server, observation())


def test_an_answered_or_refused_client_that_stays_connected_takes_no_place(tiny):
    with Server(tiny) as server, ExitStack() as stack:
        for _ in range(63):
            stack.enter_context(server.socket())
        assert read_reply(stack.enter_context(posted(server, observation())))[0] == 200
        stack.enter_context(server.socket())
        assert read_reply(stack.enter_context(posted(server, observation())))[0] == 503
        assert server.metrics()["tachy_connections"] == 64


def test_a_client_that_leaves_a_policy_abandons_its_request(slow):
    with Server(slow, "--max-batch", 1) as server, ExitStack() as stack:
        clients = [stack.enter_context(posted(server, observation())) for _ in range(32)]
        wait_until(lambda: server.metrics()["tachy_queued_requests"] > 1)
        for raw in clients:
            raw.close()
        wait_until(lambda: server.metrics()["tachy_connections"] == 0)
        assert count(server, "abandoned") > 0


def test_a_list_repeats_a_field(encoder):
    expected = np.load(ANSWERS)["dinov2"]
    tokens = results(encoder, {"image": [PICTURES[0], np.asarray(PICTURES[1])], "all_tokens": True})["embeddings"]
    assert np.allclose(tokens, expected, rtol=0, atol=1e-4)
    assert np.allclose(results(encoder, {"image": PICTURES[1]})["embeddings"], expected[1:, 0], rtol=0, atol=5e-5)
    reply = results(encoder, pack({"image": [np.asarray(each) for each in PICTURES], "request_id": 7}), MSGPACK)
    assert (reply["embeddings"].dtype, reply["request_id"]) == (np.float32, 7)
    assert np.allclose(reply["embeddings"], expected[:, 0], rtol=0, atol=5e-5)


def test_the_other_routes(encoder, encoder_folder):
    assert json.loads(encoder.get("/v1/run")[1]) == package.load_model(encoder_folder).description
    assert json.loads(encoder.get("/v1/models")[1])["data"][0]["id"] == "dino"
    assert encoder.get("/healthz") == (200, "OK\n")
    assert encoder.get("/v1/run", "DELETE")[0] == 405
    assert encoder.get("/v1/completions", "POST")[0] == 404


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (b"", "not valid JSON"),
        (b'{"image": "\xff"}', "not valid JSON"),
        (b'{"image": 1e999}', "not valid JSON"),
        (b"[1]", "is no map"),
        (b'{"image": ' + b"[" * 10**6, "more than 32 levels"),
        (b'{"image": [' + b"0," * 2**21 + b"0]}", "more than 2097152 JSON values"),
        ({}, "no 'image'"),
        ({"image": []}, "no 'image'"),
        ({"image": [b""] * 65}, "more than 64 items"),
        ({"image": PICTURES[0], "size": "14x14"}, "no field 'size'"),
        ({"image": PICTURES[0], "all_tokens": "yes"}, "'all_tokens' is text"),
        ({"image": [[[1, 2, 3], [4]]]}, "'image'"),
        ({"image": {"base64": "a b"}}, "'base64' is not valid"),
        ({"image": {"base64": "QQ==QQ=="}}, "'base64' is not valid"),
        ({"image": {"base64": ["QQ=="]}}, "'base64' is not valid"),
        ({"image": {"base64": "QQ==", "dtype": "|u1"}}, "malformed array"),
        ({"image": {"base64": "QQ==", "dtype": "|u1", "shape": [9, 9, 3]}}, "do not make uint8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_body(encoder, body, message):
    assert message in refusal(encoder, body)


def test_a_body_that_is_too_large(server, encoder):
    for each in (server, encoder):
        with socket.create_connection((HOST, each.port), PATIENCE) as raw:
            raw.sendall(b"POST /v1/run HTTP/1.1\r\nContent-Length: %d\r\n\r\n" % (2**26 + 1))
            assert read_reply(raw)[0] == 413


def test_keys_and_origins(tiny, encoder_folder):
    for model, scheme, request in ((tiny, "Api-Key", observation()), (encoder_folder, "Bearer", {"image": PICTURES})):
        with Server(model, env=os.environ | {"TACHY_API_KEY": "s3cret"}) as server:
            key = {"Authorization": f"{scheme} s3cret"}
            assert f"{scheme} KEY" in refusal(server, request, 401)
            assert server.get("/v1/run")[0] == 401
            assert "--allow-origin" in refusal(server, request, 403, key | {"Origin": "https://page.example"})
            assert results(server, request, key)


def test_text_never_names_a_file(encoder, tmp_path):
    case = DOMAIN_CASES["av"]
    case.write(tmp_path)
    assert "'image'" in refusal(encoder, {"image": str(tmp_path / "frames/0000.png")})
    with Server(write_checkpoint(tmp_path / "model"), "--chunk=4", "--resolution=256") as server:
        for path in (str(tmp_path / "frames"), np.array(str(tmp_path / "frames"))):
            assert "except in a server" in refusal(server, {"video": path})
        assert "'noise' is text" in refusal(server, {"video": case.frames(), "noise": str(tmp_path / "noise.npy")})
        reply = results(server, {"video": case.frames(), "prompt": case.prompt, "noise": case.noise(), "plot": True})
    assert relative_error(np.float32(reply["actions"]), answer("av")) < 1e-4
    assert (reply["fps"], "<svg" in reply["plot"]) == (10, True)


@pytest.mark.parametrize("mode", ["RGB", "RGBA"])
def test_an_image_is_a_png_in_json_and_an_array_in_msgpack(tmp_path, mode):
    UPSCALINGS["x4"].write(file := tmp_path / "x4.safetensors")
    small = np.asarray(picture(19, 13).convert(mode))
    expected = package.load_model(file, device="cpu").run(image=small)["image"]
    assert expected.shape == (52, 76, len(mode))
    with Server(file, "--tile=96") as server:
        png = base64.b64decode(results(server, {"image": small})["image"]["base64"])
        assert np.array_equal(Image.open(io.BytesIO(png)), expected)
        assert np.array_equal(results(server, pack({"image": small}), MSGPACK)["image"], expected)


def test_warnings_belong_to_their_request(flux):
    with Server(flux("dev"), "--size=16x16") as server:
        assert results(server, {"prompt": "a fox " * 50, "steps": 1})["warnings"]
        assert results(server, {"prompt": "A fox", "steps": 1}).keys() == {"image"}


def test_a_client_that_leaves_stops_the_model(flux):
    with Server(flux("dev"), "--size=16x16") as server:
        usual = results(server, {"prompt": "A fox", "steps": 1})
        endless = {"prompt": "A fox", "steps": 1000, "width": 512, "height": 512}
        with posted(server, endless), posted(server, endless):
            wait_until(lambda: server.metrics()["tachy_queued_requests"] == 1)
        wait_until(lambda: count(server, "abandoned") == 2)
        assert results(server, {"prompt": "A fox", "steps": 1}) == usual


def test_text_is_a_string(scripted):
    scripted.say("b" + END)
    assert results(scripted, {"prompt": "Hello"}) == {"content": "b", "reasoning": "", "finish_reason": "stop"}


def test_a_device_failure_is_not_the_clients_fault(scripted):
    scripted.say("a", then="break")
    assert "must be restarted" in refusal(scripted, {"prompt": "Hello"}, 503)
    assert scripted.get("/healthz")[0] == 503
