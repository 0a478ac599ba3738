"""What test_conformance.py runs: a request for each task, and a tiny checkpoint for each family."""

import json
import re
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import ace_step_cases
import birefnet
import cosmos3_cases
import cosmos3_checkpoint
import da3
import decoder
import flux_checkpoint
import groot_cases
import h3_cases
import moss_sound
import music3_cases
import pi0_fast_cases
import pi05_memory
import replies
import resnet_policies
import sam3
import stable_audio_cases
import vlas
from dinov2 import write_dinov2, write_dinov3
from pi05_edit import Folder, read_tensors, write_tensors
from siglip import write_siglip
from synthetic import write_json
from vision import UPSCALINGS, picture

Array = NDArray[Any]  # A text is held as its UTF-8 bytes.
ROOT = Path(__file__).parents[1]
IMAGE = np.asarray(picture(24, 20))
PROMPT = "Put the red block in the purple zone"


def as_flags(values: dict[str, Any]) -> list[str]:
    return [f"--{name.replace('_', '-')}={value}" for name, value in values.items()]


class Task(NamedTuple):
    """One request, as the libraries and as the command take it. Paths lie in the folder that `inputs` writes."""

    fields: dict[str, Any]
    arguments: list[str]
    result: str
    out: str | None  # The file that the command writes, unless it prints the result.
    data: str  # For check and calibrate.
    workload: dict[str, Any]  # For plan, bench, tune and verify.
    options: dict[str, Any] = {}
    samples: dict[str, Any] = {}  # For check and calibrate.


REPLY = {"prompt": PROMPT, "max_tokens": 24, "temperature": 1, "seed": 3}
DRAWING = {"prompt": PROMPT, "seed": 0}
SHORT = {"seconds": 1, "steps": 2}
SOUND = DRAWING | SHORT
CLIP = {"width": 32, "height": 32, "steps": 2}
VIDEO = cosmos3_cases.Case(32, 48, length=5).frames()
TASKS = {
    "act": Task(
        {"observation.images.top": IMAGE, "state": np.float32([0.5, 0.25, 1]), "prompt": PROMPT, "seed": 3},
        ["--image=top=image.png", "--state=0.5,0.25,1", "--prompt", PROMPT, "--seed=3"],
        result="actions",
        out="out.npy",
        data="recording",
        workload={"tokens": 24},
    ),
    "chat": Task(
        REPLY, as_flags(REPLY), "content", None, "prompts.txt", {"cached": 9, "prefill": 20}, {"context": 128}
    ),
    "depth": Task(
        {"image": IMAGE, "fov": 60}, ["image.png", "--fov=60"], "depth", "out.npy", "image.png", {}, {"resolution": 28}
    ),
    "draw": Task(DRAWING, as_flags(DRAWING), "image", "out.png", "prompts.txt", {}, {"size": "48x32", "tokens": 48}),
    "embed": Task({"image": IMAGE}, ["image.png"], "embeddings", "out.npy", "image.png", {}),
    "infer-actions": Task(
        {"video": VIDEO},
        ["--video=frames"],
        result="actions",
        out="out.npy",
        data="frames",
        workload={"frame": "48x32"},
        options={"chunk": 4, "resolution": 256, "fps": 10},
    ),
    "sound": Task(SOUND, as_flags(SOUND), "audio", "out.npy", "prompts.txt", SHORT, samples=SHORT),
    "segment": Task(
        {"image": IMAGE, "prompt": "fox"},
        ["image.png", "--prompt=fox"],
        "masks",
        "out.npy",
        "image.png",
        {"size": "24x20"},
    ),
    "matte": Task({"image": IMAGE}, ["image.png"], "image", "out.png", "image.png", {"size": "24x20"}),
    "upscale": Task({"image": IMAGE}, ["image.png"], "image", "out.png", "image.png", {"size": "24x20"}),
    "video": Task(
        DRAWING | CLIP,
        as_flags(DRAWING | CLIP),
        "video",
        "out.npy",
        "prompts.txt",
        CLIP,
        samples=CLIP,
    ),
}


def write_gemma_with_experts(folder: Path) -> None:
    replies.write_model(folder, "like_26b")
    decoder.widen_experts(folder)


def write_wide_flux1(folder: Path) -> None:
    """As at full size, T5 and a 1x1 convolution of the decoder are wide enough to be quantised."""
    tiny = flux_checkpoint.TINY_FLUX1
    size = flux_checkpoint.Size(2, 1, 1, (32, 32, 96, 128), tiny.encoder._replace(width=128), tiny.clip)
    flux_checkpoint.write_checkpoint(folder, "schnell", size)


def write_klein(folder: Path) -> None:
    size = flux_checkpoint.TINY_KLEIN._replace(double_blocks=1, single_blocks=1)
    flux_checkpoint.write_checkpoint(folder, "klein", size)


def write_shallow_sam3(folder: Path) -> None:
    """One layer of each kind, since tuning takes long for so many kinds of step."""
    sam3.write_checkpoint(folder)
    config = json.loads((folder / "config.json").read_bytes())
    detector = config["detector_config"]
    detector["vision_config"]["backbone_config"]["num_hidden_layers"] = detector["text_config"]["num_hidden_layers"] = 1
    for part in ("geometry_encoder", "detr_encoder", "detr_decoder"):
        detector[f"{part}_config"]["num_layers"] = 1
    write_json(folder / "config.json", config)
    file, later = folder / "model.safetensors", re.compile(r"(coder|backbone)\.layers\.[1-9]")
    write_tensors(file, {name: tensor for name, tensor in read_tensors(file).items() if not later.search(name)})


def write_pi05(folder: Path) -> None:
    """The demo, without its adaptive norms' shifts, with which a saved copy differs (docs/reference/formats.md)."""
    folder.rmdir()
    with Folder(ROOT / "share/tachy/demo", folder).tensors() as tensors:
        for name, tensor in tensors.items():
            if "layernorm.dense" in name:
                tensor[len(tensor) // 3 : 2 * len(tensor) // 3] = 0


def write_memory(folder: Path) -> None:
    shutil.copytree(pi05_memory.write_checkpoint(folder.with_suffix(".run"), "both").path, folder, dirs_exist_ok=True)


def at_tick_1(observe: Callable[[int], dict[str, Any]], **earlier: Array) -> dict[str, Any]:
    """A request with history: tick 0's observation, unless `earlier` takes its place."""
    first = earlier or {key: value for key, value in observe(0).items() if key.startswith("observation")}
    return observe(1) | {"tick": 1} | {f"history/0/{key}": value for key, value in first.items()}


class Case(NamedTuple):
    family: str  # As the program lists it.
    write: Callable[[Path], object]
    has_matmuls: bool = True  # Convolutions are never quantised.
    request: dict[str, Any] | None = None  # Of a policy that does not take the demo's.
    is_discrete: bool = False  # Then a precision changes the answer only if it changes a token.
    has_stages: bool = False


def resnet_case(family: str, name: str, **earlier: Array) -> Case:
    request = at_tick_1(partial(resnet_policies.observation, name), **earlier) | {"seed": 3}
    return Case(family, partial(resnet_policies.write_policy, name=name), request=request)


def vla_case(family: str, name: str) -> Case:
    return Case(family, partial(vlas.write_checkpoint, name=name), request=vlas.request(name))


CASES = {
    "ace_step": Case("ACE-Step 1.5", ace_step_cases.write_checkpoint),
    "act": resnet_case("ACT", "act/ensemble", actions=np.ones((4, 5), np.float32)),
    "birefnet": Case("BiRefNet", partial(birefnet.write_checkpoint, resolution=(64, 32))),
    "diffusion": resnet_case("Diffusion Policy", "diffusion/ddim"),
    "cosmos3": Case("Cosmos3-Edge", cosmos3_checkpoint.write_checkpoint),
    "da3": Case("Depth Anything 3", partial(da3.write_checkpoint, size=da3.Size(128, 4, [0, 1, 2, 3], [8] * 4, 16))),
    "dinov2": Case("DINOv2", write_dinov2),
    "dinov3": Case("DINOv3", write_dinov3),
    "esrgan": Case(
        "Real-ESRGAN, BSRGAN and ESRGAN",
        lambda folder: UPSCALINGS["bsrgan_x2"].write(folder / "model.safetensors"),
        has_matmuls=False,
    ),
    "flux1": Case("FLUX.1 and FLUX.2", write_wide_flux1),
    "flux2": Case("FLUX.1 and FLUX.2", partial(flux_checkpoint.write_checkpoint, model="flux2-thin"), has_stages=True),
    "gemma4": Case("Gemma 4, Qwen3 and Llama", write_gemma_with_experts),
    "groot": Case(
        "GR00T N1.7",
        partial(groot_cases.write_checkpoint, name="lerobot_bare"),
        request=groot_cases.request(groot_cases.CASES["lerobot_bare"]) | {"seed": 3},
    ),
    "h3": Case("MiniMax H3", h3_cases.write_checkpoint, has_stages=True),
    "klein": Case("FLUX.1 and FLUX.2", write_klein),
    "moss_sound": Case("MOSS-SoundEffect 2", moss_sound.write_checkpoint),
    "music3": Case("MiniMax Music 3", music3_cases.write_checkpoint, has_stages=True),
    "pi0_fast": Case("π0-FAST", pi0_fast_cases.write_checkpoint, is_discrete=True),
    "pi05": Case("π0.5 and π0", write_pi05),
    "pi05_memory": Case("π0.5 and π0", write_memory, request=at_tick_1(pi05_memory.observation)),
    "sam3": Case("SAM3", write_shallow_sam3, is_discrete=True),
    "siglip": Case("SigLIP", write_siglip),
    "smolvla": vla_case("SmolVLA", "smolvla"),
    "stable_audio": Case("Stable Audio 3", partial(stable_audio_cases.write_checkpoint, model="medium")),
    "xvla": vla_case("X-VLA", "xvla"),
}
