"""What could move an arm wrongly is refused, naming its cause and what allows it. Weights are synthetic."""

import numpy as np
import pytest

from pi05_checkpoint import SIZES, write_checkpoint

LEFT, RIGHT = (f"observation.images.{side}_wrist_0_rgb" for side in ("left", "right"))


def state_of(act):
    return np.array(act.flags["--state"].split(","), float)


def set_state(act, state):
    act.flags["--state"] = ",".join(map(str, state))


def assert_allowed_by(act, risk, *words):
    assert "Planning" not in act.assert_refused(*words, f'"allow": ["{risk}"]').stderr
    act.use_robot(allow=[risk])
    result = act.run()
    assert result.returncode == 0, result.stderr
    assert f"warning: {words[0]}" in result.stderr


def test_a_camera_that_training_used(act, usual_actions):
    act.robot = {}
    act.assert_refused(f"camera {RIGHT} is required", '"presence": "optional"', "Received: ")
    act.use_robot(cameras=[{"key": RIGHT, "presence": "expected"}])
    act.assert_refused(f"camera {RIGHT} is required")
    act.use_robot(cameras=[{"key": RIGHT, "presence": "optional"}])
    assert np.array_equal(act.actions(), usual_actions)
    del act.images[1]
    act.assert_refused(f"camera {LEFT} is required")
    act.use_robot()
    act.assert_refused(f"cameras {LEFT} and {RIGHT} are required")


@pytest.mark.parametrize("trained_as", [LEFT, "observation.images.hand"])
def test_a_camera_that_the_statistics_never_saw(act, folder, usual_actions, trained_as):
    """As when a base model of three cameras is tuned on two. Some releases keep the data set's own keys."""
    act.robot = {}
    with folder.step("rename_observations_processor") as step:
        step["config"]["rename_map"] = {"observation.images.hand": LEFT}
    with folder.statistics("normalizer_processor") as statistics:
        for key in (act.images[0][0], trained_as):
            statistics[f"{key}.mean"] = np.zeros((3, 1, 1), np.float32)
    assert np.array_equal(act.actions(), usual_actions)
    del act.images[1]
    act.assert_refused(f"camera {LEFT} is required")


def test_degrees_for_radians(act):
    set_state(act, np.degrees(state_of(act)) * [1, 1, 1, 1, 0, 1, 1, 0])
    joints = "state[0], state[2], state[3], state[6] are far outside"
    assert_allowed_by(act, "far_state", joints, "-12.03 where -0.4 to 0.14 is usual", "degrees or radians")


def test_a_joint_that_rarely_moved_is_judged_by_its_extremes(act, folder):
    with folder.statistics("normalizer_processor") as statistics:
        statistics["observation.state.q01"][2], statistics["observation.state.q99"][2] = 0.1, 0.101
    act.actions()
    set_state(act, state_of(act) * [1, 1, 57, 1, 1, 1, 1, 1])
    act.assert_refused("state[2] is far outside")


def test_a_state_that_is_not_normalised_is_judged_by_its_extremes(act, folder):
    with folder.step("normalizer_processor") as step:
        step["config"]["norm_map"]["STATE"] = "IDENTITY"
    with folder.statistics("normalizer_processor") as statistics:
        statistics["observation.state.max"][0] = 100
    set_state(act, [90, *state_of(act)[1:]])
    act.actions()
    set_state(act, [90, 9, *state_of(act)[2:]])
    act.assert_refused("error: state[1] is far outside")


@pytest.mark.parametrize("factor", [57, 1000])
def test_previous_actions_in_other_units(act, usual_actions, tmp_path, factor):
    previous = usual_actions[:20].copy()
    previous[:, [3, 5]] *= factor
    np.save(tmp_path / "previous.npy", previous)
    act.flags |= {"--previous": tmp_path / "previous.npy", "--delay": 2}
    act.use_robot(limits={"step": [0.1] * 7, "highest": [200] * 7})
    act.assert_refused("previous_actions[:, 5]")
    act.use_robot()
    assert_allowed_by(act, "far_previous_actions", "previous_actions[:, 3], previous_actions[:, 5] are far outside")


def test_noise_that_is_not_standard(act, tmp_path):
    np.save(tmp_path / "noise.npy", 100 * np.load(act.flags["--noise"]))
    act.flags["--noise"] = tmp_path / "noise.npy"
    assert_allowed_by(act, "far_noise", "the noise has values beyond")


@pytest.mark.parametrize("prompt", ["", " \n\u3000"])
def test_an_empty_prompt(act, prompt):
    act.flags["--prompt"] = prompt
    act.use_robot(default_prompt="wave")
    assert_allowed_by(act, "empty_prompt", "the prompt is empty")
    act.use_robot(default_prompt="")
    assert "warning" not in act.run().stderr


def test_a_tokenizer_far_smaller_than_the_vocabulary(act, tmp_path):
    act.model = tmp_path / "larger"
    write_checkpoint(act.model, 1, SIZES["small"]._replace(vocabulary=2048))
    expected = act.actions()
    (tmp_path / "openpi/big_vision").mkdir(parents=True)
    (act.model / "tokenizer.model").rename(tmp_path / "openpi/big_vision/paligemma_tokenizer.model")
    act.assert_refused("768 pieces", "paligemma_tokenizer.model", '"allow": ["smaller_tokenizer"]')
    act.use_robot(allow=["smaller_tokenizer"])
    assert np.array_equal(act.actions(), expected)


def test_an_unknown_risk(act):
    act.use_robot(allow=["everything"])
    act.assert_refused("allow[0]", "far_state, far_previous_actions")


def test_a_load_prints_one_line(act):
    lines = [line for line in act.run().stderr.splitlines() if not line.endswith("...")]
    assert lines == ["using: π0.5, 3 cameras, state [8], actions [50, 7]"]
