"""SmolVLA and X-VLA against LeRobot 0.7.1's own actions. The models are tiny and synthetic."""

import functools
import json
import operator
import re
import shutil
import subprocess

import numpy as np
import pytest

import tachy
from pi05_edit import PREPROCESSOR, Folder
from vlas import CASES, STORED, request, write_checkpoint

EXPECTED = dict(np.load(STORED.with_suffix(".npz")))


def load(folder, name, device="cpu", precision="fp32", max_batch=1, **robot):
    if absent := CASES[name].absent:
        robot["cameras"] = [{"key": absent, "presence": "optional"}]
    if name.endswith("long_prompt"):
        robot["truncate_prompts"] = True
    (folder / "robot.json").write_text(json.dumps({"version": 1, **robot}), encoding="utf-8")
    return tachy.load(folder, device=device, precision=precision, max_batch=max_batch, robot=folder / "robot.json")


def error(actions, name):
    """Relative to the actions' spread, as the positions that they centre on would hide it."""
    assert actions.shape == EXPECTED[name].shape
    return np.linalg.norm(actions - EXPECTED[name]) / np.linalg.norm(EXPECTED[name] - EXPECTED[name].mean(0))


@pytest.fixture
def edit(tmp_path):
    return lambda name: Folder(write_checkpoint(tmp_path / "saved", name), tmp_path / "edited")


@pytest.mark.filterwarnings("ignore:.*loses its end")
@pytest.mark.parametrize("name", CASES)
def test_fp32_gives_lerobots_actions(name, device, tmp_path):
    assert error(load(write_checkpoint(tmp_path, name), name, device).infer(request(name))["actions"], name) <= 1e-4


@pytest.mark.parametrize("name", ["smolvla", "xvla"])
def test_bf16_is_close(name, device, tmp_path):
    policy = load(write_checkpoint(tmp_path, name), name, device, "bf16")
    assert 0 < error(policy.infer(request(name))["actions"], name) <= 0.05


def test_each_setting_changes_lerobots_actions_by_more_than_the_limit():
    same = {"smolvla_padding": "smolvla"}
    for name, actions in EXPECTED.items():
        for other in (other for other in EXPECTED if other < name and EXPECTED[other].shape == actions.shape):
            assert (error(actions, other) > 5e-4) == (same.get(name, name) != same.get(other, other)), (name, other)


@pytest.mark.parametrize("name", ["smolvla_marks", "xvla_domains"])
def test_a_batch_gives_each_request_its_own_actions(name, device, tmp_path):
    policy, first = load(write_checkpoint(tmp_path, name), name, device, max_batch=2), request(name)
    second = {key: "open it" if key == "prompt" else value[::-1] for key, value in first.items()}
    both = {key: [second[key], first[key]] if key == "prompt" else np.stack([second[key], first[key]]) for key in first}
    actions = policy.infer(both)["actions"]
    assert error(actions[1], name) <= 1e-4
    np.testing.assert_allclose(actions[0], policy.infer(second)["actions"], atol=1e-4)


@pytest.mark.parametrize(
    ("name", "setting", "value"),
    [
        ("smolvla", "resize_imgs_with_padding", None),
        ("smolvla", "resize_imgs_with_padding", [64, 32]),
        ("smolvla", "resize_imgs_with_padding", [48, 48]),
        ("smolvla", "use_cache", False),
        ("smolvla", "use_delta_joint_actions_aloha", True),
        ("smolvla", "adapt_to_pi_aloha", True),
        ("smolvla", "attention_mode", "linear"),
        ("smolvla", "num_expert_layers", 2),
        ("smolvla", "min_period", 0),
        ("smolvla", "vlm_model_name", ""),
        ("smolvla_continued", "rtc_config/mode", "trained"),
        ("xvla", "resize_imgs_with_padding", [56, 28]),
        ("xvla", "action_mode", "mine"),
        ("xvla", "domain_feature_key", "observation.domain"),
        ("xvla", "use_memory", True),
        ("xvla", "hidden_size", 97),
        ("xvla", "florence_config/vision_config/activation_function", "relu"),
        ("xvla", "florence_config/vision_config/in_channels", 4),
        ("xvla", "florence_config/vision_config/num_groups", [2, 4]),
        ("xvla", "florence_config/vision_config/num_heads", [3, 2, 5]),
        ("xvla", "florence_config/vision_config/image_feature_source", ["last_frame"]),
        ("xvla", "florence_config/text_config/model_type", "mbart"),
    ],
)
def test_other_settings_are_refused_by_name(edit, name, setting, value):
    folder, (*outer, key) = edit(name), setting.split("/")
    with folder.json() as config:
        functools.reduce(operator.getitem, outer, config)[key] = value
    with pytest.raises(tachy.Error, match=key):
        load(folder.path, name)


@pytest.mark.parametrize(
    ("name", "step", "key", "value", "message"),
    [
        ("xvla", "tokenizer_processor", "padding", "longest", "padding"),
        ("xvla", "tokenizer_processor", "max_length", 125, "max_position_embeddings"),
        ("xvla", "xvla_add_domain_id", "domain_id", 3, "domain_id"),
        ("smolvla", "tokenizer_processor", "task_key", "subtask", "task_key"),
        ("xvla", "xvla_imagenet_normalize", "image_keys", ["observation.images.top"], "only some of the cameras"),
    ],
)
def test_other_steps_are_refused(edit, name, step, key, value, message):
    folder = edit(name)
    with folder.step(step) as saved:
        saved["config"][key] = value
    with pytest.raises(tachy.Error, match=message):
        load(folder.path, name)


def test_xvla_needs_its_own_image_normalisation(edit):
    """Where the environment's processor did it in training, raw frames would give wrong actions."""
    folder = edit("xvla")
    with folder.json(PREPROCESSOR) as saved:
        saved["steps"] = [step for step in saved["steps"] if step["registry_name"] != "xvla_imagenet_normalize"]
    with pytest.raises(tachy.Error, match="lacks the step xvla_imagenet_normalize"):
        load(folder.path, "xvla")


@pytest.mark.parametrize("name", ["xvla", "smolvla_aloha"])
def test_real_time_chunking_is_refused_where_lerobot_has_none_that_works(name, tmp_path):
    policy = load(write_checkpoint(tmp_path, name), name)
    with pytest.raises(tachy.Error, match="real-time chunking"):
        policy.infer(request(name) | {"previous_actions": EXPECTED[name], "inference_delay": 1})


@pytest.mark.parametrize("name", ["smolvla", "xvla"])
def test_a_prompt_over_the_limit_is_refused(name, tmp_path):
    with pytest.raises(tachy.Error, match="Shorten the prompt"):
        load(write_checkpoint(tmp_path, name), name).infer(request(name) | {"prompt": "open it " * 50})


def test_smolvla_needs_the_configuration_of_a_backbone_with_other_heads(edit):
    folder = edit("smolvla_other_backbone")
    with folder.json() as config:
        shutil.rmtree(folder.path / config["vlm_model_name"])
    with pytest.raises(tachy.Error, match="vlm_model_name"):
        load(folder.path, "smolvla_other_backbone")


@pytest.mark.parametrize(("stage", "steps"), [("expert/attention", 3), ("expert/mlp", 2)])
def test_smolvlas_expert_takes_five_steps_a_layer(program, stage, steps):
    plan = subprocess.check_output([program, "plan", "smolvla", "--device=cuda"], encoding="utf-8")
    assert len(re.findall(rf"^ +\d+  {stage} ", plan, re.MULTILINE)) == 10 * 16 * steps


def test_a_backbone_whose_heads_are_unknown_is_refused(edit):
    folder = edit("smolvla")
    with folder.json() as config:
        config["vlm_model_name"] = "someone/custom"
    with pytest.raises(tachy.Error, match="size of its heads is unknown"):
        load(folder.path, "smolvla")
