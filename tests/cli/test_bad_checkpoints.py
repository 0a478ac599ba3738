"""A checkpoint that would not act as it was trained to is refused, with a message that names the cause."""

import os

import numpy as np
import pytest

from pi05_edit import POSTPROCESSOR, PREPROCESSOR

EXPERT = "paligemma_with_expert.gemma_expert.model"
LANGUAGE = "paligemma_with_expert.paligemma.model.language_model"
STATISTICS = "policy_preprocessor_step_3_normalizer_processor.safetensors"


@pytest.mark.parametrize(
    "name",
    [f"{EXPERT}.layers.1.self_attn.k_proj.weight", f"{LANGUAGE}.layers.0.mlp.up_proj.weight", "time_mlp_in.bias"],
)
def test_missing_tensor(act, folder, name):
    with folder.tensors() as tensors:
        del tensors[f"model.{name}"]
    act.assert_refused("model.safetensors", name, "missing")


@pytest.mark.parametrize("layer", [f"{EXPERT}.layers.2.", f"{LANGUAGE}.layers.2.", f"{LANGUAGE}.layers.1."])
def test_missing_layer(act, folder, layer):
    with folder.tensors() as tensors:
        for name in [name for name in tensors if layer in name]:
            del tensors[name]
    act.assert_refused(layer, "missing")


def test_misshapen_tensor(act, folder):
    name = f"{EXPERT}.layers.1.mlp.down_proj.weight"
    with folder.tensors() as tensors:
        tensors[f"model.{name}"] = tensors[f"model.{name}"].T
    act.assert_refused(name, "[512, 128]", "expected [128, 512]")


@pytest.mark.parametrize(
    ("name", "dtype", "words"),
    [
        (f"{EXPERT}.layers.0.self_attn.q_proj.lora_A.weight", "<f4", "Merge LoRA"),
        ("action_time_mlp_in.bias", "<f4", "two spellings"),
        ("model.time_mlp_in.bias", "<f2", "expected F32 or BF16"),
    ],
)
def test_unusable_tensor(act, folder, name, dtype, words):
    with folder.tensors() as tensors:
        tensors[name] = np.zeros(128, dtype)
    act.assert_refused(name.removeprefix("action_"), words)


def test_truncated_weights(act, folder):
    file = folder.path / "model.safetensors"
    size = file.stat().st_size
    os.truncate(file, size // 2)
    act.assert_refused("model.safetensors", "truncated at tensor model.", f"expected {size}")


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp8"])
def test_nan_in_the_weights(act, folder, device, precision):
    with folder.tensors() as tensors:
        tensors[f"model.{LANGUAGE}.layers.0.mlp.up_proj.weight"][3, 5] = 0x7FC0
    act.flags |= {"--device": device, "--precision": precision}
    act.assert_refused("NaN")


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("config.json", "LeRobot checkpoint folder"),
        ("model.safetensors", "No such file"),
        (PREPROCESSOR, "statistics"),
        (POSTPROCESSOR, "statistics"),
        (STATISTICS, "statistics for observation.state"),
        ("tokenizer.model", "google/paligemma-3b-pt-224"),
    ],
)
def test_missing_file(act, folder, name, words):
    (folder.path / name).unlink()
    act.assert_refused(name, words)


@pytest.mark.parametrize("name", ["config.json", "model.safetensors", PREPROCESSOR, STATISTICS, "tokenizer.model"])
@pytest.mark.parametrize("contents", ["version https://git-lfs.github.com/spec/v1\n", "<html>Sign in</html>", "[]"])
def test_file_that_is_something_else(act, folder, name, contents):
    (folder.path / name).write_text(contents)
    act.assert_refused(name)


def test_tokenizer_of_a_larger_model(act, folder):
    with folder.tensors() as tensors:
        name = "model.paligemma_with_expert.paligemma.lm_head.weight"
        tensors[name] = tensors[name][:300]
    act.assert_refused("tokenizer", "vocabulary is 300")


@pytest.mark.parametrize(
    ("key", "value", "words"),
    [
        ("type", "vqbet", "π0.5 and π0"),
        ("use_peft", True, "adapter_model.safetensors beside it"),
        ("chunk_size", 0, "from 1 to"),
        ("chunk_size", "50", "whole number"),
        ("n_action_steps", 51, "from 1 to 50"),
        ("num_inference_steps", 10**9, "from 1 to"),
        ("min_period", 0, "positive"),
        ("image_resolution", [224, 448], "square"),
        ("input_features", {}, "cameras"),
        ("input_features", {"observation.images.base_0_rgb": {"type": "Visual"}}, "expected one of STATE, VISUAL"),
        ("output_features", {"action": {"type": "ACTION", "shape": [6]}}, "expected [7]"),
    ],
)
def test_config_field(act, folder, key, value, words):
    with folder.json() as config:
        config[key] = value
    act.assert_refused("config.json", key, words)


@pytest.mark.parametrize(
    ("name", "settings", "words"),
    [
        ("normalizer_processor", {"features": {}}, "base model"),
        ("normalizer_processor", {"norm_map": {"STATE": "LOG"}}, "MEAN_STD"),
        ("normalizer_processor", {"norm_map": {"state": "QUANTILES"}}, "norm_map.state"),
        ("normalizer_processor", {"features": {"observation.state": {"type": "state"}}}, "expected one of STATE"),
        ("normalizer_processor", {"norm_map": {"VISUAL": "MEAN_STD"}}, "norm_map.VISUAL"),
        ("relative_actions_processor", {"enabled": True}, "enable both"),
        ("absolute_actions_processor", {"enabled": True}, "enable both"),
        ("device_processor", {"float_dtype": "float16"}, "float_dtype"),
    ],
)
def test_processor_setting(act, folder, name, settings, words):
    with folder.step(name) as step:
        step["config"] |= settings
    act.assert_refused(PREPROCESSOR, words)


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda steps: steps.insert(1, {"registry_name": "image_crop_resize_processor"}), "image_crop_resize"),
        (lambda steps: steps.append(steps.pop(3)), "in this order"),
        (lambda steps: steps.insert(3, steps[3]), "once each"),
        (lambda steps: steps.pop(4), "pi05_prepare_state_tokenizer_processor_step"),
    ],
)
def test_processor_steps(act, folder, edit, words):
    with folder.json(PREPROCESSOR) as pipeline:
        edit(pipeline["steps"])
    act.assert_refused(PREPROCESSOR, words)


@pytest.mark.parametrize(
    ("name", "feature"), [("normalizer_processor", "observation.state"), ("unnormalizer_processor", "action")]
)
class TestStatistics:
    def test_none(self, act, folder, name, feature):
        with folder.step(name) as step:
            del step["state_file"]
        act.assert_refused(f"no statistics for {feature}")

    def test_one_missing(self, act, folder, name, feature):
        with folder.statistics(name) as statistics:
            del statistics[f"{feature}.q99"]
        act.assert_refused(f"lacks the statistics {feature}.q99")

    def test_nan(self, act, folder, name, feature):
        with folder.statistics(name) as statistics:
            statistics[f"{feature}.q01"][0] = np.nan
        act.assert_refused(f"{feature}.q01", "finite")

    def test_uneven(self, act, folder, name, feature):
        with folder.statistics(name) as statistics:
            statistics[f"{feature}.q99"] = statistics[f"{feature}.q99"][:3]
        act.assert_refused(feature, "3 of q99")
