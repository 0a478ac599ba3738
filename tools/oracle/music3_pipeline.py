"""Builds diffusers' MiniMax Music 3, and replaces torch's random numbers. The oracle and the benchmark share these."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import diffusers
import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from tokenizers.pre_tokenizers import ByteLevel

from music3_cases import END_TOKEN, FIRST_CODE, SEMANTIC_CODES, noise

CONTROLS = ["im_start", "im_end", "audio_start", "caption_start", "caption_end", "lyrics_start", "lyrics_end"]
Sizes = dict[str, dict[str, Any]]  # By part.
TINY: Sizes = {
    "language_model": {
        "vocab_size": 168064,
        "hidden_size": 16,
        "intermediate_size": 40,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 16,
        "rope_theta": 1e6,
    },
    "rvq_depth_decoder": {"hidden_size": 16, "num_layers": 2, "num_attention_heads": 2, "intermediate_size": 24},
    "condition_encoder": {
        "condition_hidden_dim": 16,
        "out_dim": 24,
        "output_sampling_rate": 689,
        "output_hop_length": 8,
    },
    "transformer": {
        "in_channels": 8,
        "condition_dim": 24,
        "num_layers": 2,
        "num_attention_heads": 2,
        "ff_inner_dim": 96,
    },
    "vocoder": {
        "latent_channels": 8,
        "decoder_input_dim": 12,
        "decoder_hidden_dim": 32,
        "upsampling_ratios": (4, 2),
        "sampling_rate": 689,
    },
    "scheduler": {},
}
NETWORKS = ["language_model", "rvq_depth_decoder", "condition_encoder", "transformer", "vocoder"]


def pipeline(sizes: Sizes) -> Any:
    """Its tokenizer has a token for each byte."""
    tokenizer = transformers.Qwen2Tokenizer(vocab={c: i for i, c in enumerate(sorted(ByteLevel.alphabet()))}, merges=[])
    tokenizer.add_tokens([f"<|{name}|>" for name in CONTROLS], special_tokens=True)
    made = diffusers.MiniMaxMusic3Blocks().init_pipeline()
    made.update_components(
        tokenizer=tokenizer,
        language_model=transformers.Qwen3ForCausalLM(transformers.Qwen3Config(**sizes["language_model"])).eval(),
        rvq_depth_decoder=diffusers.MiniMaxMusic3RVQDepthDecoder(**sizes["rvq_depth_decoder"]),
        condition_encoder=diffusers.MiniMaxMusic3ConditionEncoder(**sizes["condition_encoder"]),
        transformer=diffusers.MiniMaxMusic3Transformer1DModel(**sizes["transformer"]),
        vocoder=diffusers.MiniMaxMusic3Vocoder(**sizes["vocoder"]),
        scheduler=diffusers.FlowMatchEulerDiscreteScheduler(
            num_train_timesteps=1, invert_sigmas=True, **sizes["scheduler"]
        ),
    )
    return made


def save(made: Any, folder: Path) -> None:
    made.save_config(folder)
    for part in [*NETWORKS, "tokenizer", "scheduler"]:
        getattr(made, part).save_pretrained(folder / part)


def random_bits(seed: Any, index: Any) -> NDArray[np.uint32]:
    """tachy's generator."""
    bits = np.array(index, np.uint32, ndmin=1) * 0x9E3779B1 + np.array(seed, np.uint32, ndmin=1) * 0x85EBCA77
    bits = (bits ^ (bits >> 16)) * 0x7FEB352D
    bits = (bits ^ (bits >> 15)) * 0x846CA68B
    return np.asarray(bits ^ (bits >> 16), np.uint32)


class GivenRandomness(torch.overrides.TorchFunctionMode):
    """While it is active, normal draws are the next rows of `noise`, and codes are the next of those that are `given`.

    Without those, a code is drawn from the reference's probabilities as torch draws it, by dividing them by exponential
    noise. Only that noise is tachy's, for seed 0.
    """

    def __init__(self, given: NDArray[Any] | None = None) -> None:
        super().__init__()
        self.given = given
        self.codes: list[int] = []
        self.noise_shape = 0, 0

    def __torch_function__(self, function: Callable[..., Any], _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is torch.multinomial:
            return self.draw(args[0])
        result = function(*args, **(kwargs or {}))
        if function is not torch.randn:
            return result
        channels, rows = result.shape[1:]
        self.noise_shape = self.noise_shape[0] + rows, channels
        return torch.from_numpy(noise(*self.noise_shape)[-rows:].T.copy())[None].to(result)

    def draw(self, probabilities: Any) -> Any:
        is_semantic = probabilities.shape[-1] > FIRST_CODE
        if self.given is not None:
            code = int(self.given.flat[len(self.codes)])
        else:
            row = probabilities[0].cpu().numpy()
            if is_semantic:
                row = np.append(row[FIRST_CODE : FIRST_CODE + SEMANTIC_CODES], row[END_TOKEN])
                assert abs(row.sum() - 1) < 1e-5
            uniform = (random_bits(random_bits(0, len(self.codes)), np.arange(len(row))) + 0.5) / 2**32
            code = int(np.argmax(row / -np.log1p(-uniform)))
        self.codes.append(code)
        token = code if not is_semantic else END_TOKEN if code == SEMANTIC_CODES else FIRST_CODE + code
        return torch.tensor([[token]], device=probabilities.device)


def answer(made: Any, request: dict[str, Any]) -> NDArray[np.float32]:
    """[samples, 2], for a request of tachy's."""
    made.update_components(guider=diffusers.ClassifierFreeGuidance(guidance_scale=request["guidance"]))
    texts = {key: request[key] for key in ("prompt", "lyrics")}
    audios = made(**texts, audio_duration=request["seconds"], num_inference_steps=request["steps"], output="audios")
    return np.ascontiguousarray(audios[0].T)
