"""A recording's episodes as a LeRobot data set. docs/guides/recordings.md says what each feature means."""

import math
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

import numpy as np
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from PIL import Image, ImageOps

from ._episodes import Contents, Step, policy_of, usual_interval
from ._errors import Error, printable
from ._export import MAX_FPS

MIN_VIDEO_SIDE = 64

README = """# Requests to a robot policy

`tachy export` wrote this data set from a server's recording. It is not a demonstration.

- A frame is a request, and not a control step. `timestamp` is nominal, and `tachy.seconds` is measured.
- `action` is the first row of the chunk that the policy predicted, and `tachy.chunk` is the whole chunk, row after
  row. The recording does not know which rows the robot executed.
"""


def write_dataset(contents: Contents, root: Path, fps: int | None, lossless: bool) -> dict[str, Any]:
    frames = sum(map(len, contents.episodes))
    interval = usual_interval(contents.episodes)
    fps = fps or min(max(round(1 / interval) if interval else 1, 1), MAX_FPS)
    notes = [*contents.warnings, *notes_on_images(contents, frames)]
    if interval and abs(fps * interval - 1) > 0.1:
        notes.append(
            f"requests came {1 / interval:.3g} times a second, and fps is {fps}; tachy.seconds has the true times"
        )

    sizes = {camera: counts.most_common(1)[0][0] for camera, counts in contents.sizes.items()}
    dataset = LeRobotDataset.create("tachy/recording", fps, features_of(contents, sizes, lossless), root=root)
    try:
        for episode in contents.episodes:
            for step in episode:
                dataset.add_frame(frame_of(step, episode[0], sizes))
            dataset.save_episode(parallel_encoding=False)
    except (ValueError, RuntimeError) as error:
        raise Error(f"record {step.place.name} cannot be exported: {error}") from error
    finally:
        dataset.finalize()
    (root / "README.md").write_text(README + (f"\n```text\n{lines(notes)}```\n" if notes else ""), encoding="utf-8")
    return {"episodes": len(contents.episodes), "frames": frames, "fps": fps, "warnings": notes}


def lines(texts: list[str]) -> str:
    return "".join(f"warning: {printable(text)}\n" for text in texts)


def notes_on_images(contents: Contents, frames: int) -> list[str]:
    """LeRobot needs every camera in every frame, and at one size."""
    notes = []
    for camera, counts in contents.sizes.items():
        (height, width), usual = counts.most_common(1)[0]
        if absent := frames - counts.total():
            notes.append(f"{absent} of {frames} requests lack {camera}; there it is black, and tachy.cameras is false")
        if other := counts.total() - usual:
            notes.append(f"{other} images of {camera} have another size, and are scaled and padded to {width}x{height}")
    return notes


def key_of(camera: str) -> str:
    """A LeRobot policy's cameras keep their names. openpi's have slashes, which LeRobot forbids, or no prefix."""
    dotted = camera.replace("/", ".")
    return dotted if dotted.startswith("observation.") else f"observation.images.{dotted.removeprefix('images.')}"


def features_of(contents: Contents, sizes: dict[str, tuple[int, int]], lossless: bool) -> dict[str, dict[str, Any]]:
    keys = [key_of(camera) for camera in sizes]
    # LeRobot's video encoder can hang on a small image, and spoils the edge of an odd one.
    suits_video = all(side >= MIN_VIDEO_SIDE and side % 2 == 0 for size in sizes.values() for side in size)
    images = "video" if suits_video and not lossless else "image"
    features: list[tuple[str, str, tuple[int, ...], list[str] | None]] = [
        *((key_of(camera), images, (*size, 3), ["height", "width", "channels"]) for camera, size in sizes.items()),
        ("observation.state", "float32", (contents.state_width,), contents.state_names),
        ("observation.environment_state", "float32", (contents.environment_width,), None),
        ("action", "float32", contents.chunk_shape[1:], contents.action_names),
        # Flat, since LeRobot cannot merge the statistics of a matrix with those of a one-frame episode.
        ("tachy.chunk", "float32", (math.prod(contents.chunk_shape),), None),
        ("tachy.cameras", "bool", (len(keys),), keys),
        ("tachy.seconds", "float32", (1,), None),
        *((f"tachy.{name}", "string", (1,), None) for name in ("time", "record", "model", "policy")),
    ]
    if len({key for key, *_ in features}) < len(features):
        raise Error(f"the cameras {', '.join(sizes)} do not all get a key of their own; export their files apart")
    return {
        key: {"dtype": dtype, "shape": shape, "names": names} for key, dtype, shape, names in features if all(shape)
    }


def frame_of(step: Step, first: Step, sizes: dict[str, tuple[int, int]]) -> dict[str, Any]:
    record, head = step.place.read(), step.place.head
    bgr = {camera["names"][0] for camera in policy_of(head).get("cameras", ()) if camera["bgr"]}
    model = head["model"]
    vectors = {
        "observation.state": record["state"],
        "observation.environment_state": record.get("environment_state", ()),
        "tachy.cameras": np.array([name in record["images"] for name in sizes]),
    }
    return {
        **{key_of(name): rgb_of(record["images"].get(name), size, name in bgr) for name, size in sizes.items()},
        **{key: vector for key, vector in vectors.items() if len(vector)},
        "action": record["actions"][0],
        "task": step.prompt,
        "tachy.chunk": record["actions"].ravel(),
        "tachy.seconds": np.array([step.seconds - first.seconds], np.float32),
        "tachy.time": datetime.fromtimestamp(step.seconds, timezone.utc).isoformat(timespec="milliseconds"),
        "tachy.record": printable(step.place.name),
        "tachy.policy": policy_of(head).get("identity", ""),
        "tachy.model": model.decode(errors="replace") if isinstance(model, bytes) else model,
    }


def rgb_of(pixels: Any, size: tuple[int, int], is_bgr: bool) -> Image.Image:
    if pixels is None:
        return Image.new("RGB", size[::-1])
    image = Image.fromarray(pixels[..., ::-1] if is_bgr else pixels)
    return image if pixels.shape[:2] == size else ImageOps.pad(image, size[::-1])
