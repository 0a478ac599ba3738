"""Folders that LeRobot 0.7.1's `lerobot-train` saved, against its own actions. The models are tiny and synthetic."""

import json
import shutil

import numpy as np
import pytest

from lerobot_runs import CASE, RUNS, SHAPES, STEP, STORED, write_run, write_shape
from pi05_checkpoint import SIZES, TEMPLATE, write_checkpoint
from pi05_edit import POSTPROCESSOR, PREPROCESSOR

EXPECTED = dict(np.load(STORED.with_suffix(".npz")))
TOKENIZER = "tokenizer/tokenizer.json"


def error(actions, name):
    """Relative to the actions' spread, as the positions that they centre on would hide it."""
    return np.linalg.norm(actions - EXPECTED[name]) / np.linalg.norm(EXPECTED[name] - EXPECTED[name].mean(0))


@pytest.fixture
def run(tmp_path):
    return write_run("pi05", tmp_path)


@pytest.fixture
def act(make_request, run):
    return make_request(run.path.parent, CASE)


@pytest.mark.parametrize("name", RUNS)
def test_runs_as_saved(make_request, tmp_path, name):
    request = make_request(write_run(name, tmp_path).path.parent, CASE)
    assert error(request.actions(), name) <= 1e-4
    assert "warning" not in request.run().stderr


@pytest.mark.parametrize("name", SHAPES)
def test_other_shapes_of_the_processor_files(make_request, tmp_path, name):
    assert error(make_request(write_shape(name, tmp_path).path, CASE).actions(), name) <= 1e-4


def test_the_oracles_folder_in_this_layout(make_request, usual_actions, fixtures, tmp_path):
    write_checkpoint(tmp_path / "saved", 1, SIZES["small"], saved_by_0_7=True)
    assert not list((tmp_path / "saved").rglob("*.model"))
    assert np.array_equal(make_request(tmp_path / "saved", fixtures / "pi05/two_cameras").actions(), usual_actions)


def test_dtype_decides_the_rotary_frequencies(act, run):
    assert error(EXPECTED["pi05"], "bf16") > 2e-4, "rounding them changes too little to be tested"
    with run.json() as config:
        config["dtype"] = "torch.bfloat16"
    assert error(act.actions(), "bf16") <= 1e-4
    act.use_robot(bf16_frequencies=False)
    assert error(act.actions(), "pi05") <= 1e-4


def test_step_with_averaged_weights_is_ambiguous(act, run):
    averaged = shutil.copytree(run.path, run.path.with_name("pretrained_model_ema"))
    act.assert_refused(f"{run.path} has the raw weights", str(averaged))
    act.model = averaged
    assert error(act.actions(), "pi05") <= 1e-4


def test_only_dcp_shards(act, run):
    (run.path / "pytorch_model_fsdp_0").mkdir()
    act.actions()
    (run.path / "model.safetensors").unlink()
    act.assert_refused("DCP shards", f"lerobot-convert-dcp --checkpoint_dir={run.path}")


def test_transformers_own_port(act, tmp_path):
    act.model = tmp_path
    (tmp_path / "config.json").write_text('{"model_type": "pi05"}')
    assert "language model" not in act.assert_refused("transformers' own port", "LeRobot").stderr


def test_statistics_under_other_names(act, run):
    with run.statistics("unnormalizer_processor") as tensors:
        for name in [name for name in tensors if name.startswith("action.")]:
            tensors[f"so100.buffer.{name}"] = tensors.pop(name)
    assert "base model" not in act.assert_refused("other names", "so100.buffer.action", "IDENTITY").stderr


def test_unknown_switch(act, run):
    with run.json() as config:
        config["use_depth_tokens"] = True
    act.assert_refused("use_depth_tokens", "does not know")


def test_tokenizer_that_reads_another_text(act, run):
    with run.step("tokenizer_processor") as step:
        step["config"]["task_key"] = "subtask"
    act.assert_refused("task_key")


def test_cameras_in_two_orders(act, run):
    with run.json() as config:
        config["input_features"] = dict(reversed(config["input_features"].items()))
    act.assert_refused("different orders", '"camera_order"')
    act.use_robot(camera_order="preprocessor")
    assert error(act.actions(), "pi05") <= 1e-4
    act.use_robot(camera_order="config")
    assert error(act.actions(), "pi05") > 1e-3


def test_steps_of_an_old_base_are_not_taken_for_release_0_4(act, run):
    for name in (PREPROCESSOR, POSTPROCESSOR):
        with run.json(name) as pipeline:
            pipeline["steps"] = [step for step in pipeline["steps"] if "_actions_" not in step["registry_name"]]
    with run.step("tokenizer_processor") as step:
        del step["artifacts"]
    assert error(act.actions(), "pi05") <= 1e-4
    (run.path / "train_config.json").unlink()
    act.assert_refused("0.4", '"border"')


def test_adapter_that_moved_away_from_its_relative_base(make_request, tmp_path, monkeypatch):
    moved = write_run("lora", tmp_path).path.rename(tmp_path / "moved")
    request = make_request(moved, CASE)
    request.assert_refused(f"pi05/{STEP}/pretrained_model", "working directory of training", "absolute path")
    monkeypatch.chdir(tmp_path)
    assert error(request.actions(), "lora") <= 1e-4
    assert error(EXPECTED["pi05"], "lora") > 1e-2


class TestTokenizer:
    def test_an_equal_one_may_be_named(self, act):
        act.flags["--tokenizer"] = TEMPLATE / "tokenizer.model"
        assert error(act.actions(), "pi05") <= 1e-4

    def test_one_with_other_ids_is_refused(self, act, run, tmp_path):
        other = json.loads((run.path / TOKENIZER).read_text(encoding="utf-8"))
        vocabulary = other["model"]["vocab"]
        first, second = sorted(filter(str.isalpha, vocabulary), key=len)[-2:]
        vocabulary[first], vocabulary[second] = vocabulary[second], vocabulary[first]
        act.flags["--tokenizer"] = tmp_path / "other.json"
        act.flags["--tokenizer"].write_text(json.dumps(other))
        act.assert_refused("other ids", TOKENIZER)

    def test_lost(self, act, run, tmp_path):
        (run.path / "tokenizer").rename(tmp_path / "elsewhere")
        act.assert_refused(TOKENIZER, "training saved it")
        act.flags["--tokenizer"] = tmp_path / "elsewhere"
        assert error(act.actions(), "pi05") <= 1e-4

    def test_token_added_past_the_vocabulary(self, act, run):
        """PaliGemma's <image> is one, for which LeRobot's token table has no row."""
        with run.json(TOKENIZER) as tokenizer:
            tokenizer["added_tokens"].append(tokenizer["added_tokens"][0] | {"id": 768, "content": "<image>"})
        assert error(act.actions(), "pi05") <= 1e-4
        act.flags["--prompt"] = "<image> open it"
        act.assert_refused("token 768")

    def test_quantize_keeps_it(self, make_request, save, tmp_path):
        write_checkpoint(tmp_path / "whole", 1, SIZES["small"], saved_by_0_7=True)
        saved = save(tmp_path / "whole", "--precision", "fp8")
        assert (saved / TOKENIZER).read_bytes() == (tmp_path / "whole" / TOKENIZER).read_bytes()
        assert make_request(saved, CASE).actions().shape == (50, 7)
