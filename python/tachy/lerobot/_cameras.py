"""From the frames of LeRobot's batch to those of a request."""

from typing import Any

import torch
from lerobot.utils.constants import OBS_STR

from .._errors import Error


def request_names(cameras: list[dict[str, Any]], rename_map: dict[str, str]) -> dict[str, str]:
    """What a request must call each camera whose key the checkpoint's `rename_map` would send to another.

    LeRobot has renamed the cameras already, and tachy applies that map to every request.
    """
    return {
        camera["key"]: name
        for camera in cameras
        for name in camera["names"]
        if camera["key"] not in camera["names"] and rename_map.get(name) == camera["key"]
    }


def frames_of(batch: dict[str, Any], names: dict[str, str], is_remote: bool) -> dict[str, torch.Tensor]:
    """Under the `names` of a request. Only frames that must travel are converted here, as the engine is faster."""
    cameras = {}
    for key, value in batch.items():
        if key.startswith(OBS_STR) and getattr(value, "ndim", 0) == 4:
            if (name := names.get(key, key)) in cameras:
                raise Error(f"two cameras stand for the data set's {name}; give each a key in --rename_map")
            cameras[name] = as_bytes(value) if is_remote or not value.is_cpu else value
    return cameras


def as_bytes(frames: torch.Tensor) -> torch.Tensor:
    """The uint8 frames that LeRobot made these from, on their own device. The engine rounds or refuses any others."""
    if frames.dtype != torch.float32 or frames.shape[1] != 3 or frames.numel() == 0:
        return frames
    scaled = frames.detach() * 255
    levels = (scaled + 0.5).to(torch.uint8)
    return levels.permute(0, 2, 3, 1).contiguous() if scaled.sub_(levels).abs_().max() < 1e-3 else frames
