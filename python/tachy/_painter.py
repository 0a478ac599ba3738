"""A text-to-image model in this process."""

import ctypes
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._errors import Error
from ._handle import Handle, Progress, open_handle, option_texts, parameters, steps_text, with_progress
from ._local import Precision
from ._model import to_field

File = str | os.PathLike[str]


class Painter(Handle):
    """Made by `tachy.load_painter`. Threads may share one; their requests take turns."""

    def __init__(self, handle: ctypes.c_void_p) -> None:
        super().__init__(handle, _native.library().tachy_painter_free, "painter")

    def draw(
        self,
        prompt: str,
        *,
        image: Any = None,
        width: int | None = None,
        height: int | None = None,
        steps: int | None = None,
        guidance: float | None = None,
        compute_steps: int | Sequence[int] | None = None,
        seed: int | None = None,
        latents: ArrayLike | None = None,
        progress: Progress | None = None,
    ) -> NDArray[np.uint8]:
        """RGB [height, width, 3].

        Args:
            prompt: What the image shows.
            image: FLUX.2's reference image, or a list of them: an array, a PIL image, a path, or a file's bytes.
            width: A multiple of 16, as is `height`; by default the load's `size`, the first image's, or 1024.
            steps: Of denoising; by default the model's usual number, as with `guidance`.
            compute_steps: Which of the steps to compute, or how many. Fewer than all is an approximation.
            seed: Of the noise; by default 0.
            latents: In place of the seed's noise, packed: [height / 16 * width / 16, 64 for FLUX.1 or 128 for FLUX.2].
            progress: Is told how many steps are done, and how many there are. An exception stops the model.
        """
        request: dict[str, object] = {"prompt": prompt, "width": width, "height": height, "steps": steps}
        request |= {"guidance": guidance, "compute_steps": steps_text(compute_steps), "seed": seed, "latents": latents}
        images = image if isinstance(image, list | tuple) else [] if image is None else [image]
        references = [("image", to_field(each, "data", keeps_alpha=False)) for each in images]
        pixels, texts = with_progress(partial(self._answer, [*request.items(), *references]), progress)
        for text in texts:
            warnings.warn(text, stacklevel=2)
        return pixels

    def _answer(self, request: Iterable[tuple[str, Any]], listener: object) -> tuple[NDArray[np.uint8], list[str]]:
        got = _native.Picture()
        texts = self._request(_native.library().tachy_painter_draw, request, listener, got)
        return np.ctypeslib.as_array(got.rgb, (got.height, got.width, 3)).copy(), texts


def load_painter(
    model: File,
    *,
    weights: File | None = None,
    loras: Sequence[File] | Mapping[Any, float] = (),
    tile: int | None = None,
    tokens: int | None = None,
    device: Literal["auto", "cpu", "cuda"] = "auto",
    precision: Precision | None = None,
    overrides: Mapping[str, Precision] | None = None,
    kernels: Literal["best", "portable", "vendor"] = "best",
    **options: Any,
) -> Painter:
    """Checks a text-to-image model. The first image loads it, as does one of another size than the last.

    Args:
        model: A diffusers folder of FLUX.1 or FLUX.2, or a hub id.
        weights: A single-file checkpoint, whose parts replace the folder's.
        loras: LoRA files, or a mapping from each to its strength.
        tile: The side of the tiles in which images are decoded, or 0 for none. By default, only if memory is short.
        tokens: That prompts are padded or cut to, as diffusers' `max_sequence_length`; by default 512.
        device: "auto" takes the first visible GPU, or else the CPU.
        precision: Of the large matmuls; by default "bf16" on a GPU and "fp32" on the CPU.
        overrides: Other precisions for the weights whose names match these globs. The last match wins.
        kernels: Which GPU kernels to use.
        options: Any other option of the model's family, as for `tachy.load_model`.
    """
    given = parameters(locals())
    given["lora"] = [*lora_texts(given.pop("loras")), *option_texts(given.get("lora") or [])]
    handle, _ = open_handle(_native.library().tachy_painter_load, model, given)
    return Painter(handle)


def lora_texts(loras: object) -> list[str]:
    files = list(loras) if isinstance(loras, Iterable) and not isinstance(loras, str) else None
    if files is None or not all(isinstance(file, str | os.PathLike) for file in files):
        raise Error(f"loras is {loras!r}; expected a list of files, or a mapping from each to its strength")
    pairs = loras.items() if isinstance(loras, Mapping) else ((file, 1) for file in files)
    return [f"{os.fspath(file)}={strength}" for file, strength in pairs]
