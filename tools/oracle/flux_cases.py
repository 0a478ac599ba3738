"""Prompts and settings for the tiny FLUX pipelines, and diffusers' pictures for them. It needs no torch."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from arrays import Floats, uniform
from flux_checkpoint import Size, token_width
from flux_lora import write_lora
from vision import picture

FIXTURES = Path(__file__).parents[2] / "tests/fixtures/flux"

Pixels = NDArray[np.uint8]


class Case(NamedTuple):
    model: str
    width: int = 80
    height: int = 48
    steps: int = 2
    prompt: str = "A red fox in the snow"
    guidance: float | None = None  # None leaves it to the pipeline.
    compute_steps: tuple[int, ...] = ()
    tile: int = 0
    loras: tuple[tuple[str, float], ...] = ()  # Each one's naming and strength.
    tokens: int | None = None
    images: tuple[tuple[int, int], ...] = ()  # The sizes of reference images.
    is_sized: bool = True  # Otherwise the first of those decides the size.

    def references(self) -> list[Image.Image]:
        return [picture(*size).rotate(180 * at) for at, size in enumerate(self.images)]

    def latents(self) -> Floats:
        return uniform("latents", (self.height // 16 * (self.width // 16), token_width(self.model)), 1)

    def write_loras(self, folder: Path, size: Size | None = None) -> dict[Path, float]:
        return {
            write_lora(folder / f"{naming}.safetensors", naming, self.model, size): strength
            for naming, strength in self.loras
        }

    def write(self, folder: Path, size: Size | None = None) -> list[str]:
        """Writes the latents and the LoRAs, and gives the flags of `tachy draw` for them."""
        np.save(folder / "latents.npy", self.latents())
        flags = {"prompt": self.prompt, "size": f"{self.width}x{self.height}", "steps": self.steps}
        flags |= {"latents": folder / "latents.npy", "guidance": self.guidance, "tile": self.tile or None}
        flags |= {"tokens": self.tokens} | ({} if self.is_sized else {"size": None})
        flags["compute-steps"] = ",".join(map(str, self.compute_steps)) or None
        words = [word for name, value in flags.items() if value is not None for word in (f"--{name}", str(value))]
        for file, strength in self.write_loras(folder, size).items():
            words += ["--lora", str(file) if strength == 1 else f"{file}={strength}"]
        for at, image in enumerate(self.references()):
            image.save(file := folder / f"reference{at}.bmp")
            words += ["--image", str(file)]
        return words


AWKWARD = '  Un "Café"\tat dawn,\n\nit\'s 12½° 雪 🦊 '
CASES = {
    "schnell": Case("schnell", 96, 64, steps=4),
    "schnell_shorter": Case("schnell", 32, 48, tokens=256),
    "dev": Case("dev", steps=3),
    "dev_guided": Case("dev", 32, 64, prompt=AWKWARD, guidance=6.25),
    "dev_long": Case("dev", 16, 32, steps=1, prompt="a blue fox on the hill, " * 20),
    "dev_cached": Case("dev", steps=6, compute_steps=(0, 2, 5)),
    "dev_tiled": Case("dev", 112, 80, steps=1, tile=64),
    "dev_peft": Case("dev", loras=(("peft", 1),)),
    "dev_kohya": Case("dev", loras=(("kohya", 0.75),)),
    "schnell_two_loras": Case("schnell", prompt="", loras=(("peft_alpha", 1.25), ("kohya", -0.5))),
    "klein": Case("klein", steps=4),
    "klein_tiled": Case("klein", 64, 112, steps=1, prompt=AWKWARD, tile=64),
    "klein_long": Case("klein", 32, 16, steps=1, prompt="a blue fox on the hill, " * 28),
    "klein_ai_toolkit": Case("klein", loras=(("ai_toolkit", 0.75),)),
    "klein_two_loras": Case("klein", loras=(("peft", 0.5), ("kohya", 1))),
    "klein_base": Case("klein-base"),
    "klein_base_cached": Case("klein-base", 32, 64, steps=4, guidance=2.5, compute_steps=(0, 2)),
    "klein_base_unguided": Case("klein-base", 32, 64, steps=1, guidance=1),
    "klein_edit": Case("klein", 64, 80, tokens=32, images=((77, 91),), is_sized=False),
    "klein_base_edit": Case("klein-base", 32, 48, tokens=32, images=((64, 64), (70, 67))),
    "flux2-dev": Case("flux2-dev"),
    "flux2_guided": Case("flux2-dev", 32, 48, 3, f"[IMG]{AWKWARD}[I[IMG]]", guidance=2.5, tokens=96),
    "flux2_edit": Case("flux2-dev", 96, 64, tokens=64, images=((111, 67), (65, 83), (111, 67)), is_sized=False),
    "flux2_lora": Case("flux2-dev", 32, 32, steps=1, tokens=64, loras=(("ai_toolkit", 0.75),)),
    "flux2_large": Case("flux2-thin", 48, 32, steps=1, tokens=64, images=((1501, 907),)),
}
NAMINGS = {
    "dev": ("kohya_clip", "comfy", "xlabs", "control", "one_trainer", "peft_and_kohya", "before_peft", "dora"),
    "klein": ("fal", "lokr", "lycoris", "peft_lokr"),
}
CASES |= {
    f"{model}_{naming}": Case(model, 32, 32, steps=1, loras=((naming, 0.75),), tokens=32)
    for model, namings in NAMINGS.items()
    for naming in namings
}
CASES["dev_dora_second"] = CASES["dev_dora"]._replace(loras=(("xlabs", 1), ("dora", 1)))


def read_pixels(path: Path) -> Pixels:
    with Image.open(path) as image:
        return np.asarray(image)


def answer(name: str) -> Pixels:
    """The picture for a key of CASES: [height, width, 3]."""
    return read_pixels(FIXTURES / f"{name}.png")


def differences(actual: Pixels, expected: Pixels) -> NDArray[np.int16]:
    """In levels of 255."""
    if actual.shape != expected.shape:
        raise ValueError(f"the shape is {actual.shape}, not {expected.shape}")
    return np.asarray(np.abs(actual.astype(np.int16) - expected))
