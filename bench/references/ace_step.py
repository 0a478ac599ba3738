"""ACE-Step 1.5 XL turbo in diffusers, from a style and lyrics to a waveform on the host."""

import copy
import sys
import time
from pathlib import Path
from typing import Any

import torch
from numpy.typing import NDArray

sys.path.insert(0, str(Path(__file__).parents[2] / "tools/oracle"))

from ace_step_cases import LYRICS, tensor
from ace_step_reference import TINY, XL, answer, build
from arrays import uniform
from references import Size


class Peer:
    result = "audio"
    figure = "total_s"

    def __init__(self, size: Size, device: str, dtype: Any, checkout: Path | None) -> None:
        sizes: dict[str, Any] = copy.deepcopy(TINY if size == "tiny" else XL)
        if size == "shallow":
            sizes["text_encoder"]["num_hidden_layers"] = sizes["transformer"]["num_hidden_layers"] = 4
        with torch.device(device):
            self.pipeline = build(sizes)
        torch.manual_seed(0)
        for part in sizes:
            module = getattr(self.pipeline, part).eval()
            for name, values in module.state_dict().items():
                spread = tensor(f"{part}.{name}", tuple(values.shape))
                values.copy_((torch.randn_like(values) * spread.std + spread.mean).bfloat16())
            # As `from_pretrained` does, this leaves Qwen's rotary frequencies in float32.
            for values in module.parameters():
                values.data = values.data.to(dtype)
        seconds = {"full": 120, "shallow": 30, "tiny": 2}[size]
        # The lyrics have about as many tokens as those that `tachy bench` makes up.
        self.text = {"prompt": "Slow jazz, a smoky voice", "lyrics": "\n".join([LYRICS] * 6), "seconds": seconds}
        self.noise = uniform("noise", (25 * seconds, self.pipeline.transformer.config.audio_acoustic_hidden_dim), 1)
        self.options: dict[str, Any] = {}
        self.request: dict[str, Any] = self.text | {"noise": self.noise}
        self.bench_flags = [f"--seconds={seconds}"]

    def save(self, folder: Path) -> None:
        self.pipeline.save_pretrained(folder)

    def answer(self) -> NDArray[Any]:
        return answer(self.pipeline, self.text, self.noise)

    def time(self) -> float:
        start = time.perf_counter()
        self.answer()
        return time.perf_counter() - start
