#!/usr/bin/env python3
"""The small π0.5 as ModelOpt and compressed-tensors save it. Importing this needs only NumPy.

Run it, with LeRobot, nvidia-modelopt==0.49.0 and compressed-tensors==0.21.0, to remake tests/fixtures/quantized.npz.
That holds what each library's files have beyond the small checkpoint, and LeRobot's float32 actions with the
library's own rounded weights.
"""

import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from pi05_checkpoint import SIZES, decode, encode, write_checkpoint
from pi05_edit import DTYPES, Folder, read_tensors

FIXTURES = Path(__file__).parents[2] / "tests/fixtures"
ANSWERS, CASE = FIXTURES / "quantized.npz", FIXTURES / "pi05/two_cameras"
LAYER = "model.paligemma_with_expert.gemma_expert.model.layers.0"
# Rotated, stacked and gated matrices, and one that only the set-up reads.
MODULES = [
    *(f"{LAYER}.self_attn.{name}_proj" for name in "qkv"),
    *(f"{LAYER}.mlp.{name}_proj" for name in ("gate", "up", "down")),
    "model.time_mlp_out",
]
MODELOPT = ["FP8_DEFAULT_CFG", "NVFP4_DEFAULT_CFG", "NVFP4_DEFAULT_CFG,smoothed"]
COMPRESSED = ["FP8", "FP8_DYNAMIC", "FP8_BLOCK", "W8A8", "NVFP4", "MXFP4", "MXFP8"]


def overlay(folder: Folder, scheme: str) -> Any:
    """Turns a copy of the small checkpoint into the library's, and returns the expected actions."""
    with np.load(ANSWERS) as answers, folder.tensors() as tensors, folder.json() as config:
        for module in MODULES:
            del tensors[f"{module}.weight"]
        for key in answers:
            if key.startswith(f"{scheme} model."):
                _, name, dtype = key.split()
                tensors[name] = answers[key].view(DTYPES[dtype])
        files = json.loads(answers[f"{scheme} files"].tobytes())
        config["quantization_config"] = files.pop("config.json")["quantization_config"]
        for name, contents in files.items():
            (folder.path / name).write_text(json.dumps(contents), encoding="utf-8")
        return answers[f"{scheme} actions"]


def repeat_rows(folder: Folder) -> None:
    """So that the fixture compresses. Seven divides no size, so a row in the wrong place still shows."""
    with folder.tensors() as tensors:
        for name in (f"{module}.weight" for module in MODULES):
            rows = np.arange(len(tensors[name]))
            values = decode(tensors[name])[rows % 7] / (1 + rows[:, None] // 128 % 2)
            tensors[name] = encode(values, tensors[name].dtype.kind == "f")


def as_pretrained(reference: Any) -> Any:
    """Both libraries save models of transformers."""
    from transformers import PretrainedConfig, PreTrainedModel

    class Wrapper(PreTrainedModel):  # type: ignore[misc, unused-ignore]
        def forward(self, *_: Any) -> None:
            """ModelOpt runs this to find layers that should share their scales. So none does."""

    model = Wrapper(PretrainedConfig(architectures=["PI05Policy"]))
    model.model = reference.policy.model
    model.all_tied_weights_keys = {}
    both = model.model.paligemma_with_expert.paligemma
    both.lm_head.weight = type(both.lm_head.weight)(both.lm_head.weight.clone())
    return model


def with_modelopt(scheme: str, reference: Any, out: Path) -> Callable[[str], Any]:
    import modelopt.torch.quantization as mtq
    import torch
    from modelopt.torch.export import export_hf_checkpoint
    from modelopt.torch.quantization.model_calib import apply_pre_quant_scale_and_smooth
    from modelopt.torch.quantization.qtensor import FP8QTensor, NVFP4QTensor
    from safetensors.torch import load_file

    model, config = as_pretrained(reference), getattr(mtq, scheme.removesuffix(",smoothed"))
    enabled = [entry for entry in config["quant_cfg"] if entry.get("cfg") and "parent_class" not in entry]
    chosen = [entry | {"quantizer_name": name + entry["quantizer_name"]} for name in MODULES for entry in enabled]
    config = config | {"quant_cfg": [{"quantizer_name": "*", "enable": False}, *chosen]}
    mtq.quantize(model, config, lambda _: reference.actions(CASE))
    # AWQ's search needs a GPU, so its last step is given factors of ours.
    for name in MODULES if scheme.endswith(",smoothed") else []:
        module = model.get_submodule(name)
        module.input_quantizer._amax_for_smoothing = module.input_quantizer.amax
        apply_pre_quant_scale_and_smooth(module, 0.5 + torch.arange(module.in_features) % (3 + ("v_" in name)) / 2)
    export_hf_checkpoint(model, torch.float32, out)
    saved = load_file(out / "model.safetensors")

    def weight_of(module: str) -> Any:
        codes, scales = saved[f"{module}.weight"], saved[f"{module}.weight_scale"]
        if codes.dtype != torch.uint8:
            return FP8QTensor(codes.shape, torch.float32, codes).dequantize(scale=scales)
        packed = NVFP4QTensor(torch.Size([len(codes), 2 * codes.shape[1]]), torch.float32, codes)
        values = packed.dequantize(scale=scales, double_scale=saved[f"{module}.weight_scale_2"], block_sizes={-1: 16})
        return values * saved.get(f"{module}.pre_quant_scale", 1)  # It multiplies the input.

    return weight_of


def with_compressed_tensors(scheme: str, reference: Any, out: Path) -> Callable[[str], Any]:
    from compressed_tensors import ModelCompressor
    from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config, preset_name_to_scheme
    from compressed_tensors.quantization.lifecycle.forward import fake_quantize
    from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

    model, weights = as_pretrained(reference), {}
    apply_quantization_config(model, QuantizationConfig(config_groups={"0": preset_name_to_scheme(scheme, MODULES)}))
    # The library leaves observing to its callers. These are minima and maxima.
    for name in MODULES:
        module = model.get_submodule(name)
        w, args = module.weight.data, module.quantization_scheme.weights
        rows, blocks = module.weight_scale.shape if module.weight_scale.dim() == 2 else (1, 1)
        tiles = w.reshape(rows, -1, blocks, w.shape[1] // blocks)
        whole = generate_gparam(w.min(), w.max()) if hasattr(module, "weight_global_scale") else None
        scales, _ = calculate_qparams(tiles.amin((1, 3)), tiles.amax((1, 3)), args, whole)
        module.weight_scale.data = scales.reshape(module.weight_scale.shape)
        if whole is not None:
            module.weight_global_scale.data = whole
        for unused in ("input_scale", "input_global_scale"):
            if hasattr(module, unused):
                getattr(module, unused).data.fill_(1)
        weights[name] = fake_quantize(w, module.weight_scale.data, None, args, global_scale=whole)
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(out)
    compressor.update_config(str(out))
    return weights.__getitem__


def main() -> None:
    from pi05_reference import Reference

    answers: dict[str, Any] = {}
    with tempfile.TemporaryDirectory() as temporary:
        write_checkpoint(Path(temporary, "small"), 1, SIZES["small"])
        source = Folder(Path(temporary, "small"), Path(temporary, "source"))
        repeat_rows(source)
        for scheme in MODELOPT + COMPRESSED:
            out, save = Path(temporary, scheme), with_modelopt if scheme in MODELOPT else with_compressed_tensors
            weight_of, reference = save(scheme, Reference(source.path), out), Reference(source.path)
            for module in MODULES:
                reference.policy.get_submodule(module).weight.data.copy_(weight_of(module))
            answers[f"{scheme} actions"] = reference.actions(CASE)

            names = {stored: name for name, stored in DTYPES.items()}
            for name, tensor in read_tensors(out / "model.safetensors").items():
                if name.rpartition(".")[0] in MODULES and not name.endswith(".bias"):
                    answers[f"{scheme} {name} {names[tensor.dtype.str]}"] = tensor
            files = {file.name: json.loads(file.read_bytes()) for file in out.glob("*config.json")}
            answers[f"{scheme} files"] = np.frombuffer(json.dumps(files).encode(), np.uint8)
    np.savez_compressed(ANSWERS, **answers)


if __name__ == "__main__":
    main()
