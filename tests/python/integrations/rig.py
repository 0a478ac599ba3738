"""A mock arm and a toy simulator, registered with LeRobot, for the policies that `lerobot-train` wrote.

Importing this also gives LeRobot's own policies the small sizes of those.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import draccus
import gymnasium
import numpy as np
import torch
from lerobot.envs import EnvConfig
from lerobot.remote_inference import ServerConfig, load_deployment
from lerobot.robots import Robot, RobotConfig

from lerobot_small import shrink

shrink()

TASK = "put the red block in the yellow zone"
CAMERAS, FRAME = ("base_0_rgb", "left_wrist_0_rgb", "right_wrist_0_rgb"), (12, 16, 3)
JOINTS = [f"{joint}.pos" for joint in ("x", "y", "z", "roll", "pitch", "yaw", "gripper")]
SENSORS = [*JOINTS, "force.pos"]
STATE = [0.08, -0.19, 0.41, 1.93, 1.72, -0.83, 0.009, -0.007]  # The middle of the training data.
BASE, LEFT, RIGHT = (f"observation.images.{name}" for name in CAMERAS)
SWAP = {BASE: LEFT, LEFT: BASE}
DISCOVER = "--policy.discover_packages_path=tachy.lerobot"
PATIENT = [f"--inference.{limit}_s=600" for limit in ("max_observation_age", "action_timeout", "startup_timeout")]


@dataclass
class Bench:
    """What a command did, and how a test steers it."""

    sent: list = field(default_factory=list)  # Every action that reached the arm or the simulator.
    after_action: Callable[[], None] = lambda: None


BENCH = Bench()


def scene(time):
    random = np.random.default_rng(time)
    frames = {name: random.integers(256, size=FRAME, dtype=np.uint8) for name in CAMERAS}
    return frames, (STATE + random.uniform(-0.5, 0.5, len(STATE))).astype(np.float32)


def observation(time):
    frames, state = scene(time)
    return {f"observation.images.{name}": frame for name, frame in frames.items()} | {"observation.state": state}


def assert_close(actions, expected):
    actions, expected = np.asarray(actions), np.asarray(expected)
    assert actions.shape == expected.shape
    assert np.linalg.norm(actions - expected) <= 1e-4 * np.linalg.norm(expected - expected.mean(axis=0))


class Simulator(gymnasium.Env):
    metadata = {"render_fps": 30, "render_modes": ["rgb_array"]}
    task = task_description = TASK
    action_space = gymnasium.spaces.Box(-np.inf, np.inf, (len(JOINTS),))
    observation_space = gymnasium.spaces.Dict(
        pixels=gymnasium.spaces.Dict({name: gymnasium.spaces.Box(0, 255, FRAME, np.uint8) for name in CAMERAS}),
        agent_pos=gymnasium.spaces.Box(-4, 4, (len(STATE),)),
    )

    def reset(self, *, seed=None, options=None):
        torch.manual_seed(0)  # LeRobot's own policy has drawn its initial weights by now, and the plug-in has not.
        self.time = 100 * (seed or 0)
        return self.observe(), {}

    def step(self, action):
        BENCH.sent.append(action.copy())
        self.time += 1
        return self.observe(), 0.0, False, False, {"is_success": False}

    def observe(self):
        return dict(zip(("pixels", "agent_pos"), scene(self.time), strict=True))

    def render(self):
        return np.zeros((64, 64, 3), np.uint8)


gymnasium.register("gym_simulator/blocks", Simulator, max_episode_steps=6)


@EnvConfig.register_subclass("simulator")
@dataclass
class SimulatorConfig(EnvConfig):
    task: str = "blocks"


@RobotConfig.register_subclass("arm")
@dataclass(kw_only=True)
class ArmConfig(RobotConfig):
    pass


class Arm(Robot):
    """Sees another scene after every action, and lists its motors in another order than the checkpoint."""

    config_class, name = ArmConfig, "arm"
    observation_features = dict.fromkeys(SENSORS, float) | dict.fromkeys(CAMERAS, FRAME)
    action_features = dict.fromkeys(JOINTS[::-1], float)
    is_connected = is_calibrated = supports_command_hold = True
    calibrate = configure = disconnect = hold = lambda *_: None

    def connect(self):
        torch.manual_seed(0)  # As in the simulator.

    def get_observation(self):
        frames, state = scene(len(BENCH.sent))
        return dict(zip(SENSORS, state, strict=True)) | frames

    def send_action(self, action):
        BENCH.sent.append([action[joint] for joint in JOINTS])
        BENCH.after_action()
        return action


def deployment(path, mode):
    """The settings of `lerobot-policy-server`."""
    state, action = (
        {"shape": [len(names)], "dtype": "float32", "names": names, "semantics": "metres"}
        for names in (SENSORS, JOINTS)
    )
    frame = {"shape": list(FRAME), "dtype": "uint8", "kind": "rgb", "semantics": "rgb"}
    guidance = {"prefix_attention_schedule": "EXP", "max_guidance_weight": 5, "execution_horizon": 24}
    return {
        "deployment": "blocks",
        "semantics": "arm",
        "model": {"repo_or_path": str(path), "device": "cpu"},
        "execution": {
            "supported_modes": ["chunk", f"rtc_{mode}"],
            "rtc": {"mode": mode, **guidance},
            "action_fps": 10,
            "action_deadline_s": 600,
            "idle_timeout_s": 600,
            "warmup_calls": 1,
        },
        "features": [{"name": "observation.state", **state}, *({"name": key, **frame} for key in (BASE, LEFT, RIGHT))],
        "action_feature": {"name": "action", **action},
        "zenoh": {"listen_endpoints": ["tcp/127.0.0.1:0"]},
    }


def deploy(path, mode="guided"):
    return load_deployment(draccus.decode(ServerConfig, deployment(path, mode)))
