"""LeRobot's data sets as records, and its own answers to records."""

import io
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np

from ._errors import Error
from ._locate import saved
from ._recording import Record, spread


def records_of(dataset: Any, name: str, count: int, described: dict[str, Any]) -> Iterator[Record]:
    """`described` is the policy's metadata. The noise is seeded, and the actions are zeros."""
    if isinstance(dataset, Path):
        dataset = open_dataset(dataset.absolute(), name)
    features = getattr(dataset, "features", {})
    check_joints(name, "state", joint_names(features, described["state_keys"]), described["state_names"])
    check_joints(name, "action", joint_names(features, ["action"]), described["action_names"])
    cameras = [key for camera in described["cameras"] for key in camera["names"]]
    for index in spread(count, len(dataset)):
        try:
            frame = dataset[index]
        except Exception as error:  # Arrow's and the video decoders' errors have no common base.
            raise Error(f"LeRobot cannot read frame {index} of {name}: {error}") from error
        if frame.keys().isdisjoint(cameras) or not frame.keys() >= {*described["state_keys"], "task"}:
            raise Error(
                f"{name} has {', '.join(frame)}; expected task, {', '.join(described['state_keys'])} and one of "
                f"{', '.join(cameras)}. A robot file can rename cameras"
            )
        place = {"episode": int(frame["episode_index"]), "frame": int(frame["frame_index"])}
        yield place | {
            "name": "episode {episode}, frame {frame}".format(**place),
            "images": {key: pixels_of(frame[key], key) for key in cameras if key in frame},
            "state": np.concatenate([np.ravel(frame[key]) for key in described["state_keys"]], dtype=np.float32),
            "prompt": frame["task"],
            "noise": np.random.default_rng(index).standard_normal(described["noise_shape"], np.float32),
            "actions": np.zeros((described["chunk"], described["action_width"]), np.float32),
        }


def open_dataset(folder: Path, name: str) -> Any:
    from huggingface_hub.errors import HFValidationError
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    try:
        # LeRobot would download any missing file into the folder. An absolute path is no hub id, which prevents that.
        return LeRobotDataset(str(folder), root=folder)
    except HFValidationError as error:
        raise Error(f"{name} is empty, or lacks some of its files; copy or download all of it to {folder}") from error
    except Exception as error:  # As for a frame.
        raise Error(f"LeRobot cannot open {name}: {' '.join(str(error.__cause__ or error).split())}") from error


def joint_names(features: dict[str, Any], keys: list[str]) -> list[str]:
    """Of these features' values, one after another. Empty unless each has a name: some data sets name only the axis."""
    found: list[str] = []
    for key in keys:
        names = features.get(key, {}).get("names") or []
        if isinstance(names, dict) and all(isinstance(group, list | tuple) for group in names.values()):
            names = [name for group in names.values() for name in group]  # As in {"motors": [...]}.
        if not names or len(names) != np.prod(features[key]["shape"]):
            return []
        found += map(str, names)
    return found


def check_joints(name: str, subject: str, found: list[str], expected: list[str]) -> None:
    if found and expected and found != expected:
        how = "its joints in another order" if sorted(found) == sorted(expected) else "other joints"
        raise Error(
            f"the {subject} of {name} has {how}: {', '.join(found)}; expected the policy's {', '.join(expected)}. "
            "If only the spelling differs, correct the names in the data set's meta/info.json"
        )


def pixels_of(image: Any, name: str) -> Any:
    image = np.asarray(image)
    if image.ndim != 3 or len(image) != 3:
        raise Error(f"{name} has shape {image.shape}; expected [3, height, width], without delta_timestamps")
    return (image if image.dtype == np.uint8 else np.rint(image * 255).astype(np.uint8)).transpose(1, 2, 0)


def load_reference(folder: Path) -> tuple[Any, Any, Any]:
    """In float32, on a GPU if there is one."""
    import torch
    from lerobot.configs import PreTrainedConfig
    from lerobot.policies import make_pre_post_processors

    folder = folder / "pretrained_model" if (folder / "pretrained_model").is_dir() else folder
    if "type" not in saved(folder):
        raise Error(f"{folder} is not a folder that LeRobot saved; give its policy and processors as `lerobot`")
    config = PreTrainedConfig.from_pretrained(folder)
    trained_in, config.dtype, config.compile_model = config.dtype, torch.float32, False
    config.device = "cuda" if torch.cuda.is_available() else "cpu"
    overrides = {"device_processor": {"device": config.device}}
    if (folder / "tokenizer.model").exists():
        overrides["tokenizer_processor"] = {"tokenizer_name": str(folder)}
    preprocess, postprocess = make_pre_post_processors(config, str(folder), preprocessor_overrides=overrides)

    if (folder / "adapter_model.safetensors").exists() and (
        config.use_peft or not any(folder.glob("model*.safetensors"))
    ):
        from peft import PeftConfig, PeftModel

        adapter = PeftConfig.from_pretrained(str(folder))
        base = load_weights(find_base(adapter.base_model_name_or_path, folder), config, adapter.revision)
        policy = PeftModel.from_pretrained(base, str(folder), config=adapter)
    else:
        policy = load_weights(str(folder), config)
    for name, buffer in policy.named_buffers():
        if name.endswith("inv_freq"):  # The rotary frequencies, which training rounded as it did the weights.
            buffer.copy_(buffer.to(trained_in))
    return policy.eval(), preprocess, postprocess


def find_base(name: str, adapter: Path) -> str:
    """A relative path starts where training ran: above the adapter, or else here. Anything else is a hub id."""
    places = (start / name for start in (*adapter.absolute().parents, *adapter.resolve().parents, Path.cwd()))
    return str(next((place for place in places if place.is_dir()), name))


def load_weights(name: str, config: Any, revision: str | None = None) -> Any:
    """Where weights are missing or do not fit, LeRobot only prints so, and carries on with random ones."""
    from lerobot.policies import get_policy_class

    with redirect_stdout(io.StringIO()) as printed:
        policy = get_policy_class(config.type).from_pretrained(name, config=config, revision=revision)
    if "All keys loaded successfully" not in printed.getvalue():
        cause = printed.getvalue().rpartition("Could not load")[2].strip()
        raise Error(f"LeRobot did not load the weights of {name}. It could not load {cause:.500}")
    return policy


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
    kept = {"images", "state", "prompt", "noise", "name", "episode", "frame"}
    first = {key: value for key, value in record.items() if key in kept}
    return first | {"actions": chunk[0].float().cpu().numpy()}
