"""LeRobot's own commands run the plug-in; LeRobot's own policy, on the same synthetic checkpoint, gives the truth.

Needs Python 3.12, `lerobot[pi,dataset]==0.6.1`, `sentencepiece` and `protobuf`.
"""

import json
import sys
from dataclasses import dataclass, field

import numpy as np
import pytest

pytest.importorskip("lerobot.rollout", exc_type=ImportError)

import gymnasium  # noqa: E402
import torch  # noqa: E402
from lerobot.configs import FeatureType, PolicyFeature, RTCAttentionSchedule  # noqa: E402
from lerobot.envs import EnvConfig  # noqa: E402
from lerobot.policies.rtc.configuration_rtc import RTCConfig  # noqa: E402
from lerobot.policies.utils import prepare_observation_for_inference  # noqa: E402
from lerobot.robots import Robot, RobotConfig  # noqa: E402
from lerobot.scripts import lerobot_eval, lerobot_rollout  # noqa: E402

import tachy  # noqa: E402
from pi05_reference import Reference  # noqa: E402
from tachy.lerobot import TachyConfig, TachyPolicy  # noqa: E402

TASK = "pick up the red block"
CAMERAS = {"base_0_rgb": "top", "left_wrist_0_rgb": "left", "right_wrist_0_rgb": "right"}
RENAME = json.dumps({f"observation.images.{ours}": f"observation.images.{its}" for its, ours in CAMERAS.items()})
JOINTS = [f"joint_{index}.pos" for index in range(8)]
STATE = [-0.21, 0.05, 0.93, 3.05, -0.31, 0.12, 0.031, -0.029]
SENT = []  # Every action that reached a robot or a simulator.


def scene(seed):
    random = np.random.default_rng(seed)
    frames = {name: random.integers(256, size=(48, 64, 3), dtype=np.uint8) for name in CAMERAS}
    return frames, (random.uniform(0.8, 1.0, 8) * STATE).astype(np.float32)


def batch_of(seed):
    frames, state = scene(seed)
    frame = {f"observation.images.{name}": value for name, value in frames.items()} | {"observation.state": state}
    return prepare_observation_for_inference(frame, torch.device("cpu"), TASK)


class Simulator(gymnasium.Env):
    metadata = {"render_fps": 10, "render_modes": ["rgb_array"]}
    task = task_description = TASK
    _max_episode_steps = 6
    action_space = gymnasium.spaces.Box(-np.inf, np.inf, (7,))
    observation_space = gymnasium.spaces.Dict(
        pixels=gymnasium.spaces.Dict({name: gymnasium.spaces.Box(0, 255, (48, 64, 3), np.uint8) for name in CAMERAS}),
        agent_pos=gymnasium.spaces.Box(-4, 4, (8,)),
    )

    def reset(self, *, seed=None, options=None):
        self.time = 100 * seed
        return self.observe(), {}

    def step(self, action):
        SENT.append(action)
        self.time += 1
        return self.observe(), 0.0, False, False, {"is_success": False}

    def observe(self):
        return dict(zip(("pixels", "agent_pos"), scene(self.time), strict=True))

    def render(self):
        return scene(0)[0]["base_0_rgb"]


@EnvConfig.register_subclass("simulator")
@dataclass
class SimulatorConfig(EnvConfig):
    features: dict[str, PolicyFeature] = field(
        default_factory=lambda: {"action": PolicyFeature(FeatureType.ACTION, (7,))}
    )
    features_map: dict[str, str] = field(default_factory=lambda: {"action": "action"})
    gym_kwargs = {}

    def create_envs(self, n_envs, use_async_envs=False):
        return {"simulator": {0: gymnasium.vector.SyncVectorEnv([Simulator] * n_envs)}}


@RobotConfig.register_subclass("arm")
@dataclass(kw_only=True)
class ArmConfig(RobotConfig):
    stop_after: int = 0


class Arm(Robot):
    """Sees one scene, under camera names of its own, and interrupts the rollout as its operator would."""

    config_class, name = ArmConfig, "arm"
    observation_features = dict.fromkeys(JOINTS, float) | dict.fromkeys(CAMERAS.values(), (48, 64, 3))
    action_features = dict.fromkeys(JOINTS[:7], float)
    is_connected = is_calibrated = True
    connect = calibrate = configure = disconnect = lambda *_: None

    def __init__(self, config):
        super().__init__(config)
        self.stop_after = config.stop_after

    def get_observation(self):
        frames, state = scene(0)
        return dict(zip(JOINTS, state, strict=True)) | {CAMERAS[name]: frame for name, frame in frames.items()}

    def send_action(self, action):
        SENT.append([action[joint] for joint in JOINTS[:7]])
        if len(SENT) == self.stop_after:
            raise KeyboardInterrupt
        return action


@pytest.fixture
def reference(small):
    reference = Reference(small)
    reference.policy.config.rtc_config = None  # As the checkpoint has it; `select_action` refuses any other.
    return reference


@pytest.fixture
def command(small, monkeypatch):
    """Runs one of LeRobot's commands on the plug-in, and returns the actions that it sent."""

    def run(script, *flags, model=small):
        plug_in = ["--policy.discover_packages_path=tachy.lerobot", "--policy.type=tachy", f"--policy.model={model}"]
        monkeypatch.setattr(sys, "argv", ["lerobot", *plug_in, "--policy.runs_on=cpu", *flags])
        SENT.clear()
        torch.manual_seed(0)
        script.main()
        return np.array(SENT)

    return run


@pytest.fixture
def rollout(command, tmp_path):
    flags = ["--robot.type=arm", f"--robot.calibration_dir={tmp_path}", f"--rename_map={RENAME}", f"--task={TASK}"]
    flags += ["--return_to_initial_position=false", "--play_sounds=false", "--duration=600"]
    return lambda *more, **model: command(lerobot_rollout, *flags, *more, **model)


def assert_close(actions, expected):
    actions, expected = np.asarray(actions), np.asarray(expected)
    assert actions.shape == expected.shape
    assert np.linalg.norm(actions - expected) <= 1e-4 * np.linalg.norm(expected - expected.mean(axis=0))


def test_eval(command, reference, tmp_path):
    flags = ["--env.type=simulator", "--eval.n_episodes=2", "--eval.batch_size=2", f"--output_dir={tmp_path}"]
    actions = command(lerobot_eval, *flags, "--seed=3", "--policy.n_action_steps=4")

    reference.policy.config.n_action_steps = 4
    config = SimulatorConfig()
    processors = *config.get_env_processors(), reference.preprocess, reference.postprocess
    SENT.clear()
    torch.manual_seed(3)
    lerobot_eval.rollout(config.create_envs(2)["simulator"][0], reference.policy, *processors, seeds=[3, 4])
    assert len(actions) == 12
    assert_close(actions, SENT)


def test_rollout(rollout, reference):
    actions = rollout("--fps=1000", "--robot.stop_after=60")
    torch.manual_seed(0)
    batch = reference.preprocess(batch_of(0))
    assert_close(actions, [reference.postprocess(reference.policy.select_action(batch))[0] for _ in range(60)])


def test_rollout_with_real_time_chunking(rollout, folder, monkeypatch):
    with folder.json() as config:
        config["action_feature_names"] = JOINTS[6::-1]
    requests, act = [], tachy.Policy.act

    def recorded(*arguments, **continuation):
        requests.append((continuation, act(*arguments, **continuation)))
        return requests[-1][1]

    monkeypatch.setattr(tachy.Policy, "act", recorded)
    actions = rollout("--inference.type=rtc", "--fps=5", "--robot.stop_after=40", model=folder.path)
    rows = np.concatenate([chunk for _, chunk in requests]).tolist()
    assert all(action in rows for action in actions[:, ::-1].tolist()), "the checkpoint's order of joints"
    previous = requests[1][0]["previous_actions"].tolist()
    assert previous
    assert all(row in rows[:50] for row in previous)


def test_chunking_matches_lerobots(small, reference):
    rtc = RTCConfig(prefix_attention_schedule=RTCAttentionSchedule.EXP, max_guidance_weight=5, execution_horizon=12)
    plug_in = TachyPolicy(TachyConfig(model=str(small), runs_on="cpu"))
    for policy in (plug_in, reference.policy):
        policy.config.rtc_config = rtc
        policy.init_rtc_processor()
    noise = torch.randn(1, 50, 32, generator=torch.Generator().manual_seed(0))
    previous = reference.policy.predict_action_chunk(reference.preprocess(batch_of(0)), noise=-noise)[:, 42:]
    expected = reference.policy.predict_action_chunk(
        reference.preprocess(batch_of(1)), noise=noise, inference_delay=3, prev_chunk_left_over=previous[0]
    )
    padded = torch.cat([reference.postprocess(previous)[0], torch.zeros(4, 7)])  # As LeRobot's rollout pads it.
    actions = plug_in.predict_action_chunk(batch_of(1), noise=noise, inference_delay=3, prev_chunk_left_over=padded)
    assert_close(actions[0], reference.postprocess(expected.detach())[0])


def test_the_checkpoint_must_be_named_as_model(small):
    with pytest.raises(tachy.Error, match="--policy.model"):
        TachyConfig(pretrained_path=small)
