import json
from pathlib import Path

import pytest

from pi05_edit import Folder


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    """The commands write their pictures into the current folder."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def as_json(tachy):
    def run(*arguments, status=0):
        result = tachy(*arguments, "--json")
        assert result.returncode == status, result.stderr
        return json.loads(result.stdout)

    return run


@pytest.fixture(scope="session")
def recording(as_json, tmp_path_factory):
    """About 20 requests of the demo, answered in fp32."""
    folder = tmp_path_factory.mktemp("recording")
    as_json("demo", "--episodes", 6, "--device", "cpu", "--record", folder, "--out", folder / "demo.svg")
    return folder


@pytest.fixture(scope="session")
def fragile(tmp_path_factory):
    """The demo's function, but some hidden units are so loud, and their weights so small, that FP8 loses all."""
    folder = Folder(Path(__file__).parents[2] / "share/tachy/demo", tmp_path_factory.mktemp("fragile") / "model")
    mlp = "model.paligemma_with_expert.gemma_expert.model.layers.2.mlp"
    with folder.tensors() as tensors:
        up, down = ((tensors[f"{mlp}.{name}_proj.weight"].astype("u4") << 16).view("f4") for name in ("up", "down"))
        up[::16] *= 2.0**24
        down[:, ::16] /= 2.0**24
        tensors |= {f"{mlp}.up_proj.weight": up, f"{mlp}.down_proj.weight": down}
    return folder.path
