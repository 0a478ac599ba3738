#!/usr/bin/env python3
"""Remake tests/fixtures/openpi with openpi's own configurations, transforms and JAX model, on the CPU.

    export PYTHONPATH=OPENPI/src:OPENPI/packages/openpi-client/src
    python tools/oracle/openpi_reference.py tests/fixtures/openpi

The weights, statistics and tokenizer are synthetic. Only the model's sizes are changed, and it runs in float32.
"""

import argparse
import dataclasses
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from numpy.typing import NDArray

from openpi_cases import MODELS, PROMPT, frame, parameter, request, robot_of, uniform
from pi05_checkpoint import TEMPLATE

# openpi's loader of training data wants a LeRobot of its own, and nothing here uses it.
sys.modules["openpi.training.data_loader"] = mock.Mock()

import jax  # noqa: E402
import orbax.checkpoint as ocp  # noqa: E402
from flax import nnx, traverse_util  # noqa: E402
from openpi.models import gemma, model, siglip  # noqa: E402
from openpi.policies import policy_config  # noqa: E402
from openpi.shared import normalize  # noqa: E402
from openpi.training import config as configs  # noqa: E402
from openpi_client import image_tools  # noqa: E402

RESIZED = [(480, 640), (720, 1280), (225, 225), (224, 100), (601, 333), (7, 12), (1, 1), (3, 600), (223, 224)]


def checksum(image: NDArray[np.uint8]) -> int:
    """FNV-1a, of 32 bits."""
    value = 2166136261
    for byte in image.tobytes():
        value = (value ^ byte) * 16777619 % 2**32
    return value


def statistics() -> dict[str, Any]:
    """Of fourteen dimensions, padded to sixteen."""

    def of(key: str) -> Any:
        samples = np.pad(uniform(key, 200, 14) * (1.2 + uniform(f"{key} spread", 14) / 2), ((0, 0), (0, 2)))
        samples = samples.astype(np.float64)
        return normalize.NormStats(samples.mean(0), samples.std(0), *np.quantile(samples, [0.01, 0.99], axis=0))

    return {key: of(key) for key in ("state", "actions")}


def offline_config(name: str) -> Any:
    """Some configurations would download their statistics, which the checkpoint's then replace."""
    config = configs.get_config(name)
    assets = dataclasses.replace(config.data.assets, assets_dir=None)
    return dataclasses.replace(config, data=dataclasses.replace(config.data, assets=assets))


def write_assets(config: Any, folder: Path) -> str:
    asset = str(config.data.create(config.assets_dirs, config.model).asset_id)
    normalize.save(folder / "assets" / asset, statistics())
    return asset


def observation(preset: str, given: dict[str, Any]) -> dict[str, Any]:
    fields: dict[str, Any] = {key: np.array(values, np.float32) for key, values in given["state"].items()}
    for key, size in given["images"].items():
        if robot_of(preset) == "aloha":
            fields.setdefault("images", {})[key.removeprefix("images/")] = frame(*size).transpose(2, 0, 1)
        else:
            fields[key] = frame(*size)
    return fields


def processing(preset: str, folder: Path) -> dict[str, Any]:
    """What the transforms make of a request, of a previous action, and of the model's first action."""
    config = offline_config(preset)
    asset = write_assets(config, folder)
    with (
        mock.patch.object(model, "restore_params"),
        mock.patch.object(type(config.model), "load"),
        mock.patch("openpi.shared.nnx_utils.module_jit"),
    ):
        policy = policy_config.create_trained_policy(config, folder)
    given = request(preset, "images/cam_left_wrist" if "sim" in preset else None)
    prompt = {} if getattr(config.data, "default_prompt", None) else {"prompt": PROMPT}
    inputs = policy._input_transform(observation(preset, given) | prompt)
    action = uniform(f"{preset} action", 1, 32)
    outputs = policy._output_transform({"state": inputs["state"].astype(np.float32), "actions": action.copy()})
    previous = uniform(f"{preset} previous", *outputs["actions"].shape)
    trained_on = policy._input_transform(observation(preset, given) | prompt | {"actions": previous.copy()})
    return (
        given
        | prompt
        | {
            "preset": preset,
            "asset": asset,
            "chunk": config.model.action_horizon,
            "token_limit": config.model.max_token_len,
            "metadata": policy.metadata,
            "frames": [checksum(inputs["image"][key]) for key in model.IMAGE_KEYS if inputs["image_mask"][key]],
            "tokens": inputs["tokenized_prompt"][inputs["tokenized_prompt_mask"]].tolist(),
            "model_state": inputs["state"].tolist(),
            "action": action[0].tolist(),
            "robot_action": outputs["actions"][0].tolist(),
            "previous": previous[0].tolist(),
            "model_previous": trained_on["actions"][0].tolist(),
        }
    )


def run_model(name: str, folder: Path) -> tuple[dict[str, list[int]], NDArray[np.float64]]:
    """Save a small model as training does, and run it as serving does. Returns its parameters' shapes and actions."""
    preset, alpha, absent_camera = MODELS[name]
    published, restore = gemma.get_config, model.restore_params

    def small(variant: str) -> Any:
        full = published(variant)
        factors = {part: lora.replace(alpha=lora.rank * alpha) for part, lora in full.lora_configs.items()}
        return dataclasses.replace(full, width=full.width // 16, depth=2, mlp_dim=192, lora_configs=factors)

    config = offline_config(preset)
    variants = {"paligemma_variant": "gemma_2b_lora", "action_expert_variant": "gemma_300m_lora"} if alpha else {}
    config = dataclasses.replace(config, model=dataclasses.replace(config.model, dtype="float32", **variants))
    vision = {"width": 144, "depth": 2, "mlp_dim": 160, "num_heads": 2, "patch_size": (14, 14)}
    with (
        mock.patch.object(gemma, "get_config", small),
        mock.patch.object(gemma, "PALIGEMMA_VOCAB_SIZE", 768),
        mock.patch.object(siglip, "decode_variant", return_value=vision),
        mock.patch.object(model, "restore_params", lambda path, dtype: restore(path, dtype=np.float32)),
    ):
        state = nnx.state(nnx.eval_shape(config.model.create, jax.random.key(0)))
        abstract = traverse_util.flatten_dict(state.to_pure_dict(), sep="/")
        shapes = {path: list(value.shape) for path, value in abstract.items()}
        values = {path: jax.numpy.asarray(parameter(path, shape)) for path, shape in shapes.items()}
        state.replace_by_pure_dict(traverse_util.unflatten_dict(values, sep="/"))
        with ocp.PyTreeCheckpointer() as checkpointer:
            checkpointer.save(folder / "params", {"params": state})
        write_assets(config, folder)
        policy = policy_config.create_trained_policy(config, folder)
        given = observation(preset, request(preset, absent_camera)) | {"prompt": PROMPT}
        return shapes, policy.infer(given, noise=uniform("noise", config.model.action_horizon, 32))["actions"]


def write_lines(file: Path, lines: list[Any]) -> None:
    file.write_text("[\n" + ",\n".join(json.dumps(line, separators=(",", ":")) for line in lines) + "\n]\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--keep", type=Path, help="leave the Orbax checkpoints in this new folder")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        os.environ["OPENPI_DATA_HOME"] = name  # With a tokenizer in its cache, openpi downloads none.
        (scratch / "big_vision").mkdir()
        shutil.copyfile(TEMPLATE / "tokenizer.model", scratch / "big_vision/paligemma_tokenizer.model")

        normalize.save(args.output, statistics())
        resized = [[*size, checksum(image_tools.resize_with_pad(frame(*size, 0), 224, 224))] for size in RESIZED]
        write_lines(args.output / "resized.json", resized)
        names = [config.name for config in configs._CONFIGS if config.name.startswith("pi0")]
        presets = [name for name in names if "fast" not in name]
        write_lines(args.output / "processing.json", [processing(preset, scratch / preset) for preset in presets])
        results = {name: run_model(name, (args.keep or scratch).absolute() / "models" / name) for name in MODELS}
        write_lines(args.output / "shapes.json", [[name, shapes] for name, (shapes, _) in results.items()])
        actions: dict[str, Any] = {name: actions.astype(np.float32) for name, (_, actions) in results.items()}
        np.savez(args.output / "actions.npz", **actions)


if __name__ == "__main__":
    main()
