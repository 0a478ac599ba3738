#!/usr/bin/env python3
"""Tiny SYNTHETIC language models, and a way to run any on tachy. Importing this needs no torch.

Run it, with torch and transformers 5.17, to remake tests/fixtures/decoder: the configs and tensor shapes that
transformers saves, and its logits. `decoder.py NAME FOLDER` only writes one of the checkpoints.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from math import sqrt
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from safetensors.numpy import load_file, save_file

import turbo
from arrays import Floats, uniform

FIXTURES = Path(__file__).parents[2] / "tests/fixtures/decoder"
# Five windows, so that the rings of short runs wrap at least three times.
TOKENS = [int(word % 512) for word in np.random.PCG64(7).random_raw(40)]

SIZES = {"vocab_size": 512, "hidden_size": 128, "intermediate_size": 192, "num_attention_heads": 4}
SIZES |= {"num_key_value_heads": 2, "head_dim": 32}
GEMMA = SIZES | {"num_hidden_layers": 12, "global_head_dim": 64, "sliding_window": 8, "final_logit_softcapping": 30.0}
LLAMA_ROPE = {"rope_type": "llama3", "rope_theta": 500.0, "factor": 8.0, "original_max_position_embeddings": 64}
SETTINGS: dict[str, dict[str, Any]] = {
    "like_26b": {
        **GEMMA,
        "hidden_size_per_layer_input": 0,
        "attention_k_eq_v": True,
        "num_global_key_value_heads": 1,
        "enable_moe_block": True,
        "num_experts": 8,
        "top_k_experts": 2,
        "moe_intermediate_size": 64,
    },
    "like_e2b": {
        **GEMMA,
        "hidden_size_per_layer_input": 16,
        "vocab_size_per_layer_input": 512,
        "num_kv_shared_layers": 6,
        "use_double_wide_mlp": True,
    },
    "qwen3": {**SIZES, "num_hidden_layers": 3, "head_dim": 64, "rope_theta": 1e6, "tie_word_embeddings": True},
    "llama": {
        **SIZES,
        "num_hidden_layers": 3,
        "rms_norm_eps": 1e-2,
        "rope_parameters": LLAMA_ROPE | {"low_freq_factor": 1.0, "high_freq_factor": 4.0},
    },
}
# The layers whose caches are quantised, and the bits of keys and values.
CODED = {"like_26b": [5], "llama": [0, 1]}
BITS = {"2": (2, 2), "3": (3, 3), "3.5": (3, 4), "4": (4, 4)}


def spread_of(name: str, shape: Sequence[int]) -> tuple[float, float]:
    """A tensor's deviation and mean. Every scale is random, as one left at 1 could be forgotten unseen."""
    if len(shape) > 1:
        return (2 if "router" in name else 1) / sqrt(shape[-1]), 0
    if name.endswith("router.scale"):
        return 0.2 * sqrt(shape[0]), sqrt(shape[0])
    # Gemma does not scale its scores down, and its trained norms do.
    mean = 1.3 / shape[0] ** 0.25 if name.endswith(("q_norm.weight", "k_norm.weight")) else 1
    return 0.2 * mean, mean


def write_checkpoint(name: str, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copy(FIXTURES / name / "config.json", folder)
    shapes = json.loads((FIXTURES / name / "shapes.json").read_text(encoding="utf-8"))
    tensors = {key: uniform(key, tuple(shape), *spread_of(key, shape)) for key, shape in shapes.items()}
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})


def widen_experts(folder: Path) -> None:
    """Those of "like_26b" are so thin that no precision would quantise them."""
    config = json.loads((folder / "config.json").read_bytes())
    config["text_config"]["moe_intermediate_size"] = 96
    (folder / "config.json").write_text(json.dumps(config), encoding="utf-8")
    tensors = load_file(folder / "model.safetensors")
    for name in [name for name in tensors if ".experts." in name]:
        shape = (8, 128, 96) if name.endswith("down_proj") else (8, 2 * 96, 128)
        tensors[name] = uniform(name, shape, *spread_of(name, shape))
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})


def run_tachy(program: Path, folder: Path, sequences: Sequence[Sequence[int]], *flags: object) -> Any:
    """`program` is build/run_decoder. Gives the logits, or with --greedy what it prints for each sequence."""
    with tempfile.TemporaryDirectory() as temporary:
        tokens, out = Path(temporary, "tokens"), Path(temporary, "logits.npy")
        tokens.write_text("".join(" ".join(map(str, ids)) + "\n" for ids in sequences), encoding="utf-8")
        command = list(map(str, [program, folder, tokens, "--out", out, *flags]))
        result = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=1800, check=False)
        if result.returncode != 0:
            raise RuntimeError(f"{program.name} ended with status {result.returncode}: {result.stderr.strip()}")
        return np.load(out) if out.exists() else [json.loads(line) for line in result.stdout.splitlines()]


def make_config(family: str, settings: dict[str, Any]) -> Any:
    import transformers

    if family in ("qwen3", "llama"):
        return transformers.AutoConfig.for_model(family, **settings)
    text = transformers.Gemma4TextConfig(**settings)
    return transformers.Gemma4Config(text_config=text, vision_config=None, audio_config=None)


def load_transformers(folder: Path, **options: Any) -> Any:
    import torch
    from transformers import AutoModelForCausalLM

    options = {"dtype": torch.float32, "attn_implementation": "eager", "experts_implementation": "eager"} | options
    model, loading = AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True, **options)
    if any(loading.values()):
        raise ValueError(f"{folder} does not hold exactly the model's tensors: {loading}")
    return model


def logits_of(model: Any, tokens: Sequence[int], first: int = 0) -> Floats:
    import torch

    with torch.inference_mode():
        output = model(torch.tensor([tokens], device=model.device), logits_to_keep=len(tokens) - first)
    return np.asarray(output.logits[0].float().cpu())


def coded_logits(model: Any, layers: list[int], key_bits: int, value_bits: int) -> Floats:
    """transformers has no TurboQuant, so its attention is handed what turbo.py makes of the keys and values."""
    import torch

    module = sys.modules[type(model).__module__]
    attend = module.eager_attention_forward

    def attend_to_codes(layer: Any, queries: Any, keys: Any, values: Any, *rest: Any, **more: Any) -> Any:
        if layer.layer_idx in layers:
            # tachy keeps a key's rotary pairs side by side.
            paired = np.arange(keys.shape[-1]).reshape(2, -1).T.ravel()
            keys = torch.from_numpy(turbo.round_trip(keys.numpy()[..., paired], key_bits, False)[..., paired.argsort()])
            values = torch.from_numpy(turbo.round_trip(values.numpy(), value_bits, True))
        return attend(layer, queries, keys, values, *rest, **more)

    with mock.patch.object(module, "eager_attention_forward", attend_to_codes):
        return logits_of(model, TOKENS)


def remake(name: str, folder: Path) -> None:
    import torch
    from transformers import AutoModelForCausalLM

    AutoModelForCausalLM.from_config(make_config(name, SETTINGS[name])).save_pretrained(folder)
    shapes = {key: list(tensor.shape) for key, tensor in load_file(folder / "model.safetensors").items()}
    (FIXTURES / name).mkdir(parents=True, exist_ok=True)
    (FIXTURES / name / "shapes.json").write_text(json.dumps(shapes) + "\n", encoding="utf-8")
    shutil.copy(folder / "config.json", FIXTURES / name)
    write_checkpoint(name, folder)
    model = load_transformers(folder)
    greedy = model.generate(torch.tensor([TOKENS[:11]]), do_sample=False, max_new_tokens=29, eos_token_id=-1)
    logits = logits_of(model, TOKENS)
    rounding = logits_of(load_transformers(folder, dtype=torch.bfloat16), TOKENS) - logits
    bf16_error = np.median(np.linalg.norm(rounding, axis=1) / np.linalg.norm(logits, axis=1))
    answers = {"logits": logits, "greedy": greedy[0, 11:].numpy(), "bf16_error": bf16_error}
    if name in CODED:
        answers |= {f"last_{key}": coded_logits(model, CODED[name], *bits)[-4:] for key, bits in BITS.items()}
    np.savez(FIXTURES / name / "answers.npz", allow_pickle=False, **answers)


def remake_sampling() -> None:
    """The probabilities that transformers draws from. Some logits are equal."""
    import torch
    from transformers import TemperatureLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

    logits = torch.from_numpy(uniform("logits", (1, 24), 1.5))
    logits[0, 20] = logits.sort(descending=True).values[0, 4]
    cases = []
    for temperature, top_k, top_p in [(1.0, 0, 1.0), (0.5, 0, 0.9), (2.0, 5, 1.0), (1.5, 12, 0.8), (1.0, 0, 0.0)]:
        scores = TopKLogitsWarper(top_k or 24)(None, TemperatureLogitsWarper(temperature)(None, logits))
        shares = TopPLogitsWarper(top_p)(None, scores).softmax(-1)
        cases.append({"settings": [temperature, top_k, top_p], "probabilities": shares[0].tolist()})
    text = json.dumps({"logits": logits[0].tolist(), "cases": cases})
    (FIXTURES / "sampling.json").write_text(text + "\n", encoding="utf-8")


def main() -> None:
    if len(sys.argv) > 1:
        write_checkpoint(sys.argv[1], Path(sys.argv[2]))
        return
    for name in SETTINGS:
        with tempfile.TemporaryDirectory() as folder:
            remake(name, Path(folder))
    remake_sampling()


if __name__ == "__main__":
    main()
