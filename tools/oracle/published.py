#!/usr/bin/env python3
"""Tiny SYNTHETIC language models, in the forms in which real ones are published. Importing this needs only NumPy.

Run it, with transformers 5.27 and nvidia-modelopt 0.49, to remake
tests/fixtures/decoder/published.tar.xz. That holds each folder as its library wrote it, and in `logits.npy` what
transformers gives in float32 with the library's own dequantised weights. Activations and caches are not rounded there.
"""

import re
import tarfile
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import decoder
from arrays import uniform

ARCHIVE = decoder.FIXTURES / "published.tar.xz"
TOKENS = [token % 96 for token in decoder.TOKENS]
STORED_ROWS = slice(1, None, 2)

SIZES = {"vocab_size": 96, "hidden_size": 256, "intermediate_size": 384, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 64}
GEMMA = SIZES | {"global_head_dim": 128, "sliding_window": 8, "final_logit_softcapping": 30.0}
GEMMA |= {"attention_k_eq_v": True, "num_global_key_value_heads": 1}
EXPERTS = {"enable_moe_block": True, "num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 128}


def config_of(name: str) -> Any:
    import transformers

    if name == "like_12b":
        tower = {"patch_size": 2, "mm_embed_dim": 4, "mm_posemb_size": 2, "output_proj_dims": 4}
        return transformers.Gemma4UnifiedConfig(
            text_config=GEMMA, vision_config=tower, audio_config={"audio_embed_dim": 4}
        )
    if name == "like_12b_text":
        return transformers.Gemma4UnifiedTextConfig(**GEMMA)
    is_gemma = name == "like_26b"
    return decoder.make_config(name, GEMMA | EXPERTS | {"hidden_size_per_layer_input": 0} if is_gemma else SIZES)


def make_model(name: str, dtype: str = "bfloat16") -> Any:
    """Rows repeat, so that the archive compresses. Seven divides no size, so a row in the wrong place still shows; and
    every expert and block has a magnitude of its own, so a scale in the wrong place does."""
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_config(config_of(name), dtype=getattr(torch, dtype))
    for key, tensor in model.state_dict().items():
        values = uniform(key.rpartition(".layers.")[2], tuple(tensor.shape), *decoder.spread_of(key, tensor.shape))
        if "_proj" in key and values.ndim > 1:
            rows = np.arange(values.size // values.shape[-1])
            values = values.reshape(len(rows), -1)[rows % 7] / 2.0 ** (rows[:, None] // 128 % 3 - 1)
        tensor.copy_(torch.from_numpy(values).reshape(tensor.shape))
    return model.eval()


def with_weights(name: str, weights: dict[str, Any]) -> Any:
    """The model in float32, with these linear layers' weights. An expert's go to their rows of its stacks."""
    model = make_model(name).float()
    for module, values in weights.items():
        if found := re.fullmatch(r"(.*\.experts)\.(\d+)\.(\w+)_proj", module):
            experts, index = model.get_submodule(found[1]), int(found[2])
            gate, up = experts.gate_up_proj.data[index].chunk(2)
            {"gate": gate, "up": up, "down": experts.down_proj.data[index]}[found[3]].copy_(values)
        else:
            model.get_submodule(module).weight.data.copy_(values)
    return model


def modelopt_weight(saved: dict[str, Any], module: str) -> Any:
    import torch
    from modelopt.torch.quantization.qtensor import FP8QTensor, MXFP8QTensor, NVFP4QTensor

    codes, scales = saved[f"{module}.weight"], saved[f"{module}.weight_scale"]
    if codes.dtype == torch.uint8:
        packed = NVFP4QTensor(torch.Size([len(codes), 2 * codes.shape[1]]), torch.float32, codes)
        return packed.dequantize(scale=scales, double_scale=saved[f"{module}.weight_scale_2"], block_sizes={-1: 16})
    if scales.dtype == torch.uint8:
        return MXFP8QTensor(codes.shape, torch.float32, codes).dequantize(scale=scales)
    values = FP8QTensor(codes.shape, torch.float32, codes)
    if scales.dim() == 4:
        return values.dequantize(scale=scales[:, 0, :, 0], block_sizes={-1: 128, -2: 128})
    return values.dequantize(scale=scales.reshape(-1, 1))


def calibrate(model: Any, recipes: dict[str, str], inputs_only: bool = False) -> Any:
    """Each of ModelOpt's recipes is for the modules that match its pattern."""
    import modelopt.torch.quantization as mtq
    import torch

    entries = [{"quantizer_name": "*", "enable": False}]
    for pattern, recipe in recipes.items():
        enabled = [entry for entry in getattr(mtq, recipe)["quant_cfg"] if entry.get("cfg")]
        enabled = [entry for entry in enabled if not inputs_only or "input" in entry["quantizer_name"]]
        entries += [entry | {"quantizer_name": pattern + entry["quantizer_name"]} for entry in enabled]
    entries += [{"quantizer_name": kept, "enable": False} for kept in ("*lm_head*", "*router*", "*embed*")]
    config = {"quant_cfg": entries + ([] if inputs_only else mtq.FP8_KV_CFG["quant_cfg"]), "algorithm": "max"}
    return mtq.quantize(model, config, lambda each: each(torch.tensor([TOKENS])))


def by_modelopt(name: str, recipes: dict[str, str], out: Path) -> Any:
    """With an FP8 cache. Where activations are in FP8 too, `simulated.npy` gets the logits with ModelOpt's rounding
    of those. It can round to NVFP4 and MXFP8 only on a GPU."""
    from modelopt.torch.export import export_hf_checkpoint
    from safetensors.torch import load_file

    model = make_model(name)
    model.config.architectures = [type(model).__name__]
    export_hf_checkpoint(calibrate(model, recipes), export_dir=out)
    saved = load_file(out / "model.safetensors")
    modules = [key.removesuffix(".weight_scale") for key in saved if key.endswith(".weight_scale")]
    weights = {module: modelopt_weight(saved, module) for module in modules}
    if of_inputs := {pattern: recipe for pattern, recipe in recipes.items() if re.match("FP8_(DEFAULT|PER)", recipe)}:
        simulation = calibrate(with_weights(name, weights), of_inputs, inputs_only=True)
        np.save(out / "simulated.npy", decoder.logits_of(simulation, TOKENS)[STORED_ROWS])
    return with_weights(name, weights)


def by_transformers(name: str, options: dict[str, Any], out: Path) -> Any:
    """Quantising is plain PyTorch, but transformers first asks for a GPU. It dequantises on a CPU by itself."""
    import torch
    from transformers import AutoModelForCausalLM, FineGrainedFP8Config
    from transformers.integrations.finegrained_fp8 import Fp8Dequantize
    from transformers.quantizers.quantizer_finegrained_fp8 import FineGrainedFP8HfQuantizer

    with tempfile.TemporaryDirectory() as source, mock.patch.object(FineGrainedFP8HfQuantizer, "validate_environment"):
        make_model(name).save_pretrained(source)
        config = FineGrainedFP8Config(modules_to_not_convert=["lm_head", ".*router"], **options)
        quantized = AutoModelForCausalLM.from_pretrained(source, quantization_config=config)
        quantized.save_pretrained(out)
    if name != "like_26b":
        return AutoModelForCausalLM.from_pretrained(out, dtype=torch.float32)
    # Its loader takes the routers' `scale` for FP8's, so Gemma's tensors are handed to its dequantiser one by one.
    model, saved = make_model(name).float(), quantized.state_dict()
    for key, tensor in model.state_dict().items():
        parts = {f"weight{part}": saved[key + part] for part in ("", "_scale_inv") if key + part in saved}
        tensor.copy_(Fp8Dequantize(None).convert(parts, key)[key] if len(parts) > 1 else saved[key])
    return model


def unquantized(name: str, dtype: str, options: dict[str, Any], out: Path) -> Any:
    from transformers import AutoModelForCausalLM

    make_model(name, dtype).save_pretrained(out, **options)
    return AutoModelForCausalLM.from_pretrained(out, dtype="float32", variant=options.get("variant"))


# Each writes a folder, and gives the model that is the truth.
CASES: dict[str, Callable[[Path], Any]] = {
    "modelopt_fp8": partial(by_modelopt, "llama", {"": "FP8_DEFAULT_CFG"}),
    "modelopt_fp8_channels": partial(by_modelopt, "llama", {"": "FP8_PER_CHANNEL_PER_TOKEN_CFG"}),
    "modelopt_fp8_blocks": partial(by_modelopt, "qwen3", {"": "FP8_2D_BLOCKWISE_WEIGHT_ONLY_CFG"}),
    "modelopt_fp8_experts": partial(by_modelopt, "like_26b", {"": "FP8_DEFAULT_CFG"}),
    "modelopt_mxfp8": partial(by_modelopt, "qwen3", {"": "MXFP8_DEFAULT_CFG"}),
    "modelopt_nvfp4": partial(by_modelopt, "qwen3", {"": "NVFP4_DEFAULT_CFG"}),
    "modelopt_nvfp4_weights": partial(by_modelopt, "llama", {"": "W4A16_NVFP4_CFG"}),
    "modelopt_nvfp4_experts": partial(by_modelopt, "like_26b", {"*experts": "NVFP4_DEFAULT_CFG"}),
    "modelopt_mixed": partial(by_modelopt, "llama", {"*self_attn": "FP8_DEFAULT_CFG", "*mlp": "NVFP4_DEFAULT_CFG"}),
    "modelopt_cache": partial(by_modelopt, "llama", {}),
    "fp8_blocks": partial(by_transformers, "qwen3", {}),
    "fp8_blocks_experts": partial(by_transformers, "like_26b", {}),
    "fp8_powers": partial(by_transformers, "qwen3", {"scale_fmt": "ue8m0"}),
    "like_12b": partial(unquantized, "like_12b", "bfloat16", {}),
    "like_12b_text": partial(unquantized, "like_12b_text", "bfloat16", {}),
    "float16": partial(unquantized, "llama", "float16", {}),
    "float16_variant": partial(unquantized, "llama", "float16", {"variant": "fp16"}),
    "float16_shards": partial(unquantized, "llama", "float16", {"variant": "fp16", "max_shard_size": "1MB"}),
}


def extract(folder: Path) -> None:
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(folder, filter="data")


def anonymous(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    return entry.replace(mtime=0, uid=0, gid=0, uname="", gname="", deep=False)


def main() -> None:
    with tempfile.TemporaryDirectory() as root, tarfile.open(ARCHIVE, "w:xz", preset=9) as archive:
        for name, write in CASES.items():
            folder = Path(root, name)
            np.save(folder / "logits.npy", decoder.logits_of(write(folder), TOKENS)[STORED_ROWS])
            archive.add(folder, name, filter=anonymous)


if __name__ == "__main__":
    main()
