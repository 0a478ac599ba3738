"""The plug-in and `tachy.check` with the other families, against LeRobot's own policies. The weights are synthetic."""

import itertools
import re
import subprocess
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import numpy as np
import pytest
import torch
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from lerobot.policies.groot import processor_groot
from lerobot.scripts import lerobot_eval

import groot_cases
import lerobot_small
import pi0_fast_cases
import pi0_fast_lerobot
import pi05_memory
import resnet_policies
import tachy
import vlas
import vlas_reference
from arrays import uniform
from fast_processor import stand_in_for_lerobot
from rig import BENCH, DISCOVER, TASK, assert_close
from tachy.lerobot import TachyConfig, TachyPolicy

pi0_fast_lerobot.shrink()
stand_in_for_lerobot()

STATE, ENVIRONMENT, IMAGES = "observation.state", "observation.environment_state", "observation.images."
TICKS = 9


class Family(NamedTuple):
    write: Callable[[Path], Path]
    observe: Callable[[int], dict[str, Any]]
    action_width: int


def varied(request: dict[str, Any], time: int) -> dict[str, Any]:
    """The observations of a request, changed by the time."""
    frames = {key: np.roll(value, 3 * time, 1) for key, value in request.items() if key.startswith(IMAGES)}
    return frames | {STATE: request[STATE] + uniform(str(time), request[STATE].shape, 0.05)}


def resnet(name: str) -> Family:
    return Family(partial(resnet_policies.write_policy, name=name), partial(resnet_policies.observation, name), 5)


def vla(name: str) -> Family:
    def write(folder: Path) -> Path:
        vlas_reference.make_config(name)  # It writes the backbone's files, which LeRobot reads.
        return vlas.write_checkpoint(folder, name)

    return Family(write, partial(varied, vlas.request(name)), 4)


def groot() -> Family:
    case = groot_cases.CASES["lerobot"]
    request = {IMAGES + name: groot_cases.frame(case, name) for name in case.robot.cameras}
    return Family(groot_cases.write_checkpoint, partial(varied, request | {STATE: groot_cases.state(case)}), 6)


def write_fast(folder: Path) -> Path:
    pi0_fast_lerobot.write_tokenizers()  # LeRobot reads these, and not the checkpoint's copies.
    return pi0_fast_cases.write_checkpoint(folder)


FAMILIES = {
    **{name: resnet(name) for name in ("act/usual", "act/ensemble", "act/no_camera")},
    **{name: resnet(name) for name in ("diffusion/group_norm", "diffusion/resized", "diffusion/no_camera")},
    "smolvla": vla("smolvla"),
    "xvla": vla("xvla"),
    "groot": groot(),
    "pi0_fast": Family(write_fast, partial(varied, pi0_fast_cases.observation("usual", 0)), 3),
    "pi05_memory": Family(
        lambda folder: pi05_memory.write_checkpoint(folder, "both").path, partial(varied, pi05_memory.observation(0)), 7
    ),
}


class Scenes(gymnasium.Env):
    """Shows a family's observations, one after another."""

    metadata = {"render_fps": 30, "render_modes": ["rgb_array"]}
    task = task_description = TASK
    family: Family

    def __init__(self):
        def space(value):
            if isinstance(value, dict):
                return gymnasium.spaces.Dict({key: space(each) for key, each in value.items()})
            return gymnasium.spaces.Box(*((0, 255) if value.ndim == 3 else (-9, 9)), value.shape, value.dtype)

        self.time = 0
        self.observation_space = space(self.observe())
        self.action_space = gymnasium.spaces.Box(-np.inf, np.inf, (self.family.action_width,))

    def reset(self, *, seed=None, options=None):
        torch.manual_seed(0)  # LeRobot's own policy has drawn its initial weights by now, and the plug-in has not.
        self.time = 100 * ((seed or 0) % 100)
        return self.observe(), {}

    def step(self, action):
        BENCH.sent.append(action.copy())
        self.time += 1
        return self.observe(), 0.0, False, False, {"is_success": False}

    def observe(self):
        seen = self.family.observe(self.time)
        pixels = {key.removeprefix(IMAGES): value for key, value in seen.items() if key.startswith(IMAGES)}
        pixels = pixels or {"spare": self.render()}  # lerobot-eval needs a camera, even if the policy does not.
        parts = {"pixels": pixels, "agent_pos": seen[STATE], "environment_state": seen.get(ENVIRONMENT)}
        return {key: value for key, value in parts.items() if value is not None}

    def render(self):
        return np.zeros((64, 64, 3), np.uint8)


gymnasium.register("gym_simulator/scenes", Scenes, max_episode_steps=TICKS)


@pytest.fixture(params=FAMILIES)
def family(request, monkeypatch):
    monkeypatch.setattr(Scenes, "family", FAMILIES[request.param], raising=False)
    monkeypatch.setattr(processor_groot, "GROOT_N1_7_BACKBONE_MODEL", "backbone")
    for key, size in pi05_memory.VISION.items():
        monkeypatch.setitem(lerobot_small.VISION, key, size)
    return FAMILIES[request.param]


@pytest.fixture
def saved(family, tmp_path, monkeypatch):
    """Some name their backbones by paths that start here."""
    (tmp_path / "policy").mkdir()
    monkeypatch.chdir(tmp_path / "policy")
    return family.write(tmp_path / "policy")


def test_eval_gives_lerobots_actions(command, saved, tmp_path):
    """Two environments run as a batch, twice over."""
    flags = ["--env.type=simulator", "--env.task=scenes", "--eval.n_episodes=4", "--eval.batch_size=2"]
    flags += ["--eval.use_async_envs=false", f"--output_dir={tmp_path}/eval"]
    plug_in = [DISCOVER, "--policy.type=tachy", f"--policy.model={saved}", "--policy.runs_on=cpu"]
    actions = command(lerobot_eval, *plug_in, *flags)
    assert len(actions) == 4 * TICKS
    assert_close(actions, command(lerobot_eval, f"--policy.path={saved}", "--policy.device=cpu", *flags))


@pytest.mark.parametrize(("family", "continues"), [("act/usual", False), ("smolvla", True)], indirect=["family"])
def test_real_time_chunking_is_offered_only_where_it_exists(saved, continues):
    policy = TachyPolicy(TachyConfig(model=str(saved), runs_on="cpu"))
    assert policy.supports_rtc() == continues
    assert len(policy.chunk_inference_spec().modes) == 1 + continues


@pytest.mark.parametrize("family", ["act/ensemble", "diffusion/resized", "pi05_memory"], indirect=True)
def test_lerobots_server_cannot_take_a_policy_with_history(saved):
    with pytest.raises(ValueError, match="every tick"):
        TachyPolicy(TachyConfig(model=str(saved), runs_on="cpu")).chunk_inference_spec()


@pytest.mark.parametrize("family", ["diffusion/resized"], indirect=True)
def test_a_chunk_alone_would_skip_ticks(saved, family):
    batch = {key: torch.from_numpy(value)[None] for key, value in family.observe(0).items()}
    with pytest.raises(tachy.Error, match="every tick"):
        TachyPolicy(TachyConfig(model=str(saved), runs_on="cpu")).predict_action_chunk(batch)


@pytest.mark.parametrize("family", ["act/ensemble"], indirect=True)
def test_ensembling_executes_one_action(saved):
    with pytest.raises(tachy.Error, match="n_action_steps is 2; expected 1"):
        TachyConfig(model=str(saved), n_action_steps=2)


def test_check_compares_with_lerobot_on_a_data_set(saved, family, tmp_path):
    action = {"action": np.zeros(family.action_width, np.float32)}
    features = {
        key: {"dtype": "float32", "shape": value.shape, "names": None}
        | ({"dtype": "image", "names": ["height", "width", "channels"]} if value.ndim == 3 else {})
        for key, value in (family.observe(0) | action).items()
    }
    data = LeRobotDataset.create("toy/scenes", 10, features, root=tmp_path / "data", use_videos=False)
    for start, tick in itertools.product((0, 100), range(4)):
        data.add_frame(family.observe(start + tick) | action | {"task": TASK})
        if tick == 3:
            data.save_episode()
    data.finalize()
    report = tachy.check(saved, tmp_path / "data", precision="fp32", lerobot=True, samples=5, probes=0)
    assert (report["observations"], report["error"] < 1e-4) == (5, True)


@pytest.mark.parametrize("family", ["diffusion/no_camera", "diffusion/resized"], indirect=True)
def test_an_export_keeps_the_environment_state(saved, family, program, tmp_path):
    command = [program, "serve", saved, "--device=cpu", "--port=0", "--max-batch=1", "--record", tmp_path / "recording"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = next(found[0] for line in server.stderr if (found := re.search(r"ws://\S+", line)))
            with tachy.connect(url, timeout=600) as policy:
                episode, has_ticks = tachy.Episode(policy), "history" in policy.metadata["tachy"]
                for time in range(4):
                    episode.infer(time % 2, family.observe(time))
        finally:
            server.terminate()
            server.communicate(timeout=600)
    warnings.filterwarnings("ignore", "requests came")
    report = tachy.export(tmp_path / "recording", tmp_path / "data", fps=10, gap=600)
    assert (report["frames"], report["episodes"]) == (4, 2 if has_ticks else 1)
    data = LeRobotDataset("toy/scenes", root=tmp_path / "data")
    assert np.array_equal(data[3][ENVIRONMENT], family.observe(3)[ENVIRONMENT])
