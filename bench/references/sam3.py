"""SAM3 in transformers, from an image in host memory to masks there."""

import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import Sam3Config, Sam3Model

sys.path.insert(0, str(Path(__file__).parents[2] / "tools/oracle"))
import sam3
from references import Size
from vision import picture

PROMPT = "cat 1"
TIMED_MASKS = 4  # As `tachy bench` keeps.


class Peer:
    result = "masks"
    figure = "p50_ms"

    def __init__(self, size: Size, device: str, dtype: Any, checkout: Path | None) -> None:
        tiny = sam3.MODELS["video"]
        config = Sam3Config(**tiny.config) if size == "tiny" else Sam3Config()
        if size == "shallow":
            config.vision_config.backbone_config.num_hidden_layers = 8
            config.text_config.num_hidden_layers = 4
        self.processor = sam3.make_processor(**tiny.processor if size == "tiny" else {})
        self.model = Sam3Model(config).eval()
        torch.manual_seed(0)
        for name, parameter in self.model.named_parameters():
            tensor = sam3.synthetic(name, tuple(parameter.shape))
            parameter.data = (torch.randn(tensor.shape) * tensor.std + tensor.mean).bfloat16().to(dtype)
        self.model.to(device)  # As after `from_pretrained`, the rotary buffers stay in float32.
        side = config.image_size
        self.timed_image = np.array(picture(side, side))
        self.options: dict[str, Any] = {}
        # Every query's mask, so that both sides have the same ones.
        self.request: dict[str, Any] = {"image": np.array(picture(320, 240)), "prompt": PROMPT, "threshold": 0}
        self.bench_flags = [f"--size={side}x{side}"]

    def save(self, folder: Path) -> None:
        self.model.save_pretrained(folder)
        self.processor.save_pretrained(folder)

    def segment(self, image: NDArray[Any], most: int | None) -> NDArray[Any]:
        inputs = self.processor(image, PROMPT, return_tensors="pt", device=self.model.device).to(self.model.device)
        inputs["pixel_values"] = inputs["pixel_values"].to(self.model.dtype)
        with torch.inference_mode():
            outputs = self.model(**inputs)
        for key in ("pred_logits", "pred_boxes", "pred_masks"):
            outputs[key] = outputs[key][:, :most]
        found = self.processor.post_process_instance_segmentation(outputs, 0, target_sizes=[image.shape[:2]])[0]
        return np.asarray(found["masks"].byte().cpu())

    def answer(self) -> NDArray[Any]:
        return self.segment(self.request["image"], None)

    def time(self) -> float:
        start = time.perf_counter()
        self.segment(self.timed_image, TIMED_MASKS)
        return 1e3 * (time.perf_counter() - start)
