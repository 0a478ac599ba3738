"""`tachy serve` on the tiny synthetic FLUX, through OpenAI's own client."""

import base64
import io
import json
import socket
import urllib.request
from contextlib import ExitStack, contextmanager

import numpy as np
import openai
import pytest
from harness import HOST, Server, wait_until
from scripted_model import client_of, read_reply

from flux_cases import CASES, answer, differences, read_pixels
from flux_lora import write_lora

ENDLESS = {"prompt": "A fox", "n": 10, "num_inference_steps": 1000}


@pytest.fixture(scope="module")
def lora(tmp_path_factory):
    return write_lora(tmp_path_factory.mktemp("lora") / "ink.safetensors", "kohya", "dev")


@pytest.fixture(scope="module")
def server(flux, lora):
    with Server(flux("dev"), "--name", "flux", "--size", "32x16", "--lora", lora) as running:
        yield running


@pytest.fixture(scope="module")
def client(server):
    with client_of(server) as client:
        yield client


def generate(client, prompt="A fox", **given):
    return client.images.generate(prompt=prompt, extra_body={"num_inference_steps": 1} | given).data


def pixels_of(picture):
    return read_pixels(io.BytesIO(base64.b64decode(picture.b64_json, validate=True)))


@contextmanager
def posted(server, request):
    body = json.dumps(request).encode()
    with socket.create_connection((HOST, server.port)) as raw:
        raw.sendall(b"POST /v1/images/generations HTTP/1.1\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))
        yield raw


def count(server, status):
    return server.metrics()[f'tachy_requests_total{{status="{status}"}}']


def occupy(server, stack):
    """Of two requests that would take many minutes, one runs and one waits."""
    pair = [stack.enter_context(posted(server, ENDLESS)) for _ in range(2)]
    wait_until(lambda: server.metrics()["tachy_queued_requests"] == 1)
    return pair


def test_it_has_one_model_and_only_draws(server, client):
    assert [model.id for model in client.models.list()] == ["flux"]
    assert server.get("/healthz") == (200, "OK\n")
    with pytest.raises(openai.NotFoundError, match="expected /v1/images/generations"):
        client.completions.create(model="flux", prompt="Hello")
    with pytest.raises(openai.NotFoundError, match="no model 'dall-e-3'"):
        client.images.generate(model="dall-e-3", prompt="A fox")


def test_seeds_are_random_and_told(client):
    first, second = generate(client, n=2, size="auto")
    assert second.seed == first.seed + 1
    assert pixels_of(second).shape == (16, 32, 3)
    assert generate(client, seed=second.seed)[0].b64_json == second.b64_json != first.b64_json
    (long,) = generate(client, "a fox " * 50)
    assert long.seed != first.seed
    assert (len(first.warnings), len(long.warnings)) == (0, 1)


def test_a_client_that_leaves_stops_its_drawing(server, client):
    with ExitStack() as stack:
        occupy(server, stack)
    wait_until(lambda: count(server, "abandoned") == 2)
    assert generate(client)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"prompt": None}, "prompt is missing"),
        ({"n": 11}, "10"),
        ({"n": 2, "size": "4096x4096"}, "together"),
        ({"size": "20x16"}, "multiples of 16"),
        ({"response_format": "url"}, "b64_json"),
        ({"output_format": "jpeg"}, "png"),
        ({"stream": True}, "expected false"),
        ({"style": "vivid"}, "not supported"),
        ({"seed": -1}, "seed is -1"),
        ({"compute_steps": [1]}, "step 0"),
    ],
)
def test_a_bad_parameter_is_named(client, given, message):
    with pytest.raises(openai.BadRequestError, match=message) as refused:
        generate(client, **given)
    assert refused.value.param == next(iter(given))


@pytest.mark.parametrize(
    ("given", "message"),
    [({"num_inference_steps": 1001}, "1001"), ({"guidance_scale": -1}, "-1"), ({"prompt": "a" * 10**6}, "Shorten")],
)
def test_the_painters_limits_hold(client, given, message):
    with pytest.raises(openai.BadRequestError, match=message):
        generate(client, **given)


def test_another_size_is_what_the_command_draws(client, tachy, flux, lora, tmp_path):
    more = {"seed": 7, "num_inference_steps": 3, "guidance_scale": 2.5, "compute_steps": [0, 1]}
    (picture,) = client.images.generate(
        model="flux", prompt="A hill", size="16x48", response_format="b64_json", user="me", extra_body=more
    ).data
    flags = ["--prompt=A hill", "--size=16x48", "--seed=7", "--steps=3", "--guidance=2.5", "--compute-steps=0,1"]
    tachy("draw", flux("dev"), *flags, "--lora", lora, "--device=cpu", "--out", tmp_path / "hill.png")
    np.testing.assert_array_equal(pixels_of(picture), read_pixels(tmp_path / "hill.png"))


def test_sigterm_tells_every_client(flux):
    with Server(flux("klein"), "--size", "16x16") as server, ExitStack() as stack:
        clients = occupy(server, stack)
        assert server.stop() == 0
        assert [read_reply(raw)[0] for raw in clients] == [503, 503]


@pytest.mark.parametrize("flag", ["--context=64", "--max-batch=2", "--size=20x16"])
def test_a_flag_that_does_not_fit_is_refused(tachy, flux, flag):
    result = tachy("serve", flux("klein"), "--port=0", flag)
    assert result.returncode == 1
    assert flag[2:].split("=")[0] in result.stderr
    assert "listening" not in result.stderr


def test_the_run_route_edits_with_files_larger_than_any_text(flux):
    case, files = CASES["klein_base_edit"], []
    for image in case.references():
        image.save(file := io.BytesIO(), "PNG")
        files.append({"base64": base64.b64encode(file.getvalue()).decode()})
    fields = {"prompt": case.prompt, "image": files, "steps": case.steps, "latents": case.latents().tolist()}
    body = json.dumps(fields).encode() + b" " * (8 << 20)
    with Server(flux(case.model), "--size=32x48", "--tokens=32") as server:
        request = urllib.request.Request(
            f"http://{HOST}:{server.port}/v1/run", body, {"Content-Type": "application/json"}
        )
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=600) as reply:
            png = base64.b64decode(json.load(reply)["image"]["base64"])
    assert differences(read_pixels(io.BytesIO(png)), answer("klein_base_edit")).max() <= 1
