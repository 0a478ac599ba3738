"""A Meta-World task with one small camera, registered with LeRobot as `--env.type=skill`.

LeRobot's own wrapper has a large camera with shadows, which takes a CPU thirty times as long to draw.
"""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

os.environ.setdefault("MUJOCO_GL", "egl")

import gymnasium
import metaworld
import mujoco
import numpy as np
import torch
from lerobot.envs import EnvConfig
from lerobot.sim.integrations.metaworld import TASK_DESCRIPTIONS, TASK_POLICY_MAPPING
from numpy.typing import NDArray
from PIL import Image

CAMERA, SIDE, JOINTS, FPS = "behindGripper", 128, 4, 80
EXECUTED = 8  # Of each chunk's actions.
LONGEST = 120  # Of an episode's ticks. The experts take about 60.


class Film:
    """The scene from a corner."""

    SIDE, PERIOD = 320, 3

    def __init__(self, world: Any, path: Path) -> None:
        self.world, self.path, self.renderer = world, path, mujoco.Renderer(world.model, self.SIDE, self.SIDE)
        self.pictures: list[Image.Image] = []

    def add(self, tick: int, succeeded: bool) -> None:
        if tick == 1:
            self.pictures.clear()
        if tick % self.PERIOD == 0 or succeeded:
            self.renderer.update_scene(self.world.data, "corner")
            self.pictures.append(Image.fromarray(self.renderer.render()).rotate(180))
        if succeeded:
            palette = self.pictures[0].quantize(96, Image.Quantize.MAXCOVERAGE)
            first, *others = (each.quantize(palette=palette, dither=Image.Dither.NONE) for each in self.pictures)
            first.save(self.path, save_all=True, append_images=others, duration=[100] * len(others) + [1000], loop=0)


class Task(gymnasium.Env):
    metadata = {"render_fps": FPS, "render_modes": ["rgb_array"]}
    render_mode = "rgb_array"
    _max_episode_steps = LONGEST
    action_space = gymnasium.spaces.Box(-np.inf, np.inf, (JOINTS,))  # The simulator clips.
    observation_space = gymnasium.spaces.Dict(
        pixels=gymnasium.spaces.Box(0, 255, (SIDE, SIDE, 3), np.uint8),
        agent_pos=gymnasium.spaces.Box(-np.inf, np.inf, (JOINTS,)),
    )

    def __init__(self, task: str, period: int, film: Path | None = None) -> None:
        """It draws at every `period`-th tick, since a policy looks only when it needs a chunk.

        An episode that succeeds is saved as the GIF file `film`.
        """
        self.task, self.task_description, self.period = task, TASK_DESCRIPTIONS[task], period
        suite = metaworld.MT1(task, seed=0)
        self.world = suite.train_classes[task]()
        self.world.set_task(suite.train_tasks[0])
        self.world._freeze_rand_vec, self.world.seeded_rand_vec = False, True  # Each seed places the objects anew.
        self.world.model.vis.quality.offsamples = 0
        self.renderer = mujoco.Renderer(self.world.model, SIDE, SIDE)
        for flag in (mujoco.mjtRndFlag.mjRND_SHADOW, mujoco.mjtRndFlag.mjRND_REFLECTION):
            self.renderer.scene.flags[flag] = False
        self.film = Film(self.world, film) if film else None

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[dict[str, Any], dict[str, Any]]:
        if seed is not None:
            self.world.seed(seed)
            torch.manual_seed(seed)  # LeRobot's policy and the plug-in then draw the same noise.
        self.tick, (self.state, _) = 0, self.world.reset()
        return self.observe(), {"is_success": False}

    def step(self, action: NDArray[np.float32]) -> tuple[dict[str, Any], float, bool, bool, dict[str, Any]]:
        self.state, reward, _, _, info = self.world.step(np.clip(action, -1, 1))
        self.tick += 1
        succeeded = bool(info["success"])
        if self.film:
            self.film.add(self.tick, succeeded)
        return self.observe(), float(reward), succeeded, self.tick >= LONGEST, {"is_success": succeeded}

    def expert_action(self) -> NDArray[np.float32]:
        return np.asarray(np.clip(TASK_POLICY_MAPPING[self.task]().get_action(self.state.copy()), -1, 1), np.float32)

    def observe(self) -> dict[str, Any]:
        if self.tick % self.period == 0:
            self.renderer.update_scene(self.world.data, CAMERA)
            self.frame = self.renderer.render()
        return {"pixels": self.frame, "agent_pos": self.state[:JOINTS].astype(np.float32)}

    def close(self) -> None:
        self.renderer.close()


# Behind a wrapper, LeRobot would not find the instruction, and would give the policy the task's name instead.
gymnasium.register("skill", Task, order_enforce=False)


@EnvConfig.register_subclass("skill")
@dataclass
class SkillConfig(EnvConfig):
    fps: int = FPS
    film: Path | None = None
    gym_id = "skill"

    @property
    def gym_kwargs(self) -> dict[str, Any]:
        return {"task": self.task, "period": EXECUTED, "film": self.film}


if __name__ == "__main__":
    from lerobot.scripts import lerobot_eval

    lerobot_eval.main()
