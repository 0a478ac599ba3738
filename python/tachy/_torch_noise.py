"""A policy's noise from torch's generator, so that a seed gives what it gives LeRobot's own policy."""

from collections.abc import Mapping
from typing import Any

import torch


def draw_noise(described: Mapping[str, Any], rows: int, device: torch.device) -> torch.Tensor | None:
    """[rows, *noise_shape], or None for a policy without noise. `described` is its metadata under "tachy"."""
    (height, width), draws = described["noise_shape"], described.get("noise_draws", 1)
    if height == 0:
        return None
    return torch.cat([torch.randn(rows, height // draws, width, device=device) for _ in range(draws)], dim=1)
