"""Hub ids, with the real `huggingface_hub` and a stand-in for the hub on loopback; and the `tachy` command."""

import hashlib
import http.server
import json
import os
import re
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import tachy
from tachy.__main__ import SWITCHES, model_index

COMMIT = "1" * 40


def run(*arguments):
    environment = os.environ | {"PYTHONPATH": str(Path(tachy.__file__).parents[1])}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600, check=False)


@pytest.fixture
def hub(small, tmp_path, monkeypatch):
    """Serves the small checkpoint as lab/small, and lists the paths that it is asked for."""
    files = {file.name: file.read_bytes() for file in small.iterdir()} | {"training_state/optimizer.safetensors": b"0"}
    listing = {"id": "lab/small", "sha": COMMIT, "siblings": [{"rfilename": name} for name in files]}
    tree = [{"type": "file", "path": name, "size": len(data), "oid": "0"} for name, data in files.items()]
    pages = {f"/lab/small/resolve/{COMMIT}/{name}": data for name, data in files.items()}
    pages["/api/models/lab/small/revision/main"] = json.dumps(listing).encode()
    pages[f"/api/models/lab/small/tree/{COMMIT}"] = json.dumps(tree).encode()
    asked = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            asked.append(self.path)
            page = pages.get(self.path.partition("?")[0], b"")
            self.send_response(200 if page else 404)
            self.send_header("Content-Length", len(page))
            self.send_header("ETag", hashlib.sha1(page).hexdigest())
            self.send_header("X-Repo-Commit", COMMIT)
            self.end_headers()
            return page

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        for name in [name for name in os.environ if name.startswith("HF_") or name.lower().endswith("_proxy")]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hub"))
        monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
        monkeypatch.chdir(tmp_path)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield asked
        server.shutdown()


def test_a_hub_id_is_downloaded_and_then_loads_offline(hub, monkeypatch):
    result = run("-m", "tachy", "inspect", "lab/small")
    assert "base_0_rgb" in result.stdout, result.stderr
    assert not any("optimizer" in path for path in hub)
    hub.clear()
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    result = run("-c", "import tachy; print(tachy.load('lab/small@main', device='cpu').metadata['tachy']['chunk'])")
    assert result.stdout == "50\n", result.stderr
    assert not hub


def test_an_adapters_base_is_downloaded(hub, tmp_path):
    (tmp_path / "adapter").mkdir()
    (tmp_path / "adapter/adapter_config.json").write_text('{"base_model_name_or_path": "lab/small"}')
    run("-m", "tachy", "inspect", "adapter")
    assert any(path.endswith("model.safetensors") for path in hub)


def test_an_unknown_id_is_named(hub):
    result = run("-m", "tachy", "inspect", "lab/absent")
    assert result.returncode == 1
    assert result.stderr.startswith("error: lab/absent is not a folder, and the hub")


def test_a_mistyped_path_is_not_sent_to_the_hub(hub, tmp_path):
    (tmp_path / "outputs").mkdir()
    result = run("-m", "tachy", "inspect", "outputs/absent")
    assert result.returncode == 1
    assert "outputs/absent" in result.stderr
    assert not hub


@pytest.mark.parametrize(
    ("arguments", "index"),
    [
        ("act MODEL --prompt open/close", 1),
        ("act --prompt open/close --state=-1 --no-dependent-launch MODEL", 5),
        ("replay MODEL recordings/today", 1),
        ("act MODEL --help", None),
        ("act --out a/b", None),
        ("--version", None),
    ],
)
def test_which_argument_is_the_model(arguments, index):
    assert model_index(arguments.split()) == index


def test_the_command_knows_every_flag_without_a_value():
    program = Path(tachy.__file__).parent / "bin/tachy"
    listing = subprocess.check_output([program, "--help"], text=True).partition("Subcommands:")[2]
    commands = re.findall(r"^  (\w[\w-]*)", listing, re.MULTILINE)
    helps = "".join(subprocess.check_output([program, command, "--help"], text=True) for command in commands)
    assert set(re.findall(r"^ +(--[\w-]+)(?:  | Excludes:|$)", helps, re.MULTILINE)) == SWITCHES
