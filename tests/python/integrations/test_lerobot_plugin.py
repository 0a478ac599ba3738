"""LeRobot's own commands run the plug-in, and LeRobot's own policy gives the truth. The weights are synthetic."""

import json

import pytest
import torch
from lerobot.inference import rtc
from lerobot.processor import NormalizerProcessorStep, RelativeActionsProcessorStep, TransitionKey, create_transition
from lerobot.rollout import context
from lerobot.scripts import lerobot_eval

import tachy
from rig import (
    BASE,
    DISCOVER,
    PATIENT,
    SWAP,
    assert_close,
    deploy,
    deployment,
)
from tachy import _native
from tachy.lerobot import TachyConfig, modeling_tachy


def plug_in(model):
    return [DISCOVER, "--policy.type=tachy", f"--policy.model={model}", "--policy.runs_on=cpu"]


def own(model):
    return [f"--policy.path={model}", "--policy.device=cpu"]


def test_eval_runs_its_environments_as_one_batch(command, model, tmp_path, monkeypatch):
    loads, batches, act = [], [], _native.library().tachy_policy_act_batch
    monkeypatch.setattr(modeling_tachy, "load", lambda *a, **k: loads.append(k["max_batch"]) or tachy.load(*a, **k))
    monkeypatch.setattr(_native.library(), "tachy_policy_act_batch", lambda *a: batches.append(a[3]) or act(*a))
    flags = ["--env.type=simulator", "--eval.n_episodes=3", "--eval.batch_size=3", "--eval.use_async_envs=false"]
    flags += [f"--output_dir={tmp_path}/eval", "--policy.n_action_steps=4"]
    actions, expected = (command(lerobot_eval, *policy(model), *flags) for policy in (plug_in, own))
    assert (len(actions), loads, batches) == (18, [1, 3], [3, 3])
    assert_close(actions, expected)


def test_rollout_of_pi0(rollout, run):
    folder = run("pi0_relative")
    with folder.json() as config:
        config["dtype"] = "float32"
    flags = ["--fps=1000", "--policy.n_action_steps=4"]
    assert_close(*(rollout(*policy(folder.path), *flags, until=lambda sent: sent == 8) for policy in (plug_in, own)))


def test_rollout_follows_a_new_task_at_once(rollout, model, monkeypatch):
    engines, create = [], context.create_inference_engine
    monkeypatch.setattr(
        context, "create_inference_engine", lambda *a, **k: engines.append(create(*a, **k)) or engines[-1]
    )

    def until(sent):
        if sent == 5:
            engines[-1].set_task("put the blue block in the green zone")
        return sent == 60  # Past the end of the second chunk.

    actions, expected = (rollout(*policy(model), "--fps=1000", until=until) for policy in (plug_in, own))
    assert_close(actions, expected)
    unchanged = rollout(*plug_in(model), "--fps=1000", until=lambda sent: sent == 6)
    assert (actions[:6] == unchanged).all(axis=1).tolist() == [True] * 5 + [False]


@pytest.mark.parametrize("rename_map", [SWAP, {BASE: BASE}])
def test_the_commands_rename_map_replaces_the_checkpoints(rollout, swapped, rename_map):
    flags = ["--fps=1000", f"--rename_map={json.dumps(rename_map)}"]
    assert_close(*(rollout(*policy(swapped), *flags, until=lambda sent: sent == 10) for policy in (plug_in, own)))


def test_swapped_cameras_need_a_rename_map(rollout, swapped):
    with pytest.raises(tachy.Error, match=f"gave the name {BASE} to another camera.*--rename_map"):
        rollout(*plug_in(swapped), until=bool)


def test_a_robot_file_can_swap_cameras(rollout, trained, tmp_path):
    cameras = [{"key": key, "names": [name]} for key, name in SWAP.items()]
    (tmp_path / "robot.json").write_text(json.dumps({"version": 1, "cameras": cameras}))
    flags = [*plug_in(trained.path), f"--policy.robot={tmp_path}/robot.json"]
    expected = [*own(trained.path), f"--rename_map={json.dumps(SWAP)}"]
    assert_close(*(rollout(*policy, "--fps=1000", until=lambda sent: sent == 10) for policy in (flags, expected)))


@pytest.mark.parametrize("mode", ["guided", "trained"])
def test_rollout_with_real_time_chunking(rollout, model, mode, monkeypatch):
    """The clock decides what each request holds, so LeRobot's policy answers the same requests afterwards."""
    requests, predict = [], rtc.predict_chunk

    def recorded(policy, postprocessor, batch, **arguments):
        torch.manual_seed(len(requests))
        chunk = predict(policy, postprocessor, batch, **arguments)
        requests.append((batch, arguments, chunk.canonical_actions))
        return chunk

    monkeypatch.setattr(rtc, "predict_chunk", recorded)
    settings = deployment(model, mode)["execution"]["rtc"]
    flags = [f"--inference.rtc.{name}={value}" for name, value in settings.items()]
    flags += ["--inference.type=rtc", "--inference.queue_threshold=47", "--fps=4", *PATIENT]
    actions = rollout(*plug_in(model), *flags, until=lambda sent: len(requests) >= 3)
    rows = torch.cat([chunk for *_, chunk in requests]).tolist()
    assert all(action in rows for action in actions.tolist())
    assert any(arguments["inference_delay"] > 0 for _, arguments, _ in requests)

    runner, _ = deploy(model, mode)
    steps = {type(step): step for step in runner.preprocessor.steps}
    relative, normalizer = steps[RelativeActionsProcessorStep], steps[NormalizerProcessorStep]
    for seed, (batch, arguments, chunk) in enumerate(requests):
        previous = arguments["canonical_continuation"]
        if previous is not None:
            arguments["model_continuation"] = normalizer(create_transition(action=previous))[TransitionKey.ACTION]
        arguments |= {"relative_step": relative if relative.enabled else None, "normalizer_step": normalizer}
        torch.manual_seed(seed)
        expected = predict(runner.policy, runner.postprocessor, runner.preprocessor(batch), **arguments)
        assert_close(chunk, expected.canonical_actions)


def test_trained_chunking_needs_a_policy_that_was_trained_for_it(rollout, trained):
    with pytest.raises(ValueError, match="rtc_training_max_delay > 0"):
        rollout(*plug_in(trained.path), "--inference.type=rtc", "--inference.rtc.mode=trained", until=bool)


def test_the_checkpoint_must_be_named_as_model(trained, small):
    for given in ({"pretrained_path": small}, {"pretrained_path": small, "model": str(trained.path)}):
        with pytest.raises(tachy.Error, match="--policy.model"):
            TachyConfig(**given)
