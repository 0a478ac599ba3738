"""LeRobot's data sets as records, and its own answers to records."""

import functools
import io
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any, cast

import numpy as np

from ._episode import earlier_ticks
from ._errors import Error
from ._locate import saved
from ._recording import Record, spread

ENVIRONMENT, STATE = "observation.environment_state", "observation.state"
FIRST_CHUNK = {"images", "state", "environment_state", "prompt", "noise", "tick", "history", "name", "episode", "frame"}
PALIGEMMAS = ("pi0", "pi05", "pi0_fast")  # These share a loader, and round their rotary frequencies with their weights.


def records_of(dataset: Any, name: str, count: int, described: dict[str, Any]) -> Iterator[Record]:
    """`described` is the policy's metadata. The noise is seeded, and the actions are zeros."""
    if isinstance(dataset, Path):
        dataset = open_dataset(dataset.absolute(), name)
    features = getattr(dataset, "features", {})
    check_joints(name, "state", joint_names(features, described["state_keys"]), described["state_names"])
    check_joints(name, "action", joint_names(features, ["action"]), described["action_names"])
    needs = described.get("history", {})
    ages = [*needs.get("frame_ages", ()), *needs.get("state_ages", ())]
    for index in spread(count, len(dataset)):
        frame = read_frame(dataset, name, index)
        place = {"episode": int(frame["episode_index"]), "frame": int(frame["frame_index"])}
        record = observed_in(frame, name, described) | {
            "name": "episode {episode}, frame {frame}".format(**place),
            "prompt": frame["task"],
            "actions": np.zeros((described["chunk"], described["action_width"]), np.float32),
        }
        if described["noise_shape"][0]:
            record["noise"] = np.random.default_rng(index).standard_normal(described["noise_shape"], np.float32)
        if needs:
            # A data set holds no earlier chunk to average with.
            tick = record["tick"] = place["frame"] if any(ages) else 0
            earlier = {then: read_frame(dataset, name, index - tick + then) for then in earlier_ticks(tick, ages)}
            if any(
                (each["episode_index"], each["frame_index"]) != (place["episode"], then)
                for then, each in earlier.items()
            ):
                raise Error(f"{name} lacks the frames before {record['name']}; this policy needs whole episodes")
            record["history"] = {str(then): observed_in(each, name, described) for then, each in earlier.items()}
        yield place | record


def read_frame(dataset: Any, name: str, index: int) -> Any:
    try:
        return dataset[index]
    except Exception as error:  # Arrow's and the video decoders' errors have no common base.
        raise Error(f"LeRobot cannot read frame {index} of {name}: {error}") from error


def observed_in(frame: Any, name: str, described: dict[str, Any]) -> Record:
    cameras = [key for camera in described["cameras"] for key in camera["names"]]
    state = described["state_keys"] if described["state_width"] else []
    needed = ["task", *state, *[ENVIRONMENT] * ("environment_width" in described)]
    if (cameras and frame.keys().isdisjoint(cameras)) or not frame.keys() >= set(needed):
        images = f" and one of {', '.join(cameras)}. A robot file can rename cameras" if cameras else ""
        raise Error(f"{name} has {', '.join(frame)}; expected {', '.join(needed)}{images}")
    observed = {
        "images": {key: pixels_of(frame[key], key) for key in cameras if key in frame},
        "state": np.concatenate([[], *(np.ravel(frame[key]) for key in state)], dtype=np.float32),
    }
    return observed | ({"environment_state": np.ravel(frame[ENVIRONMENT])} if ENVIRONMENT in needed else {})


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
        if name.endswith("inv_freq") and config.type in PALIGEMMAS and trained_in:
            buffer.copy_(buffer.to(trained_in))
    return policy.float().eval(), preprocess, postprocess


def find_base(name: str, adapter: Path) -> str:
    """A relative path starts where training ran: above the adapter, or else here. Anything else is a hub id."""
    places = (start / name for start in (*adapter.absolute().parents, *adapter.resolve().parents, Path.cwd()))
    return str(next((place for place in places if place.is_dir()), name))


def load_weights(name: str, config: Any, revision: str | None = None) -> Any:
    """Where weights are missing or do not fit, LeRobot only prints so, and carries on with random ones."""
    from lerobot.policies import get_policy_class

    if config.type not in PALIGEMMAS:
        return get_policy_class(config.type).from_pretrained(name, config=config, revision=revision, strict=True)
    with redirect_stdout(io.StringIO()) as printed:
        policy = get_policy_class(config.type).from_pretrained(name, config=config, revision=revision)
    if "All keys loaded successfully" not in printed.getvalue():
        cause = printed.getvalue().rpartition("Could not load")[2].strip()
        raise Error(f"LeRobot did not load the weights of {name}. It could not load {cause:.500}")
    return policy


def answered(record: Record, reference: tuple[Any, Any, Any], described: dict[str, Any]) -> Record:
    """As a first chunk, whether or not it continued another or was averaged with others."""
    import torch

    from ._torch_noise import draw_noise

    policy, _, postprocess = reference
    device, arguments = torch.device(policy.config.device), {}
    first = {key: value for key, value in record.items() if key in FIRST_CHUNK}
    if described.get("history", {}).get("ensemble_coefficient") is not None:
        first |= {"tick": 0, "history": {}}
    policy.reset()
    batch = batch_of(first, reference, described)
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        if "noise_draws" in described:  # LeRobot takes only the first draw, and makes the others itself.
            torch.manual_seed(seed := int(record["noise"].view(np.uint32)[0, 0]))
            first["noise"] = cast(torch.Tensor, draw_noise(described, 1, device))[0].cpu().numpy()
            torch.manual_seed(seed)
        elif described["noise_shape"][0]:
            arguments["noise"] = torch.tensor(record["noise"], device=device)[None]
        chunk = postprocess(policy.predict_action_chunk(batch, **arguments))
    return first | {"actions": chunk[0, : described["chunk"]].float().cpu().numpy()}


def batch_of(record: Record, reference: tuple[Any, Any, Any], described: dict[str, Any]) -> Any:
    """Processed, and with its history stacked as in training."""
    import torch
    from lerobot.policies.utils import prepare_observation_for_inference

    policy, preprocess, _ = reference
    tick, needs = record.get("tick", 0), described.get("history", {"frame_ages": [0], "state_ages": [0]})

    @functools.cache
    def processed(then: int) -> Any:
        seen = record if then == tick else record["history"][str(then)]
        values = {**seen["images"], STATE: seen["state"], ENVIRONMENT: seen.get("environment_state", ())}
        frame = {name: np.array(value) for name, value in values.items() if len(value) or name == STATE}
        return preprocess(
            prepare_observation_for_inference(frame, torch.device(policy.config.device), record["prompt"])
        )

    for age in sorted({*needs["frame_ages"], *needs["state_ages"]}, reverse=True):
        processed(max(tick - age, 0))  # In order, since relative actions start from the state that came last.
    batch = dict(processed(tick))
    if policy.config.type not in ("diffusion", "pi05") and any([*needs["frame_ages"], *needs["state_ages"]]):
        raise Error(f"LeRobot runs a {policy.config.type} without its history, so its answers cannot be compared")
    for key in batch.keys() & policy.config.input_features.keys():
        ages = needs["frame_ages" if key in policy.config.image_features else "state_ages"]
        if any(ages) or policy.config.type == "diffusion":
            batch[key] = torch.stack([processed(max(tick - age, 0))[key] for age in ages], dim=1)
            batch[f"{key}_is_pad"] = torch.tensor([[age > tick for age in ages]], device=batch[key].device)
    return batch
