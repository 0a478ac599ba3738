"""π0-FAST against LeRobot, on tiny folders that it saved. tests/python/test_orbax.py compares it with openpi."""

import shutil

import numpy as np
import pytest

import pi0_fast_cases as cases
import tachy
from pi0_fast_cases import BAR, BOS, CASES, observation, stages
from pi05_edit import Folder

ANSWERS = np.load(cases.FIXTURES / "lerobot/answers.npz")
USUAL = stages(BOS)  # The prompt's last token, "Action", ":", " ", the action tokens, "|" and <eos>.
HEAD = "model.paligemma_with_expert.paligemma.lm_head.weight"


@pytest.fixture
def saved(tmp_path):
    return Folder(cases.write_checkpoint(tmp_path / "written"), tmp_path / "checkpoint")


def act(model, **options):
    with tachy.load(model, device="cpu", **options) as policy:
        return policy.infer(observation("usual", 0))["actions"]


def assert_usual(actions):
    np.testing.assert_allclose(actions, ANSWERS["usual actions"][0], atol=1e-5)


@pytest.mark.filterwarnings("ignore::tachy.PolicyWarning")
@pytest.mark.parametrize("name", CASES)
def test_as_in_lerobot(name, device, robot, program, tmp_path):
    model, file = cases.write_checkpoint(tmp_path / "model", name), robot(**CASES[name].robot)
    with tachy.load(model, robot=file, device=device, precision="fp32") as policy:
        for index, expected in enumerate(ANSWERS[f"{name} actions"]):
            np.testing.assert_allclose(policy.infer(observation(name, index))["actions"], expected, atol=1e-5)

    images = observation(name, 0)
    request = {"task": images.pop("task"), "state": images.pop("observation.state"), "images": images}
    flags = "--robot", file, "--device", device, "--precision=fp32"
    (logits,) = cases.run_logits(program.with_name("run_fast"), model, [request], *flags)
    assert logits.shape == ANSWERS[f"{name} logits"].shape
    assert cases.logit_error(logits, ANSWERS[f"{name} logits"]) < 1e-4


def test_the_logits_show_a_setting_as_slight_as_rounded_frequencies():
    assert cases.logit_error(ANSWERS["bfloat16 logits"], ANSWERS["usual logits"]) > 2e-4


def test_the_transform_spans_the_chunk_that_training_encoded(saved):
    """LeRobot's spans n_action_steps, which gives other actions than were written."""
    with saved.json() as config:
        config["n_action_steps"] = 3
    assert_usual(act(saved.path))


def test_requests_together_get_what_they_get_alone(saved):
    requests = [observation("usual", index) for index in range(3)]
    batch = {key: [each[key] for each in requests] for key in requests[0]}
    batch = {key: values if key == "task" else np.stack(values) for key, values in batch.items()}
    with tachy.load(saved.path, device="cpu", max_batch=4) as policy:
        np.testing.assert_allclose(policy.infer(batch)["actions"], ANSWERS["usual actions"], atol=1e-5)


@pytest.mark.parametrize(
    ("order", "words"),
    [
        ([USUAL[0], *USUAL[4:]], 'does not start with "Action: "'),
        ([*USUAL[:9], [300], *USUAL[9:]], "token 8 is not an action token"),
        ([*USUAL[:9], [1], *USUAL[9:-1]], "token 8 is not an action token"),
        ([*USUAL[:4], [BAR]], "no action tokens"),
        ([*USUAL[:5], [BAR]], "coefficient 2 is incomplete"),
        ([*USUAL[:6], *USUAL[8:]], 'has 20 coefficients; expected 24.*"coefficient_count"'),
    ],
)
def test_a_reply_that_cannot_be_decoded_is_an_error(order, words, device, tmp_path):
    with tachy.load(cases.write_checkpoint(tmp_path, order=order), device=device) as policy:
        for _ in range(2):
            with pytest.raises(tachy.Error, match=f"cannot be decoded.*{words}"):
                policy.infer(observation("usual", 0))


def test_a_token_that_is_not_scored_is_noticed_however_late(tmp_path):
    order = [*USUAL[:4], *([token] for token in range(800, 880)), [300], [BAR]]
    with pytest.raises(tachy.Error, match="token 83 is not an action token"):
        act(cases.write_checkpoint(tmp_path, order=order))


def test_a_reply_that_runs_into_its_limit(saved):
    with saved.json() as config:
        config["max_decoding_steps"] = 9
    with pytest.raises(tachy.Error, match="12 coefficients in its limit of 9 tokens"):
        act(saved.path)


def test_the_opening_may_be_optional(tmp_path):
    model = Folder(cases.write_checkpoint(tmp_path / "written", order=[USUAL[0], *USUAL[4:]]), tmp_path / "model")
    with model.json() as config:
        config["validate_action_token_prefix"] = False
    np.testing.assert_allclose(act(model.path), ANSWERS["usual actions"][0], atol=1)


def test_weights_that_are_not_finite(saved):
    with saved.tensors() as tensors:
        tensors[HEAD][900, 50] = np.nan
    with pytest.raises(tachy.Error, match="NaN"):
        act(saved.path)


@pytest.mark.parametrize(
    ("file", "key", "value", "words"),
    [
        ("config.json", "temperature", 0.7, "only greedy"),
        ("config.json", "fast_skip_tokens", 64, "128, as in"),
        ("config.json", "max_decoding_steps", 0, "max_decoding_steps"),
        ("config.json", "use_subtasks", True, "does not know"),
        ("action_tokenizer/processor_config.json", "scale", 0, "scale"),
        ("action_tokenizer/processor_config.json", "min_token", None, "min_token"),
        ("action_tokenizer/processor_config.json", "processor_class", "Other", "UniversalActionProcessor"),
    ],
)
def test_refused_settings(saved, file, key, value, words):
    with saved.json(file) as settings:
        settings[key] = value
    with pytest.raises(tachy.Error, match=words):
        act(saved.path)


@pytest.mark.parametrize(
    "settings",
    [{"truncate_prompts": True}, {"black_cameras": [1]}, {"denoising_steps": 5}, {"action_tokenizer": "."}],
)
def test_refused_robot_settings(saved, robot, settings):
    with pytest.raises(tachy.Error, match=next(iter(settings))):
        act(saved.path, robot=robot(**settings))


def test_an_action_tokenizer_that_is_only_named(saved, robot, hub_cache):
    """As before LeRobot 0.7, and with the layout of transformers 4."""
    snapshot = hub_cache / "models--lerobot--fast-action-tokenizer/snapshots" / ("0" * 40)
    shutil.move(saved.path / "action_tokenizer", snapshot)
    (snapshot / "bpe_tokenizer/tokenizer.json").rename(snapshot / "tokenizer.json")
    with pytest.raises(tachy.Error, match="action_tokenizer is missing, though training saved it"):
        act(saved.path)
    with saved.step("action_tokenizer_processor") as step:
        del step["artifacts"]
        step["config"]["action_tokenizer_name"] = "lerobot/fast-action-tokenizer"
    with pytest.raises(tachy.Error, match="hf download"):
        act(saved.path)
    assert_usual(act(saved.path, robot=robot(action_tokenizer=str(snapshot))))
    (snapshot.parents[1] / "refs").mkdir()
    (snapshot.parents[1] / "refs/main").write_text(snapshot.name, encoding="utf-8")
    assert_usual(act(saved.path))


def test_a_step_reads_neither_the_whole_head_nor_any_weight_twice(tachy):
    result = tachy("plan", "pi0_fast", "--device=cuda", "--precision=int8")
    assert result.returncode == 0, result.stderr
    decode = result.stdout.partition("decode in int8")[2].partition("confirm in")[0]
    *_, steps, _, gigabytes, _ = decode.split()
    assert int(steps) <= 18 * 5 + 6 and float(gigabytes) < 2.1


def test_a_folder_of_lerobot_0_4(saved, robot, program):
    """That release wrote zeros after the state, up to max_state_dim."""
    with saved.json("policy_preprocessor.json") as pipeline:
        pipeline["steps"] = [step for step in pipeline["steps"] if "relative" not in step["registry_name"]]
    with saved.step("tokenizer_processor") as step:
        del step["artifacts"]
    with saved.json() as config:
        config["max_state_dim"] = 6
    with pytest.raises(tachy.Error, match='"border": -3 if 0.4 trained it'):
        act(saved.path)

    def logits(state, border):
        request = {"images": {"top": cases.frame(56, 56, 0)}, "state": state, "task": "wipe the table"}
        return cases.run_logits(program.with_name("run_fast"), saved.path, [request], "--robot", robot(border=border))[
            0
        ]

    padded, plain = logits([0.1, 0.2, 0.3], -3), logits([0.1, 0.2, 0.3], -1)
    with saved.statistics("normalizer_processor") as tensors:
        for key in (key for key in tensors if key.startswith("observation.state.")):
            tensors[key] = np.tile(tensors[key], 2)
    assert np.array_equal(logits([0.1, 0.2, 0.3, *tensors["observation.state.mean"][:3]], -1), padded)
    assert not np.array_equal(plain, padded)


@pytest.mark.parametrize("precision", ["fp8", "int8"])
def test_a_quantised_copy_has_the_logits_of_quantising_at_load(saved, save, program, precision):
    request = {"images": {"top": cases.frame(56, 56, 0)}, "state": [0, 0, 0], "task": "wipe the table"}

    def logits(model, *flags):
        return cases.run_logits(program.with_name("run_fast"), model, [request], "--device=cpu", *flags)[0]

    at_load = logits(saved.path, "--precision", precision)
    assert not np.array_equal(at_load, logits(saved.path))
    assert np.array_equal(logits(save(saved.path, "--precision", precision)), at_load)
