"""ACT and Diffusion Policy against LeRobot's stored answers, on folders that it saved with SYNTHETIC weights."""

import functools
import json

import numpy as np
import pytest

import tachy
from pi05_checkpoint import decode, encode
from pi05_edit import PREPROCESSOR, Folder, read_tensors, write_tensors
from resnet_policies import CASES, FIXTURES, observation, write_policy

LIMITS = {"fp32": 1e-4, "bf16": 0.1}
ENSEMBLE = "act/ensemble"


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return functools.cache(lambda name: write_policy(tmp_path_factory.mktemp("policy"), name))


def episode(name):
    """The requests that LeRobot answered, and its answers."""
    expected = np.load(FIXTURES / name / "expected.npz")
    ticks = CASES[name].settings.get("n_obs_steps", 2)
    requests = []
    for row, tick in enumerate(expected["ticks"].tolist()):
        request = observation(name, tick)
        if "noise" in expected:
            request["noise"] = expected["noise"][row]
            history = {str(past): observation(name, past) for past in range(max(tick - ticks + 1, 0), tick)}
            request |= {"tick": tick, "history": history}
        requests.append(request)
    return requests, expected["actions"]


def error(actions, expected):
    """About each joint's mean, so that no offset can hide it."""
    assert np.shape(actions) == expected.shape
    return np.linalg.norm(actions - expected) / np.linalg.norm(expected - expected.mean(axis=(0, 1)))


@pytest.mark.parametrize("name", sorted(CASES.keys() - {ENSEMBLE}))
def test_fp32(saved, device, name):
    requests, expected = episode(name)
    with tachy.load(saved(name), device=device, precision="fp32", max_batch=1) as policy:
        assert error([policy.infer(request)["actions"] for request in requests], expected) <= LIMITS["fp32"]


@pytest.mark.parametrize("name", ["act/usual", "diffusion/ddim"])
def test_bf16(saved, device, name):
    requests, expected = episode(name)
    with tachy.load(saved(name), device=device, precision="bf16", max_batch=1) as policy:
        found = error([policy.infer(request)["actions"] for request in requests], expected)
    assert LIMITS["fp32"] < found <= LIMITS["bf16"]


def test_temporal_ensembling(saved, device):
    requests, expected = episode(ENSEMBLE)
    history, executed = {}, []
    with tachy.load(saved(ENSEMBLE), device=device, precision="fp32", max_batch=1) as policy:
        for tick, request in enumerate(requests):
            actions = policy.infer(request | {"tick": tick, "history": history})["actions"]
            history = {str(tick): {"actions": actions}}
            executed.append(actions[:1])
    assert error(executed, expected) <= LIMITS["fp32"]


def stacked(values):
    if isinstance(values[0], dict):
        return {key: stacked([value[key] for value in values]) for key in values[0]}
    return np.stack(values)


@pytest.mark.parametrize(
    "name", ["act/usual", "act/pre_norm", "diffusion/group_norm", "diffusion/resized", "diffusion/ddim"]
)
def test_requests_in_a_batch_do_not_see_each_other(saved, device, name):
    requests, expected = episode(name)
    if "tick" in requests[0]:
        # Tick 0 is its own history, and the rows of a batch must have the same keys.
        past = dict.fromkeys(requests[1]["history"], observation(name, 0))
        requests[0] |= {"tick": requests[1]["tick"], "history": past}
    with tachy.load(saved(name), device=device, precision="fp32", max_batch=2) as policy:
        assert error(policy.infer(stacked(requests), batched=True)["actions"], expected) <= LIMITS["fp32"]


@pytest.mark.parametrize(
    ("name", "settings", "words"),
    [
        ("act/usual", {"replace_final_stride_with_dilation": True}, "replace_final_stride_with_dilation"),
        ("act/usual", {"vision_backbone": "resnext50_32x4d"}, "vision_backbone.*resnet18"),
        ("act/usual", {"feedforward_activation": "glu"}, "feedforward_activation.*gelu"),
        ("act/usual", {"n_obs_steps": 2}, "n_obs_steps"),
        ("act/usual", {"n_heads": 3}, "n_heads"),
        ("act/usual", {"temporal_ensemble_coeff": 0.01}, "temporal_ensemble_coeff.*n_action_steps"),
        ("act/usual", {"use_task_tokens": True}, "use_task_tokens"),
        ("act/no_camera", {"n_decoder_layers": 1}, "decoder.layers.1.* is not part of the model"),
        ("act/no_camera", {"pre_norm": True}, "encoder.norm"),
        ("diffusion/usual", {"beta_schedule": "sigmoid"}, "beta_schedule"),
        ("diffusion/usual", {"prediction_type": "v_prediction"}, "prediction_type"),
        ("diffusion/usual", {"noise_scheduler_type": "DPM"}, "noise_scheduler_type"),
        ("diffusion/usual", {"num_train_timesteps": 1000}, "1000 denoising steps.*at most 100"),
        ("diffusion/usual", {"num_train_timesteps": 5, "num_inference_steps": 6}, "6 denoising steps.*at most 5"),
        ("diffusion/usual", {"kernel_size": 4}, "kernel_size"),
        ("diffusion/usual", {"horizon": 20}, "horizon"),
        ("diffusion/usual", {"n_groups": 3}, "down_dims"),
        ("diffusion/usual", {"down_dims": []}, "down_dims"),
        ("diffusion/usual", {"crop_shape": [65, 96]}, "crop_shape"),
        ("diffusion/usual", {"resize_shape": [64, 96], "crop_ratio": 0}, "crop_ratio"),
        ("diffusion/usual", {"use_transformer": True}, "use_transformer"),
        ("diffusion/ddim", {"use_group_norm": True}, "running_mean is not part of the model"),
        ("diffusion/ddim", {"resize_shape": [96, 96]}, "pos_grid"),
    ],
)
def test_a_setting_is_refused_by_name(saved, tmp_path, name, settings, words):
    folder = Folder(FIXTURES / name / "saved", tmp_path / "policy")
    (folder.path / "model.safetensors").symlink_to(saved(name) / "model.safetensors")
    with folder.json() as config:
        config |= settings
    with pytest.raises(tachy.Error, match=words):
        tachy.load(folder.path, device="cpu", max_batch=1)


@pytest.mark.parametrize("name", ["act/ensemble", "diffusion/ddim"])
def test_a_frame_of_another_size_is_refused(saved, name):
    request = episode(name)[0][0] | {"tick": 0}
    request["observation.images.top"] = request["observation.images.top"].repeat(2, 0).repeat(2, 1)
    with tachy.load(saved(name), device="cpu", max_batch=1) as policy, pytest.raises(tachy.Error, match="24x20"):
        policy.infer(request)


def test_a_robot_file_sets_the_denoising_steps(saved, tmp_path):
    name = "diffusion/no_camera"
    folder = Folder(saved(name), tmp_path / "policy")
    with folder.json() as config:
        steps, config["num_inference_steps"] = config["num_inference_steps"], None
    (tmp_path / "robot.json").write_text(json.dumps({"version": 1, "denoising_steps": steps}), encoding="utf-8")
    requests, expected = episode(name)
    with tachy.load(folder.path, device="cpu", robot=tmp_path / "robot.json", max_batch=1) as policy:
        assert error([policy.infer(request)["actions"] for request in requests], expected) <= LIMITS["fp32"]


@pytest.mark.parametrize("name", ["act/usual", "diffusion/ddim"])
def test_weights_in_bfloat16_give_what_their_values_give_in_float32(saved, tmp_path, name):
    tensors = read_tensors(saved(name) / "model.safetensors")
    narrow = {key: encode(tensor, False) for key, tensor in tensors.items() if tensor.dtype == "f4"}
    answers = []
    for index, stored in enumerate([narrow, {key: decode(tensor).astype("f4") for key, tensor in narrow.items()}]):
        folder = Folder(FIXTURES / name / "saved", tmp_path / str(index)).path
        write_tensors(folder / "model.safetensors", tensors | stored)
        with tachy.load(folder, device="cpu", max_batch=1) as policy:
            answers.append(policy.infer(episode(name)[0][0])["actions"])
    np.testing.assert_allclose(*answers, rtol=0, atol=1e-5)


def test_a_folder_without_processors_is_told_of_the_migration(saved, tmp_path):
    folder = Folder(saved("act/no_camera"), tmp_path / "policy").path
    (folder / PREPROCESSOR).unlink()
    with pytest.raises(tachy.Error, match="migrate_policy_normalization"):
        tachy.load(folder, device="cpu")


def test_frames_too_large_for_the_resnet_are_refused(saved, tmp_path):
    folder = Folder(saved(ENSEMBLE), tmp_path / "policy")
    with folder.json() as config:
        config["input_features"]["observation.images.top"]["shape"] = [3, 60000, 60000]
    with pytest.raises(tachy.Error, match="pixels"):
        tachy.load(folder.path, device="cpu")
