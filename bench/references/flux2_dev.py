"""FLUX.2 dev in diffusers, which needs transformers, accelerate and torchvision too.

The errors are of an edit with one reference image. Mistral must keep its 30 layers for that, so its MLPs are narrower
than published. A step is timed without the text encoder, which does not fit beside the transformer.
"""

import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import diffusers
import numpy as np
import torch
from numpy.typing import NDArray

from references import Size

sys.path.insert(0, str(Path(__file__).parents[2] / "tools/oracle"))

from diffusers_peer import draw, synchronized_time
from flux import at_random
from flux_cases import Case
from flux_checkpoint import FULL_FLUX2, TINY_FLUX2, parts, write_checkpoint
from flux_reference import load, run

MODEL = "flux2-dev"
STEPS = 4
SHALLOW = FULL_FLUX2._replace(
    double_blocks=2, single_blocks=2, encoder=FULL_FLUX2.encoder._replace(depth=31, hidden=2048)
)


class Peer:
    result = "image"
    figure = "step_ms"

    def __init__(self, size: Size, device: str, dtype: Any, _checkout: Path | None) -> None:
        self.device, self.size = device, {"full": FULL_FLUX2, "shallow": SHALLOW, "tiny": TINY_FLUX2}[size]
        side, self.tokens = (64, 64) if size == "tiny" else (1024, 512)
        self.case = Case(MODEL, side, side, STEPS, tokens=self.tokens, images=((side, side),))
        self.options: dict[str, Any] = {"tokens": self.tokens}
        self.request: dict[str, Any] = {"prompt": self.case.prompt, "steps": STEPS, "latents": self.case.latents()}
        self.request["image"] = self.case.references()
        self.bench_flags = [f"--size={side}x{side}", f"--steps={STEPS}", f"--tokens={self.tokens}"]
        with tempfile.TemporaryDirectory() as name:
            if size == "full":  # A tiny folder gives the scheduler.
                folder, full = write_checkpoint(Path(name), MODEL), parts(MODEL, self.size)
                made = {part: at_random(full[part], device) for part in ("transformer", "vae")}
                self.pipeline = diffusers.Flux2Pipeline.from_pretrained(folder, text_encoder=None, **made)
            else:
                self.save(Path(name))
                self.pipeline = load(Path(name), dtype, device)
        self.pipeline.set_progress_bar_config(disable=True)

    def save(self, folder: Path) -> None:
        write_checkpoint(folder, MODEL, self.size, partial(draw, torch.Generator(self.device).manual_seed(0)))

    def answer(self) -> NDArray[Any]:
        return np.asarray(run(self.pipeline, self.case))

    def time(self) -> float:
        rows = torch.randn(1, self.tokens, self.size.text_width, device=self.device, dtype=torch.bfloat16)
        sizes = {"width": self.case.width, "height": self.case.height, "num_inference_steps": STEPS}
        start = synchronized_time(self.device)
        self.pipeline(prompt_embeds=rows, output_type="latent", **sizes)
        return 1e3 * (synchronized_time(self.device) - start) / STEPS
