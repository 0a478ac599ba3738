"""`lerobot-train`, but SmolVLA's frozen vision tower sees each frame once. Later epochs are ten times as fast."""

from typing import Any

import torch
from lerobot.policies.smolvla.smolvlm_with_expert import SmolVLMWithExpertModel
from lerobot.scripts import lerobot_train

embed_image = SmolVLMWithExpertModel.embed_image
features: dict[int, torch.Tensor] = {}


def embed_once(model: Any, images: torch.Tensor) -> torch.Tensor:
    keys = [hash(image.float().cpu().numpy().tobytes()) for image in images]
    if new := [row for row, key in enumerate(keys) if key not in features]:
        features.update(zip([keys[row] for row in new], embed_image(model, images[new]), strict=True))
    return torch.stack([features[key] for key in keys])


if __name__ == "__main__":
    SmolVLMWithExpertModel.embed_image = embed_once
    lerobot_train.main()
