#!/usr/bin/env python3
"""Has Isaac-GR00T's own PolicyClient call `tachy serve`, and stores what it sent in tests/fixtures/groot_client.

Usage: groot_client.py CHECKOUT [PROGRAM]. Needs tachy's Python package, and whatever that checkout's client imports.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import groot_cases as cases
import tachy

STORED = cases.FIXTURES.with_name("groot_client")
TOKEN = "open-sesame"
SEED = 5
# Two robots, with two frames from each camera.
CASE = cases.CASES["droid"]._replace(frame=(16, 12))
TASKS = ["Put the block in the bowl", "open the drawer"]


def write_policy(folder: Path) -> dict[str, Any]:
    """Returns its options."""
    cases.write_checkpoint(folder, "droid")
    return {"embodiment": "droid", "robot": cases.robot_file(folder / "robot.json", CASE), "device": "cpu"}


def observation() -> dict[str, dict[str, Any]]:
    robot = CASE.robot
    video = {name: np.stack([cases.frame(CASE, name, age) for age in robot.ages]) for name in robot.cameras}
    groups = np.split(cases.state(CASE)[None], np.cumsum([*robot.state.values()])[:-1], axis=1)
    return {
        "video": {name: np.stack([frames, 255 - frames]) for name, frames in video.items()},
        "state": {name: np.stack([values, values * 0.9]) for name, values in zip(robot.state, groups, strict=True)},
        "language": {"annotation.human.task_description": [[task] for task in TASKS]},
    }


def flat_observation() -> dict[str, Any]:
    """As NVIDIA's simulators have it."""
    nested = observation()
    arrays = {f"{kind}.{name}": values for kind in ("video", "state") for name, values in nested[kind].items()}
    return arrays | {"annotation.human.task_description": TASKS}


def expected(folder: Path, options: dict[str, Any]) -> dict[str, Any]:
    """What the same policy answers in this process."""
    seen = observation()
    chunks = []
    with tachy.load(folder, **options) as policy:
        for row, task in enumerate(TASKS):
            before, now = ({name: frames[row, at] for name, frames in seen["video"].items()} for at in range(2))
            state = np.concatenate([values[row, 0] for values in seen["state"].values()])
            fields = {"state": state, "prompt": task, "seed": SEED + row, "tick": 15, "history": {"0": before}}
            chunks.append(policy.infer(now | fields)["actions"])
    ends = np.cumsum([group.width for group in CASE.robot.action.values()])
    return dict(zip(CASE.robot.action, np.split(np.stack(chunks), ends[:-1], axis=2), strict=True))


def converse(port: int, wanted: dict[str, Any]) -> dict[str, bytes]:
    from gr00t.policy.server_client import MsgSerializer, PolicyClient  # type: ignore[import-not-found]

    sent: list[bytes] = []
    to_bytes = MsgSerializer.to_bytes

    def watched(data: Any) -> bytes:
        sent.append(to_bytes(data))
        return sent[-1]

    MsgSerializer.to_bytes = watched
    client = PolicyClient("127.0.0.1", port, api_token=TOKEN)
    assert client.ping()
    assert client.reset() == {}
    configs = client.get_modality_config()
    assert (configs["video"].modality_keys, configs["video"].delta_indices) == (CASE.robot.cameras, [-15, 0])
    for prefix, seen in (("", observation()), ("action.", flat_observation())):
        actions, _ = client.get_action(seen, {"seed": SEED})
        for name, values in wanted.items():
            np.testing.assert_allclose(actions[prefix + name], values, atol=1e-5, strict=True)
    try:
        client.kill_server()
    except RuntimeError:
        assert client.ping()
    else:
        raise AssertionError("kill was not refused")
    return dict(zip(["ping", "reset", "get_modality_config", "get_action", "flat", "kill"], sent, strict=False))


def main(checkout: str, program: str = "build/tachy") -> None:
    sys.path.insert(0, checkout)
    with tempfile.TemporaryDirectory() as folder:
        options = write_policy(Path(folder))
        flags = [f"--{name}={value}" for name, value in options.items()]
        command = [program, "serve", folder, *flags, "--port=0", "--groot-port=0", f"--api-key={TOKEN}"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, encoding="utf-8") as server:
            try:
                port = next(found[1] for line in server.stderr or [] if (found := re.search(r"tcp://.*:(\d+)", line)))
                messages = converse(int(port), expected(Path(folder), options))
            finally:
                server.terminate()
    encoding = STORED / ("npy" if b"as_npy" in messages["get_action"] else "msgpack_numpy")
    encoding.mkdir(parents=True, exist_ok=True)
    for name, message in messages.items():
        (encoding / f"{name}.msgpack").write_bytes(message)


if __name__ == "__main__":
    main(*sys.argv[1:])
