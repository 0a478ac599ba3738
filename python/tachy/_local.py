"""A policy in this process."""

import ctypes
import json
import logging
import os
import time
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from . import _native
from ._handle import Handle, open_handle, option_list, parameters
from ._policy import Policy, make_reply
from ._values import Observation, flatten

Precision = Literal[
    "fp32", "bf16", "fp8", "int8", "mxfp8", "nvfp4", "mxfp4", "mxfp8-simulated", "nvfp4-simulated", "mxfp4-simulated"
]


class LocalPolicy(Handle, Policy):
    def __init__(self, handle: ctypes.c_void_p) -> None:
        Handle.__init__(self, handle, _native.library().tachy_policy_free, "policy")
        Policy.__init__(self, json.loads(_native.library().tachy_policy_metadata(handle)))
        self._shape = self.metadata["tachy"]["chunk"], self.metadata["tachy"]["action_width"]

    def _answer(self, observation: Observation) -> dict[str, Any]:
        start = time.perf_counter()
        values = flatten(observation)
        fields, _layouts = _native.to_fields(values)
        actions = np.empty(self._shape, np.float32)
        act = _native.library().tachy_policy_act
        warnings = self._call(act, fields, len(fields), actions.ctypes.data, actions.size)
        return make_reply(actions, warnings, start)

    def _answer_batch(self, rows: Sequence[Observation]) -> dict[str, Any]:
        start = time.perf_counter()
        requests = [flatten(row) for row in rows]
        fields, _layouts = _native.to_fields([value for request in requests for value in request])
        counts = (ctypes.c_size_t * len(rows))(*map(len, requests))
        actions = np.empty((len(rows), *self._shape), np.float32)
        act = _native.library().tachy_policy_act_batch
        warnings = self._call(act, fields, counts, len(rows), actions.ctypes.data, actions.size)
        return make_reply(actions, warnings, start)


def describe(folder: str, robot: str | os.PathLike[str] | None) -> dict[str, Any]:
    """What a load's metadata would hold under "tachy", without reading the weights."""
    options = option_list({"robot": robot})
    text = ctypes.c_char_p()
    _native.check(_native.library().tachy_policy_describe(_native.to_text(folder), options, ctypes.byref(text)))
    described: dict[str, Any] = json.loads(text.value or b"")["tachy"]
    return described


def load(
    model: str | os.PathLike[str],
    *,
    device: Literal["auto", "cpu", "cuda"] = "auto",
    precision: Precision | None = None,
    overrides: Mapping[str, Precision] | None = None,
    calibration: str | os.PathLike[str] | None = None,
    robot: str | os.PathLike[str] | None = None,
    tokenizer: str | os.PathLike[str] | None = None,
    kernels: Literal["best", "portable", "vendor"] = "best",
    rtc_mode: Literal["guided", "trained"] | None = None,
    rtc_schedule: Literal["linear", "exp", "ones", "zeros"] | None = None,
    rtc_max_guidance: float | None = None,
    max_batch: int = 1,
    **options: Any,
) -> Policy:
    """Loads a policy, ready for any observation.

    Args:
        model: A checkpoint folder of LeRobot or openpi, a hub id, or "demo".
        device: "auto" takes the first visible GPU, or else the CPU.
        precision: Of the large matmuls; by default a quantised checkpoint's, or "bf16" on a GPU and "fp32" on the CPU.
        overrides: Other precisions for the weights whose names match these globs. The last match wins.
        calibration: A file of `tachy calibrate`. The precision is then the file's.
        robot: A preset's name or a robot file, for what the checkpoint does not say.
        tokenizer: PaliGemma's tokenizer.model, if the checkpoint has none.
        kernels: Which GPU kernels to use.
        rtc_mode: The kind of real-time chunking; by default the checkpoint's.
        rtc_schedule: How its guidance fades along the chunk; by default the checkpoint's.
        rtc_max_guidance: The cap on that guidance; by default the checkpoint's.
        max_batch: The most rows of a batch that share a launch. A larger one takes more memory and a longer load.
        options: Any other option of the model's family, as for `tachy.load_model`.
    """
    handle, warnings = open_handle(_native.library().tachy_policy_load, model, parameters(locals()))
    policy = LocalPolicy(handle)
    logging.getLogger("tachy").warning("using: %s", policy.metadata["tachy"]["summary"])  # So it shows by default.
    policy._warn(warnings)
    return policy
