"""A robot file on a LeRobot folder."""

import numpy as np
import pytest
from PIL import Image

BASE, LEFT, RIGHT = (f"{name}_0_rgb" for name in ("base", "left_wrist", "right_wrist"))


def test_renamed_bgr_optional_and_ignored_cameras(act, tmp_path, usual_actions):
    (_, base), (_, left) = act.images
    Image.fromarray(np.asarray(Image.open(left).convert("RGB"))[..., ::-1]).save(tmp_path / "bgr.png")
    act.images = [("hand", tmp_path / "bgr.png"), ("door", left), (LEFT, base)]
    act.use_robot(
        cameras=[
            {"key": LEFT, "names": ["cameras/hand"], "bgr": True},
            {"key": BASE, "names": [LEFT]},
            {"key": RIGHT, "presence": "optional"},
        ],
        ignored_cameras=["cameras/door"],
    )
    assert np.array_equal(act.actions(), usual_actions)
    assert "warning" not in act.run().stderr
    act.images = [("door", left)]
    act.assert_refused("there is no image", "cameras/hand", "Received: door")


def test_required_camera(act):
    act.use_robot(cameras=[{"key": RIGHT, "presence": "required"}])
    act.assert_refused(f"{RIGHT} is required", f"Received: observation.images.{BASE}, observation.images.{LEFT}")


def test_default_prompt(act, usual_actions):
    act.use_robot(default_prompt=act.flags["--prompt"])
    act.flags["--prompt"] = None
    assert np.array_equal(act.actions(), usual_actions)
    act.flags["--prompt"] = "wave"
    assert not np.allclose(act.actions(), usual_actions)


@pytest.mark.parametrize(
    ("key", "value", "shown"),
    [
        ("pad_state_text", True, "true"),
        ("border", -3, "-3"),
        ("bf16_frequencies", True, "true"),
        ("antialias", True, "true"),
        ("denoising_steps", 3, "3"),
    ],
)
def test_switch_acts_and_is_listed(tachy, make_request, small, fixtures, key, value, shown):
    case = fixtures / "pi05/non_square"
    request = make_request(small, case)
    request.use_robot(**{key: value})
    robot = request.flags["--robot"]
    assert f"{key}: {shown} ({robot})" in tachy("inspect", small, "--robot", robot).stdout
    assert not np.allclose(request.actions(), np.load(case / "expected_small.npy"), rtol=1e-3)


def test_long_prompt_is_cut_on_request(act):
    act.use_robot(truncate_prompts=True)
    act.flags["--prompt"] = "stack the cups " * 100
    first = act.actions()
    act.flags["--prompt"] += "and wave"
    assert "loses its end" in act.run().stderr
    assert np.array_equal(np.load(act.flags["--out"]), first)


def test_a_limit_on_steps_holds_across_a_join(act, usual_actions, tmp_path):
    previous = usual_actions[:6] + 0.5  # Far from the state, as when the arm lags.
    np.save(tmp_path / "previous.npy", previous)
    act.use_robot(limits={"step": [0.125] * 7})
    act.flags |= {"--previous": tmp_path / "previous.npy", "--delay": 3}
    actions = act.actions()
    assert np.array_equal(actions[:3], previous[:3])
    assert np.abs(np.diff(actions[2:], axis=0)).max() == pytest.approx(0.125, rel=1e-3)


def test_joint_limits(act, usual_actions):
    lowest, highest = np.median(usual_actions, axis=0)[:2].tolist()
    act.use_robot(limits={"lowest": [lowest, None, -1e9, *[None] * 4], "highest": [None, highest, *[None] * 5]})
    held = [line for line in act.run().stderr.splitlines() if "is held" in line]
    assert [line.split(" of ")[0] for line in held] == [
        "warning: action[0] is held to its lowest value",
        "warning: action[1] is held to its highest value",
    ]
    expected = usual_actions.copy()
    expected[:, 0], expected[:, 1] = np.maximum(expected[:, 0], lowest), np.minimum(expected[:, 1], highest)
    assert np.array_equal(np.load(act.flags["--out"]), expected)


def test_step_limit_starts_from_the_state(act, usual_actions):
    act.use_robot(limits={"step": [*[None] * 6, 0.125]})
    assert "action[6] is held to its largest step of 0.125" in act.run().stderr
    actions, state = np.load(act.flags["--out"]), float(act.flags["--state"].split(",")[6])
    assert np.abs(np.diff(actions[:, 6], prepend=state)).max() == pytest.approx(0.125, rel=1e-4)
    assert np.array_equal(actions[:, :6], usual_actions[:, :6])


def test_chunking_settings_of_either_file(tachy, act, folder, tmp_path, usual_actions):
    np.save(tmp_path / "previous.npy", usual_actions[30:])
    act.flags |= {"--previous": tmp_path / "previous.npy", "--delay": 2}
    usual = act.actions()
    settings = {"prefix_attention_schedule": "EXP", "execution_horizon": 15, "max_guidance_weight": 3}
    act.use_robot(rtc_config=settings)
    changed = act.actions()
    assert not np.allclose(changed, usual)
    act.flags["--robot"] = None
    with folder.json() as config:
        config["rtc_config"] = settings | {"enabled": True, "debug": False}
    assert np.array_equal(act.actions(), changed)
    assert "guided: EXP over 15 actions, with a weight of at most 3" in tachy("inspect", folder.path).stdout


def test_delay_beyond_training(act, folder, tmp_path, usual_actions):
    np.save(tmp_path / "previous.npy", usual_actions[30:])
    act.flags |= {"--previous": tmp_path / "previous.npy", "--delay": 5}
    with folder.json() as config:
        config |= {"rtc_config": {"mode": "trained"}, "rtc_training_max_delay": 4}
    act.assert_refused("the delay is 5; expected at most 4")


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"version": 2}, "version is 2; expected 1"),
        ({"version": None}, "version is missing"),
        ({"boarder": -3}, "boarder is -3; expected it under one of the keys"),
        ({"border": None}, "border is null"),
        ({"border": 0}, "-1 or -3"),
        ({"antialias": "false"}, "true or false"),
        ({"preset": "franka"}, "expected one of pi05_libero"),
        ({"policy": "pi0"}, 'expected "pi05"'),
        ({"chunk": 10}, "this one is LeRobot's"),
        ({"aloha": True}, "14 values"),
        ({"cameras": [{"key": "front"}]}, f"the checkpoint's cameras: observation.images.{BASE}"),
        ({"cameras": [{"key": BASE, "optional": True}]}, "key, names, presence, bgr"),
        ({"cameras": [{"key": BASE, "presence": "maybe"}]}, "expected, optional, required"),
        ({"cameras": [{"key": BASE}, {"key": BASE}]}, "each camera once"),
        ({"cameras": [{"key": BASE, "names": ["a"]}, {"key": LEFT, "names": ["a"]}]}, "one camera to be called a"),
        ({"ignored_cameras": [f"observation.images.{BASE}"]}, "not to hold"),
        ({"state_keys": []}, "at least one name"),
        ({"executed_steps": 51}, "from 1 to 50"),
        ({"limits": {"lowest": [0]}}, "action's 7 dimensions"),
        ({"limits": {"lowest": [1e39] * 7}}, "action's 7 dimensions"),
        ({"limits": {"lowest": [1] * 7, "highest": [0] * 7}}, "at most the highest"),
        ({"limits": {"step": [0] * 7}}, "positive"),
        ({"rtc_config": {"mode": "trained"}}, "rtc_training_max_delay"),
        ({"rtc_config": {"horizon": 3}}, "execution_horizon"),
        ({"metadata": [1]}, "an object"),
        ({"default_prompt": "a" * 70_000}, "at most 65536"),
    ],
)
def test_bad_setting(act, settings, words):
    act.use_robot(**settings)
    act.assert_refused("robot.json", words)


@pytest.mark.parametrize(
    ("name", "words"), [("pi05_libero", "this one is LeRobot's"), ("absent.json", "neither a file nor a preset")]
)
def test_bad_name(act, name, words):
    act.flags["--robot"] = name
    act.assert_refused(name, words)
