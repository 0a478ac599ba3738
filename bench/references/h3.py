"""MiniMax H3 in diffusers. It needs diffusers, transformers and torchvision.

The time is of one pass of the transformer, which alone nearly fills an H100. For the errors, Qwen3-VL keeps the 51
layers that the pipeline asks for, and so has a narrow MLP and few heads.
"""

import sys
import time
from pathlib import Path
from typing import Any

import torch
from diffusers.modular_pipelines.minimax_h3.before_denoise import MiniMaxH3PrepareLayoutStep
from numpy.typing import NDArray

from references import Size

sys.path.insert(0, str(Path(__file__).parents[2] / "tools/oracle"))

import h3_reference as oracle
from h3_cases import PROMPT, describe, noise

FRAMES, STEPS, TOKENS = 124, 4, 256
SIZES = {"full": (1344, 768), "shallow": (448, 256), "tiny": (64, 32)}
SHALLOW: oracle.Settings = {
    "transformer": {"num_layers": 4},
    "vae": {"decoder_num_layers": 4, "layers_per_block": 1},
    "audio_vae": {},
    "text": {"hidden_size": 5120, "intermediate_size": 512, "num_attention_heads": 8, "num_key_value_heads": 1},
    "vision": {"depth": 2, "deepstack_visual_indexes": [0], "out_hidden_size": 5120},
}


def randomise(network: Any, device: str, dtype: Any) -> None:
    """Loads it as `from_pretrained` would, which leaves some of diffusers' modules in float32."""
    generator = torch.Generator(device).manual_seed(0)
    pinned = getattr(network, "_keep_in_fp32_modules", None) or []
    state = {}
    for name, old in network.state_dict().items():
        _, shape, std, mean, _ = describe(name, tuple(old.shape))
        values = (torch.randn(shape, generator=generator, device=device) * std + mean).bfloat16()
        state[name] = values.to(torch.float32 if set(pinned) & set(name.split(".")) else dtype)
    network.load_state_dict(state, assign=True)


class Peer:
    result, figure = "video", "step_ms"

    def __init__(self, size: Size, device: str, dtype: Any, checkout: Path | None) -> None:
        self.device, self.size = device, SIZES[size]
        with torch.device("meta" if size == "full" else device):
            if size == "full":
                networks = {"transformer": oracle.NETWORKS["transformer"]()}
            else:
                networks = oracle.make_networks(oracle.TINY if size == "tiny" else SHALLOW)
        for network in networks.values():
            randomise(network, device, dtype)
        self.transformer = networks["transformer"]
        if size == "full":
            self.transformer.rope = type(self.transformer.rope)().to(device)
        else:
            self.pipeline = oracle.make_pipeline(networks, oracle.make_tokenizer())

        video, sound = noise(*self.size, FRAMES)
        self.asked = {"prompt": PROMPT, "width": self.size[0], "height": self.size[1]}
        self.options: dict[str, Any] = {}
        self.request = self.asked | {"steps": STEPS, "latents": video, "audio_latents": sound}
        self.bench_flags = [f"--width={self.size[0]}", f"--height={self.size[1]}", f"--steps={STEPS}"]

    def save(self, folder: Path) -> None:
        oracle.save(self.pipeline, folder)

    def answer(self) -> NDArray[Any]:
        return oracle.answer(self.pipeline, self.asked, STEPS, self.size, FRAMES)[0]

    def time(self) -> float:
        video, sound = (torch.from_numpy(rows)[None].to(self.device) for rows in noise(*self.size, FRAMES))
        text = torch.randn(1, TOKENS, self.transformer.config.text_dim, device=self.device)
        grid = FRAMES // 17 * 5 + 2, self.size[1] // 16, self.size[0] // 16
        layout = MiniMaxH3PrepareLayoutStep.build_packed_sequence(
            torch.ones(TOKENS), *grid, sound.shape[1] // 2, oracle.PATCH, audio_channels=2, audio_tag=2, video_tag=0
        )
        positions, tags, *indices = (tensor.to(self.device) for tensor in layout[:5])
        times = torch.tensor([0.1, 0.3], device=self.device)
        start = time.perf_counter()
        with torch.no_grad():
            self.transformer(video, sound, text, times, (tags == 2).long(), tags, positions, *indices).sample.cpu()
        return 1e3 * (time.perf_counter() - start)
