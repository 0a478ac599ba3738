"""The client alone, installed by the documented command where there is no compiler. `make test-wheel` runs this."""

import os
import re
import subprocess
import sys

import numpy as np
import pytest
from wheels import ROOT

from pi05 import score

# What Python lacks on Windows. NumPy comes first, since it knows that this is Linux.
NOT_UNIX = """
import numpy, os, signal, sys
sys.modules |= dict.fromkeys(["fcntl", "grp", "pwd", "resource", "termios"])
del os.fork, os.getuid, os.uname, signal.SIGPIPE
"""
DRIVE = """
import json, pathlib, tachy
case = pathlib.Path(sys.argv[2])
fields = json.loads((case / "case.json").read_bytes())
observation = {key: (case / file).read_bytes() for key, file in fields["images"].items()}
observation |= {"state": fields["state"], "prompt": fields["prompt"], "noise": numpy.load(case / "noise.npy")}
with tachy.connect(sys.argv[1], timeout=600) as policy, tachy.ControlLoop(policy, 30, max_lag=600, timeout=600) as loop:
    numpy.save("actions.npy", [loop.step(observation) for _ in range(10)])
"""
MISSING = "the client alone, without the engine"


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    """A new environment. Its own programs are all that is on the PATH."""
    folder = tmp_path_factory.mktemp("client")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    variables = {name: value for name, value in os.environ.items() if name not in ("CXX", "SKBUILD_BUILD_DIR")}
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python", "--disable-pip-version-check", "install"]
    pip += [".[client]", "--config-settings", "wheel.cmake=false"]
    pip += ["--constraint", "packages/python.txt", "--constraint", "packages/python-serve.txt"]
    subprocess.run(pip, cwd=ROOT, env=variables | {"PATH": f"{folder}/bin"}, check=True)
    return folder


def run(client, *command):
    return subprocess.run(command, cwd=client, env={"PATH": f"{client}/bin"}, capture_output=True, text=True)


def test_it_is_all_of_the_python_and_nothing_else(client):
    def files(package):
        found = (path for path in package.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
        return {path.relative_to(package) for path in found}

    [installed] = client.glob("lib/*/site-packages/tachy")
    assert files(installed) == files(ROOT / "python/tachy")
    assert "Tag: py3-none-any\n" in next(installed.parent.glob("tachy-*/WHEEL")).read_text()


def test_the_control_loop_gets_lerobots_actions_from_a_server(client, program, small, fixtures):
    case = fixtures / "pi05/three_cameras"
    with subprocess.Popen([program, "serve", small, "--device=cpu", "--port=0"], stderr=subprocess.PIPE) as server:
        try:
            url = next(found[0] for line in server.stderr if (found := re.search(rb"ws://\S+", line)))
            result = run(client, "python", "-c", NOT_UNIX + DRIVE, url, case)
        finally:
            server.kill()
    assert result.returncode == 0, result.stderr
    assert score(np.load(client / "actions.npy"), np.load(case / "expected_small.npy")[:10])[1] <= 1e-4


@pytest.mark.parametrize("call", ["load('demo')", "load_model('lab/model')", "check('demo', [])"])
def test_python_says_that_the_engine_is_missing(client, call):
    last_line = run(client, "python", "-c", f"{NOT_UNIX}import tachy; tachy.{call}").stderr.splitlines()[-1]
    assert re.match(f"tachy.*Error: .*{MISSING}", last_line)


@pytest.mark.parametrize("arguments", [["--help"], ["serve", "demo"]])
def test_the_command_says_that_the_engine_is_missing(client, arguments):
    result = run(client, "tachy", *arguments)
    assert result.returncode == 1
    assert re.fullmatch(f"error: .*{MISSING}.*\n", result.stderr)
