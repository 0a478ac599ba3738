"""From the frames of LeRobot's batch to those of a request."""

from typing import Any

import torch
from lerobot.utils.constants import OBS_IMAGES, OBS_PREFIX, OBS_STR

from .._batch import is_camera
from .._errors import Error


def lerobot_key(name: str) -> str:
    """A robot file may name a camera by the end of its key, and openpi writes slashes for dots."""
    dotted = name.replace("/", ".")
    return dotted if dotted.startswith(OBS_PREFIX) else f"{OBS_IMAGES}.{dotted.removeprefix('images.')}"


def request_names(cameras: list[dict[str, Any]], rename_map: dict[str, str]) -> dict[str, str]:
    """What a request must call each key of LeRobot's that is not one of its camera's names."""
    names = {}
    for camera in cameras:
        taken = {name for other in cameras if other is not camera for name in (other["key"], *other["names"])}
        for name in camera["names"]:
            # LeRobot has renamed the cameras already, and tachy applies that map to every request.
            if camera["key"] not in camera["names"] and rename_map.get(name) == camera["key"]:
                names[camera["key"]] = name
            elif (key := lerobot_key(name)) not in {*taken, *camera["names"]}:
                names[key] = name
    return names


def check_cameras(keys: list[str], cameras: list[dict[str, Any]], names: dict[str, str]) -> None:
    """Of a server's frames. Without this, a misspelt key would first show when a robot asks for actions."""
    for camera in cameras:
        if camera["presence"] == "required" and not any(is_camera(names.get(key, key), [camera]) for key in keys):
            raise Error(f"the server's features lack the camera {camera['key']}; its frames are [{', '.join(keys)}]")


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
