"""Clips and settings for the tiny Cosmos3, and diffusers' answers to them. It needs no torch."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from arrays import Floats, uniform

FIXTURES = Path(__file__).parents[2] / "tests/fixtures/cosmos3"
WIDTHS = {
    **dict.fromkeys(("av", "camera_pose"), 9),
    **dict.fromkeys(("umi", "bridge_orig_lerobot", "droid_lerobot", "robomind-franka", "robomind-ur", "fractal"), 10),
    **dict.fromkeys(("agibotworld", "agibot_gear_gripper", "agibot_gear_gripper_ext"), 29),
    **{"pusht": 2, "robomind-franka-dual": 20, "galbot": 30, "hand_pose": 57},
}


class Case(NamedTuple):
    height: int
    width: int
    length: int = 9
    chunk: int = 8
    domain: str = "av"
    prompt: str = "The car turns left"
    viewpoint: str = "ego_view"
    fps: float = 10
    resolution: int = 256
    compute_steps: tuple[int, ...] = ()
    seed: int = 0

    def frames(self) -> NDArray[np.uint8]:
        """[length, height, width, 3]: moving ramps, with sharp edges where they wrap, and grain."""
        time, y, x, channel = np.ogrid[: self.length, : self.height, : self.width, :3]
        ramps = (x + 7 * time) * (channel + 1) + (y - 3 * time) * (2 - channel) + x * y // 128 + 67 * self.seed
        grain = np.random.PCG64(self.seed).random_raw(ramps.size).reshape(ramps.shape) >> 58
        return np.asarray(ramps % 193 + grain.astype(np.int64), np.uint8)

    def noise(self) -> Floats:
        return uniform("noise", (self.chunk, WIDTHS[self.domain]), 1)

    def write(self, folder: Path) -> list[str]:
        """Writes the frames and the noise, and gives the flags of `tachy infer-actions` for them."""
        (folder / "frames").mkdir(parents=True)
        for index, frame in enumerate(self.frames()):
            Image.fromarray(frame).save(folder / f"frames/{index:04}.png", compress_level=0)
        np.save(folder / "noise.npy", self.noise())
        flags = {"video": folder / "frames", "noise": folder / "noise.npy"}
        flags |= {name: getattr(self, name) for name in ("domain", "prompt", "viewpoint", "fps", "chunk", "resolution")}
        steps = ["--compute-steps", ",".join(map(str, self.compute_steps))] if self.compute_steps else []
        return [word for name, value in flags.items() for word in (f"--{name}", str(value))] + steps


CASES = {
    "canvas": Case(192, 320),
    "shrunk": Case(301, 455, domain="droid_lerobot", prompt=" Pick up the cup! ", viewpoint="wrist_view", fps=29.97),
    "small": Case(50, 85, domain="pusht", prompt="", viewpoint="third_person_view"),
    "portrait": Case(400, 210, 5, 4, "hand_pose", 'Saisis le "café" \\ 杯子\n🙂', "concat_view", fps=2),
    "short": Case(144, 240, length=6),
    "cached": Case(192, 320, compute_steps=(0, 14, 29)),
}
DOMAIN_CASES = {domain: Case(32, 48, 5, 4, domain) for domain in WIDTHS}


def answer(name: str) -> Floats:
    """The actions for a key of CASES or DOMAIN_CASES; or for "latents", the first case's: [48, 3, 12, 20]."""
    with np.load(FIXTURES / "answers.npz") as answers:
        return np.asarray(answers[name])


def caption(name: str) -> dict[str, Any]:
    """The "text" and the "tokens" for a key of CASES."""
    return dict(json.loads((FIXTURES / "captions.json").read_text(encoding="utf-8"))[name])


def relative_error(actual: Floats, expected: Floats) -> float:
    if actual.shape != expected.shape:
        raise ValueError(f"the shape is {actual.shape}, not {expected.shape}")
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))
