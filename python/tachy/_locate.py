"""The two things that only Python can do for a model: download it, and read Orbax."""

import contextlib
import importlib.util
import json
import os
import re
from pathlib import Path
from typing import Any

from . import orbax
from ._errors import Error

PROGRAM = Path(__file__).parent / "bin/tachy"
HUB_ID = re.compile(r"\w[\w.-]{0,95}/\w[\w.-]{0,95}(@\w[\w.-]*)?", re.ASCII)
# Optimiser states, earlier steps and other runtimes' copies, which are several times the model's size.
NOT_NEEDED = ["training_state/*", "train_state/*", "checkpoints/*", "optimizer.pt", "onnx/*", "original/*"]
NOT_NEEDED += ["flux*.safetensors", "ae.safetensors"]  # FLUX again, for Black Forest Labs' own code.
NOT_NEEDED += ["FL2VA/*", "Ref2VA/*", "transformer_ref/*"]  # MiniMax H3 twice more, and its model for references.


def require_engine() -> None:
    if not PROGRAM.parent.is_dir():
        raise Error(
            "this installation of tachy is the client alone, without the engine that runs models. Reach a server with "
            "tachy.connect or --policy.model=ws://HOST:PORT, or install tachy on Linux without wheel.cmake=false"
        )


def locate(model: str | os.PathLike[str]) -> str:
    """A folder for the engine; or else `model` as it is, for the engine to find in the hub's cache or to refuse."""
    require_engine()  # Before gigabytes are downloaded.
    folder = os.path.expanduser(model)  # noqa: PTH111 (Path would drop the "./" that rules out a hub id.)
    if isinstance(model, str):
        folder = download(folder)
    if base := saved(folder, "adapter_config.json").get("base_model_name_or_path"):
        # It may be a path from the working directory of training, which the engine works out.
        is_path = any((above / str(base)).is_dir() for above in Path(folder).resolve().parents)
        if not is_path:
            download(str(base))  # The engine finds it in the cache.
    try:
        return str(orbax.convert(Path(folder))) if orbax.is_orbax(Path(folder)) else folder
    except (ImportError, OSError, ValueError) as error:
        raise Error(str(error)) from error


def download(name: str) -> str:
    # A name that starts in a folder of this machine is a mistyped path, and is none of the hub's business.
    if not HUB_ID.fullmatch(name) or Path(name).parent.exists() or not importlib.util.find_spec("huggingface_hub"):
        return name
    import huggingface_hub

    repository, _, revision = name.partition("@")
    try:
        return str(huggingface_hub.snapshot_download(repository, revision=revision or None, ignore_patterns=NOT_NEEDED))
    except Exception as error:  # Its HTTP client's errors have no common base.
        raise Error(f"{name} is not a folder, and the hub did not give a model of that name: {error}") from error


def saved(folder: str | Path, name: str = "config.json") -> dict[str, Any]:
    """A JSON file of a LeRobot checkpoint. Empty if it is absent or damaged: the engine will say what is wrong."""
    for file in (Path(folder, name), Path(folder, "pretrained_model", name)):
        with contextlib.suppress(OSError, ValueError, TypeError, RecursionError):
            return dict(json.loads(file.read_bytes()))
    return {}
