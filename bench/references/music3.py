"""MiniMax Music 3 in diffusers. Errors are measured with given codes, as one other draw would make another song."""

import sys
import time
from pathlib import Path
from typing import Any

import torch
from numpy.typing import NDArray

from references import Size

sys.path.insert(0, str(Path(__file__).parents[2] / "tools/oracle"))
from music3_cases import END_TOKEN, VERSE, Case, describe, noise, request_without_noise
from music3_pipeline import NETWORKS, TINY, GivenRandomness, Sizes, answer, pipeline, save

QWEN = {"vocab_size": 200000, "intermediate_size": 12288, "num_key_value_heads": 8, "rope_theta": 1e6}


def published(layers: int) -> Sizes:
    """The other sizes are the classes' defaults."""
    return {part: {} for part in TINY} | {
        "language_model": QWEN | {"num_hidden_layers": layers},
        "transformer": {"num_layers": layers},
    }


class Peer:
    result = "audio"
    figure = "total_s"

    def __init__(self, size: Size, device: str, dtype: Any, checkout: Path | None) -> None:
        torch.set_default_dtype(dtype)
        with torch.device(device):
            self.pipeline = pipeline(TINY if size == "tiny" else published(36 if size == "full" else 4))
        torch.set_default_dtype(torch.float32)
        generator = torch.Generator(device).manual_seed(0)
        for part in NETWORKS:
            for name, tensor in getattr(self.pipeline, part).state_dict().items():
                spread = describe(name, tuple(tensor.shape))
                drawn = torch.randn(tensor.shape, generator=generator, device=device)
                tensor.copy_((drawn * spread.std + spread.mean).bfloat16())
        self.pipeline.language_model.lm_head.weight.data[END_TOKEN] = 0  # So that no song ends early.
        seconds, steps = {"full": (60, 30), "shallow": (9, 8), "tiny": (1, 2)}[size]
        case = Case("", "A sea shanty", seconds, steps, (5 * VERSE).strip(), has_codes=True)
        self.request = request_without_noise(case)
        self.options: dict[str, Any] = {}
        self.bench_flags = [f"--seconds={seconds}", f"--steps={steps}"]

    def save(self, folder: Path) -> None:
        save(self.pipeline, folder)

    def answer(self) -> NDArray[Any]:
        """It adds to the request the noise that the reference took."""
        with GivenRandomness(self.request["codes"]) as drawn:
            audio = answer(self.pipeline, self.request)
        self.request["noise"] = noise(*drawn.noise_shape)
        return audio

    def time(self) -> float:
        start = time.perf_counter()
        answer(self.pipeline, self.request)
        return time.perf_counter() - start
