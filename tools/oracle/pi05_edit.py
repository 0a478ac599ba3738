"""Edit a copy of a LeRobot checkpoint folder. Needs only numpy."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Tensors = dict[str, NDArray[Any]]

# numpy has neither bfloat16 nor FP8, so those tensors are held as their bits.
DTYPES = {"F32": "<f4", "F16": "<f2", "BF16": "<u2", "F8_E4M3": "|V1", "I8": "|i1", "U8": "|u1", "I64": "<i8"}
PREPROCESSOR, POSTPROCESSOR = "policy_preprocessor.json", "policy_postprocessor.json"


def read_tensors(file: Path) -> Tensors:
    data = file.read_bytes()
    body = 8 + int.from_bytes(data[:8], "little")
    tensors = {}
    for name, entry in json.loads(data[8:body]).items():
        if name != "__metadata__":
            begin, end = entry["data_offsets"]
            flat = np.frombuffer(data[body + begin : body + end], DTYPES[entry["dtype"]])
            tensors[name] = flat.reshape(entry["shape"]).copy()
    return tensors


def write_tensors(file: Path, tensors: Tensors) -> None:
    names = {stored: name for name, stored in DTYPES.items()}
    index, offset = {}, 0
    for name, tensor in tensors.items():
        offsets = [offset, offset := offset + tensor.nbytes]
        index[name] = {"dtype": names[tensor.dtype.str], "shape": tensor.shape, "data_offsets": offsets}
    header = json.dumps(index).encode()
    header += b" " * (-len(header) % 8)
    file.write_bytes(b"".join([len(header).to_bytes(8, "little"), header, *(t.tobytes() for t in tensors.values())]))


class Folder:
    """A fresh copy of `source`. Each context manager saves what was changed in it."""

    def __init__(self, source: Path, path: Path) -> None:
        self.path = Path(shutil.copytree(source, path))

    @contextmanager
    def json(self, name: str = "config.json") -> Iterator[dict[str, Any]]:
        contents = json.loads((self.path / name).read_text(encoding="utf-8"))
        yield contents
        (self.path / name).write_text(json.dumps(contents), encoding="utf-8")

    @contextmanager
    def step(self, name: str) -> Iterator[dict[str, Any]]:
        """A step of either processor."""
        with self.json(PREPROCESSOR) as before, self.json(POSTPROCESSOR) as after:
            yield next(step for step in before["steps"] + after["steps"] if step["registry_name"] == name)

    @contextmanager
    def tensors(self, name: str = "model.safetensors") -> Iterator[Tensors]:
        tensors = read_tensors(self.path / name)
        yield tensors
        write_tensors(self.path / name, tensors)

    @contextmanager
    def statistics(self, step_name: str) -> Iterator[Tensors]:
        with self.step(step_name) as step, self.tensors(step["state_file"]) as tensors:
            yield tensors

    def use_joints(self, names: list[str]) -> None:
        """As if it had been trained on a robot with these motors. The statistics are cut short or repeated."""
        shape = {"shape": [len(names)]}
        with self.json() as config:
            config["action_feature_names"] = names
            config["input_features"]["observation.state"] |= shape
            config["output_features"]["action"] |= shape
        for name in ("normalizer_processor", "unnormalizer_processor"):
            with self.statistics(name) as tensors:
                for key, row in tensors.items():
                    if key.startswith(("observation.state.", "action.")) and not key.endswith(".count"):
                        tensors[key] = np.resize(row, len(names))
            with self.step(name) as step:
                for key in step["config"]["features"].keys() & {"observation.state", "action"}:
                    step["config"]["features"][key] |= shape
