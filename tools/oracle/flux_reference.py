#!/usr/bin/env python3
"""Remakes tests/fixtures/flux: diffusers' pictures for flux_cases.py. Needs torch, diffusers 0.44 and peft.

`flux_reference.py NAME...` remakes only those cases.
"""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

import diffusers
import numpy as np
import torch
import transformers
from PIL import Image
from safetensors.numpy import save_file

from flux_cases import CASES, FIXTURES, Case, Pixels, differences
from flux_checkpoint import MODELS, is_flux2, tiny_size, write_checkpoint
from flux_single_file import original_tensors

LIBRARIES = {"diffusers": diffusers, "transformers": transformers}


def load(folder: Path, dtype: Any = torch.float32, device: str = "cpu", loras: dict[Path, float] | None = None) -> Any:
    index, parts = json.loads((folder / "model_index.json").read_bytes()), {}
    for name in (config.parent.name for config in folder.glob("*/config.json")):
        kind = getattr(LIBRARIES[index[name][0]], index[name][1])
        parts[name], loading = kind.from_pretrained(
            folder / name, torch_dtype=dtype, device_map=device, output_loading_info=True
        )
        if any(loading.values()):
            raise ValueError(f"{folder / name} does not hold exactly the model's tensors: {loading}")
    pipeline = diffusers.DiffusionPipeline.from_pretrained(folder, **parts)
    pipeline.set_progress_bar_config(disable=True)
    if loras:
        for file in loras:
            pipeline.load_lora_weights(file.parent, weight_name=file.name, adapter_name=file.stem)
        pipeline.set_adapters([file.stem for file in loras], list(loras.values()))
    return pipeline


def run(pipeline: Any, case: Case) -> Pixels:
    """diffusers has no step caching, so on a step that is not computed its transformer gives its last result."""
    forward, last = pipeline.transformer.forward, {}

    def forward_or_repeat(**inputs: Any) -> Any:
        prompt = id(inputs["encoder_hidden_states"])
        if not case.compute_steps or (pipeline.scheduler.step_index or 0) in case.compute_steps:
            last[prompt] = forward(**inputs)
        return last[prompt]

    pipeline.vae.disable_tiling()
    if case.tile:
        pipeline.vae.enable_tiling()
        pipeline.vae.tile_sample_min_size, pipeline.vae.tile_latent_min_size = case.tile, case.tile // 8
    latents = torch.from_numpy(case.latents())[None]
    if is_flux2(case.model):  # Its pipeline takes a grid, and packs that itself.
        latents = latents.mT.unflatten(-1, (case.height // 16, case.width // 16))
    settings = {"width": case.width, "height": case.height, "num_inference_steps": case.steps, "latents": latents}
    if case.images:
        settings["image"] = case.references()
    if not case.is_sized:
        del settings["width"], settings["height"]
    if case.guidance is not None:
        settings["guidance_scale"] = case.guidance
    if case.tokens is not None:
        settings["max_sequence_length"] = case.tokens
    with mock.patch.object(pipeline.transformer, "forward", forward_or_repeat):
        return np.asarray(pipeline(prompt=case.prompt, **settings).images[0])


def check_sensitivity(folder: Path, name: str, pixels: Pixels) -> None:
    """The fixtures prove little unless each setting, and in the plain cases each block, moves the pixels."""
    case, pipeline = CASES[name], load(folder)
    changes = {
        "the LoRAs": case if case.loras else None,
        "tiling": case._replace(tile=0) if case.tile else None,
        "the tokens": case._replace(tokens=None) if case.tokens else None,
        "caching": case._replace(compute_steps=()) if case.compute_steps else None,
        "guidance": case._replace(guidance=case.guidance + 0.25) if case.guidance else None,
        "a word": case._replace(prompt=case.prompt.replace("red", "blue")) if name in MODELS else None,
    }
    pictures = {what: run(pipeline, changed) for what, changed in changes.items() if changed}
    if case.images:
        with mock.patch.object(
            Case, "references", return_value=[*case.references()[:-1], case.references()[-1].rotate(180)]
        ):
            pictures["the last reference image"] = run(pipeline, case)
    if case.model.startswith("flux2") and (not case.images or case.is_sized):
        tokenizer = pipeline.tokenizer.tokenizer
        with mock.patch.object(tokenizer, "padding_side", "right" if tokenizer.padding_side == "left" else "left"):
            pictures[f"padding on the {tokenizer.padding_side}"] = run(pipeline, case)
    if name in MODELS:
        model = pipeline.transformer
        with model.pos_embed.register_forward_pre_hook(lambda _, ids: ids[0][:, [0, 2, 1, *range(3, ids[0].shape[1])]]):
            pictures["position"] = run(pipeline, case)
        for at, block in enumerate([*model.transformer_blocks, *model.single_transformer_blocks]):
            with block.attn.norm_k.register_forward_hook(lambda _, __, keys: 0.9 * keys):
                pictures[f"a tenth of block {at}'s keys"] = run(pipeline, case)
    for what, picture in pictures.items():
        moved = differences(picture, pixels)
        print(f"{name}: {what} moves the pixels by {moved.mean():.1f} on average, {moved.max()} at most")
        if moved.max() < 4:
            raise ValueError(f"the checkpoint is too deaf to {what}")


def check_single_files(temporary: Path) -> None:
    """`from_single_file` must find a folder's very weights in our single files, so its pictures hold for both.

    diffusers can split FLUX.1's linear1 only at the released width, and reads only the transformer of klein.
    """
    wide = tiny_size("dev")._replace(heads=24, double_blocks=1, single_blocks=1)
    for model, size, all_in_one in (("dev", wide, True), ("klein", None, False)):
        folder, file = write_checkpoint(temporary / f"single_{model}", model, size), temporary / f"{model}.safetensors"
        save_file(original_tensors(model, size, all_in_one=all_in_one), file)
        expected, options = load(folder, torch.bfloat16), {"config": str(folder), "torch_dtype": torch.bfloat16}
        for weights in folder.glob("*/*.safetensors*"):
            weights.unlink()
        if all_in_one:
            found = diffusers.FluxPipeline.from_single_file(str(file), **options).components
        else:
            kind = diffusers.Flux2Transformer2DModel
            found = {"transformer": kind.from_single_file(str(file), subfolder="transformer", **options)}
        for name, part in found.items():
            if isinstance(part, torch.nn.Module):
                torch.testing.assert_close(part.state_dict(), expected.components[name].state_dict(), rtol=0, atol=0)
                print(f"{model}: the single file holds the folder's {name}")


def main() -> None:
    for library in LIBRARIES.values():
        library.logging.disable_progress_bar()
    FIXTURES.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as temporary:
        names = sys.argv[1:] or list(CASES)
        folders = {
            model: write_checkpoint(Path(temporary, model), model) for model in {CASES[name].model for name in names}
        }
        for name in names:
            case = CASES[name]
            pixels = run(load(folders[case.model], loras=case.write_loras(Path(temporary))), case)
            check_sensitivity(folders[case.model], name, pixels)
            Image.fromarray(pixels).save(FIXTURES / f"{name}.png", optimize=True)
        if not sys.argv[1:]:
            check_single_files(Path(temporary))


if __name__ == "__main__":
    main()
