"""A model of inverse dynamics in this process."""

import ctypes
import logging
import os
import queue
import threading
import warnings
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._errors import Error
from ._local import Precision, option_list
from ._locate import locate
from ._values import to_value

Video = str | os.PathLike[str] | ArrayLike


class Outcome(NamedTuple):
    actions: NDArray[np.float32]
    fps: float
    choices: list[str]
    warnings: list[str]


class VideoModel:
    """Made by `tachy.load_video_model`. Threads may share one; their requests take turns."""

    def __init__(self, handle: ctypes.c_void_p) -> None:
        # Every request holds the handle too, so `close` cannot free the model under one. Nor may the process's end.
        self._handle: ctypes.c_void_p | None = handle
        weakref.finalize(handle, _native.library().tachy_video_model_free, handle.value).atexit = False

    def infer(
        self,
        video: Video,
        prompt: str | None = None,
        *,
        seed: int | None = None,
        noise: ArrayLike | None = None,
        progress: Callable[[int, int], object] | None = None,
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
        counts: queue.SimpleQueue[tuple[int, int] | None] = queue.SimpleQueue()
        has_left = threading.Event()

        def listen(_user: int, done: int, total: int) -> bool:
            counts.put((done, total))
            return not has_left.is_set()

        # On this thread, Ctrl-C would be raised inside the listener, where ctypes drops exceptions.
        with ThreadPoolExecutor(1, "tachy-video") as pool:
            try:
                job = pool.submit(self._answer, request, _native.VideoListener(listen))
                job.add_done_callback(lambda _: counts.put(None))
                while (count := counts.get()) is not None:
                    if progress is not None:
                        progress(*count)
            finally:
                has_left.set()
        outcome = job.result()
        for choice in outcome.choices:
            logging.getLogger("tachy").warning("using: %s", choice)
        for text in outcome.warnings:
            warnings.warn(text, stacklevel=2)
        return outcome.actions

    def close(self) -> None:
        """Gives back the memory, once the requests under way have ended."""
        self._handle = None

    def __enter__(self) -> "VideoModel":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _answer(self, request: Mapping[str, Any], listener: object = None) -> Outcome:
        given = {**request, "video": to_video(request["video"])}
        values = [(name, to_value(thing)) for name, thing in given.items() if thing is not None]
        fields, _layouts = _native.to_fields(values)
        got, listener = _native.VideoActions(), listener or _native.VideoListener()
        if (handle := self._handle) is None:
            raise Error("the video model is closed; load it again")
        status = _native.library().tachy_video_model_infer(handle, fields, len(fields), listener, None, got)
        del handle  # A traceback would keep it, and the model's memory with it.
        texts = _native.check(status)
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
    domain: str = "av",
    viewpoint: Literal["ego_view", "third_person_view", "wrist_view", "concat_view"] = "ego_view",
    fps: float | None = None,
    chunk: int = 60,
    resolution: Literal[256, 480, 704, 720] = 480,
    compute_steps: int | Sequence[int] | None = None,
    device: Literal["auto", "cpu", "cuda"] = "auto",
    precision: Precision | None = None,
    overrides: Mapping[str, Precision] | None = None,
    calibration: str | os.PathLike[str] | None = None,
    kernels: Literal["best", "portable", "vendor"] = "best",
) -> VideoModel:
    """Checks a model of inverse dynamics. The first video loads it, as does one fitted to another size than the last.

    Args:
        model: A diffusers folder of Cosmos3-Edge, or a hub id.
        domain: The body whose actions are inferred.
        viewpoint: Where the camera is.
        fps: A file is resampled to it, and other frames are taken to be at it. By default 10 for "av", and else a
            file's own.
        chunk: Actions in a window, a multiple of 4.
        resolution: The tier of the canvas that frames are fitted to.
        compute_steps: Which of the 30 steps to compute, or how many. Fewer than all is an approximation.
        device: "auto" takes the first visible GPU, or else the CPU.
        precision: Of the large matmuls; by default "bf16" on a GPU and "fp32" on the CPU.
        overrides: Other precisions for the weights whose names match these globs. The last match wins.
        calibration: A file of `tachy calibrate`. The precision is then the file's.
        kernels: Which GPU kernels to use.
    """
    given = {
        "domain": domain,
        "viewpoint": viewpoint,
        "fps": fps,
        "chunk": chunk,
        "resolution": resolution,
        "compute_steps": steps_text(compute_steps),
        "device": device,
        "precision": precision,
        "calibration": calibration and os.path.expanduser(calibration),  # noqa: PTH111
        "kernels": kernels,
    }
    options, handle = option_list(given, overrides), ctypes.c_void_p()
    folder = _native.to_text(locate(model))
    _native.check(_native.library().tachy_video_model_load(folder, options, ctypes.byref(handle)))
    return VideoModel(handle)


def steps_text(steps: object) -> object:
    if isinstance(steps, str) or not isinstance(steps, Iterable):
        return steps
    listed = list(steps)
    if 0 not in listed:
        raise Error(f"compute_steps is {listed}; expected step 0 among them")
    return ",".join(map(str, listed)) if len(listed) > 1 else 1  # One number is a count.
