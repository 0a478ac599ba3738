"""Every registered family, on a tiny checkpoint, through every tool and every front door.

The other tests compare each family's command with its reference library. Here, all else must agree with that command.
"""

import base64
import ctypes
import http.client
import io
import json
import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pytest
from PIL import Image

import tachy
from conformance_cases import CASES, IMAGE, PROMPT, ROOT, TASKS, VIDEO, Array, Case, Task, as_flags
from pi05_checkpoint import decode
from pi05_edit import Folder, read_tensors, write_tensors

PROGRAM = Path(os.environ.get("TACHY", ROOT / "build/tachy")).absolute()
BUILD = PROGRAM.parent


def run(*arguments: object) -> subprocess.CompletedProcess[str]:
    command = [PROGRAM, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, encoding="utf-8", timeout=600, check=False)


def succeed(*arguments: object) -> str:
    result = run(*arguments)
    assert result.returncode == 0, result.stderr
    return result.stdout


def as_array(value: Any) -> Array:
    return np.frombuffer(value.encode(), np.uint8) if isinstance(value, str) else np.asarray(value)


def act_flag(key: str, value: Any, folder: Path) -> str:
    """A field of a policy's request as `tachy act` takes it. An array goes into a file in the folder."""
    *place, name = key.split("/")
    name = {"observation.state": "state", "task": "prompt"}.get(name, name)
    if np.ndim(value) == 1:
        value = ",".join(map(str, value.tolist()))
    elif np.ndim(value) > 1:
        array, value = value, folder / f"{key.replace('/', '.')}.{'png' if value.ndim == 3 else 'npy'}"
        Image.fromarray(array).save(value) if array.ndim == 3 else np.save(value, array)
    if place:
        return f"--history={place[1]}/{name}={value}"
    return f"--image={name}={value}" if isinstance(value, Path) and value.suffix == ".png" else f"--{name}={value}"


def policy_task(serve, model: Path, request: dict[str, Any], folder: Path) -> Task:
    """Its data is a recording of the request."""
    with (
        serve(model, "--max-batch=1", "--record", folder / "recording") as port,
        tachy.connect(f"ws://127.0.0.1:{port}", timeout=600) as policy,
    ):
        policy.infer(request)
    arguments = [act_flag(key, value, folder) for key, value in request.items()]
    return Task(request, arguments, "actions", "out.npy", str(folder / "recording"), {})


class Model(NamedTuple):
    case: Case
    command: str
    path: Path
    task: Task

    @property
    def options(self) -> dict[str, Any]:
        return self.task.options | {"device": "cpu"}

    def arguments(self, command: str, *flags: object) -> list[object]:
        workload = self.task.workload if command in ("plan", "bench", "tune", "verify") else {}
        data = {"data": self.task.data, "samples": 1} | self.task.samples if command in ("check", "calibrate") else {}
        return [command, self.path, *as_flags(self.task.options | workload | data), *flags]

    def tool(self, command: str, *flags: object) -> str:
        return succeed(*self.arguments(command, *flags))

    def refusal(self, command: str, *flags: object) -> str:
        result = run(*self.arguments(command, *flags))
        assert (result.returncode, result.stdout) == (1, "")
        return result.stderr

    def answer(self, *flags: object) -> Array:
        """What the family's command gives."""
        arguments = [*self.task.arguments, "--device=cpu", *flags]
        if (out := self.task.out) is None:
            return as_array(self.tool(self.command, *arguments).removesuffix("\n"))
        Path(out).unlink(missing_ok=True)
        self.tool(self.command, *arguments, "--out", out)
        return np.load(out) if out.endswith(".npy") else np.array(Image.open(out))

    def quantize(self, out: Path, *flags: object) -> "Model":
        self.tool("quantize", "--out", out, *flags)
        return self._replace(path=out)


@pytest.fixture(scope="module", autouse=True)
def inputs(tmp_path_factory: pytest.TempPathFactory) -> Iterator[None]:
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("inputs"))
        Image.fromarray(IMAGE).save("image.png")
        Path("prompts.txt").write_text(PROMPT, encoding="utf-8")
        Path("frames").mkdir()
        for index, frame in enumerate(VIDEO):
            Image.fromarray(frame).save(f"frames/{index}.png")
        succeed("demo", "--episodes=1", "--device=cpu", "--record=recording")
        yield


@pytest.fixture(scope="module")
def families(tmp_path_factory: pytest.TempPathFactory) -> dict[str, str]:
    """Each one's command. The program lists them when it refuses a model."""
    listed = run("inspect", tmp_path_factory.mktemp("unknown")).stderr.partition("Those that run are: ")[2]
    return dict(re.findall(r" ?([^;]+) \(`tachy ([\w-]+)`\)", listed))


@pytest.fixture(scope="module", params=CASES)
def model(
    request: pytest.FixtureRequest, families: dict[str, str], serve, tmp_path_factory: pytest.TempPathFactory
) -> Model:
    case, folder = CASES[request.param], tmp_path_factory.mktemp(request.param)
    case.write(folder)
    command = families[case.family]
    task = (
        policy_task(serve, folder, case.request, tmp_path_factory.mktemp("request")) if case.request else TASKS[command]
    )
    return Model(case, command, folder, task)


@pytest.fixture(scope="module")
def exact(model: Model) -> Array:
    answer = model.answer()
    assert len(np.unique(answer)) > 4 or (model.case.is_discrete and answer.min() < answer.max())
    return answer


def test_every_family_has_a_case(families: dict[str, str]) -> None:
    assert {case.family for case in CASES.values()} == families.keys()


@pytest.mark.parametrize("model", [name for name, case in CASES.items() if case.has_stages], indirect=True)
def test_stages_that_are_loaded_in_turn_give_the_same_bits(model: Model, exact: Array) -> None:
    with tachy.load_model(model.path, low_memory=True, **model.options) as loaded:
        for _ in range(2):
            assert np.array_equal(loaded.run(model.task.fields)[model.task.result], exact)
    assert "steps agree" in model.tool("verify", "--device=cpu", "--low-memory")


def test_inspect(model: Model) -> None:
    printed = model.tool("inspect")
    assert f"family     {model.case.family}: " in printed
    assert re.findall(r"^  (\w+) +[\d.]+ GB", printed, re.MULTILINE) == ["fp32", "bf16", "fp8"]
    found = json.loads(model.tool("inspect", "--json"))
    assert found["family"] == model.case.family
    assert printed.splitlines()[: len(found["description"])] == found["description"]
    assert found["memory"]["fp32"]["bytes_while_loading"] >= found["memory"]["fp32"]["bytes"] > 0
    assert f"bf16     {found['memory']['bf16']['bytes'] / 1e9:.2f} GB" in printed


def test_plan(model: Model) -> None:
    printed = model.tool("plan", "--device=cuda", "--precision=fp8")
    types = set(re.findall(r"^ +\d+  \S+ +(\w+) ", printed, re.MULTILINE))
    assert "bf16" in types
    assert ("e4m3" in types) == model.case.has_matmuls


def test_bench(model: Model) -> None:
    result = json.loads(model.tool("bench", "--device=cpu", "--requests=2", "--profile", "--json"))
    assert result["requests"] == 2
    assert 0 < result["min_ms"] <= result["p50_ms"] <= result["max_ms"]
    assert result["stages_ms"]


def test_tune(model: Model, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    """On stand-ins for NVIDIA's libraries, which check each launch but compute nothing."""
    libraries = (str(BUILD / "stand_in" / name) for name in ("driver", "cublaslt", "cudnn", "nvrtc"))
    monkeypatch.setenv("LD_LIBRARY_PATH", os.pathsep.join(libraries))
    monkeypatch.setenv("TACHY_CACHE", str(tmp_path))
    monkeypatch.setenv("TACHY_CHECK_KERNELS", "never")
    table = Path(model.tool("tune").strip())
    assert table.is_relative_to(tmp_path)
    assert "matmul" in table.read_text(encoding="utf-8")


def test_verify(model: Model, device: str) -> None:
    assert re.fullmatch(r"(all [1-9]\d* steps agree .*\n)+", model.tool("verify", "--device", device))


def test_check(model: Model, tmp_path: Path) -> None:
    flags = "--device=cpu", "--max-error=0.5", "--probes=1", "--json", "--out", tmp_path / "report.html"
    report = json.loads(model.tool("check", *flags))
    assert (report["passed"], report["precision"], report["observations"]) == (True, "int8", 1)
    assert report["error"] > 0 or model.case.is_discrete
    assert bool(report["matmuls"]) == model.case.has_matmuls or model.case.is_discrete
    assert (tmp_path / "report.html").stat().st_size > 0


def test_calibrate(model: Model, exact: Array, tmp_path: Path) -> None:
    file = tmp_path / "calibration.json"
    flags = "--device=cpu", "--max-error=0.5", "--margin=4", "--out", file
    if not model.case.has_matmuls:
        assert "convolutions" in model.refusal("calibrate", *flags)
        assert not file.exists()
        return
    printed = model.tool("calibrate", "--precision=fp8", *flags)
    assert re.search(r"[1-9]\d* with a static range", printed)
    flags = "--device=cpu", "--max-error=0.5", "--probes=0", "--json", "--out", tmp_path / "report.html"
    report = json.loads(model.tool("check", "--calibration", file, *flags))
    assert (report["precision"], report["saturated"]) == ("calibrated fp8", 0)
    assert f"error      {report['error']:.3g} " in printed

    calibrated = model.answer("--calibration", file)
    assert not np.array_equal(calibrated, exact) or model.case.is_discrete
    assert np.array_equal(model.quantize(tmp_path / "saved", "--calibration", file).answer(), calibrated)


@pytest.mark.parametrize("precision", ["fp8", "int8", "nvfp4"])
def test_quantize(model: Model, exact: Array, precision: str, tmp_path: Path) -> None:
    saved = tmp_path / "saved"
    if not model.case.has_matmuls:
        assert "convolutions" in model.refusal("quantize", "--precision", precision, "--out", saved)
        assert not saved.exists()
        return
    at_load = model.answer("--precision", precision)
    assert not np.array_equal(at_load, exact) or model.case.is_discrete
    assert np.array_equal(model.quantize(saved, "--precision", precision).answer(), at_load)


@pytest.mark.parametrize("model", ["cosmos3", "klein", "siglip"], indirect=True)
def test_the_fp16_variant_gives_what_its_values_give_in_float32(model: Model, tmp_path: Path) -> None:
    def as_variant(name: str) -> str:
        return re.sub(r"(-\d+-of-\d+)?\.safetensors$|\.json$", r".fp16\g<0>", name)

    plain, variant = (Folder(model.path, tmp_path / name).path for name in ("plain", "variant"))
    for file in list(variant.rglob("*.safetensors")):
        halves = {name: x if x.dtype == "i8" else decode(x).astype("f2") for name, x in read_tensors(file).items()}
        write_tensors(plain / file.relative_to(variant), {name: x.astype("f4") for name, x in halves.items()})
        write_tensors(file.rename(file.with_name(as_variant(file.name))), halves)
    for file in list(variant.rglob("*.index.json")):
        shards = {name: as_variant(shard) for name, shard in json.loads(file.read_bytes())["weight_map"].items()}
        file.with_name(as_variant(file.name)).write_text(json.dumps({"weight_map": shards}), encoding="utf-8")
    assert np.array_equal(model._replace(path=variant).answer(), model._replace(path=plain).answer())


@pytest.mark.parametrize("model", ["flux1"], indirect=True)
def test_t5_stays_in_bf16_unless_an_override_says_otherwise(model: Model, tmp_path: Path) -> None:
    override = "--override=text_encoder_2.*=fp8"
    usual, narrow = model.answer("--precision=fp8"), model.answer("--precision=fp8", override)
    assert np.array_equal(model.answer("--precision=fp8", "--override=text_encoder_2.*=bf16"), usual)
    assert not np.array_equal(narrow, usual)
    assert np.array_equal(model.quantize(tmp_path / "saved", "--precision=fp8", override).answer(), narrow)


@pytest.mark.parametrize("model", ["flux1"], indirect=True)
def test_t5_stays_in_bf16_where_a_calibration_does_not_list_it(model: Model, tmp_path: Path) -> None:
    file = tmp_path / "calibration.json"
    model.tool("calibrate", "--device=cpu", "--max-error=0.5", "--margin=4", "--out", file)
    whole = model.answer("--calibration", file)
    calibration = json.loads(file.read_text(encoding="utf-8"))
    of_t5 = [site for site in calibration["matmuls"] if site["weights"][0].startswith("text_encoder_2.")]
    assert len(of_t5) > 1
    calibration["matmuls"] = [site for site in calibration["matmuls"] if site not in of_t5[1:]]
    file.write_text(json.dumps(calibration), encoding="utf-8")
    assert np.array_equal(model.answer("--calibration", file), whole)


def typed_fields(model: Model) -> list[tuple[str, str, Array]]:
    """Each one's name, type and value, as the C interface takes them."""
    arrays = {name: as_array(value) for name, value in model.task.fields.items()}
    is_text = {name: isinstance(value, str) for name, value in model.task.fields.items()}
    return [(name, "bytes" if is_text[name] else array.dtype.str, array) for name, array in arrays.items()]


class Field(ctypes.Structure):
    _fields_ = [
        ("name", ctypes.c_char_p),
        ("type", ctypes.c_char_p),
        ("data", ctypes.c_void_p),
        ("rank", ctypes.c_size_t),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
    ]


def test_c(model: Model, exact: Array) -> None:
    library = ctypes.CDLL(str(BUILD / "libtachy.so.1"))
    library.tachy_last_error.restype = ctypes.c_char_p
    options = [f"{name}={value}".encode() for name, value in model.options.items()]
    given = typed_fields(model)
    fields = [
        Field(name.encode(), kind.encode(), array.ctypes.data, array.ndim, (ctypes.c_int64 * array.ndim)(*array.shape))
        for name, kind, array in given
    ]
    handle, outputs, count = ctypes.c_void_p(), ctypes.POINTER(Field)(), ctypes.c_size_t()
    status = library.tachy_model_load(
        bytes(model.path), (ctypes.c_char_p * (len(options) + 1))(*options), ctypes.byref(handle)
    ) or library.tachy_model_run(
        handle, (Field * len(fields))(*fields), ctypes.c_size_t(len(fields)), ctypes.byref(outputs), ctypes.byref(count)
    )
    assert status == 0, library.tachy_last_error()
    main = outputs[0]
    assert (main.name.decode(), tuple(main.shape[: main.rank])) == (model.task.result, exact.shape)
    assert ctypes.string_at(main.data, exact.nbytes) == exact.tobytes()
    library.tachy_model_free(handle)


@pytest.fixture(scope="session")
def run_model(tmp_path_factory: pytest.TempPathFactory) -> Path:
    program = tmp_path_factory.mktemp("run_model") / "run_model"
    flags = "-std=c++17", f"-I{ROOT / 'include'}", f"-L{BUILD}", "-ltachy", f"-Wl,-rpath,{BUILD}"
    subprocess.run(["c++", ROOT / "tests/support/run_model.cpp", "-o", program, *flags], check=True)
    return program


def test_cpp(model: Model, exact: Array, run_model: Path) -> None:
    request = b"".join(
        f"{name} {kind} {array.nbytes} {' '.join(map(str, array.shape))}\n".encode() + array.tobytes()
        for name, kind, array in typed_fields(model)
    )
    command = [run_model, model.path, model.task.result, *(f"{name}={value}" for name, value in model.options.items())]
    printed = subprocess.run(command, input=request, stdout=subprocess.PIPE, timeout=600, check=True).stdout
    extents, _, contents = printed.partition(b"\n")
    assert (tuple(map(int, extents.split())) or (len(contents),), contents) == (exact.shape, exact.tobytes())


def test_python(model: Model, exact: Array) -> None:
    with tachy.load_model(model.path, **model.options) as loaded:
        assert np.array_equal(as_array(loaded.run(model.task.fields)[model.task.result]), exact)


@pytest.fixture
def port(model: Model, serve) -> Iterator[int]:
    with serve(*model.arguments("serve")[1:]) as ready:
        yield ready


def test_http(model: Model, exact: Array, port: int) -> None:
    def encode(array: Array) -> dict[str, Any]:
        return {"base64": base64.b64encode(array.tobytes()).decode(), "dtype": array.dtype.str, "shape": array.shape}

    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=600)) as connection:
        body = json.dumps(model.task.fields, default=encode)
        connection.request("POST", "/v1/run", body, {"Content-Type": "application/json"})
        response = connection.getresponse()
        reply = json.load(response)
    assert response.status == 200, reply
    if isinstance(result := reply[model.task.result], dict):
        data = base64.b64decode(result["base64"])
        is_array = "dtype" in result
        result = (
            np.frombuffer(data, result["dtype"]).reshape(result["shape"]) if is_array else Image.open(io.BytesIO(data))
        )
    assert np.array_equal(as_array(result).astype(exact.dtype), exact)


@pytest.mark.parametrize("model", [name for name, case in CASES.items() if case.request], indirect=True)
def test_a_policys_recording_replays_and_a_batch_agrees(model: Model, exact: Array) -> None:
    assert "identical  1\n" in model.tool("replay", model.task.data, "--device=cpu")
    with tachy.load(model.path, device="cpu", max_batch=2) as policy:
        batch = policy.infer({key: [value] * 2 for key, value in model.task.fields.items()})["actions"]
    assert np.allclose(batch, [exact] * 2, atol=1e-4)
