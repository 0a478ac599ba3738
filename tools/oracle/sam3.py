#!/usr/bin/env python3
"""The cases of `tachy segment`, on tiny SYNTHETIC checkpoints of SAM3. Importing this needs no torch.

Run it, with torch, torchvision, transformers and pycocotools, to remake tests/fixtures/sam3.
"""

import json
import shutil
import tempfile
from math import prod, sqrt
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from synthetic import Tensor, draw_exactly, write_json, write_tensors
from vision import picture

FIXTURES = Path(__file__).parents[2] / "tests/fixtures/sam3"
TOKENIZER = FIXTURES.parent / "tokenizers/clip"
ANSWERS = FIXTURES / "answers.npz"
# A pixel whose probability is this close to the threshold may fall on either side.
TOLERANCE = 1e-4


def stack(width: int, heads: int, hidden: int, **more: Any) -> dict[str, Any]:
    return {"hidden_size": width, "num_attention_heads": heads, "intermediate_size": hidden, **more}


def settings(backbone: dict[str, Any], text: dict[str, Any], width: int, **more: Any) -> dict[str, Any]:
    """No two parts have the same sizes. `more` is for the detector's encoder."""
    return {
        "vision_config": {"backbone_config": {"model_type": "sam3_vit_model", **backbone}, "fpn_hidden_size": width},
        "text_config": {"vocab_size": 1024, "num_hidden_layers": 2, "max_position_embeddings": 32, **text},
        "geometry_encoder_config": stack(width, 1, 48, num_layers=2, roi_size=3),
        "detr_encoder_config": stack(width, 2, 80, num_layers=2, **more),
        "detr_decoder_config": stack(width, 3, 112, num_layers=3, num_queries=11),
        "mask_decoder_config": {"hidden_size": width, "num_attention_heads": 6},
    }


class Model(NamedTuple):
    config: dict[str, Any]
    processor: dict[str, Any]


MODELS = {
    # Laid out as facebook/sam3 is, with the tracker, and wide enough to be quantised.
    "video": Model(
        settings(
            stack(128, 2, 96, num_hidden_layers=4, image_size=84, pretrain_image_size=42, window_size=3)
            | {"global_attn_indexes": [1, 3]},
            stack(80, 5, 96, hidden_act="gelu"),
            96,
        ),
        {"size": {"height": 84, "width": 84}},
    ),
    # The detector alone. Its windows need padding, and nothing has its usual value.
    "odd": Model(
        settings(
            stack(24, 3, 40, num_hidden_layers=3, image_size=35, pretrain_image_size=16, patch_size=5, window_size=4)
            | {"global_attn_indexes": [1], "layer_norm_eps": 0.01, "hidden_act": "relu"}
            | {"rope_parameters": {"rope_type": "axial", "rope_theta": 50.0}},
            stack(20, 2, 28, hidden_act="quick_gelu", layer_norm_eps=0.02),
            24,
            hidden_act="gelu",
            layer_norm_eps=0.5,
        ),
        {
            "size": {"height": 35, "width": 35},
            "resample": 3,
            "rescale_factor": 0.005,
            "image_mean": [0.4, 0.5, 0.7],
            "image_std": [0.3, 0.6, 0.4],
        },
    ),
}


class Case(NamedTuple):
    model: str
    picture: tuple[int, int]
    prompt: str | None
    boxes: list[list[float]] = []
    negative_boxes: list[list[float]] = []
    threshold: float = 0.3
    mask_threshold: float = 0.5


CASES = {
    "text": Case("video", (131, 57), "A red Fox"),
    "other_text": Case("video", (131, 57), "the dog's ear"),
    "boxes": Case("video", (19, 203), None, [[2, 30.5, 11, 190], [0, 0, 19, 203]]),
    "both": Case("video", (84, 84), "fox", [[10, 20, 13, 22]], [[-30, 40, 60, 110]], threshold=0, mask_threshold=0.7),
    "odd_text": Case("odd", (47, 23), "fox", mask_threshold=0.85),
    "odd_both": Case("odd", (13, 101), "fox", [[1, 2, 12, 70]], [[3, 50, 9, 101]], threshold=0, mask_threshold=0.85),
}


def synthetic(name: str, shape: tuple[int, ...]) -> Tensor:
    """Some scores pass the usual threshold, and the queries stay unlike each other."""
    if name.endswith(".bias"):
        return Tensor(name, shape, 0.1, 1.5 if "presence_head.layer3" in name else 0)
    if len(shape) == 1:
        return Tensor(name, shape, 0.2, 1)
    is_table = name.endswith(("_embed.weight", "embedding.weight", "embeddings", "_token.weight", "_points.weight"))
    gain = 3 if "box_rpb" in name else 0.5 if "attn.o_proj" in name else 1.5 if "attn.q_proj" in name else 1
    return Tensor(name, shape, 1 if is_table else gain / sqrt(prod(shape[1:])))


def write_checkpoint(folder: Path, name: str = "video") -> None:
    for file in [*(FIXTURES / name).glob("*config.json"), *TOKENIZER.iterdir()]:
        shutil.copy(file, folder)
    shapes = json.loads((FIXTURES / name / "tensors.json").read_bytes())
    tensors = [synthetic(key, tuple(shape)) for key, shape in shapes.items()]
    write_tensors(folder / "model.safetensors", tensors, draw_exactly, is_float32=True)


def make_processor(**image_settings: Any) -> Any:
    from transformers import CLIPTokenizer, Sam3ImageProcessor, Sam3Processor

    return Sam3Processor(Sam3ImageProcessor(**image_settings), CLIPTokenizer.from_pretrained(TOKENIZER))


def store_description(name: str, scratch: Path) -> None:
    """The JSON files that transformers saves, and the names and shapes of its tensors."""
    from safetensors.numpy import load_file
    from transformers import Sam3Config, Sam3Model, Sam3VideoConfig

    config = Sam3Config(**MODELS[name].config)
    Sam3Model(config).save_pretrained(scratch)
    make_processor(**MODELS[name].processor).save_pretrained(scratch)
    shapes = {key: tensor.shape for key, tensor in load_file(scratch / "model.safetensors").items()}
    if name == "video":
        Sam3VideoConfig(detector_config=config).save_pretrained(scratch)
        shapes = {f"detector_model.{key}": shape for key, shape in shapes.items()}
        shapes |= {"tracker_model.no_memory_embedding": (1, 1, 8), "tracker_neck.fpn_layers.0.proj1.bias": (8,)}
    for file in ("config.json", "processor_config.json"):
        write_json(FIXTURES / name / file, json.loads((scratch / file).read_bytes()))
    (FIXTURES / name / "tensors.json").write_text(json.dumps(shapes, separators=(",", ":")) + "\n", encoding="utf-8")


def answer(folder: Path, case: Case) -> dict[str, Any]:
    """`least` and `most` are the masks at a little above the threshold and a little below, in bits."""
    import torch
    from pycocotools.mask import encode
    from transformers import Sam3Model, Sam3Processor

    model, loading = Sam3Model.from_pretrained(folder, output_loading_info=True)
    if any(loading.values()):
        raise ValueError(f"{folder} does not hold exactly the model's tensors: {loading}")
    processor = Sam3Processor.from_pretrained(folder)
    labels = [1] * len(case.boxes) + [0] * len(case.negative_boxes)
    boxes = {"input_boxes": [case.boxes + case.negative_boxes], "input_boxes_labels": [labels]} if labels else {}
    with torch.inference_mode():
        outputs = model(**processor(picture(*case.picture), case.prompt, return_tensors="pt", **boxes))
    least, most = (
        processor.post_process_instance_segmentation(outputs, case.threshold, level, [case.picture[::-1]])[0]
        for level in (case.mask_threshold + TOLERANCE, case.mask_threshold - TOLERANCE)
    )
    return {
        "scores": least["scores"].numpy(),
        "boxes": least["boxes"].numpy(),
        "least": np.packbits(least["masks"].numpy()),
        "most": np.packbits(most["masks"].numpy()),
        "counts": np.array([encode(np.asfortranarray(mask.byte().numpy()))["counts"] for mask in least["masks"]]),
    }


def main() -> None:
    answers: dict[str, Any] = {}
    for model in MODELS:
        with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryDirectory() as folder:
            store_description(model, Path(scratch))
            write_checkpoint(Path(folder), model)
            for name, case in CASES.items():
                if case.model == model:
                    answers |= {f"{name}/{key}": value for key, value in answer(Path(folder), case).items()}
    np.savez_compressed(ANSWERS, allow_pickle=False, **answers)


if __name__ == "__main__":
    main()
