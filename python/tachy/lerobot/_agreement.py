"""Refuses a policy that is not the one that LeRobot has been set up for. Each `described` is metadata under "tachy"."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from .._errors import Error

# LeRobot reads these once, at its start.
LAYOUT = ("cameras", "state_width", "state_names", "chunk", "action_width", "action_names", "rtc_training_max_delay")


def check_joints(source: str, given: Sequence[str] | None, expected: Sequence[str]) -> None:
    """Either side may not know its names."""
    if given and expected and list(given) != list(expected):
        raise Error(f"{source} has the joints {list(given)}; expected the policy's, in their order: {list(expected)}")


def check_layout(described: Mapping[str, Any], at_start: Mapping[str, Any]) -> None:
    now, before = layout_of(described), layout_of(at_start)
    for key in LAYOUT:
        if now[key] != before[key]:
            raise Error(f"the new policy has the {key} {now[key]}, and not {before[key]}; start the command again")


def layout_of(described: Mapping[str, Any]) -> dict[str, Any]:
    return {**described, "cameras": {camera["key"]: camera["names"] for camera in described["cameras"]}}


def check_chunking(described: Mapping[str, Any], asked: Mapping[str, Any]) -> None:
    """A server fixes these options of a load for all of its clients. Only the guided mode has more than its name."""
    for option in asked if asked.get("rtc_mode") == "guided" else asked.keys() & {"rtc_mode"}:
        wanted, found = asked[option], described[option]
        if not (wanted == found if isinstance(wanted, str) else math.isclose(wanted, found, rel_tol=1e-6)):
            raise Error(
                f"LeRobot's real-time chunking has the {option} {wanted}, and the server's has {found}; "
                f"change LeRobot's, or start the server with --{option.replace('_', '-')}={wanted}"
            )
