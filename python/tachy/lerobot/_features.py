"""The features that LeRobot's server and its clients agree on. Each `described` is metadata under "tachy"."""

from collections.abc import Mapping
from typing import Any

from lerobot.utils.feature_spec import FeatureSpec

from .._errors import Error
from ._cameras import lerobot_key

# LeRobot wants a name for the units and conventions, and only compares it with the client's.
SEMANTICS = "as_trained"


def joints_feature(key: str, described: Mapping[str, Any], setting: str) -> FeatureSpec:
    """The client puts the robot's joints in the order of these names, or refuses the robot."""
    if not (names := described[setting]):
        raise Error(
            f"LeRobot's client needs the names of the joints in {key}, which the checkpoint does not give; list them "
            f'in training\'s order as "{setting}" in a robot file, and pass that as --robot'
        )
    return FeatureSpec(key, (len(names),), "float32", names=names, semantics=SEMANTICS)


def camera_features(
    described: Mapping[str, Any], trained_map: Mapping[str, str], frame: tuple[int, int] | None
) -> tuple[list[FeatureSpec], dict[str, str]]:
    """Also gives the client's --rename_map. `frame` is every camera's width and height, if they are not training's."""
    features = []
    rename_map: dict[str, str] = {}
    for camera in described["cameras"]:
        if camera["presence"] == "optional" and camera["width"] is None:
            continue  # The server has no optional features.
        renamed = {name: camera["key"] for name in camera["names"] if trained_map.get(name) == camera["key"]}
        key = camera["key"] if renamed else lerobot_key(camera["names"][0])
        width, height = frame or (camera["width"], camera["height"])
        if width is None:
            raise Error(f"the checkpoint does not give the size of {key}; pass the robot's, such as --frame 640x480")
        features.append(FeatureSpec(key, (height, width, 3), "uint8", "rgb", semantics=SEMANTICS))
        rename_map |= renamed
    return features, rename_map
