#!/usr/bin/env python3
"""Remake tests/fixtures/pi0_fast/openpi with openpi's own configurations, transforms and JAX model, on the CPU.

    export PYTHONPATH=OPENPI/src:OPENPI/packages/openpi-client/src
    python tools/oracle/pi0_fast_openpi.py

The weights, statistics and tokenizers are synthetic. Only the model's sizes and the class of the action tokenizer are
replaced, and it runs in float32.
"""

import dataclasses
import json
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import numpy as np
import orbax.checkpoint as ocp
from flax import nnx, traverse_util
from scipy.fft import idct

import pi0_fast_cases as cases
from fast_processor import UniversalActionProcessor, save_processor
from openpi_cases import PROMPT, request, uniform
from openpi_reference import observation, offline_config  # It also lets openpi's modules be imported.

# isort: split
from openpi.models import gemma_fast, model, siglip, tokenizer
from openpi.policies import policy_config
from openpi.shared import normalize
from openpi.training import config as configs

OUT = cases.FIXTURES / "openpi"
VISION = {"width": 72, "depth": 1, "mlp_dim": 80, "num_heads": 1, "patch_size": (14, 14)}


class Decoder(UniversalActionProcessor):
    def decode(self, tokens: list[list[int]], time_horizon: int, action_dim: int) -> Any:
        text = self.bpe_tokenizer.decode(tokens[0])
        coefficients = (np.array([*map(ord, text)]) + self.min_token).reshape(1, time_horizon, action_dim)
        return idct(coefficients / self.scale, axis=1, norm="ortho")


def statistics(key: str, width: int) -> Any:
    samples = uniform(key, 200, width).astype(np.float64) * 1.2
    return normalize.NormStats(samples.mean(0), samples.std(0), *np.quantile(samples, [0.01, 0.99], axis=0))


def run_model(preset: str, folder: Path) -> tuple[dict[str, list[int]], dict[str, Any]]:
    """Save a small model as training does, and run it as serving does."""
    config = offline_config(preset)
    config = dataclasses.replace(config, model=dataclasses.replace(config.model, dtype="float32"))
    pieces = cases.action_pieces(config.model.action_horizon * config.model.action_dim)
    save_processor(OUT / preset / "fast", pieces, cases.SCALE, cases.MIN_TOKEN)
    decoder = Decoder.from_pretrained(OUT / preset / "fast")
    sizes = gemma_fast.get_config(config.model.paligemma_variant)
    sizes.update(width=128, depth=2, mlp_dim=128, head_dim=64, vocab_size=cases.VOCABULARY)
    restore, head = model.restore_params, gemma_fast.Embedder.decode
    logits: list[Any] = []

    def watched_head(self: Any, x: Any) -> Any:
        jax.debug.callback(logits.append, (result := head(self, x))[0, -1], ordered=True)
        return result

    with (
        mock.patch.object(gemma_fast, "get_config", return_value=sizes),
        mock.patch.object(siglip, "decode_variant", return_value=VISION),
        mock.patch.object(model, "restore_params", lambda path, dtype: restore(path, dtype=np.float32)),
        mock.patch.object(tokenizer.AutoProcessor, "from_pretrained", return_value=decoder),
    ):
        state = nnx.state(nnx.eval_shape(config.model.create, jax.random.key(0)))
        abstract = traverse_util.flatten_dict(state.to_pure_dict(), sep="/")
        shapes = {path: list(value.shape) for path, value in abstract.items()}
        values = jax.tree.map(jax.numpy.asarray, cases.openpi_parameters(shapes))
        state.replace_by_pure_dict(traverse_util.unflatten_dict(values, sep="/"))
        with ocp.PyTreeCheckpointer() as checkpointer:
            checkpointer.save(folder / "params", {"params": state})
        widths = {"state": 8, "actions": config.model.action_dim}
        asset = config.data.create(config.assets_dirs, config.model).asset_id
        normalize.save(OUT / preset / "assets" / asset, {key: statistics(key, widths[key]) for key in widths})
        shutil.copytree(OUT / preset / "assets", folder / "assets")
        policy = policy_config.create_trained_policy(config, folder)
        with mock.patch.object(gemma_fast.Embedder, "decode", watched_head):
            actions = policy.infer(observation(preset, request(preset)) | {"prompt": PROMPT.title()})["actions"]
    order = cases.stages(cases.NEWLINE)[1:-1]
    steps = np.stack(logits[: len(order)])
    assert all(row.argmax() in stage for row, stage in zip(steps, order, strict=True))
    return shapes, {f"{preset} actions": np.float32(actions), f"{preset} logits": steps[:, sorted(sum(order, []))]}


def settings_of(config: Any) -> dict[str, Any]:
    """What the presets must say."""
    data = config.data.create(config.assets_dirs, config.model)
    masks = [step.mask for step in data.data_transforms.outputs if hasattr(step, "mask")]
    return {
        "chunk": config.model.action_horizon,
        "action_width": config.model.action_dim,
        "token_limit": config.model.max_token_len,
        "statistics": data.asset_id,
        "relative_dimensions": [index for mask in masks for index, is_on in enumerate(mask) if is_on],
    }


def main() -> None:
    shutil.rmtree(OUT, ignore_errors=True)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        os.environ["OPENPI_DATA_HOME"] = name  # With a tokenizer in its cache, openpi downloads none.
        (scratch / "big_vision").mkdir()
        (scratch / "big_vision/paligemma_tokenizer.model").write_bytes(cases.tokenizer_model())
        results = {preset: run_model(preset, scratch / preset) for preset in cases.OPENPI}
        names = [config.name for config in configs._CONFIGS if config.name.startswith("pi0_fast")]
        with mock.patch.object(configs.ModelTransformFactory, "__call__"):
            presets = {name: settings_of(offline_config(name)) for name in names}
    shapes = {preset: shapes for preset, (shapes, _) in results.items()}
    (OUT / "shapes.json").write_text(json.dumps(shapes) + "\n", encoding="utf-8")
    (OUT / "presets.json").write_text(json.dumps(presets) + "\n", encoding="utf-8")
    np.savez(OUT / "answers.npz", **{key: value for _, answers in results.values() for key, value in answers.items()})


if __name__ == "__main__":
    main()
