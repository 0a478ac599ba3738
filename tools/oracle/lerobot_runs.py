"""Runs that `lerobot-train` saved, and other shapes of their processor files. Needs only numpy.

tests/fixtures/lerobot/runs holds `pi05` whole, as it was written, and of each other run the files that differ from its
parent's. lerobot_runs_reference.py remakes them.
"""

import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pi05_edit import POSTPROCESSOR, PREPROCESSOR, Folder

FIXTURES = Path(__file__).parents[2] / "tests/fixtures"
STORED, CASE = FIXTURES / "lerobot/runs", FIXTURES / "pi05/three_cameras"
STEP = "checkpoints/last"
BASE, LEFT = "observation.images.base_0_rgb", "observation.images.left_wrist_0_rgb"
STATE, NORMALIZERS = "observation.state", ("normalizer_processor", "unnormalizer_processor")


class Run(NamedTuple):
    flags: tuple[str, ...] = ()
    parent: str | None = "pi05"  # The run that it starts from, and shares files with.
    model: str = "pi05"


BF16, RELATIVE = "--policy.dtype=bfloat16", "--policy.use_relative_actions=true"
LORA = ("--peft.method_type=LORA", "--peft.r=2", "--policy.optimizer_lr=0.05", "--policy.scheduler_warmup_steps=0")
MEAN_STD = '--policy.normalization_mapping={"ACTION": "MEAN_STD", "STATE": "MEAN_STD", "VISUAL": "IDENTITY"}'
RUNS = {
    "pi05": Run(parent=None),
    "bf16": Run((BF16,)),
    "relative": Run((RELATIVE,)),
    "mean_std": Run((MEAN_STD, "--policy.empty_cameras=1", "--policy.n_action_steps=10")),
    "swapped": Run((f'--rename_map={{"{BASE}": "{LEFT}", "{LEFT}": "{BASE}"}}',)),
    "rtc_trained": Run(("--policy.rtc_training_max_delay=8",)),
    "lora": Run(LORA),
    "pi0": Run((BF16,), None, "pi0"),
    "pi0_relative": Run((BF16, RELATIVE), "pi0", "pi0"),
    "pi0_lora": Run((BF16, *LORA), "pi0", "pi0"),
}


def write_run(name: str, root: Path) -> Folder:
    """Write ROOT/NAME/checkpoints/last/pretrained_model, and the parent's, where training in `root` left them."""
    path, parent = root / name / STEP / "pretrained_model", RUNS[name].parent
    if parent is None:
        return Folder(STORED / name, path)
    folder = Folder(write_run(parent, root).path, path)
    shutil.copytree(STORED / name, path, dirs_exist_ok=True)
    if (path / "adapter_config.json").exists():
        (path / "model.safetensors").unlink()
    return folder


def configure(name: str, settings: dict[str, Any], folder: Folder) -> None:
    with folder.step(name) as step:
        step["config"] |= settings


def by_class(folder: Folder) -> None:
    classes = {
        "rename_observations_processor": "processor.RenameObservationsProcessorStep",
        "to_batch_processor": "processor.batch_processor.AddBatchDimensionProcessorStep",
        "relative_actions_processor": "processor.relative_action_processor.RelativeActionsProcessorStep",
        "absolute_actions_processor": "processor.relative_action_processor.AbsoluteActionsProcessorStep",
        "normalizer_processor": "processor.normalize_processor.NormalizerProcessorStep",
        "unnormalizer_processor": "processor.UnnormalizerProcessorStep",
        "pi05_prepare_state_tokenizer_processor_step": (
            "policies.pi05.processor_pi05.Pi05PrepareStateTokenizerProcessorStep"
        ),
        "pi0_new_line_processor": "processor.newline_task_processor.NewLineTaskProcessorStep",
        "tokenizer_processor": "processor.TokenizerProcessorStep",
        "device_processor": "processor.device_processor.DeviceProcessorStep",
    }
    for name in (PREPROCESSOR, POSTPROCESSOR):
        with folder.json(name) as pipeline:
            for step in pipeline["steps"]:
                step["class"] = "lerobot." + classes[step.pop("registry_name")]
            pipeline["steps"].insert(1, {"class": "lerobot.processor.pipeline.IdentityProcessorStep"})


def defaults_omitted(folder: Folder) -> None:
    for name in (PREPROCESSOR, POSTPROCESSOR):
        with folder.json(name) as pipeline:
            del pipeline["name"]
            for step in pipeline["steps"]:
                needed = {key: value for key, value in step.pop("config").items() if key in ("features", "norm_map")}
                step |= {"config": needed} if needed or "artifacts" in step else {}


def inline_statistics(keep_file: bool, folder: Folder) -> None:
    """They differ from the file's, over which they win."""
    for name, feature in zip(NORMALIZERS, (STATE, "action"), strict=True):
        with folder.statistics(name) as tensors:
            inline = {"q01": (tensors[f"{feature}.q01"] - 0.1).tolist(), "q99": [tensors[f"{feature}.q99"].tolist()]}
        with folder.step(name) as step:
            step["config"]["stats"] = {feature: inline}
            if not keep_file:
                del step["state_file"]


def scalar_statistics(folder: Folder) -> None:
    for name in NORMALIZERS:
        configure(name, {"stats": {key: {"q01": -4, "q99": [5.5]} for key in (STATE, "action")}}, folder)


def half_statistics(folder: Folder) -> None:
    for name in NORMALIZERS:
        with folder.statistics(name) as tensors:
            tensors |= {key: tensor.astype(np.float16) for key, tensor in tensors.items()}


def state_typed_as_action(folder: Folder) -> None:
    with folder.step("normalizer_processor") as step:
        step["config"]["features"][STATE]["type"] = "ACTION"


def switched_by_numbers(folder: Folder) -> None:
    names = [*range(6), "gripper"]
    configure("relative_actions_processor", {"enabled": 1, "exclude_joints": [None, 2], "action_names": names}, folder)
    configure("absolute_actions_processor", {"enabled": 1}, folder)


def reordered(order: tuple[int, ...], folder: Folder) -> None:
    with folder.json(PREPROCESSOR) as pipeline:
        pipeline["steps"] = [pipeline["steps"][place] for place in order]


# Each is a run and an edit of it that LeRobot's loader accepts.
SHAPES: dict[str, tuple[str, Callable[[Folder], None]]] = {
    "by_class": ("relative", by_class),
    "pi0_by_class": ("pi0", by_class),
    "defaults_omitted": ("pi05", defaults_omitted),
    "inline_statistics": ("pi05", partial(inline_statistics, False)),
    "inline_statistics_and_file": ("pi05", partial(inline_statistics, True)),
    "scalar_statistics": ("pi05", scalar_statistics),
    "half_statistics": ("pi05", half_statistics),
    "state_typed_as_action": ("pi05", state_typed_as_action),
    "one_key_to_normalise": ("pi05", partial(configure, "normalizer_processor", {"normalize_observation_keys": STATE})),
    "switched_by_numbers": ("pi05", switched_by_numbers),
    "one_joint_to_exclude": ("relative", partial(configure, "relative_actions_processor", {"exclude_joints": "w"})),
    "float_alias": ("pi05", partial(configure, "device_processor", {"float_dtype": "float"})),
    "left_padding": ("pi05", partial(configure, "tokenizer_processor", {"padding_side": "left", "max_length": 150})),
    "no_state_in_prompt": (
        "pi05",
        partial(configure, "pi05_prepare_state_tokenizer_processor_step", {"include_state_in_prompt": False}),
    ),
    "idle_steps_last": ("pi05", partial(reordered, (1, 3, 4, 5, 6, 2, 0))),
    "no_idle_steps": ("pi05", partial(reordered, (1, 3, 4, 5))),
    "pi0_text_last": ("pi0_relative", partial(reordered, (0, 1, 5, 6, 2, 3, 4))),
}


def write_shape(name: str, root: Path) -> Folder:
    run, edit = SHAPES[name]
    folder = write_run(run, root)
    edit(folder)
    return folder
