#!/usr/bin/env python3
"""The cases of `tachy matte`, on tiny SYNTHETIC checkpoints. Importing this needs no torch.

Run it, with torch, torchvision, timm, kornia, einops and OpenCV, to remake tests/fixtures/birefnet. It takes two
checkouts of ZhengPeng7/BiRefNet: one at 25cb930, and one at the parent of 5198d3f, which changed the order of the
image's blocks.
"""

import argparse
import importlib
import json
import sys
import tempfile
from math import prod, sqrt
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from safetensors.numpy import save_file

from arrays import Floats, uniform
from synthetic import write_json
from vision import picture

FIXTURES = Path(__file__).parents[2] / "tests/fixtures/birefnet"
TINY = {"embed_dim": 32, "depths": [2, 2, 3, 2], "num_heads": [1, 2, 4, 16], "window_size": 5}
MEAN, DEVIATION = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


class Case(NamedTuple):
    resolution: tuple[int, int]
    picture: tuple[int, int]
    is_old: bool = False
    has_batch_norms: bool = True
    bias: float = 1  # Of the attention. Only a large one tells a mask of -100 from one of minus infinity.


CASES = {
    "present": Case((160, 96), (131, 111)),
    "old": Case((64, 96), (37, 150), is_old=True, bias=60),
    "batch_of_one": Case((32, 64), (32, 64), has_batch_norms=False, bias=60),
}


def draw(name: str, shape: tuple[int, ...], bias: float = 1) -> NDArray[Any]:
    """In float16, as most are published."""
    if name.endswith(("num_batches_tracked", "relative_position_index")):
        return np.zeros(shape, np.int64)
    if name.endswith("bias_table"):
        return uniform(name, shape, bias).astype(np.float16)
    if len(shape) > 1:
        gain = 3 if "offset_conv" in name else 0.7 if name.startswith("bb.") else 1.2
        return uniform(name, shape, gain / sqrt(prod(shape[1:]))).astype(np.float16)
    return uniform(name, shape, 0.2, name.endswith(("weight", "running_var"))).astype(np.float16)


def write_checkpoint(folder: Path, name: str = "present", resolution: tuple[int, int] | None = None) -> Path:
    """With a `resolution`, it has a preprocessor_config.json, as RMBG-2.0 has."""
    case = CASES[name]
    shapes = json.loads((FIXTURES / "tensors.json").read_bytes())
    norms = {key.removesuffix("running_var") for key in shapes if key.endswith("running_var")}
    kept = [key for key in shapes if case.has_batch_norms or key.rpartition(".")[0] + "." not in norms]
    write_json(folder / "config.json", {"architectures": ["BiRefNet"], "bb_pretrained": False})
    save_file({key: draw(key, tuple(shapes[key]), case.bias) for key in kept}, folder / "model.safetensors")
    if case.is_old:  # It stands for the folder's own code.
        (folder / "birefnet.py").write_text("# self.get_patches_batch(x, x4)\n# float(-100.0)\n", encoding="utf-8")
    if resolution:
        size = dict(zip(("width", "height"), resolution, strict=True))
        write_json(folder / "preprocessor_config.json", {"image_mean": MEAN, "image_std": DEVIATION, "size": size})
    return folder


def build(checkout: Path, swin: dict[str, Any] | None, has_batch_norms: bool = True) -> Any:
    """The makers' model, with another size of Swin if one is given. Its settings are a class in config.py."""
    for module in [name for name in sys.modules if name.partition(".")[0] in ("config", "dataset", "models", "utils")]:
        del sys.modules[module]
    sys.path.insert(0, str(checkout))
    config: Any = importlib.import_module("config")

    class Settings(config.Config):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.batch_size = 2 if has_batch_norms else 1
            if swin:
                self.bb = "swin_of_any_size"
                self.lateral_channels_in_collection = [swin["embed_dim"] * times for times in (16, 8, 4, 2)]
                self.cxt = self.lateral_channels_in_collection[:0:-1]

    config.Config = Settings
    backbones: Any = importlib.import_module("models.backbones.build_backbone")
    backbones.swin_of_any_size = lambda: sys.modules["models.backbones.swin_v1"].SwinTransformer(**swin or {})
    model = importlib.import_module("models.birefnet").BiRefNet(bb_pretrained=False)
    sys.path.remove(str(checkout))
    model.eval()
    return model


def cut_out(model: Any, image: Image.Image, resolution: tuple[int, int]) -> tuple[Floats, Image.Image]:
    """The network's alpha, and the RGBA image, by the recipe of the makers' model cards."""
    import torch
    from torchvision import transforms

    steps = [transforms.Resize(resolution[::-1]), transforms.ToTensor(), transforms.Normalize(MEAN, DEVIATION)]
    with torch.inference_mode():
        alpha = model(transforms.Compose(steps)(image)[None].to(next(model.parameters())))[-1].sigmoid()
    alpha = alpha.float().cpu()[0, 0]
    cut = image.copy()
    cut.putalpha(transforms.ToPILImage()(alpha).resize(image.size))
    return alpha.numpy(), cut


def main() -> None:
    from safetensors.torch import load_file

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("old_checkout", type=Path)
    args = parser.parse_args()
    FIXTURES.mkdir(exist_ok=True)
    answers: dict[str, Any] = {}
    for name, case in CASES.items():
        model = build(args.old_checkout if case.is_old else args.checkout, TINY, case.has_batch_norms)
        own = model.state_dict()
        if name == "present":
            lines = ",\n".join(f'"{key}": {list(tensor.shape)}' for key, tensor in own.items())
            (FIXTURES / "tensors.json").write_text(f"{{\n{lines}\n}}\n", encoding="utf-8")
        with tempfile.TemporaryDirectory() as folder:
            stored = load_file(write_checkpoint(Path(folder), name) / "model.safetensors")
            model.load_state_dict({key: x if x.is_floating_point() else own[key] for key, x in stored.items()})
        answers[f"{name}_alpha"], cut = cut_out(model, picture(*case.picture), case.resolution)
        answers[name] = np.asarray(cut)
    np.savez_compressed(FIXTURES / "answers.npz", allow_pickle=False, **answers)


if __name__ == "__main__":
    main()
