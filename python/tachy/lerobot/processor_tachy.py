import json
from pathlib import Path
from typing import Any

from lerobot.processor import (
    AddBatchDimensionProcessorStep,
    DeviceProcessorStep,
    RenameObservationsProcessorStep,
    make_policy_processor_pipelines,
)

from .._errors import Error
from .configuration_tachy import TachyConfig


def make_tachy_pre_post_processors_from_pretrained(
    config: TachyConfig, pretrained_path: str | Path, preprocessor_overrides: dict[str, Any] | None, **_: Any
) -> Any:
    """tachy applies the checkpoint's own processing, so these only carry out LeRobot's --rename_map and --device."""
    renames = (preprocessor_overrides or {}).get("rename_observations_processor", {}).get("rename_map")
    trained = config.saved_rename_map()
    if renames is None:
        renames = trained
    elif not renames and Path(pretrained_path) == Path(config.location):  # LeRobot's server leaves it to the client.
        refuse_reused_names(trained)
    before = [
        RenameObservationsProcessorStep(renames),
        AddBatchDimensionProcessorStep(),
        DeviceProcessorStep(config.device),
    ]
    return make_policy_processor_pipelines(before, [DeviceProcessorStep("cpu")])


def refuse_reused_names(trained: dict[str, str]) -> None:
    """Without a --rename_map, a name that is one camera's in the data set and another's in the policy is ambiguous."""
    if reused := [name for name, key in trained.items() if name != key and name in trained.values()]:
        as_in_data, as_in_policy = json.dumps(trained), json.dumps({reused[0]: reused[0]})
        raise Error(
            f"training gave the name {reused[0]} to another camera. If the cameras are named as in the data set, pass "
            f"--rename_map='{as_in_data}'; if as in the policy, --rename_map='{as_in_policy}'"
        )
