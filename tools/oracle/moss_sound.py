#!/usr/bin/env python3
"""The cases of MOSS-SoundEffect 2, on a tiny SYNTHETIC checkpoint. Importing this needs no torch.

Run it, with torch, diffusers, transformers, einops and ftfy, to remake tests/fixtures/moss_sound. It takes a checkout
of OpenMOSS/MOSS-TTS at 58b20a0.
"""

import argparse
import importlib
import json
import os
import sys
import tempfile
from math import prod, sqrt
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np

from arrays import Floats
from flux_text import Encoder, qwen_config, qwen_tensors, write_qwen_tokenizer
from synthetic import Tensor, draw_exactly, write_json, write_shards, write_tensors

FIXTURES = Path(__file__).parents[2] / "tests/fixtures/moss_sound"
WEIGHTS = "diffusion_pytorch_model.safetensors"


class Size(NamedTuple):
    text: Encoder
    transformer: dict[str, int]
    decoder: dict[str, Any]
    sample_rate: int

    def transformer_config(self) -> dict[str, Any]:
        latents = dict.fromkeys(("in_dim", "out_dim"), self.decoder["latent_dim"])
        fixed = {"freq_dim": 256, "eps": 1e-6, "patch_size": [1], "has_image_input": False, "vae_type": "dac"}
        return self.transformer | latents | fixed | {"text_dim": self.text.width}

    def decoder_config(self) -> dict[str, Any]:
        return self.decoder | {
            "encoder_dim": 2,
            "encoder_rates": self.decoder["decoder_rates"][::-1],
            "continuous": True,
        }


TINY = Size(
    Encoder(2, 48, 64, 2, 16, 1),
    {"dim": 128, "ffn_dim": 192, "num_heads": 2, "num_layers": 2},
    {"latent_dim": 10, "decoder_dim": 48, "decoder_rates": [3, 2, 2]},
    245,
)


class Case(NamedTuple):
    request: dict[str, Any]
    most_seconds: int = 3


# The last is decoded in two pieces.
CASES = {
    "guided": Case({"prompt": "A fox in the snow", "seconds": 2.25, "steps": 7}),
    "negative": Case(
        {
            "prompt": " \ufeff\u201cRain\u201d\uff0cit\u2019s a \ufb01ne\u3000cafe\u0301"
            "\r\n\t\u96e8\uff01 R&B \uff76\uff9e\x07 ",
            "negative_prompt": "wind,\u00a0 R&amp;B&nbsp;&amp;quot;caf&#233;&#x2019;s&quot; &lt;3 rock&roll; &#; ",
            "seconds": 3,
            "steps": 2,
            "guidance": 2.5,
        }
    ),
    "unguided": Case({"prompt": "Thunder", "seconds": 27.3, "steps": 3, "guidance": 1}, 30),
}


def spread(name: str, shape: tuple[int, ...]) -> Tensor:
    if name.endswith("weight_g"):  # Small enough that the last tanh does not saturate.
        return Tensor(name, shape, 0.1, 0.55)
    if name.endswith("alpha") or (len(shape) == 1 and name.endswith("weight")):
        return Tensor(name, shape, 0.2, 1)
    is_matrix = name.endswith(("weight", "weight_v"))
    return Tensor(name, shape, 1 / sqrt(prod(shape[1:])) if is_matrix else 0.3 if len(shape) == 3 else 0.1)


def write_settings(folder: Path, size: Size, most_seconds: int) -> None:
    index = {"sample_rate": size.sample_rate, "max_inference_seconds": most_seconds}
    write_json(folder / "model_index.json", {"_class_name": "MossSoundEffectPipeline"} | index)
    write_json(folder / "scheduler/scheduler_config.json", {"shift": 3.0})  # The pipeline's call overrides it.
    write_json(folder / "transformer/config.json", size.transformer_config())
    write_json(folder / "text_encoder/config.json", qwen_config(size.text))
    write_qwen_tokenizer(folder / "tokenizer")
    (folder / "vae").mkdir()


def write_checkpoint(
    folder: Path, most_seconds: int = 3, size: Size = TINY, shapes: dict[str, Any] | None = None
) -> Path:
    """As it is published, after its decoder has been converted."""
    write_settings(folder, size, most_seconds)
    write_shards(folder / "text_encoder", "model", list(qwen_tensors(size.text)), draw_exactly)
    for part, tensors in (shapes or json.loads((FIXTURES / "tensors.json").read_bytes())).items():
        write_tensors(folder / part / WEIGHTS, [spread(name, tuple(x)) for name, x in tensors.items()], draw_exactly)
    return folder


def import_reference(checkout: Path) -> ModuleType:
    """Of audiotools, which has many dependencies, the reference runs only a base class that reads its pickle."""
    import torch

    def load(kind: Any, path: str) -> Any:
        saved = torch.load(path, "cpu", weights_only=True)
        model = kind(**saved["metadata"]["kwargs"])
        model.load_state_dict(saved["state_dict"])
        return model

    stand_in: Any = ModuleType("audiotools")
    stand_in.AudioSignal, stand_in.BaseModel = None, type("BaseModel", (torch.nn.Module,), {"load": classmethod(load)})
    sys.modules["audiotools"] = sys.modules["audiotools.ml"] = stand_in
    sys.path.insert(0, str(checkout))
    return importlib.import_module("moss_soundeffect_v2")


def list_tensors(size: Size) -> dict[str, dict[str, list[int]]]:
    """Those of the reference's transformer, as it exports them, and of its DAC."""
    import torch

    def module(name: str) -> Any:
        return importlib.import_module(f"moss_soundeffect_v2.{name}")

    with torch.device("meta"):
        transformer = module("diffsynth.models.wan_audio_dit").WanAudioModel(**size.transformer_config())
    parts = {
        "transformer": module("hf_export").convert_dit_keys(transformer.state_dict()),
        "vae": module("diffsynth.models.dac_vae").DAC(**size.decoder_config()).state_dict(),
    }
    return {part: {name: list(x.shape) for name, x in tensors.items()} for part, tensors in parts.items()}


def load_pipeline(reference: ModuleType, folder: Path, size: Size, device: str, dtype: Any) -> Any:
    import torch
    from safetensors.torch import load_file

    saved = {"state_dict": load_file(folder / "vae" / WEIGHTS), "metadata": {"kwargs": size.decoder_config()}}
    torch.save(saved, folder / "vae/vae_128d_48k.pth")
    return reference.MossSoundEffectPipeline.from_pretrained(folder, torch_dtype=dtype, device=device)


def noise_of(pipeline: Any) -> Floats:
    """What it draws from the seed 0, as a row for each latent."""
    engine = pipeline.engine
    rows = pipeline.sample_rate * pipeline.max_inference_seconds // engine.num_samples_division_factor
    noise = engine.generate_noise((1, engine.audio_latent_dim, rows), seed=0)
    return np.ascontiguousarray(noise[0].T.float().cpu())


def run_pipeline(pipeline: Any, request: dict[str, Any]) -> Floats:
    import torch

    names = {"steps": "num_inference_steps", "guidance": "cfg_scale"}
    arguments = {names.get(name, name): value for name, value in request.items()}
    # The pipeline turns on bf16 autocast, whatever its type.
    autocast = torch.autocast
    with patch("torch.autocast", lambda device, dtype: autocast(device, dtype, pipeline.dtype != torch.float32)):
        audio = pipeline(**arguments, seed=0, progress_bar_cmd=iter)
    return np.asarray(audio[0].T.float().cpu())


def main() -> None:
    os.environ["TORCHDYNAMO_DISABLE"] = "1"
    import torch

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    reference = import_reference(parser.parse_args().checkout)
    FIXTURES.mkdir(exist_ok=True)
    (FIXTURES / "tensors.json").write_text(json.dumps(list_tensors(TINY)).replace('], "', '],\n"') + "\n", "utf-8")
    answers: dict[str, Any] = {}
    for name, case in CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            write_checkpoint(Path(folder), case.most_seconds)
            pipeline = load_pipeline(reference, Path(folder), TINY, "cpu", torch.float32)
            answers[f"{name}_noise"], answers[name] = noise_of(pipeline), run_pipeline(pipeline, case.request)
    np.savez_compressed(FIXTURES / "answers.npz", allow_pickle=False, **answers)


if __name__ == "__main__":
    main()
