#!/usr/bin/env python3
"""PEFT adapters with seeded factors on the small checkpoints, and LeRobot's answers with them unmerged.

Tests import `write_adapter`. Run as a script, with lerobot[pi]==0.7.1 and peft, it remakes what PEFT saves (each
adapter's configuration and its tensors' names and shapes) and the answers:

    python tools/oracle/pi05_adapters.py tests/fixtures/lerobot
"""

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from openpi_cases import uniform
from pi05_checkpoint import SIZES, write_checkpoint
from pi05_edit import Folder, read_tensors, write_tensors
from pi05_variants import CASE

# The model, and what differs from LeRobot's own choice of layers.
ADAPTERS: dict[str, tuple[str, dict[str, Any]]] = {
    "usual": ("pi05", {"r": 4}),
    "usual_pi0": ("pi0", {"r": 16, "lora_alpha": 32}),
    "elaborate": (
        "pi05",
        {
            "r": 3,
            "lora_alpha": 2,
            "use_rslora": True,
            "target_modules": r".*(layers\.1\..*(_proj|fc1|dense)|projector\.linear|paligemma\.lm_head)",
            "rank_pattern": {"up_proj": 8},
            "alpha_pattern": {"self_attn.k_proj": 5},
            "bias": "lora_only",
            "modules_to_save": ["time_mlp_out"],
        },
    ),
}


def write_adapter(saved: dict[str, Any], base: Path, path: Path) -> Folder:
    """A training run's folder: `base`'s, with an adapter in place of the weights."""
    folder = Folder(base, path)
    (path / "model.safetensors").unlink()
    with folder.json() as config:
        config["use_peft"] = True
    (path / "adapter_config.json").write_text(json.dumps(saved["config"] | {"base_model_name_or_path": str(base)}))
    tensors = {name: uniform(name, *shape) / 16 for name, shape in saved["shapes"].items()}
    write_tensors(path / "adapter_model.safetensors", tensors)
    return folder


def main() -> None:
    from peft import PeftModel

    from pi05_reference import Reference

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    output = parser.parse_args().output
    saved: dict[str, Any] = {}
    actions: dict[str, Any] = {}
    for name, (model, settings) in ADAPTERS.items():
        with tempfile.TemporaryDirectory() as scratch:
            base, fresh, trained = (Path(scratch) / part for part in ("base", "fresh", "trained"))
            write_checkpoint(base, 1, SIZES["small"], model)
            policy = Reference(base).policy
            policy.config.pretrained_path = base
            policy.wrap_with_peft(peft_cli_overrides=settings).save_pretrained(fresh, save_embedding_layers=False)
            config = json.loads((fresh / "adapter_config.json").read_text()) | {"base_model_name_or_path": None}
            tensors = read_tensors(fresh / "adapter_model.safetensors")
            saved[name] = {"config": config, "shapes": {key: tensor.shape for key, tensor in tensors.items()}}

            reference = Reference(base)
            reference.policy = PeftModel.from_pretrained(
                reference.policy, write_adapter(saved[name], base, trained).path
            )
            actions[name] = reference.actions(CASE)
    lines = [f"{json.dumps(name)}: {json.dumps(adapter)}" for name, adapter in saved.items()]
    (output / "adapters.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    np.savez(output / "adapters.npz", **actions)


if __name__ == "__main__":
    main()
