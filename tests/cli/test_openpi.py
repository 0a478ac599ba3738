"""openpi's PyTorch folders, with synthetic weights. tests/python/test_orbax.py compares whole policies with openpi."""

import json
import shutil

import numpy as np
import pytest

from pi05_checkpoint import decode, encode
from pi05_edit import read_tensors, write_tensors

LIBERO = "physical-intelligence/libero"
CUSTOM = {
    "cameras": [{"key": "base_0_rgb"}, {"key": "left_wrist_0_rgb"}],
    "state_width": 8,
    "action_width": 7,
    "chunk": 50,
    "relative_dimensions": [],
}


@pytest.fixture
def statistics(act, folder):
    """Turns `folder` into openpi's, and gives its norm_stats.json."""
    stored = read_tensors(next(folder.path.glob("policy_preprocessor_step*")))
    features = {"state": "observation.state", "actions": "action"}
    values = {
        key: {name: [*stored[f"{feature}.{name}"].tolist(), 0, 0] for name in ("mean", "std", "q01", "q99")}
        for key, feature in features.items()
    }
    file = folder.path / "assets" / LIBERO / "norm_stats.json"
    file.parent.mkdir(parents=True)
    file.write_text(json.dumps({"norm_stats": values}))
    for lerobots in [*folder.path.glob("policy_*"), folder.path / "config.json"]:
        lerobots.unlink()
    weights = folder.path / "model.safetensors"
    write_tensors(weights, {name.removeprefix("model."): tensor for name, tensor in read_tensors(weights).items()})
    act.robot = {}
    act.images = [(key.rpartition(".")[2], image) for key, image in act.images]
    return file


def test_same_model_as_in_lerobots_folder(act, statistics, usual_actions):
    act.use_robot(**CUSTOM, antialias=False, bf16_frequencies=False)
    np.testing.assert_allclose(act.actions(), usual_actions, atol=1e-5, rtol=1e-5)
    assert "warning" not in act.run().stderr


def test_choices_have_origins(tachy, act, folder, statistics):
    act.use_robot(preset="libero", chunk=12)
    text = tachy("inspect", folder.path, "--robot", act.flags["--robot"]).stdout
    for line in (
        f"chunk: 12 ({act.flags['--robot']})",
        "state_in_prompt: false (preset pi05_libero)",
        'normalization: "QUANTILES" (openpi\'s default for π0.5)',
        "bf16_frequencies: true (the weights' types)",
        "observation/wrist_image, required",
    ):
        assert line in text


def test_needs_a_robot(act, statistics):
    act.assert_refused("--robot", "pi05_libero", "pi0_aloha_sim")


@pytest.mark.parametrize("key", CUSTOM)
def test_nothing_is_guessed(act, statistics, key):
    act.use_robot(**{name: value for name, value in CUSTOM.items() if name != key})
    act.assert_refused(f"robot.json: {key} is missing")


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"preset": "pi0_libero"}, 'preset pi0_libero: policy is "pi0"; expected "pi05"'),
        ({"statistics": "droid"}, f'has statistics for {LIBERO}, but "droid" was asked for'),
        ({"statistics": "a" * 300}, "File name too long"),
        ({"state_width": 14}, "at least the robot's 14 values"),
        ({"action_width": 33}, "from 1 to 32"),
        ({"relative_dimensions": [7]}, "from 0 to 6"),
        ({"normalization": "MIN_MAX"}, "QUANTILES or MEAN_STD"),
        ({"cameras": []}, "from 1 to 16 cameras"),
        ({"border": -3}, "padded black"),
    ],
)
def test_setting(act, statistics, settings, words):
    act.use_robot(**CUSTOM | settings)
    act.assert_refused(words)


def test_statistics_of_several_robots_or_none(act, folder, statistics, tmp_path):
    act.use_robot(**CUSTOM)
    expected = act.actions()
    shutil.copytree(statistics.parent, folder.path / "assets/trossen")
    act.assert_refused(f"has statistics for {LIBERO}, trossen", '"statistics"')
    statistics.rename(tmp_path / "mine.json")
    shutil.rmtree(folder.path / "assets")
    act.assert_refused("has no statistics", "norm_stats.json")
    act.use_robot(**CUSTOM, statistics="mine.json")
    assert np.array_equal(act.actions(), expected)


def test_statistics_without_quantiles(act, folder, statistics):
    with folder.json(statistics.relative_to(folder.path)) as contents:
        contents["norm_stats"]["state"]["q01"] = None
    act.use_robot(**CUSTOM)
    act.assert_refused("norm_stats.state.q01 is missing")


def test_statistics_of_a_wider_robot_must_be_named(act, statistics):
    act.use_robot(**CUSTOM | {"action_width": 6})
    act.assert_refused("actions vary in 7 dimensions, but the robot has 6", '"statistics"')
    act.use_robot(**CUSTOM | {"action_width": 6}, statistics=LIBERO)
    assert act.actions().shape == (50, 6)


def test_statistics_under_other_names(act, folder, statistics):
    with folder.json(statistics.relative_to(folder.path)) as contents:
        contents["norm_stats"]["action"] = contents["norm_stats"].pop("actions")
    act.use_robot(**CUSTOM)
    act.assert_refused("named state, action; expected state and actions")


@pytest.mark.parametrize("is_float32", [True, False])
def test_only_pytorchs_bf16_runs_round_the_frequencies(tachy, folder, statistics, is_float32):
    """JAX's weights, and what openpi's converter makes of them, have one type throughout."""
    with folder.tensors() as tensors:
        tensors |= {name: encode(decode(tensor), is_float32) for name, tensor in tensors.items()}
    assert "bf16_frequencies: false" in tachy("inspect", folder.path, "--robot", "pi05_libero").stdout


def test_preset_against_the_checkpoints_path(tachy, act, folder, statistics, tmp_path):
    (tmp_path / "pi05_full_droid_finetune").mkdir()
    model = folder.path.rename(tmp_path / "pi05_full_droid_finetune/29999")
    assert "Pass --robot pi05_full_droid_finetune" in tachy("inspect", model, "--robot", "pi05_libero").stderr
    act.use_robot(preset="pi05_libero", relative_dimensions=[])
    assert tachy("inspect", model, "--robot", act.flags["--robot"]).returncode == 0


def test_converters_config_gives_the_chunk(act, folder, statistics):
    (folder.path / "config.json").write_text('{"action_dim": 32, "action_horizon": 50, "precision": "bfloat16"}')
    act.use_robot(**{name: value for name, value in CUSTOM.items() if name != "chunk"})
    assert act.actions().shape == (50, 7)
    act.flags["--robot"] = "pi05_libero"
    act.assert_refused("chunk is 10; expected 50, the action_horizon in")


def test_tokenizer_in_openpis_cache(act, folder, statistics, tmp_path):
    act.use_robot(**CUSTOM)
    expected = act.actions()
    (tmp_path / "openpi/big_vision").mkdir(parents=True)
    (folder.path / "tokenizer.model").rename(tmp_path / "openpi/big_vision/paligemma_tokenizer.model")
    assert np.array_equal(act.actions(), expected)


def test_an_expert_without_its_projection(act, folder, statistics):
    with folder.tensors() as tensors:
        del tensors["action_in_proj.weight"]
    act.use_robot(**CUSTOM)
    act.assert_refused("action_in_proj.weight is missing")


def test_orbax_folder_names_the_converter(act, tmp_path):
    act.model = tmp_path / "29999"
    (act.model / "params").mkdir(parents=True)
    (act.model / "params/_METADATA").write_text("{}")
    act.assert_refused("Orbax", "`orbax` extra")
