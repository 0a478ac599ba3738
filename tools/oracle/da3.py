#!/usr/bin/env python3
"""The cases of `tachy depth`, on a tiny SYNTHETIC Depth Anything 3. Importing this needs no torch.

Run it with the path of a checkout of ByteDance-Seed/Depth-Anything-3 to remake tests/fixtures/models/da3.npz.
"""

import argparse
import sys
from math import sqrt
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pi05_checkpoint import decode
from synthetic import Tensor, biased, draw_exactly, scale, weight, write_json, write_tensors
from vision import picture

ANSWERS = Path(__file__).parents[2] / "tests/fixtures/models/da3.npz"
FOCAL = 150  # In pixels of each case's picture.


class Size(NamedTuple):
    width: int
    layers: int
    taps: list[int]
    channels: list[int]
    features: int
    has_sky: bool = True


TINY = Size(128, 5, [0, 1, 3, 4], [8, 12, 24, 20], 16)
LARGE = Size(1024, 24, [4, 11, 17, 23], [256, 512, 1024, 1024], 256)
# For errors in bf16: the reference's all come from its backbone, so this has as many layers as the published one.
DEEP = TINY._replace(layers=LARGE.layers, taps=LARGE.taps, has_sky=False)


class Case(NamedTuple):
    picture: tuple[int, int]
    resolution: int
    step: int = 1  # Between the pixels whose answers are stored.


CASES = {
    "area_then_cubic": Case((131, 97), 70),
    "cubic_then_area": Case((37, 67), 84),
    "halved": Case((140, 84), 70),
    "a_third": Case((84, 126), 42),
    "one_patch_high": Case((50, 9), 59),
    "as_wide_as_the_positions": Case((518, 28), 518, step=3),
    "stored_positions": Case((518, 518), 518, step=11),
    "usual": Case((640, 480), 504, step=11),
}


def configuration(size: Size) -> dict[str, Any]:
    """The reference's da3metric-large.yaml, at another size."""

    def made_by(module: str, name: str) -> dict[str, Any]:
        return {"__object__": {"path": f"depth_anything_3.model.{module}", "name": name, "args": "as_params"}}

    net = {"name": "vitl" if size.width == LARGE.width else "vits", "out_layers": size.taps, "cat_token": False}
    unused = {"alt_start": -1, "qknorm_start": -1, "rope_start": -1}
    head = {"dim_in": size.width, "output_dim": 1, "features": size.features, "out_channels": size.channels}
    parts = {"net": made_by("dinov2.dinov2", "DinoV2") | net | unused, "head": made_by("dpt", "DPT") | head}
    return made_by("da3", "DepthAnything3Net") | parts


def backbone(size: Size) -> list[Tensor]:
    faint = 0.03  # The residual stream is so faint that the norms' epsilons matter.
    width = size.width

    def norm(name: str) -> list[Tensor]:
        return [scale(f"{name}.weight", width), Tensor(f"{name}.bias", (width,), 0.1)]

    found = [
        Tensor("cls_token", (1, 1, width), faint),
        Tensor("pos_embed", (1, 1 + 37 * 37, width), faint / 2),
        weight("patch_embed.proj", width, 3, 14, 14, gain=faint),
        Tensor("patch_embed.proj.bias", (width,), faint / 5),
        *norm("norm"),
    ]
    linears = {"attn.qkv": (3, 1), "attn.proj": (1, 1), "mlp.fc1": (4, 1), "mlp.fc2": (1, 4)}
    for block in (f"blocks.{index}" for index in range(size.layers)):
        for branch in (1, 2):
            found += [*norm(f"{block}.norm{branch}"), Tensor(f"{block}.ls{branch}.gamma", (width,), faint)]
        for name, (outputs, inputs) in linears.items():
            found += biased(f"{block}.{name}", outputs * width, inputs * width)
    return found


def head(size: Size) -> list[Tensor]:
    found, features = [], size.features
    for level, channels in enumerate(size.channels):
        found += biased(f"projects.{level}", channels, size.width, 1, 1)
        if side := [4, 2, 0, 3][level]:
            found += biased(f"resize_layers.{level}", channels, channels, side, side, gain=side if level < 2 else 1)
        found += [weight(f"scratch.layer{level + 1}_rn", features, channels, 3, 3)]
        block = f"scratch.refinenet{level + 1}"
        found += biased(f"{block}.out_conv", features, features, 1, 1, gain=sqrt(0.5))
        for unit in (1, 2) if level < 3 else (2,):
            for index in (1, 2):
                found += biased(f"{block}.resConfUnit{unit}.conv{index}", features, features, 3, 3)
    found += biased("scratch.output_conv1", features // 2, features, 3, 3)
    for output in ("scratch.output_conv2", "scratch.sky_output_conv2"):
        found += [*biased(f"{output}.0", 32, features // 2, 3, 3), *biased(f"{output}.2", 1, 32, 1, 1)]
    return found if size.has_sky else [*found[:-1], found[-1]._replace(mean=-100)]


def tensors(size: Size) -> list[Tensor]:
    parts = {"model.backbone.pretrained": backbone(size), "model.head": head(size)}
    return [tensor._replace(name=f"{part}.{tensor.name}") for part, listed in parts.items() for tensor in listed]


def write_checkpoint(folder: Path, size: Size = TINY, is_float32: bool = True) -> Path:
    write_json(folder / "config.json", {"model_name": "da3metric-large", "config": configuration(size)})
    write_tensors(folder / "model.safetensors", tensors(size), draw_exactly, is_float32)
    return folder


def build(checkout: Path, size: Size, is_float32: bool = True) -> Any:
    """The reference's network, with the weights that `write_checkpoint` writes."""
    sys.path.insert(0, str(checkout / "src"))
    import torch
    from depth_anything_3.cfg import create_object, load_config
    from depth_anything_3.model.dinov2.vision_transformer import DinoVisionTransformer

    if load_config(str(checkout / "src/depth_anything_3/configs/da3metric-large.yaml")) != configuration(LARGE):
        raise ValueError(f"{checkout} has another configuration of the published model")
    network = create_object(configuration(size))
    if (size.width, size.layers) != (LARGE.width, LARGE.layers):  # A configuration can name only the published sizes.
        sizes = {"embed_dim": size.width, "depth": size.layers, "num_heads": size.width // 64}
        network.backbone.pretrained = DinoVisionTransformer(img_size=518, patch_size=14, cat_token=False, **sizes)
    values = {each.name.removeprefix("model."): decode(draw_exactly(each, is_float32)) for each in tensors(size)}
    network.load_state_dict({name: torch.from_numpy(value) for name, value in values.items()})
    return network.eval()


def infer(network: Any, image: NDArray[np.uint8], resolution: int, is_mixed: bool = False) -> dict[str, Any]:
    """The steps of the reference's `inference`, which itself always `is_mixed`: its backbone runs in bf16."""
    import torch
    from depth_anything_3.utils.alignment import apply_metric_scaling, compute_sky_mask
    from depth_anything_3.utils.io.input_processor import InputProcessor

    device = next(network.parameters()).device
    camera = np.diag([FOCAL, FOCAL, 1.0])[None]
    pixels, _, intrinsics = InputProcessor()([image], intrinsics=camera, process_res=resolution, sequential=True)
    with torch.inference_mode(), torch.autocast(device.type, torch.bfloat16, enabled=is_mixed):
        output = network(pixels[None].to(device))
    depth, sky = output.depth.cpu(), output.sky.cpu()
    maps = {"relative": depth, "metres": apply_metric_scaling(depth, intrinsics[None]), "sky": ~compute_sky_mask(sky)}
    return {name: values[0, 0].numpy() for name, values in maps.items()}


def main() -> None:
    import torch

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    checkout = parser.parse_args().checkout
    network = build(checkout, TINY)
    torch.manual_seed(0)  # In a large image, the sky's depth comes from a random sample.
    answers: dict[str, Any] = {}
    for name, case in CASES.items():
        maps = infer(network, np.asarray(picture(*case.picture)), case.resolution)
        answers[f"{name}/shape"] = maps["sky"].shape
        answers |= {f"{name}/{kind}": values[:: case.step, :: case.step] for kind, values in maps.items()}
        print(f"{name}: {maps['sky'].mean():.0%} sky; {maps['metres'].min():.2f} to {maps['metres'].max():.2f} m")
    deep, case = build(checkout, DEEP), CASES["area_then_cubic"]
    for kind, is_mixed in (("fp32", False), ("bf16", True)):
        answers[f"deep/{kind}"] = infer(deep, np.asarray(picture(*case.picture)), case.resolution, is_mixed)["relative"]
    np.savez_compressed(ANSWERS, allow_pickle=False, **answers)


if __name__ == "__main__":
    main()
