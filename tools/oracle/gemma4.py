"""Gemma 4 at its published sizes in transformers, with SYNTHETIC weights."""

from typing import Any

import torch
from transformers import AutoModelForCausalLM

from decoder import make_config, spread_of

KEYS = "num_hidden_layers hidden_size intermediate_size num_attention_heads num_key_value_heads sliding_window"
LARGE = {"attention_k_eq_v": True, "hidden_size_per_layer_input": 0}
MIXTURE = {"enable_moe_block": True, "num_experts": 128, "top_k_experts": 8, "moe_intermediate_size": 704}
# The period of the full layers, the sizes of KEYS, and the rest.
SIZES: dict[str, tuple[int, tuple[int, ...], dict[str, Any]]] = {
    "gemma4-26b": (6, (30, 2816, 2112, 16, 8, 1024), {**LARGE, **MIXTURE, "num_global_key_value_heads": 2}),
    "gemma4-31b": (6, (60, 5376, 21504, 32, 16, 1024), {**LARGE, "num_global_key_value_heads": 4}),
    "gemma4-e2b": (5, (35, 1536, 6144, 8, 1, 512), {"num_kv_shared_layers": 20, "use_double_wide_mlp": True}),
    "gemma4-e4b": (6, (42, 2560, 10240, 8, 2, 512), {"num_kv_shared_layers": 18}),
}


def random_model(name: str, shallow: bool = False) -> Any:
    """In bf16 on the GPU. A shallow one has four layers, sliding and full in turn, of which the last two may share."""
    period, sizes, rest = SIZES[name]
    settings: dict[str, Any] = dict(zip(KEYS.split(), sizes, strict=True)) | rest | {"final_logit_softcapping": 30.0}
    if shallow:
        period = 2
        settings |= {"num_hidden_layers": 4, "num_kv_shared_layers": 2 * ("num_kv_shared_layers" in rest)}
    layers = range(1, settings["num_hidden_layers"] + 1)
    settings["layer_types"] = ["sliding_attention" if layer % period else "full_attention" for layer in layers]
    torch.manual_seed(1)
    with torch.device("cuda"):
        model = AutoModelForCausalLM.from_config(make_config(name, settings), dtype=torch.bfloat16)
    for key, tensor in model.state_dict().items():
        deviation, mean = spread_of(key, tensor.shape)
        tensor.normal_(mean, deviation)
    return model.eval()
