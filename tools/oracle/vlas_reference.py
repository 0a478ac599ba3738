#!/usr/bin/env python3
"""Remake tests/fixtures/vlas and vlas.npz with unmodified lerobot[smolvla,xvla]==0.7.1, in float32."""

import contextlib
import json
import re
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from lerobot.configs import FeatureType, NormalizationMode, PolicyFeature, RTCAttentionSchedule
from lerobot.policies.factory import get_policy_class, make_policy_config, make_pre_post_processors
from lerobot.policies.rtc import RTCConfig
from lerobot.policies.utils import prepare_observation_for_inference
from lerobot.processor import NormalizerProcessorStep
from safetensors.torch import load_file
from tokenizers import AddedToken, Tokenizer

from arrays import uniform
from bpe import smollm, trained
from vlas import CASES, CHUNK, PROMPT, STORED, family_of, request, write_checkpoint

BACKBONE = "SmolVLM-or-BART"  # A folder, in place of the model on the hub.
TEXTS = [PROMPT, "Put the red block in the purple zone", "pick up the bowl and open it"]
SHARED: dict[str, Any] = {"chunk_size": CHUNK, "n_action_steps": CHUNK, "max_state_dim": 8, "max_action_dim": 8}
SETTINGS: dict[str, dict[str, Any]] = {
    "smolvla": {"vlm_model_name": BACKBONE, "num_vlm_layers": 3, "resize_imgs_with_padding": (64, 64)},
    "xvla": {
        **{"tokenizer_name": BACKBONE, "tokenizer_max_length": 40, "resize_imgs_with_padding": (56, 56)},
        **{"hidden_size": 96, "depth": 2, "num_heads": 3, "mlp_ratio": 2.0, "num_domains": 3, "len_soft_prompts": 4},
        **{"dim_time": 8, "max_len_seq": 200, "action_mode": "auto"},
    },
}
BACKBONES: dict[str, dict[str, dict[str, Any]]] = {
    "smolvla": {
        "vision_config": {
            **{"hidden_size": 128, "intermediate_size": 80, "num_hidden_layers": 2, "num_attention_heads": 2},
            **{"image_size": 64, "patch_size": 16},
        },
        "text_config": {
            **{"model_type": "llama", "vocab_size": 320, "hidden_size": 128, "intermediate_size": 80},
            **{"num_hidden_layers": 5, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 64},
            **{"rms_norm_eps": 1e-5, "rope_theta": 100_000, "pad_token_id": 0},
        },
    },
    "xvla": {
        "vision_config": {
            **{"depths": [1, 2, 1], "embed_dim": [16, 32, 80], "num_heads": [1, 2, 5], "num_groups": [2, 4, 2]},
            **{"patch_size": [7, 3, 3], "patch_stride": [4, 2, 2], "patch_padding": [3, 1, 1], "window_size": 4},
            **{"patch_prenorm": [False, True, True], "projection_dim": 80, "max_position_embeddings": 9},
        },
        "text_config": {
            **{"vocab_size": 320, "d_model": 80, "max_position_embeddings": 128, "decoder_layers": 1},
            **{"encoder_layers": 2, "encoder_ffn_dim": 96, "encoder_attention_heads": 5},
        },
    },
}
# From transformers' names to those of Microsoft's own code. LeRobot's loader is strict, and so checks them.
OLD_NAMES = [
    (r"(convs\.\d+)\.conv\.", r"\1.proj."),
    (r"_block\.(conv\d)\.", r"_block.\1.fn.dw."),
    (r"_block\.(\w+_attn)\.", r"_block.\1.fn."),
    (r"_block\.ffn\.", "_block.ffn.fn.net."),
    (r"spatial_block\.norm1\.", "spatial_block.window_attn.norm."),
    (r"channel_block\.norm1\.", "channel_block.channel_attn.norm."),
    (r"_block\.norm2\.", "_block.ffn.norm."),
    (r"image_position_embed", "image_pos_embed"),
    (r"image_projection\.weight", "image_projection"),
    (r"multi_modal_projector\.", ""),
    (r"language_model\.", "language_model.model."),
]


def write_smolvlm(parts: dict[str, dict[str, Any]]) -> None:
    marks = {"image_token": "<image>", "fake_image_token": "<fake_token_around_image>"}
    marks |= {"global_image_token": "<global-img>"}
    pieces = trained(smollm(), False, TEXTS, ["<|im_end|>", *marks.values()], size=290)
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=pieces, pad_token="<|im_end|>", extra_special_tokens=marks
    )
    images, videos = transformers.SmolVLMImageProcessor(), transformers.SmolVLMVideoProcessor()
    transformers.SmolVLMProcessor(images, tokenizer, videos).save_pretrained(BACKBONE)
    shuffle = 3 if parts["vision_config"]["patch_size"] == 14 else 2
    transformers.SmolVLMConfig(**parts, scale_factor=shuffle, pad_token_id=0).save_pretrained(BACKBONE)


def write_bart_tokenizer() -> None:
    blank = Tokenizer.from_str(transformers.BartTokenizer().backend_tokenizer.to_str())
    model = json.loads(trained(blank, False, TEXTS, ["<s>", "<pad>", "</s>", "<unk>"], size=290).to_str())["model"]
    mask = AddedToken("<mask>", lstrip=True, special=True)
    merges = [tuple(pair) for pair in model["merges"]]
    transformers.BartTokenizer(model["vocab"], merges, mask_token=mask).save_pretrained(BACKBONE)


def make_config(name: str) -> Any:
    case, family = CASES[name], family_of(name)
    settings = SHARED | SETTINGS[family] | case.settings
    parts = {part: usual | case.backbone.get(part, {}) for part, usual in BACKBONES[family].items()}
    if name == "xvla_old_layout":
        vision = parts["vision_config"]
        vision["dim_embed"], vision["model_type"] = vision.pop("embed_dim"), "davit"
        vision["image_pos_embed"] = {
            "type": "learned_abs_2d",
            "max_pos_embeddings": vision.pop("max_position_embeddings"),
        }
        vision["visual_temporal_embedding"] = {"type": "COSINE", "max_temporal_embeddings": 100}
        vision["image_feature_source"] = ["spatial_avg_pool", "temporal_avg_pool"]
        parts["text_config"]["model_type"] = "florence2_language"
    shutil.rmtree(BACKBONE, ignore_errors=True)
    if family == "smolvla":
        write_smolvlm(parts)
    else:
        write_bart_tokenizer()
        settings["florence_config"] = parts
    if (chunking := settings.get("rtc_config")) is not None:
        schedule = RTCAttentionSchedule(chunking.get("prefix_attention_schedule", "LINEAR"))
        settings["rtc_config"] = RTCConfig(**chunking | {"prefix_attention_schedule": schedule})
    if modes := settings.get("normalization_mapping"):
        settings["normalization_mapping"] = {kind: NormalizationMode(mode) for kind, mode in modes.items()}
    inputs = {key: PolicyFeature(FeatureType.VISUAL, (3, *size)) for key, size in case.cameras.items()}
    if settings.get("use_proprio", True):
        inputs["observation.state"] = PolicyFeature(FeatureType.STATE, case.widths[:1])
    outputs = {"action": PolicyFeature(FeatureType.ACTION, case.widths[1:])}
    return make_policy_config(family, device="cpu", input_features=inputs, output_features=outputs, **settings)


def save(name: str, folder: Path) -> None:
    """As LeRobot does, but with a list of the tensors in their place."""
    case, config = CASES[name], make_config(name)
    statistics = {
        key: {"mean": uniform(f"{key} mean", (width,), 0.2), "std": uniform(f"{key} std", (width,), 0.2, 1)}
        for key, width in zip(("observation.state", "action"), case.widths, strict=True)
    }
    policy = get_policy_class(config.type)(config)
    before, after = make_pre_post_processors(config, dataset_stats=statistics)
    for step in before.steps:
        vars(step).update(case.steps.get(step._registry_name, {}))
    for part in (policy, before, after):
        part.save_pretrained(folder)
    shapes = {tensor: list(values.shape) for tensor, values in load_file(folder / "model.safetensors").items()}
    if name == "xvla_old_layout":
        shapes["model.vlm.multi_modal_projector.image_projection.weight"].reverse()
        for pattern, old in OLD_NAMES:
            shapes = {re.sub(pattern, old, tensor): shape for tensor, shape in shapes.items()}
        shapes["model.vlm.language_model.final_logits_bias"] = [1, 320]
    (folder / "model.safetensors").unlink()
    (folder / "tensors.json").write_text(json.dumps(shapes, separators=(",", ":")) + "\n", encoding="utf-8")
    if name == "smolvla_other_backbone":
        (folder / BACKBONE).mkdir()
        shutil.copy(Path(BACKBONE, "config.json"), folder / BACKBONE)


def store(name: str, saved: Path) -> None:
    for file in (file for file in saved.rglob("*") if file.is_file()):
        inherited = STORED / family_of(name) / file.relative_to(saved)
        if not inherited.exists() or inherited.read_bytes() != file.read_bytes():
            (STORED / name / file.relative_to(saved)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, STORED / name / file.relative_to(saved))


def answer(name: str, folder: Path) -> Any:
    policy = get_policy_class(family_of(name)).from_pretrained(folder, strict=True)
    policy.save_pretrained(folder / "again")
    ours, theirs = load_file(folder / "model.safetensors"), load_file(folder / "again/model.safetensors")
    if name != "xvla_old_layout" and not all(torch.equal(ours[each], theirs[each]) for each in ours | theirs):
        raise RuntimeError(f"LeRobot saves other tensors for {name}")
    preprocess, postprocess = make_pre_post_processors(policy.config, folder)
    fields = request(name)
    arguments = {"noise": torch.from_numpy(fields.pop("noise"))[None]}
    if "previous_actions" in fields:
        normalizer = next(step for step in preprocess.steps if isinstance(step, NormalizerProcessorStep))
        previous = normalizer._normalize_action(torch.from_numpy(fields.pop("previous_actions")), inverse=False)
        arguments |= {"prev_chunk_left_over": previous, "inference_delay": fields.pop("inference_delay")}
    prompt = fields.pop("prompt")
    batch = preprocess(prepare_observation_for_inference(fields, torch.device("cpu"), prompt))
    return postprocess(policy.predict_action_chunk(batch, **arguments))[0].numpy()


def main() -> None:
    shutil.rmtree(STORED, ignore_errors=True)
    actions = {}
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        for name in CASES:
            save(name, Path("saved", name))
            store(name, Path("saved", name))
            actions[name] = answer(name, write_checkpoint(Path("written", name), name))
    np.savez(STORED.with_suffix(".npz"), **actions)


if __name__ == "__main__":
    main()
