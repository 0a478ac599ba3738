"""A Meta-World task with one small camera, registered with LeRobot as `--env.type=skill`.

LeRobot's own wrapper has a large camera with shadows, which takes a CPU thirty times as long to draw.
"""

import os
from dataclasses import dataclass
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

CAMERA, SIDE, JOINTS, FPS = "behindGripper", 128, 4, 80
EXECUTED = 8  # Of each chunk's actions.
LONGEST = 120  # Of an episode's ticks. The experts take about 60.


class Task(gymnasium.Env):
    metadata = {"render_fps": FPS, "render_modes": ["rgb_array"]}
    render_mode = "rgb_array"
    action_space = gymnasium.spaces.Box(-np.inf, np.inf, (JOINTS,))  # The simulator clips.
    observation_space = gymnasium.spaces.Dict(
        pixels=gymnasium.spaces.Box(0, 255, (SIDE, SIDE, 3), np.uint8),
        agent_pos=gymnasium.spaces.Box(-np.inf, np.inf, (JOINTS,)),
    )

    def __init__(self, task: str, period: int) -> None:
        """It draws at every `period`-th tick, since a policy looks only when it needs a chunk."""
        self.task, self.task_description, self.period = task, TASK_DESCRIPTIONS[task], period
        suite = metaworld.MT1(task, seed=0)
        self.world = suite.train_classes[task]()
        self.world.set_task(suite.train_tasks[0])
        self.world._freeze_rand_vec, self.world.seeded_rand_vec = False, True  # Each seed places the objects anew.
        self.world.model.vis.quality.offsamples = 0
        self.renderer = mujoco.Renderer(self.world.model, SIDE, SIDE)
        for flag in (mujoco.mjtRndFlag.mjRND_SHADOW, mujoco.mjtRndFlag.mjRND_REFLECTION):
            self.renderer.scene.flags[flag] = False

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


gymnasium.register("skill", Task, max_episode_steps=LONGEST)


@EnvConfig.register_subclass("skill")
@dataclass
class SkillConfig(EnvConfig):
    fps: int = FPS
    gym_id = "skill"

    @property
    def gym_kwargs(self) -> dict[str, Any]:
        return {"task": self.task, "period": EXECUTED}


if __name__ == "__main__":
    from lerobot.scripts import lerobot_eval

    lerobot_eval.main()
