"""What users see must stay. Additions pass; a removal, a renaming or another plan fails.

In tests/fixtures/surface, documented.json lists the names that the docs show. Add to it when the docs gain one.
plans.json and fingerprints.json hold what the program gave. After a change that is meant to alter a plan, run

    REMAKE_SURFACE=1 pytest tests/test_public_surface.py

which stores each new value, and still fails once for each that differs. A fingerprint must never change, because users'
calibration files hold it.
"""

import ast
import ctypes
import functools
import hashlib
import http.client
import inspect
import json
import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from openpi_client.websocket_client_policy import WebsocketClientPolicy

import ace_step_cases
import cosmos3_checkpoint
import decoder
import tachy as package
from cosmos3_cases import Case
from flux_lora import write_lora

SURFACE = Path(__file__).parent / "fixtures/surface"
DEMO = Path(__file__).parents[1] / "share/tachy/demo"
DOCUMENTED = json.loads((SURFACE / "documented.json").read_bytes())
HOST = "127.0.0.1"
PATIENCE = 600  # Seconds. It only turns a hang into a failure.
SMALL_VIDEO = ["--chunk=4", "--resolution=256", "--compute-steps=1"]

POLICIES = ["pi05", "pi0", "pi05_trained"]
OTHERS = ["gemma4-26b", "gemma4-31b", "gemma4-e2b", "gemma4-e4b", "cosmos3-edge", "flux1", "flux2-klein"]
OTHERS += ["flux2-dev", "sam3", "ace-step"]
OTHERS += ["birefnet", "moss-sound", "music3"]
OTHERS += ["stable-audio3", "stable-audio3-small"]
PLANS = [f"{preset} --precision={precision}" for preset in POLICIES + OTHERS for precision in ("bf16", "fp8")]
PLANS += [f"da3 --precision={precision}" for precision in ("bf16", "fp8")]
PLANS += ["h3 --precision=bf16", "h3 --precision=fp8 --key-frames=1"]
PLANS += [f"pi05 --precision={precision}" for precision in ("int8", "nvfp4", "fp32")]


def assert_has(found: Any, names: str) -> None:
    assert [name for name in names.split() if name not in found] == []


def key_paths(value: Any, prefix: str = "") -> Iterator[str]:
    """Such as "joints.mean". A list counts as its items."""
    if isinstance(value, list):
        for item in value:
            yield from key_paths(item, prefix)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield prefix + key
            yield from key_paths(item, f"{prefix}{key}.")


def assert_keys(value: Any, subject: str) -> None:
    assert_has(set(key_paths(value)), DOCUMENTED["keys"][subject])


def assert_as_stored(file: str, name: str, found: Any) -> None:
    stored = json.loads((SURFACE / file).read_bytes())
    if os.environ.get("REMAKE_SURFACE"):
        (SURFACE / file).write_text(json.dumps(stored | {name: found}, indent=1) + "\n", encoding="utf-8")
    assert found == stored.get(name)


@pytest.fixture(autouse=True)
def elsewhere(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)  # Some commands write into the current folder.
    monkeypatch.setenv("no_proxy", HOST)


@pytest.fixture(scope="module")
def output(tachy: Any) -> Any:
    def run(*arguments: object) -> str:
        result = tachy(*arguments)
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run


@pytest.fixture(scope="module")
def models(
    small: Path, small_pi0: Path, language_model: Path, flux: Any, tmp_path_factory: pytest.TempPathFactory
) -> dict[str, Path]:
    cosmos3 = cosmos3_checkpoint.write_checkpoint(tmp_path_factory.mktemp("cosmos3"))
    decoder.write_checkpoint("like_26b", experts := tmp_path_factory.mktemp("experts"))
    others = {"language": language_model, "experts": experts, "cosmos3": cosmos3, "flux": flux("dev")}
    others["ace_step"] = ace_step_cases.write_checkpoint(tmp_path_factory.mktemp("ace_step"))
    return {"pi05": small, "pi0": small_pi0, "demo": DEMO, **others}


def request_for(metadata: dict[str, Any]) -> dict[str, Any]:
    image = np.random.default_rng(0).integers(0, 256, (24, 32, 3), np.uint8)
    images = {camera["key"]: image for camera in metadata["cameras"]}
    state = np.float32([-0.21, 0.05, 0.93, 3.05, -0.31, 0.12, 0.031, -0.029])
    return {**images, "state": state, "prompt": "pick up the block", "seed": 0}


@pytest.fixture(scope="module")
def calibration(output: Any, serve: Any, models: dict[str, Path], tmp_path_factory: pytest.TempPathFactory) -> Any:
    """Gives the file that `tachy calibrate` writes for a model. Its data lies beside it."""

    @functools.cache
    def calibrate(name: str) -> Path:
        folder = tmp_path_factory.mktemp("calibration")
        data, file, flags = folder / "data", folder / "calibration.json", []
        if name == "cosmos3":
            Case(32, 48, length=5, chunk=4).write(folder)
            data, flags = folder / "frames", SMALL_VIDEO
        elif name == "demo":
            output("demo", "--episodes=1", "--device=cpu", "--record", data, "--out", folder / "demo.svg")
        else:
            with (
                serve(models[name], "--max-batch=1", "--record", data) as port,
                package.connect(f"ws://{HOST}:{port}", timeout=PATIENCE) as policy,
            ):
                policy.infer(request_for(policy.metadata["tachy"]))
        quickly = ["--samples=1", "--max-error=9", "--device=cpu", "--precision=fp8"]
        output("calibrate", models[name], "--data", data, "--out", file, *quickly, *flags)
        return file

    return calibrate


# The command line


@pytest.mark.parametrize("command", DOCUMENTED["flags"])
def test_flags(output: Any, command: str) -> None:
    text = output(command, "--help")
    assert re.search(rf"tachy {command}\b", text), "this is the help of the whole program"
    # Only the left column counts: a description may mention a flag that is gone.
    column = re.findall(r"^ {1,10}((?:-[\w-]+(?:\{\w+\})?,? *)+)", text, re.MULTILINE)
    assert_has(re.findall(r"--[\w-]+", " ".join(column)), DOCUMENTED["flags"][command])


@pytest.mark.parametrize(
    ("subject", "name", "flags"),
    [
        ("a policy", "demo", []),
        ("a language model", "experts", ["--cached=9", "--prefill=20"]),
        ("Cosmos3", "cosmos3", [*SMALL_VIDEO, "--frame=48x32", "--tokens=9"]),
        ("FLUX", "flux", ["--size=32x16", "--steps=1", "--tokens=20"]),
        ("a sound model", "ace_step", ["--seconds=1", "--steps=1"]),
    ],
)
def test_keys_of_bench(output: Any, models: dict[str, Path], subject: str, name: str, flags: list[str]) -> None:
    report = output("bench", models[name], *flags, "--requests=1", "--device=cpu", "--json")
    assert_keys(json.loads(report), f"bench of {subject}")


def test_keys_of_check(output: Any, calibration: Any) -> None:
    flags = ["--samples=1", "--probes=1", "--max-error=9", "--device=cpu", "--json"]
    assert_keys(json.loads(output("check", "demo", "--data", calibration("demo").with_name("data"), *flags)), "check")


def test_keys_of_demo(output: Any) -> None:
    assert_keys(json.loads(output("demo", "--episodes=1", "--device=cpu", "--json")), "demo")


@pytest.mark.parametrize("name", ["pi05", "pi0", "demo", "cosmos3"])
def test_fingerprint(calibration: Any, name: str) -> None:
    written = json.loads(calibration(name).read_bytes())
    assert_keys(written, "calibration")
    assert_as_stored("fingerprints.json", name, written["checkpoint"])


def summary_of(plan: str) -> dict[str, Any]:
    """Each entry point is three paragraphs: its title, its steps and their totals. The last paragraph is the memory."""
    *paragraphs, memory = plan.strip().split("\n\n")
    summary: dict[str, Any] = {}
    for title, steps, totals in zip(paragraphs[::3], paragraphs[1::3], paragraphs[2::3], strict=True):
        digest = hashlib.sha256(steps.encode()).hexdigest()[:16]
        summary[title] = {"steps": steps.count("\n"), "sha256": digest, "totals": totals.splitlines()}
    return summary | {"memory": memory}


@pytest.mark.parametrize("arguments", PLANS)
def test_plan(output: Any, arguments: str) -> None:
    """To see which steps differ, compare the command's output with that of an earlier build."""
    assert_as_stored("plans.json", arguments, summary_of(output("plan", *arguments.split(), "--device=cuda")))


# The servers


def fetch(port: int, path: str, body: dict[str, Any] | None = None, status: int = 200) -> str:
    with closing(http.client.HTTPConnection(HOST, port, timeout=PATIENCE)) as connection:
        if body is None:
            connection.request("GET", path)
        else:
            connection.request("POST", path, json.dumps(body), {"Content-Type": "application/json"})
        response = connection.getresponse()
        text = response.read().decode()
    assert response.status == status, f"{path}: {text}"
    return text


def assert_monitoring_routes(port: int, subject: str) -> None:
    assert fetch(port, "/healthz").strip() == "OK"
    page = fetch(port, "/metrics")
    types = dict(re.findall(r"^# TYPE (\w+) (\w+)$", page, re.MULTILINE))
    assert {name: types.get(name) for name in DOCUMENTED["metrics"][subject]} == DOCUMENTED["metrics"][subject]
    assert_has(re.findall(r'tachy_requests_total\{status="(\w+)"\}', page), "answered refused failed abandoned")


def test_routes_of_a_policy(serve: Any, small: Path) -> None:
    with serve(small, "--max-batch=1") as port:
        client = WebsocketClientPolicy(HOST, port)
        metadata = client.get_server_metadata()["tachy"]
        assert_keys(metadata, "policy metadata")
        assert_has(set(metadata), "protocol version")
        assert_keys(metadata, "served metadata")
        client.infer(request_for(metadata))  # Only a second reply has `prev_total_ms`.
        assert_keys(client.infer(request_for(metadata) | {"request_id": 7}), "served reply")
        assert_monitoring_routes(port, "policy")


@pytest.mark.parametrize(
    ("subject", "name", "flags", "requests"),
    [
        (
            "language model",
            "language",
            [],
            {
                "/v1/chat/completions": {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 2},
                "/v1/completions": {"prompt": "Hello", "max_tokens": 2},
                "/v1/responses": {"input": "Hello", "max_output_tokens": 2},
            },
        ),
        ("FLUX", "flux", ["--size=32x16"], {"/v1/images/generations": {"prompt": "A fox", "num_inference_steps": 1}}),
    ],
)
def test_routes_of_openai(
    serve: Any, models: dict[str, Path], subject: str, name: str, flags: list[str], requests: dict[str, Any]
) -> None:
    with serve(models[name], "--name=NAME", *flags) as port:
        for path, body in {**requests, "/v1/models": None, "/v1/models/NAME": None}.items():
            assert_keys(json.loads(fetch(port, path, body)), path)
        assert_keys(json.loads(fetch(port, "/v1/models/another", status=404)), "OpenAI error")
        assert_monitoring_routes(port, subject)


# Python


@pytest.mark.parametrize("name", DOCUMENTED["python"])
def test_python_parameters(name: str) -> None:
    """Those before a `*` keep their places too."""
    function = functools.reduce(getattr, name.split("."), package)
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    positional, _, keywords = DOCUMENTED["python"][name].partition("*")
    found = [each.name for each in parameters if each.kind == each.POSITIONAL_OR_KEYWORD]
    assert found[: len(positional.split())] == positional.split()
    assert_has(found + [each.name for each in parameters if each.kind == each.KEYWORD_ONLY], keywords)


def test_python_errors() -> None:
    assert issubclass(package.DeviceError, package.Error)
    assert issubclass(package.LateError, package.Error)
    assert issubclass(package.PolicyWarning, UserWarning)


@pytest.mark.parametrize("file", DOCUMENTED["python_sources"])
def test_python_modules_that_need_ray_or_lerobot(file: str) -> None:
    found = {}
    for node in ast.parse(Path(package.__file__).parent.joinpath(file).read_bytes()).body:
        if isinstance(node, ast.FunctionDef):
            found[node.name] = [argument.arg for argument in node.args.args + node.args.kwonlyargs]
        elif isinstance(node, ast.ClassDef):
            found[node.name] = [ast.unparse(field.target) for field in node.body if isinstance(field, ast.AnnAssign)]
    for name, members in DOCUMENTED["python_sources"][file].items():
        assert_has(found[name], members)


def test_python_policy() -> None:
    with package.load("demo", device="cpu") as policy:
        assert_keys(policy.metadata["tachy"], "policy metadata")


def test_python_chat(language_model: Path) -> None:
    settings = {"thinking": False, "max_tokens": 2, "stop": ["."], "temperature": 1, "top_k": 5, "top_p": 1, "seed": 0}
    with package.load_chat(language_model, device="cpu", context=256) as chat:
        assert chat.context == 256
        reply = chat.answer("Hello", **settings)
        assert reply.content == reply.message["content"]
        assert list(chat.stream(raw_prompt="Hello", max_tokens=2))[-1].reply.reply_tokens > 0


# C


@pytest.fixture(scope="module")
def library(program: Path) -> ctypes.CDLL:
    loaded = ctypes.CDLL(str(program.with_name("libtachy.so.1")))
    loaded.tachy_last_error.restype = ctypes.c_char_p
    return loaded


def texts(*values: str) -> Any:
    return (ctypes.c_char_p * (len(values) + 1))(*(value.encode() for value in values))


@pytest.mark.parametrize("version", DOCUMENTED["c_exports"])
def test_c_exports(program: Path, version: str) -> None:
    command = ["nm", "--dynamic", "--defined-only", "--with-symbol-versions", program.with_name("libtachy.so.1")]
    symbols = subprocess.check_output(command, text=True)
    assert_has(re.findall(rf" (\w+)@@?{version}$", symbols, re.MULTILINE), DOCUMENTED["c_exports"][version])


def assert_takes_options(library: ctypes.CDLL, function: str, source: Any, **values: object) -> None:
    values = {"device": "cpu", "precision": "fp8", "override": "*=bf16", "kernels": "best", "quiet": "true", **values}
    options = [f"{name}={values[name]}" for name in DOCUMENTED["c_options"][function].split()]
    load, handle = getattr(library, function), ctypes.c_void_p()
    assert load(source, texts(*options), ctypes.byref(handle)) == 0, library.tachy_last_error()
    getattr(library, function.rpartition("_")[0] + "_free")(handle)
    # Otherwise an option that is gone would pass too.
    assert load(source, texts(*options, "colour=red"), ctypes.byref(handle)) != 0
    assert b"colour" in library.tachy_last_error()


def test_c_options_of_a_policy(library: ctypes.CDLL, calibration: Any) -> None:
    Path("robot.json").write_text('{"version": 1}', encoding="utf-8")
    files = {"calibration": calibration("demo"), "robot": "robot.json", "tokenizer": DEMO / "tokenizer.model"}
    chunking = {"rtc_mode": "guided", "rtc_schedule": "exp", "rtc_max_guidance": 5}
    assert_takes_options(library, "tachy_policy_load", b"demo", **files, **chunking, max_batch=2)


def test_c_options_of_a_chat(library: ctypes.CDLL, language_model: Path) -> None:
    assert_takes_options(library, "tachy_chat_load", bytes(language_model), context=256, kv_bits=4)


def test_c_options_of_a_video_model(library: ctypes.CDLL, models: dict[str, Path], calibration: Any) -> None:
    task = {"domain": "av", "viewpoint": "ego_view", "fps": 10, "chunk": 4, "resolution": 256, "compute_steps": 1}
    scales = {"calibration": calibration("cosmos3"), "allow_clipping": "true"}
    assert_takes_options(library, "tachy_video_model_load", bytes(models["cosmos3"]), **task, **scales)


def test_c_options_of_a_painter(library: ctypes.CDLL, models: dict[str, Path]) -> None:
    lora = write_lora(Path("ink.safetensors"), "kohya", "dev")
    assert_takes_options(library, "tachy_painter_load", bytes(models["flux"]), lora=f"{lora}=0.8", tile=0, tokens=20)


def test_c_options_of_a_graph(library: ctypes.CDLL) -> None:
    # An override must match a large matmul.
    size = 256
    matrix = json.dumps({"w": {"dtype": "F32", "shape": [size, size], "data_offsets": [0, 4 * size * size]}})
    header = matrix.encode().ljust(128)
    Path("w.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + bytes(4 * size * size))
    graph, x, w, value = ctypes.c_void_p(), ctypes.c_int32(), ctypes.c_int32(), ctypes.c_int32()
    two, square = ctypes.c_size_t(2), (ctypes.c_int64 * 2)(size, size)
    assert library.tachy_graph_create(b"w.safetensors", ctypes.byref(graph)) == 0
    assert library.tachy_graph_input(graph, b"x", two, square, ctypes.byref(x)) == 0
    assert library.tachy_graph_weight(graph, b"w", two, square, ctypes.byref(w)) == 0
    operands, none = (ctypes.c_int32 * 2)(x.value, w.value), ctypes.c_size_t(0)
    assert library.tachy_graph_apply(graph, b"matmul", operands, two, None, none, ctypes.byref(value)) == 0
    assert library.tachy_graph_output(graph, b"y", value) == 0
    assert_takes_options(library, "tachy_model_compile", graph)
    library.tachy_graph_free(graph)


def test_c_chat_reply(library: ctypes.CDLL, language_model: Path) -> None:
    chat, reply = ctypes.c_void_p(), ctypes.c_char_p()
    assert library.tachy_chat_load(bytes(language_model), texts("device=cpu"), ctypes.byref(chat)) == 0
    request = json.dumps({"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 2}).encode()
    assert library.tachy_chat_answer(chat, request, None, None, ctypes.byref(reply)) == 0, library.tachy_last_error()
    assert_keys(json.loads(reply.value), "chat reply")
    library.tachy_chat_free(chat)
