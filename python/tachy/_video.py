"""A model of inverse dynamics in this process."""

import ctypes
import logging
import os
import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._handle import Handle, Progress, open_handle, parameters, steps_text, with_progress
from ._local import Precision
from ._values import to_value

Video = str | os.PathLike[str] | ArrayLike


class Outcome(NamedTuple):
    actions: NDArray[np.float32]
    fps: float
    choices: list[str]
    warnings: list[str]


class VideoModel(Handle):
    """Made by `tachy.load_video_model`. Threads may share one; their requests take turns."""

    def __init__(self, handle: ctypes.c_void_p) -> None:
        super().__init__(handle, _native.library().tachy_video_model_free, "video model")

    def infer(
        self,
        video: Video,
        prompt: str | None = None,
        *,
        seed: int | None = None,
        noise: ArrayLike | None = None,
        progress: Progress | None = None,
    ) -> NDArray[np.float32]:
        """The action between each two frames: [frames - 1, the domain's width].

        Args:
            video: The path of a file or of a folder of frames, or uint8 RGB [frames, height, width, 3].
            prompt: What happens in it. By default NVIDIA's sentence for the domain "av", and else nothing.
            seed: Of the noise that every window starts from; by default 0.
            noise: [chunk, the domain's width], in place of the seed's.
            progress: Is told how many windows are done, and how many there are. An exception stops the model.
        """
        request = {"video": video, "prompt": prompt, "seed": seed, "noise": noise}
        outcome = with_progress(partial(self._answer, request), progress)
        for choice in outcome.choices:
            logging.getLogger("tachy").warning("using: %s", choice)
        for text in outcome.warnings:
            warnings.warn(text, stacklevel=2)
        return outcome.actions

    def _answer(self, request: Mapping[str, Any], listener: object = None) -> Outcome:
        got, function = _native.VideoActions(), _native.library().tachy_video_model_infer
        texts = self._request(function, {**request, "video": to_video(request["video"])}.items(), listener, got)
        actions = np.ctypeslib.as_array(got.values, (got.steps, got.width)).copy()
        return Outcome(actions, got.fps, _native.from_texts(got.choices), texts)


def to_video(video: Video) -> bytes | NDArray[Any]:
    if isinstance(video, str | os.PathLike):
        return _native.to_text(os.path.expanduser(video))  # noqa: PTH111 (Path would turn "" into ".".)
    frames = to_value(video)
    return frames if isinstance(frames, bytes) else np.asarray(frames, order="C")


def load_video_model(
    model: str | os.PathLike[str],
    *,
    domain: str | None = None,
    viewpoint: Literal["ego_view", "third_person_view", "wrist_view", "concat_view"] | None = None,
    fps: float | None = None,
    chunk: int | None = None,
    resolution: Literal[256, 480, 704, 720] | None = None,
    compute_steps: int | Sequence[int] | None = None,
    device: Literal["auto", "cpu", "cuda"] = "auto",
    precision: Precision | None = None,
    overrides: Mapping[str, Precision] | None = None,
    calibration: str | os.PathLike[str] | None = None,
    allow_clipping: bool | None = None,
    kernels: Literal["best", "portable", "vendor"] = "best",
    **options: Any,
) -> VideoModel:
    """Checks a model of inverse dynamics. The first video loads it, as does one fitted to another size than the last.

    Args:
        model: A diffusers folder of Cosmos3-Edge, or a hub id.
        domain: The body whose actions are inferred; by default "av".
        viewpoint: Where the camera is; by default "ego_view".
        fps: A file is resampled to it, and other frames are taken to be at it. By default 10 for "av", and else a
            file's own.
        chunk: Actions in a window, a multiple of 4; by default 60.
        resolution: The tier of the canvas that frames are fitted to; by default 480.
        compute_steps: Which of the 30 steps to compute, or how many. Fewer than all is an approximation.
        device: "auto" takes the first visible GPU, or else the CPU.
        precision: Of the large matmuls; by default "bf16" on a GPU and "fp32" on the CPU.
        overrides: Other precisions for the weights whose names match these globs. The last match wins.
        calibration: A file of `tachy calibrate`. The precision is then the file's.
        allow_clipping: Warn of a value past its calibrated range, instead of failing the video.
        kernels: Which GPU kernels to use.
        options: Any other option of the model's family, as for `tachy.load_model`.
    """
    given = parameters(locals()) | {"compute_steps": steps_text(compute_steps)}
    handle, _ = open_handle(_native.library().tachy_video_model_load, model, given)
    return VideoModel(handle)
