"""The plug-in refuses joints other than the checkpoint's, wherever LeRobot names them."""

import json
from types import SimpleNamespace

import draccus
import pytest
from lerobot.policies import make_policy
from lerobot.remote_inference import ServerConfig, load_deployment

import tachy
from rig import JOINTS, SENSORS, deployment
from tachy.lerobot import TachyConfig


@pytest.fixture
def settings(trained, tmp_path):
    (tmp_path / "robot.json").write_text(json.dumps({"version": 1, "state_names": SENSORS}))
    return {"model": str(trained.path), "runs_on": "cpu", "robot": str(tmp_path / "robot.json")}


def test_in_the_flag(settings):
    assert TachyConfig(**settings).action_feature_names == JOINTS
    with pytest.raises(tachy.Error, match="action_feature_names has the joints"):
        TachyConfig(**settings, action_feature_names=JOINTS[::-1])


def test_in_the_servers_features(settings, tmp_path):
    (tmp_path / "served").mkdir()
    (tmp_path / "served/config.json").write_text(json.dumps({"type": "tachy", **settings}))
    served = deployment(tmp_path / "served", "guided")
    served["features"][0]["names"] = SENSORS[::-1]
    with pytest.raises(tachy.Error, match="observation.state has the joints"):
        load_deployment(draccus.decode(ServerConfig, served))


@pytest.mark.parametrize("form", [list, lambda names: {"motors": names}, lambda names: dict.fromkeys(names, 0)])
def test_in_a_data_set(settings, form):
    def make(state, action):
        named = {"observation.state": state, "action": action}
        features = {
            key: {"dtype": "float32", "shape": (len(names),), "names": form(names)} for key, names in named.items()
        }
        return make_policy(TachyConfig(**settings), ds_meta=SimpleNamespace(features=features))

    assert make(SENSORS, JOINTS).config.action_feature_names == JOINTS
    with pytest.raises(tachy.Error, match="observation.state has the joints"):
        make(SENSORS[::-1], JOINTS)
    with pytest.raises(tachy.Error, match="action has the joints"):
        make(SENSORS, [*JOINTS[:-1], "claw.pos"])
