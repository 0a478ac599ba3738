"""A state by name, from openpi's own client. The weights are synthetic."""

import numpy as np
from harness import STATE, Server, ask, observation

from pi05_edit import Folder

JOINTS = [f"joint_{number}.pos" for number in (8, 1, 7, 2, 6, 3, 5, 4)]


def test_served_recorded_and_replayed(tachy, tiny, tmp_path):
    folder = Folder(tiny, tmp_path / "arm")
    folder.use_joints(JOINTS)
    named = observation() | {"observation.state": None} | dict(sorted(zip(JOINTS, STATE, strict=True)))
    with Server(folder.path, "--record", tmp_path / "recording") as server, server.socket() as websocket:
        metadata = server.client().get_server_metadata()["tachy"]
        assert metadata["state_names"] == metadata["action_names"] == JOINTS
        expected = ask(websocket, observation(state_names=JOINTS))["actions"]
        assert np.array_equal(ask(websocket, named)["actions"], expected)
        assert "state_names[0] is 'joint_1.pos'" in ask(websocket, observation(state_names=sorted(JOINTS)))
        assert "lacks 'joint_7.pos'" in ask(websocket, named | {"joint_7.pos": None})
    assert "identical  2\n" in tachy("replay", folder.path, tmp_path / "recording", "--device=cpu").stdout
