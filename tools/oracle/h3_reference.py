#!/usr/bin/env python3
"""Store what diffusers' MiniMax H3 gives for the cases of h3_cases.py, and the files that describe its tiny model."""

import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

import diffusers
import numpy as np
import torch
import transformers
from diffusers.modular_pipelines.minimax_h3.before_denoise import patchify_video_latents
from numpy.typing import NDArray
from PIL import Image
from tokenizers.pre_tokenizers import ByteLevel

from arrays import Floats, uniform
from h3_cases import CASES, FIXTURES, kept, noise, write_checkpoint
from synthetic import write_json

PATCH = (1, 2, 2)
CONTROLS = ["<|im_end|>", "<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>"]
MARKUP = ["<d>", "</d>", "<|cutoff|>"]
NETWORKS = {
    "transformer": diffusers.MiniMaxH3Transformer3DModel,
    "vae": diffusers.AutoencoderKLMiniMaxH3,
    "audio_vae": diffusers.AutoencoderKLMiniMaxH3Audio,
    "text_encoder": transformers.Qwen3VLForConditionalGeneration,
}
Settings = dict[str, dict[str, Any]]
# fmt: off
TINY: Settings = {
    "transformer": {
        "num_attention_heads": 3, "attention_head_dim": 32, "hidden_size": 128, "num_layers": 2, "ffn_dim": 96,
        "text_dim": 32, "time_embed_hidden_dim": 40, "time_embed_dim": 24, "rope_freq_dim": 4, "rope_theta": 500.0,
        "norm_eps": 0.02, "qk_norm_eps": 0.05, "final_norm_eps": 0.1,
    },
    "vae": {
        "block_out_channels": [8, 8, 16, 16, 16, 24], "layers_per_block": 1, "norm_num_groups": 4, "norm_eps": 0.01,
        "decoder_num_layers": 2, "decoder_num_attention_heads": 2, "decoder_attention_head_dim": 16,
        "decoder_num_register_tokens": 3, "decoder_ffn_mult": 2, "decoder_rope_theta": 20.0, "decoder_norm_eps": 0.03,
    },
    "audio_vae": {
        "encoder_dim": 2, "encoder_rates": [2, 3], "latent_dim": 32, "decoder_dim": 32, "decoder_rates": [3, 2],
        "decoder_kernel_sizes": [5, 4], "resblock_kernel_sizes": [3, 7], "resblock_dilation_sizes": [[1, 3], [5]],
        "sampling_rate": 240,
    },
    "text": {
        "hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 16,
        "rope_parameters": {"rope_type": "default", "rope_theta": 300.0, "mrope_section": [4, 2, 2]},
    },
    "vision": {
        "depth": 3, "hidden_size": 24, "intermediate_size": 40, "num_heads": 2, "num_position_embeddings": 25,
        "deepstack_visual_indexes": [0, 2], "out_hidden_size": 32,
    },
}
# fmt: on


def make_tokenizer() -> Any:
    merges = [("t", "h"), ("th", "e"), ("Ġ", "the"), ("<", "P"), ("o", "o")]
    pieces = sorted(ByteLevel.alphabet()) + ["".join(pair) for pair in merges]
    vocabulary = {piece: token for token, piece in enumerate(pieces)}
    return transformers.Qwen2Tokenizer(vocab=vocabulary, merges=merges, extra_special_tokens=CONTROLS)


def statistics(channels: int) -> dict[str, list[float]]:
    return {
        "latents_mean": uniform("mean", (channels,), 0.3).tolist(),
        "latents_std": uniform("deviation", (channels,), 0.2, 1).tolist(),
    }


def make_networks(settings: Settings) -> dict[str, Any]:
    tokens = make_tokenizer().convert_tokens_to_ids
    qwen = transformers.Qwen3VLConfig(
        text_config=settings["text"] | {"vocab_size": 288, "num_hidden_layers": 51},
        vision_config=settings["vision"],
        image_token_id=tokens("<|image_pad|>"),
        video_token_id=tokens("<|video_pad|>"),
        vision_start_token_id=tokens("<|vision_start|>"),
        vision_end_token_id=tokens("<|vision_end|>"),
    )
    return {
        "transformer": NETWORKS["transformer"](**settings["transformer"]),
        "vae": NETWORKS["vae"](**settings["vae"], **statistics(24)),
        "audio_vae": NETWORKS["audio_vae"](**settings["audio_vae"], **statistics(32)),
        "text_encoder": NETWORKS["text_encoder"](qwen),
    }


def make_pipeline(networks: dict[str, Any], tokenizer: Any) -> Any:
    images = transformers.Qwen2VLImageProcessor(
        size={"shortest_edge": 1024, "longest_edge": 1 << 24},
        patch_size=16,
        image_mean=[0.4, 0.5, 0.6],
        image_std=[0.5, 0.3, 0.4],
    )
    pipeline = diffusers.MiniMaxH3Blocks().init_pipeline()
    pipeline.update_components(
        **{name: network.eval() for name, network in networks.items()},
        tokenizer=tokenizer,
        processor=transformers.Qwen3VLProcessor(images, tokenizer, transformers.Qwen3VLVideoProcessor()),
        scheduler=diffusers.MiniMaxH3Scheduler(shift=12.0),
        audio_scheduler=diffusers.MiniMaxH3Scheduler(shift=3.0),
        canvas_short_edge=32,
        canvas_max_pixels=32 * 96,
    )
    return pipeline


def save(pipeline: Any, folder: Path) -> None:
    for part in [*NETWORKS, "tokenizer", "processor", "scheduler", "audio_scheduler"]:
        getattr(pipeline, part).save_pretrained(folder / part)
    pipeline.save_config(folder)


def answer(
    pipeline: Any, request: dict[str, Any], steps: int, size: tuple[int, int], frames: int
) -> tuple[NDArray[np.uint8], Floats]:
    """The frames and the sound for a request of tachy's, from the noise that `noise` gives."""
    video, sound = map(torch.from_numpy, noise(*size, frames))
    grid = video.reshape(1, -1, size[1] // 32, size[0] // 32, 24, 2, 2).permute(0, 4, 1, 2, 5, 3, 6)
    latents = grid.reshape(1, 24, -1, size[1] // 16, size[0] // 16)
    assert torch.equal(patchify_video_latents(latents, PATCH), video)
    given = {key: Image.fromarray(value) if key.endswith("image") else value for key, value in request.items()}
    result = pipeline(
        num_frames=given.pop("frames", 124),
        **given,
        num_inference_steps=steps,
        latents=latents,
        audio_latents=sound.reshape(2, -1, 32).permute(0, 2, 1),
        generator=torch.Generator().manual_seed(0),
        output_type="pil",
        output=["videos", "audio"],
    )
    return np.stack(result["videos"][0]), result["audio"][0].T.cpu().numpy()


def key_frame_noise(count: int, size: tuple[int, int]) -> Floats:
    """What the pipeline draws from `answer`'s generator."""
    generator, shape = torch.Generator().manual_seed(0), (1, 24, 1, size[1] // 16, size[0] // 16)
    rows = [patchify_video_latents(torch.randn(shape, generator=generator), PATCH) for _ in range(count)]
    return np.concatenate([np.zeros((0, 96), np.float32), *rows])


def store_description(scratch: Path) -> None:
    networks = make_networks(TINY)
    save(make_pipeline(networks, make_tokenizer()), scratch)
    # As in the published folder, only the tokenizer's configuration knows of H3's own tokens.
    file = scratch / "tokenizer/tokenizer_config.json"
    config = json.loads(file.read_bytes())
    write_json(file, {"additional_special_tokens": config.pop("extra_special_tokens") + MARKUP} | config)
    shutil.rmtree(FIXTURES, ignore_errors=True)
    shutil.copytree(scratch, FIXTURES / "folder", ignore=shutil.ignore_patterns("*.safetensors"))
    shapes = {part: {name: x.shape for name, x in each.state_dict().items()} for part, each in networks.items()}
    (FIXTURES / "tensors.json").write_text(json.dumps(shapes, separators=(",", ":")) + "\n", encoding="utf-8")


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        store_description(Path(scratch, "fresh"))
        folder = write_checkpoint(Path(scratch, "synthetic"))
        networks = {part: kind.from_pretrained(folder / part, dtype=torch.float32) for part, kind in NETWORKS.items()}
        pipeline = make_pipeline(networks, transformers.Qwen2Tokenizer.from_pretrained(folder / "tokenizer"))
        for name, case in CASES.items():
            video, sound = answer(pipeline, case.request(), case.steps, case.size, case.frames)
            assert video.shape == (case.frames, *case.size[::-1], 3)
            anchors = key_frame_noise(len(case.key_frames), case.size)
            np.savez_compressed(FIXTURES / f"{name}.npz", levels=kept(video), audio=sound, key_frame_noise=anchors)
            print(f"{name}: the levels deviate by {video.std():.1f}, and the sound by {sound.std():.3f}")


if __name__ == "__main__":
    main()
