"""Writes a case of operation_cases.py twice: as calls of tachy's graph builder, and as PyTorch's tensors."""

import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors.torch import save_file

from arrays import uniform


class Value(NamedTuple):
    """A step of a case. Inputs and weights also have their tensor."""

    step: int
    t: Any = None


class Case:
    def __init__(self, name: str) -> None:
        self.name = name
        self.steps: list[dict[str, Any]] = []
        self.tensors: dict[str, torch.Tensor] = {}

    def add(self, step: dict[str, Any], tensor: torch.Tensor | None = None) -> Value:
        if tensor is not None:  # Half of the size, wherever that loses nothing.
            half = tensor.detach().half().contiguous()
            exact = torch.equal(half.float(), tensor)
            self.tensors[f"{self.name} {len(self.steps)}"] = half if exact else tensor.detach().contiguous().clone()
        self.steps.append(step)
        return Value(len(self.steps) - 1, tensor)

    def random(self, *shape: int, std: float = 1, mean: float = 0) -> torch.Tensor:
        return torch.from_numpy(uniform(f"{self.name} {len(self.steps)}", shape, std, mean)).half().float()

    def given(self, tensor: torch.Tensor) -> Value:
        return self.add({"is": "input"}, tensor.float())

    def fixed(self, tensor: torch.Tensor) -> Value:
        return self.add({"is": "weight"}, tensor.float())

    def input(self, *shape: int, std: float = 1, mean: float = 0) -> Value:
        return self.given(self.random(*shape, std=std, mean=mean))

    def weight(self, *shape: int, std: float = 0.3, mean: float = 0) -> Value:
        return self.fixed(self.random(*shape, std=std, mean=mean))

    def __call__(self, operation: str, *operands: Value, **settings: object) -> Value:
        return self.add({"is": operation, "of": [value.step for value in operands], "settings": settings})

    def expect(self, value: Value, tensor: torch.Tensor) -> None:
        self.add({"is": "output", "of": [value.step]}, tensor.float())


def record(writers: Iterable[Callable[[Case], None]], folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    cases = []
    for write in writers:
        cases.append(Case(write.__name__))
        with torch.no_grad():
            write(cases[-1])
    lines = ",\n".join(f"{json.dumps(case.name)}: {json.dumps(case.steps, separators=(',', ':'))}" for case in cases)
    (folder / "cases.json").write_text(f"{{\n{lines}\n}}\n")
    save_file({name: tensor for case in cases for name, tensor in case.tensors.items()}, folder / "tensors.safetensors")
