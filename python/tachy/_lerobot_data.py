"""LeRobot's data sets as records, and its own answers to records."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ._errors import Error
from ._recording import Record, spread


def records_of(dataset: Any, count: int, described: dict[str, Any]) -> Iterator[Record]:
    """`described` is the policy's metadata. The noise is seeded, and the actions are zeros."""
    if isinstance(dataset, Path):
        from lerobot.datasets.lerobot_dataset import LeRobotDataset

        dataset = LeRobotDataset(dataset.absolute().name, root=dataset)
    names = [name for camera in described["cameras"] for name in camera["names"]]
    for index in spread(count, len(dataset)):
        frame = dataset[index]
        if frame.keys().isdisjoint(names) or not frame.keys() >= {*described["state_keys"], "task"}:
            raise Error(
                f"the data set has {', '.join(frame)}; expected task, {', '.join(described['state_keys'])} and one of "
                f"{', '.join(names)}. A robot file can rename cameras"
            )
        yield {
            "images": {name: pixels_of(frame[name], name) for name in names if name in frame},
            "state": np.concatenate([np.ravel(frame[key]) for key in described["state_keys"]], dtype=np.float32),
            "prompt": frame["task"],
            "noise": np.random.default_rng(index).standard_normal(described["noise_shape"], np.float32),
            "actions": np.zeros((described["chunk"], described["action_width"]), np.float32),
        }


def pixels_of(image: Any, name: str) -> Any:
    image = np.asarray(image)
    if image.ndim != 3 or len(image) != 3:
        raise Error(f"{name} has shape {image.shape}; expected [3, height, width], without delta_timestamps")
    return (image if image.dtype == np.uint8 else np.rint(image * 255).astype(np.uint8)).transpose(1, 2, 0)


def load_reference(folder: Path) -> tuple[Any, Any, Any]:
    """In float32, on a GPU if there is one."""
    import torch
    from lerobot.configs import PreTrainedConfig
    from lerobot.policies.factory import get_policy_class, make_pre_post_processors

    folder = folder / "pretrained_model" if (folder / "pretrained_model").is_dir() else folder
    config = PreTrainedConfig.from_pretrained(folder)
    config.dtype, config.compile_model = "float32", False
    config.device = "cuda" if torch.cuda.is_available() else "cpu"
    overrides = {"device_processor": {"device": config.device}}
    if (folder / "tokenizer.model").exists():
        overrides["tokenizer_processor"] = {"tokenizer_name": str(folder)}
    preprocess, postprocess = make_pre_post_processors(config, str(folder), preprocessor_overrides=overrides)
    return get_policy_class(config.type).from_pretrained(folder, config=config), preprocess, postprocess


def answered(record: Record, reference: tuple[Any, Any, Any]) -> Record:
    """As a first chunk, whether or not it continued another."""
    import torch
    from lerobot.policies.utils import prepare_observation_for_inference

    policy, preprocess, postprocess = reference
    device = torch.device(policy.config.device)
    frame = {
        name: np.array(values) for name, values in {**record["images"], "observation.state": record["state"]}.items()
    }
    batch = preprocess(prepare_observation_for_inference(frame, device, record["prompt"]))
    chunk = postprocess(policy.predict_action_chunk(batch, noise=torch.tensor(record["noise"], device=device)[None]))
    first = {key: record[key] for key in ("images", "state", "prompt", "noise")}
    return first | {"actions": chunk[0].float().cpu().numpy()}
