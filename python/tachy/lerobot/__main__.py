"""Writes the settings with which `lerobot-policy-server` serves a checkpoint, and prints the commands for both ends."""

import argparse
import json
import os
import re
import shlex
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args

import draccus
from lerobot.configs import RTCAttentionSchedule
from lerobot.policies import RTCConfig, validate_trained_rtc_horizon
from lerobot.remote_inference import ExecutionConfig, ModelConfig, ServerConfig
from lerobot.transport import ZenohConfig
from lerobot.utils.constants import ACTION, OBS_STATE

from .._errors import Error
from .._local import Precision
from ._features import SEMANTICS, camera_features, joints_feature
from .configuration_tachy import TachyConfig

ENDPOINT = "tcp/127.0.0.1:7447"  # The client's default.


def frame_size(text: str) -> tuple[int, int]:
    if not (found := re.fullmatch(r"([1-9]\d*)x([1-9]\d*)", text)):
        raise argparse.ArgumentTypeError(f"'{text}' is not a width and a height, such as 640x480")
    return int(found[1]), int(found[2])


def from_anywhere(name: str) -> str:
    """The server may start in another folder. A hub id or a preset stays as it is."""
    path = os.path.expanduser(name)  # noqa: PTH111 (Path would drop the "./" that rules out a hub id.)
    return str(Path(path).absolute()) if Path(path).exists() else name


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m tachy.lerobot", description=__doc__)
    add = parser.add_argument
    add("model", type=from_anywhere, metavar="MODEL", help="A checkpoint folder or a hub id")
    add("--out", type=Path, default="served", help="The new folder to write; by default `served`")
    add("--fps", type=float, required=True, help="The rate of the training data, which no checkpoint records")
    add("--frame", type=frame_size, metavar="WxH", help="The size of the robot's frames; by default training's")
    add("--rtc-mode", choices=["guided", "trained"], help="The kind of real-time chunking; by default the checkpoint's")
    engine = parser.add_argument_group("as for `tachy serve`").add_argument
    engine("--device", dest="runs_on", choices=["auto", "cpu", "cuda"])
    engine("--precision", choices=get_args(Precision), metavar="PRECISION")
    for flag in ("--calibration", "--robot", "--tokenizer"):
        engine(flag, type=from_anywhere)
    return parser.parse_args()


def chunking(described: Mapping[str, Any], mode: str) -> RTCConfig:
    """The server's settings replace the policy's own, so they start as a copy."""
    chunk, delay, horizon = described["chunk"], described["rtc_training_max_delay"], described["execution_horizon"]
    if mode == "trained":  # There the horizon only limits how many rows the policy is sent.
        validate_trained_rtc_horizon(horizon := delay, chunk, delay)
    return RTCConfig(
        mode=mode,
        prefix_attention_schedule=RTCAttentionSchedule[described["rtc_schedule"].upper()],
        max_guidance_weight=described["rtc_max_guidance"],
        execution_horizon=min(horizon, chunk),
    )


def plan(policy: TachyConfig, arguments: argparse.Namespace) -> tuple[ServerConfig, list[str]]:
    """The server's settings, and the flags that its client must be given."""
    if policy.is_remote:  # That server could change its weights under the identity that clients have pinned.
        raise Error(f"{policy.model} is a server already; pass it to lerobot-rollout as --policy.model")
    described, fps = policy.described, arguments.fps
    cameras, rename_map = camera_features(described, policy.saved_rename_map(), arguments.frame)
    if "history" in described:
        raise Error("this policy depends on every tick, and LeRobot's server skips ticks; use `tachy serve`")
    if "environment_width" in described or not described["state_width"]:
        raise Error("this policy takes an environment state or no joints, unlike LeRobot's robots; use `tachy serve`")
    if described["rtc_mode"]:
        rtc = chunking(described, arguments.rtc_mode or described["rtc_mode"])
        execution = ExecutionConfig(["chunk", mode := f"rtc_{rtc.mode}"], fps, rtc)
    elif arguments.rtc_mode:
        raise Error("this policy has no real-time chunking; leave out --rtc-mode")
    else:
        execution = ExecutionConfig([mode := "chunk"], fps)
    server = ServerConfig(
        deployment="tachy",
        model=ModelConfig(str(arguments.out.absolute() / "policy"), device="cpu"),
        execution=execution,
        zenoh=ZenohConfig(listen_endpoints=[ENDPOINT]),
        semantics=SEMANTICS,
        features=[joints_feature(OBS_STATE, described, "state_names"), *cameras],
        action_feature=joints_feature(ACTION, described, "action_names"),
    )
    inference = {"type": "remote", "deployment": server.deployment, "semantics": SEMANTICS, "mode": mode}
    flags = [*(f"--inference.{name}={value}" for name, value in inference.items()), f"--fps={fps:g}"]
    return server, [*flags, f"--rename_map={json.dumps(rename_map)}"] if rename_map else flags


def write(folder: Path, policy: Mapping[str, Any], server: ServerConfig) -> None:
    """The policy has a folder of its own, since LeRobot hashes all of it into the identity that clients pin."""
    if folder.exists():
        raise Error(f"{folder} exists, and may have been edited; remove it, or name another with --out")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(suffix=".partial", dir=folder.parent) as temporary:
        partial = Path(temporary, "served")
        (partial / "policy").mkdir(parents=True)
        (partial / "policy/config.json").write_text(json.dumps({"type": "tachy", **policy}, indent=2) + "\n")
        plain = json.loads(json.dumps(draccus.encode(server)))  # draccus cannot read its own YAML of LeRobot's enums.
        (partial / "server.yaml").write_text(draccus.dump(plain, default_flow_style=None, sort_keys=False))
        partial.rename(folder)


def main() -> None:
    arguments = parse_arguments()
    names = ("model", "runs_on", "precision", "calibration", "robot", "tokenizer")
    policy = {name: value for name in names if (value := getattr(arguments, name)) is not None}
    try:
        server, client = plan(TachyConfig(**policy), arguments)
        write(arguments.out, policy, server)
    except (Error, OSError, ValueError) as error:
        sys.exit(f"error: {error}")
    flags = ["--policy.discover_packages_path=tachy.lerobot", f"--config_path={arguments.out / 'server.yaml'}"]
    frames = (f"{each.name} at {each.shape[1]}x{each.shape[0]}" for each in server.features if each.kind == "rgb")
    print(f"The server takes {', '.join(frames)}.")
    print(f"Start it with:\n  lerobot-policy-server {shlex.join(flags)}")
    print(f"At the robot, add your --robot flags and --task to:\n  lerobot-rollout {shlex.join(client)}")


if __name__ == "__main__":  # LeRobot imports every module of a plug-in.
    main()
