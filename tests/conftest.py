"""Fixtures for tests that run the real program. TACHY names it; the default is build/tachy."""

import functools
import json
import os
import re
import subprocess
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import flux_checkpoint
import replies
from pi05_checkpoint import SIZES, write_checkpoint
from pi05_edit import Folder

ROOT = Path(__file__).parents[1]
OPTIONAL_WRISTS = ROOT / "tools/oracle/optional_wrists.json"
PROGRAM = Path(os.environ.get("TACHY", ROOT / "build/tachy")).absolute()


def fail_unless_for_a_gpu(report):
    """Only the want of a GPU, or of a kind of GPU, may skip a test. Any other skip hides a test that never runs."""
    if report.skipped and isinstance(report.longrepr, tuple) and "GPU" not in (reason := report.longrepr[2]):
        report.outcome, report.longrepr = "failed", f"only a missing GPU may skip a test. {reason}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return fail_unless_for_a_gpu((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return fail_unless_for_a_gpu((yield))


def run(*arguments):
    # The limit only turns a hang into a failure.
    command = [PROGRAM, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace", timeout=600, check=False)


def is_three_camera(model):
    config = Path(model, "config.json")
    return config.exists() and all(f'{side}_wrist_0_rgb"'.encode() in config.read_bytes() for side in ("left", "right"))


class Request:
    """The arguments of `tachy act` for a case, for a test to change before it runs them."""

    def __init__(self, model, case, out):
        fields = json.loads((case / "case.json").read_text(encoding="utf-8"))
        self.model = model
        self.images = [(key, case / file) for key, file in fields["images"].items()]
        self.overrides = []
        self.robot_file = Path(out).with_name("robot.json")
        # The synthetic checkpoints have three cameras, and most cases two.
        lacks_a_wrist = len(self.images) < 3 and is_three_camera(model)
        self.robot = json.loads(OPTIONAL_WRISTS.read_bytes()) if lacks_a_wrist else {}
        self.flags = {
            "--state": ",".join(map(str, fields["state"])),
            "--prompt": fields["prompt"],
            "--noise": case / "noise.npy",
            "--out": out,
            "--device": "cpu",
        }

    def arguments(self):
        if self.robot and self.flags.get("--robot") is None:
            self.use_robot()
        images = [part for name, file in self.images for part in ("--image", f"{name}={file}")]
        flags = [part for flag in self.flags.items() if flag[1] is not None for part in flag]
        return ["act", self.model, *images, *flags, *(f"--override={text}" for text in self.overrides)]

    def run(self):
        return run(*self.arguments())

    def use_robot(self, **settings):
        self.robot_file.write_text(json.dumps({"version": 1, **self.robot, **settings}), encoding="utf-8")
        self.flags["--robot"] = self.robot_file

    def actions(self):
        result = self.run()
        assert result.returncode == 0, result.stderr
        return np.load(self.flags["--out"])

    def assert_refused(self, *words):
        """It must fail without crashing, say each of `words`, and give no actions."""
        Path(self.flags["--out"]).unlink(missing_ok=True)
        result = self.run()
        assert result.returncode in (1, 2), result.stderr
        for word in words:
            assert word in result.stderr
        assert result.stdout == ""
        assert not Path(self.flags["--out"]).exists()
        return result


@pytest.fixture(autouse=True)
def hub_cache(tmp_path, monkeypatch):
    """An empty one: a tokenizer or a model that the developer has downloaded must not change a test."""
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setenv("OPENPI_DATA_HOME", str(tmp_path / "openpi"))
    return tmp_path / "hub"


@pytest.fixture(scope="session")
def tachy():
    return run


@pytest.fixture(scope="session")
def program():
    return PROGRAM


@pytest.fixture(scope="session")
def fixtures():
    return ROOT / "tests/fixtures"


@pytest.fixture(scope="session")
def small(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small")
    write_checkpoint(folder, 1, SIZES["small"])
    return folder


@pytest.fixture(scope="session")
def small_pi0(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small_pi0")
    write_checkpoint(folder, 1, SIZES["small"], "pi0")
    return folder


@pytest.fixture(scope="session")
def language_model(tmp_path_factory):
    """`replies.read()` gives what transformers says with it."""
    folder = tmp_path_factory.mktemp("language_model")
    replies.write_model(folder)
    return folder


@pytest.fixture(scope="session")
def flux(tmp_path_factory):
    """Gives the folder of a tiny pipeline, by its name in `flux_checkpoint.MODELS`."""
    return functools.cache(lambda model: flux_checkpoint.write_checkpoint(tmp_path_factory.mktemp(model), model))


@pytest.fixture
def folder(small, tmp_path):
    """A copy of the small checkpoint to edit."""
    return Folder(small, tmp_path / "checkpoint")


@pytest.fixture
def save(tachy, tmp_path):
    """Gives the folder that `tachy quantize` writes."""

    def run(model, *flags):
        result = tachy("quantize", model, "--out", tmp_path / "saved", *flags)
        assert result.returncode == 0, result.stderr
        return tmp_path / "saved"

    return run


@pytest.fixture
def make_request(tmp_path):
    return lambda model, case: Request(model, case, tmp_path / "actions.npy")


@pytest.fixture
def act(make_request, folder, fixtures):
    """The two-camera case, on `folder`."""
    return make_request(folder.path, fixtures / "pi05/two_cameras")


@pytest.fixture(scope="session")
def usual_actions(small, fixtures, tmp_path_factory):
    """What `act` gives when nothing is changed."""
    return Request(small, fixtures / "pi05/two_cameras", tmp_path_factory.mktemp("usual") / "actions.npy").actions()


@pytest.fixture
def robot(tmp_path):
    """Writes a robot file with the given settings, and returns its path."""

    def write(**settings):
        (tmp_path / "robot.json").write_text(json.dumps({"version": 1, **settings}), encoding="utf-8")
        return tmp_path / "robot.json"

    return write


@pytest.fixture(scope="session")
def serve():
    @contextmanager
    def running(model, *flags):
        """Gives the port."""
        command = [PROGRAM, "serve", model, "--port=0", "--device=cpu", *map(str, flags)]
        with subprocess.Popen(command, stderr=subprocess.PIPE, encoding="utf-8") as server:
            try:
                log = ""
                while "ready: " not in log:
                    assert (line := server.stderr.readline()), log
                    log += line
                yield int(re.search(r"listening: \w+://[\d.]+:(\d+)", log)[1])
            finally:
                server.terminate()
                server.communicate(timeout=600)

    return running


@pytest.fixture(scope="session")
def why_no_gpu(small):
    """The program's own reason, or None. Any other failure on a GPU must fail a test, not skip it."""
    message = run("bench", small, "--device", "cuda", "--requests", 1).stderr
    return message.splitlines()[-1] if "there is no GPU" in message else None


@pytest.fixture
def gpu(why_no_gpu):
    if why_no_gpu:
        pytest.skip(why_no_gpu)


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda":
        request.getfixturevalue("gpu")
    return request.param
