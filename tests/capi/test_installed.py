"""What `cmake --install` installs, and the examples built against it, on the small synthetic checkpoint."""

import io
import json
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import replies
import tachy
from cosmos3_cases import DOMAIN_CASES
from cosmos3_checkpoint import write_checkpoint
from dinov2 import write_dinov2
from vision import ANSWERS, EMBEDDINGS, picture

ROOT = Path(__file__).parents[2]
BUILD = Path(tachy.__file__).parents[2]


def run(*command):
    return subprocess.run(command, capture_output=True, text=True, timeout=600, check=False)


def output(*command):
    result = run(*command)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Moved once it is installed, as a packager would."""
    folder = tmp_path_factory.mktemp("prefix")
    output("cmake", "--install", BUILD, "--prefix", folder / "staged")
    return (folder / "staged").rename(folder / "moved")


@pytest.fixture(scope="module")
def examples(prefix, tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    strict = [f"-DCMAKE_{language}_FLAGS=-Wall -Wextra -Wpedantic -Werror" for language in ("C", "CXX")]
    oldest = ["-DCMAKE_C_STANDARD=99", "-DCMAKE_CXX_STANDARD=17"]
    output("cmake", "-S", ROOT / "examples", "-B", folder, f"-DCMAKE_PREFIX_PATH={prefix}", *strict, *oldest)
    output("cmake", "--build", folder)
    return folder


@pytest.fixture(scope="module")
def chunks(small):
    """The examples' requests, made from Python, which its own tests hold to LeRobot's answers."""
    frame = (np.arange(480 * 640 * 3) % 251).astype(np.uint8).reshape(480, 640, 3)
    images = dict.fromkeys(("base_0_rgb", "left_wrist_0_rgb", "right_wrist_0_rgb"), frame)
    request = images, [-0.21, 0.05, 0.93, 3.05, -0.31, 0.12, 0.031, -0.029], "pick up the red block"
    with tachy.load(small, device="cpu") as policy:
        first = policy.act(*request, seed=7)
        return first, policy.act(*request, seed=8, previous_actions=first[25:], inference_delay=2)


@pytest.mark.parametrize(("name", "count"), [("act_c", 1), ("act_cpp", 2)])
def test_example(examples, small, chunks, name, count):
    result = run(examples / name, small, "device=cpu")
    assert result.returncode == 0, result.stderr
    assert np.array_equal(np.loadtxt(io.StringIO(result.stdout), np.float32), np.concatenate(chunks[:count]))
    assert result.stderr == "tachy: using: π0.5, 3 cameras, state [8], actions [50, 7]\n"


@pytest.mark.parametrize("name", ["act_c", "act_cpp"])
@pytest.mark.parametrize(("option", "message"), [("speed=1", "no option 'speed'"), ("cpu", "expected name=value")])
def test_errors_reach_the_example(examples, small, name, option, message):
    result = run(examples / name, small, option)
    assert (result.returncode, result.stdout) == (1, "")
    assert message in result.stderr


def test_the_chat_example(examples, language_model):
    case = replies.read()["unicode"]
    result = run(examples / "chat_c", language_model, json.dumps(case.request), "device=cpu")
    assert (result.returncode, result.stdout) == (0, case.content + "\n"), result.stderr
    assert json.loads(result.stderr)["message"] == {"role": "assistant", "content": case.content}

    result = run(examples / "chat_c", language_model, "{}", "robot=libero")
    assert (result.returncode, result.stdout) == (1, "")
    assert "a language model has no option 'robot'" in result.stderr


def test_the_video_example(examples, tmp_path):
    model, video = write_checkpoint(tmp_path / "model"), tmp_path / "frames"
    DOMAIN_CASES["av"].write(tmp_path)
    result = run(examples / "video_cpp", model, video, "device=cpu", "chunk=4", "resolution=256")
    assert result.returncode == 0, result.stderr
    assert "tachy: using: 10 fps" in result.stderr
    printed = np.loadtxt(io.StringIO(result.stdout), np.float32)
    assert np.allclose(printed[:, 0], [0, 0.1, 0.2, 0.3])
    assert np.array_equal(
        printed[:, 1:], tachy.load_video_model(model, device="cpu", chunk=4, resolution=256).infer(video)
    )

    result = run(examples / "video_cpp", model, video, "robot=libero")
    assert (result.returncode, result.stdout) == (1, "")
    assert "a video model has no option 'robot'" in result.stderr


def test_the_draw_example(examples, flux):
    command = [examples / "draw_cpp", flux("klein"), "A fox", "32", "16", "device=cpu"]
    with Image.open(io.BytesIO(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)) as image:
        assert np.array_equal(image, tachy.load_painter(flux("klein"), device="cpu").draw("A fox", width=32, height=16))

    result = run(*command, "robot=libero")
    assert (result.returncode, result.stdout) == (1, "")
    assert "a text-to-image model has no option 'robot'" in result.stderr


def test_the_embed_example(examples, tmp_path, no_gpu):
    write_dinov2(tmp_path)
    files = [tmp_path / "first.png", tmp_path / "second.png"]
    for size, file in zip(EMBEDDINGS["dinov2"].pictures, files, strict=True):
        picture(*size).save(file)
    printed = np.loadtxt(io.StringIO(output(examples / "embed_cpp", tmp_path, *files)))
    assert np.allclose(printed, np.load(ANSWERS)["dinov2"][:, 0], rtol=0, atol=5e-5)


def test_results_of_each_type_in_cpp(prefix, language_model, flux, small, tmp_path):
    library, program = next(prefix.glob("lib*/libtachy.so.1")), tmp_path / "any_model"
    flags = "-std=c++17", "-Wall", "-Wextra", "-Werror", f"-I{prefix}/include", f"-Wl,-rpath,{library.parent}"
    output("c++", *flags, Path(__file__).with_name("any_model.cpp"), library, "-o", program)
    printed = output(program, language_model, flux("klein"), write_checkpoint(tmp_path / "video"), small)
    description, text, image, numbers, warning, batch = printed.splitlines()
    pixels = tachy.load_painter(flux("klein"), device="cpu").draw("A fox", width=32, height=16, steps=1)
    assert json.loads(description)["task"] == "chat"
    assert (text, image, numbers) == (replies.read()["question"].content, f"32 {pixels.sum()}", "12.3 36")
    assert "approximation" in warning
    images = dict.fromkeys(("base_0_rgb", "left_wrist_0_rgb", "right_wrist_0_rgb"), np.zeros((16, 16, 3), np.uint8))
    with tachy.load(small, device="cpu") as policy:
        alone = [policy.act(images, np.zeros(8), "go", seed=row)[-1, 0] for row in range(2)]
    assert list(map(float, batch.split())) == pytest.approx(alone, abs=1e-4)


@pytest.mark.parametrize(("precision", "limit"), [("fp32", 1e-5), ("bf16", 0.03)])
def test_the_example_of_a_model_agrees_with_pytorch(examples, device, precision, limit):
    folder = ROOT / "tests/fixtures/operations"
    result = run(
        examples / "own_model_cpp", folder / "example.safetensors", f"device={device}", f"precision={precision}"
    )
    assert (result.returncode, result.stderr) == (0, "")
    assert np.allclose(np.loadtxt(io.StringIO(result.stdout)), np.loadtxt(folder / "example.txt"), limit, 1e-7)


def test_the_library_exports_the_header_and_nothing_else(prefix):
    headers = "".join(header.read_text() for header in prefix.glob("include/tachy/*.h"))
    declared = re.findall(r"^\w.* (tachy_\w+)\(", headers, re.MULTILINE)
    symbols = output("nm", "--dynamic", "--defined-only", "--just-symbols", next(prefix.glob("lib*/libtachy.so.1")))
    assert {symbol.partition("@")[0] for symbol in symbols.split()} == {*declared, "TACHY_1", "TACHY_2"}


def test_the_command_is_installed(prefix):
    assert output(prefix / "bin/tachy", "--version").startswith("tachy ")
