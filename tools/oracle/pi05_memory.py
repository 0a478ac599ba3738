"""π0.5 with observation memory: the `pi05` run of lerobot_runs.py, with a deeper, SYNTHETIC SigLIP. Needs only numpy.

pi05_memory_reference.py remakes the expected actions.
"""

from pathlib import Path
from typing import Any

import numpy as np

from arrays import uniform
from lerobot_runs import FIXTURES, write_run
from pi05_edit import Folder
from synthetic import Tensor, biased, scale

EXPECTED = FIXTURES / "lerobot/memory.npz"
VISION = {"hidden_size": 144, "intermediate_size": 32, "num_hidden_layers": 5, "num_attention_heads": 2}
CAMERAS = "observation.images.base_0_rgb", "observation.images.left_wrist_0_rgb", "observation.images.right_wrist_0_rgb"
TICKS, CHUNK, SIDE, LANGUAGE_WIDTH = 7, 4, 42, 32
BOTH = {"use_visual_memory": True, "use_proprioceptive_memory": True}
USUAL = {"memory_frames": 3, "memory_stride": 2, "memory_temporal_attention_every": 2}
CASES: dict[str, dict[str, Any]] = {
    "both": BOTH,
    "frames": {"use_visual_memory": True, "memory_temporal_attention_every": 5},
    "states": {"use_proprioceptive_memory": True, "memory_frames": 4, "memory_stride": 1},
    "every_layer": BOTH | {"memory_frames": 2, "memory_stride": 3, "memory_temporal_attention_every": 1},
    "one_frame": BOTH | {"memory_frames": 1},
}


def vision_tower(root: str) -> list[Tensor]:
    width, hidden = VISION["hidden_size"], VISION["intermediate_size"]
    tower = f"{root}.vision_tower"
    tensors = biased(f"{tower}.embeddings.patch_embedding", width, 3, 14, 14, gain=3)
    tensors.append(Tensor(f"{tower}.embeddings.position_embedding.weight", ((SIDE // 14) ** 2, width), 0.2))
    norms = [f"{tower}.post_layernorm"]
    for layer in (f"{tower}.encoder.layers.{index}" for index in range(VISION["num_hidden_layers"])):
        norms += [f"{layer}.layer_norm1", f"{layer}.layer_norm2"]
        tensors += [
            each for name in ("q", "k", "v", "out") for each in biased(f"{layer}.self_attn.{name}_proj", width, width)
        ]
        tensors += biased(f"{layer}.mlp.fc1", hidden, width) + biased(f"{layer}.mlp.fc2", width, hidden)
    tensors += [
        each for norm in norms for each in (scale(f"{norm}.weight", width), Tensor(f"{norm}.bias", (width,), 0.1))
    ]
    return tensors + biased(f"{root}.multi_modal_projector.linear", LANGUAGE_WIDTH, width)


def write_checkpoint(root: Path, name: str) -> Folder:
    folder, settings = write_run("pi05", root), USUAL | CASES[name]
    added = vision_tower("model.paligemma_with_expert.paligemma.model")
    if settings.get("use_proprioceptive_memory"):
        added += biased("model.proprio_history_proj", LANGUAGE_WIDTH, 32, gain=3)
        with folder.step("pi05_prepare_state_tokenizer_processor_step") as step:
            step["config"]["include_state_in_prompt"] = False
    with folder.json() as config:
        config |= settings | {"image_resolution": [SIDE, SIDE], "chunk_size": CHUNK, "n_action_steps": CHUNK}
    with folder.tensors() as tensors:
        tensors |= {tensor.name: uniform(*tensor[:4]) for tensor in added}
    return folder


def observation(tick: int, robot: int = 0) -> dict[str, Any]:
    middle = np.array([0.08, -0.19, 0.41, 1.93, 1.72, -0.83, 0.009, -0.007], np.float32)
    frames = {key: (128 + uniform(f"{key} {tick} {robot}", (12, 16, 3), 70)).astype(np.uint8) for key in CAMERAS}
    state = middle + uniform(f"state {tick} {robot}", (8,), 0.3)
    noise = uniform(f"noise {tick} {robot}", (CHUNK, 32), 1)
    return frames | {"observation.state": state, "task": "put the red block in the yellow zone", "noise": noise}
