"""A state by name, and the other uses of the joints' names. The weights are synthetic."""

import json
import re

import numpy as np
import pytest
from PIL import Image

from pi05_edit import Folder
from tachy import Error, PolicyWarning, load

JOINTS = [f"{joint}.pos" for joint in ("pan", "lift", "elbow", "flex", "roll", "gripper")]
STATE = [-0.21, 0.05, 0.93, 3.05, -0.31, 0.12]
NAMED = dict(zip(JOINTS, STATE, strict=True))
SWAPPED = [JOINTS[i] for i in (0, 1, 3, 2, 4, 5)]
FRAME = np.random.default_rng(0).integers(256, size=(48, 64, 3), dtype=np.uint8)


def write_arm(source, path):
    """With one camera, whose frames were 640x480."""
    folder = Folder(source, path)
    folder.use_joints(JOINTS)
    with folder.json() as config:
        state = config["input_features"]["observation.state"]
        camera = {"type": "VISUAL", "shape": [3, 480, 640]}
        config["input_features"] = {"observation.state": state, "observation.images.front": camera}
        config.update(chunk_size=4, n_action_steps=4, num_inference_steps=1)
    return folder


@pytest.fixture
def folder(small, tmp_path):
    return write_arm(small, tmp_path / "arm")


@pytest.fixture(scope="module")
def infer(small, tmp_path_factory):
    with load(write_arm(small, tmp_path_factory.mktemp("arm") / "arm").path, device="cpu") as policy:
        yield lambda fields: policy.infer({"front": FRAME, "task": "go", "seed": 0, **fields})["actions"]


@pytest.fixture
def inspect(tachy, folder, robot):
    """The metadata, or else the error."""

    def run(**settings):
        result = tachy("inspect", folder.path, "--json", "--robot", robot(**settings))
        return json.loads(result.stdout)["metadata"]["tachy"] if result.returncode == 0 else result.stderr

    return run


@pytest.mark.parametrize(
    "fields",
    [
        NAMED,
        dict(reversed(NAMED.items())),
        {name: np.float32([value]) for name, value in NAMED.items()},
        NAMED | {"pan.vel": 7.0, "pan.torque": 8, "front_depth": np.zeros((48, 64, 1), np.uint16), "time": 1e9},
        {"state": dict(reversed(NAMED.items()))},
        {"observation": {"state": {name.removesuffix(".pos"): {"pos": value} for name, value in NAMED.items()}}},
        NAMED | {"observation.state": np.float32(STATE)},
        {"state": STATE, "state_names": JOINTS, "action_names": ", ".join(JOINTS)},
        {"state": STATE, "state_names": np.array(JOINTS[::-1], "S")[::-1]},
    ],
)
def test_every_form_gives_the_vectors_actions(infer, fields):
    assert np.array_equal(infer(fields), infer({"state": STATE}))
    assert not np.array_equal(infer(fields), infer({"state": [NAMED[name] for name in JOINTS[1::-1] + JOINTS[2:]]}))


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        (NAMED | {"elbow.pos": None}, "lacks 'elbow.pos'; expected a number for each of pan.pos, lift.pos"),
        (NAMED | {"elbow.pos": None, "elbw.pos": 1.0}, "not among them: [elbw.pos]"),
        ({name.removesuffix(".pos"): 0.0 for name in JOINTS}, "or else each joint under its name: pan.pos"),
        (NAMED | {"roll.pos": [1.0, 2.0]}, "'roll.pos' is float64 [2]; expected one number"),
        (NAMED | {"roll.pos": "0.5"}, "'roll.pos' is text"),
        (NAMED | {"roll.pos": np.nan}, "state[4] (roll.pos) is nan"),
        (NAMED | {"roll.pos": 900}, "state[4] (roll.pos) is far outside"),
        (NAMED | {"state": {"lift.pos": 0.05}}, "'lift.pos' and 'state/lift.pos' are the same joint"),
        (NAMED | {"state": [NAMED[name] for name in SWAPPED]}, "state[2] (elbow.pos) is 3.05 in the vector"),
        ({"state": STATE, "gripper.pos": 0.5}, "but 'gripper.pos' is 0.5"),
        (NAMED | {"state": STATE[:5]}, "has 5 values; expected 6, as in the policy's training data: pan.pos"),
        ({"state": STATE, "state_names": SWAPPED}, "state_names[2] is 'flex.pos' in the request, and 'elbow.pos' in"),
        ({"state": STATE, "state_names": JOINTS[:5]}, "state_names[5] is missing in the request"),
        ({"state": STATE, "state_names": [*JOINTS, "x"]}, "state_names[6] is 'x' in the request, and missing in"),
        ({"state": STATE, "state_names": [1, 2]}, "expected a list of the joints' names"),
        (NAMED | {"action_names": SWAPPED}, "action_names[2] is 'flex.pos' in the request"),
        (NAMED | {"previous_actions": [[0, 900, 0, 0, 0, 0]]}, "previous_actions[:, 1] (lift.pos)"),
    ],
)
def test_mistakes_are_named(infer, fields, words):
    with pytest.raises(Error, match=re.escape(words)):
        infer(fields)


def test_one_more_joint_is_named(infer):
    with pytest.warns(PolicyWarning, match=r"'yaw\.pos' is ignored"):
        infer(NAMED | {"yaw.pos": 0.0})


def test_a_policy_without_names_says_how_to_give_them(policy, observation):
    with pytest.raises(Error, match='list "state_names" in a robot file'):
        policy.infer(observation | NAMED | {"observation.state": None})
    with pytest.warns(PolicyWarning, match="'state_names' is not checked"):
        policy.infer(observation | {"state_names": JOINTS})


def test_a_joint_may_share_its_name_with_a_camera_and_a_key_of_the_state(folder, robot, infer):
    names = [name.removesuffix(".pos") for name in JOINTS]
    cameras = [{"key": "front", "names": ["images.pan"]}]
    file = robot(state_names=names, state_keys=["arm", "gripper"], cameras=cameras)
    named = dict(zip(names, STATE, strict=True))
    with load(folder.path, device="cpu", robot=file) as policy:
        for fields in (
            {"images.pan": FRAME, **named},
            {"pan": FRAME, "state": named},
            {"pan": FRAME, "arm": STATE[:5], "gripper": STATE[5]},
        ):
            assert np.array_equal(policy.infer({"task": "go", "seed": 0, **fields})["actions"], infer(NAMED))


@pytest.mark.parametrize("key", ["state_names", "state_name", "observation/state_names", "info.action_names"])
def test_a_stated_order_is_checked_wherever_it_stands(infer, key):
    with pytest.raises(Error, match="expected the order"):
        infer({"state": STATE, key: SWAPPED})


def test_the_state_takes_the_actions_names_only_if_they_are_its_motors(inspect, folder):
    def names_with(listed):
        with folder.json() as config:
            config["action_feature_names"] = listed
        metadata = inspect()
        return metadata["state_names"], metadata["action_names"]

    assert names_with(JOINTS) == (JOINTS, JOINTS)
    mobile = [*JOINTS[:3], "x.vel", "y.vel", "theta.vel"]
    assert names_with(mobile) == (mobile, mobile)
    offsets, speeds = ["x", "y", "z", "roll", "pitch", "gripper.pos"], [name.replace(".pos", ".vel") for name in JOINTS]
    for actions in (offsets, speeds, [JOINTS[0], *speeds[1:]]):
        assert names_with(actions) == ([], actions)
    for unusable in (["actions"], ["motor.pos"] * 6, {"motors": JOINTS}, None):
        assert names_with(unusable) == ([], [])


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"action_names": SWAPPED}, "expected those of action_feature_names in config.json: pan.pos"),
        ({"state_names": SWAPPED}, "expected training's order, which the actions have: pan.pos"),
        ({"state_names": JOINTS[:5]}, "expected 6 names"),
        ({"state_names": [*JOINTS[:5], "pan/pos"]}, "state_names[5]"),
        ({"state_names": [*JOINTS[:5], "seed"]}, "no key of a request"),
        ({"limits": {"step": {"griper.pos": 1}}}, "one of the keys pan.pos"),
        ({"limits": {"lowest": {"lift.pos": 2}, "highest": [1] * 6}}, "lift.pos is 2; expected at most the highest"),
        (
            {"state_names": ["time", *JOINTS[:5]], "limits": {"step": {"lift.pos": 1}}},
            "none for lift.pos: its first step would start from state[1] (pan.pos)",
        ),
        ({"cameras": [{"key": "front", "width": 640}]}, "height is missing"),
    ],
)
def test_a_robot_file_must_agree(inspect, settings, words):
    assert words in inspect(**settings)


def test_limits_by_name(folder, robot, infer):
    usual = infer(NAMED)
    highest = float(np.median(usual[:, 2]))
    file = robot(limits={"highest": {"elbow.pos": highest, "pan.pos": None}})
    with (
        load(folder.path, device="cpu", robot=file) as policy,
        pytest.warns(PolicyWarning, match=re.escape("action[2] (elbow.pos) is held to its highest value")),
    ):
        actions = policy.act({"front": FRAME}, NAMED, "go", seed=0)
    assert np.array_equal(actions, np.minimum(usual, np.float32([np.inf, np.inf, highest, np.inf, np.inf, np.inf])))


@pytest.mark.parametrize(("width", "height"), [(1280, 720), (480, 640), (256, 256)])
def test_another_aspect_is_refused(infer, width, height):
    words = f"front has another aspect ratio than training's 640x480. Its frame is {width}x{height}"
    with pytest.raises(Error, match=re.escape(words)):
        infer(NAMED | {"front": np.zeros((height, width, 3), np.uint8)})


@pytest.mark.parametrize(("width", "height"), [(1024, 768), (320, 256), (224, 224)])
def test_a_like_aspect_and_a_padded_frame_are_taken(infer, width, height):
    assert infer(NAMED | {"front": np.zeros((height, width, 3), np.uint8)}).shape == (4, 6)


def test_another_aspect_can_be_allowed(folder, robot):
    with (
        load(folder.path, device="cpu", robot=robot(allow=["other_aspect"])) as policy,
        pytest.warns(PolicyWarning, match="another aspect ratio than training's 640x480"),
    ):
        policy.act({"front": FRAME[:24]}, STATE, "go")


def test_a_base_models_frame_size_is_not_trainings(inspect, folder):
    def size(**settings):
        camera = inspect(**settings)["cameras"][0]
        return camera["width"], camera["height"]

    assert size() == (640, 480)
    assert size(cameras=[{"key": "front", "width": 1280, "height": 720}]) == (1280, 720)
    for side, expected in ((224, (None, None)), (256, (256, 256))):
        with folder.json() as config:
            config["input_features"]["observation.images.front"]["shape"] = [3, side, side]
        assert size() == expected
    with folder.step("rename_observations_processor") as step:
        step["config"]["rename_map"] = {"observation.images.top": "observation.images.front"}
    assert size() == (None, None)


def test_inspect_shows_names_and_training(tachy, folder, inspect):
    text = tachy("inspect", folder.path).stdout
    assert len(re.findall(r"^  2 +elbow\.pos +\S+ +\S+$", text, re.MULTILINE)) == 2
    assert "640x480 in training" in text
    assert "was not trained for real-time chunking" in text
    assert inspect()["rtc_training_max_delay"] == 0
    with folder.json() as config:
        config["rtc_training_max_delay"] = 3
    assert "was trained for real-time chunking, with delays of up to 3" in tachy("inspect", folder.path).stdout
    assert inspect()["rtc_training_max_delay"] == 3


def test_act_takes_and_prints_names(tachy, folder, infer, tmp_path):
    Image.fromarray(FRAME).save(tmp_path / "front.png")

    def act(state):
        return tachy(
            "act", folder.path, "--device=cpu", f"--image=front={tmp_path}/front.png", "--prompt=go", "--state", state
        )

    pairs = [f"{name}={value}" for name, value in reversed(NAMED.items())]
    for state in (", ".join(pairs), str(NAMED)):
        result = act(state)
        assert np.loadtxt(result.stdout.splitlines()) == pytest.approx(infer(NAMED), abs=1e-6)
        assert result.stderr.splitlines()[-1].split() == JOINTS
    assert "lacks 'gripper.pos'" in act(",".join(pairs[1:])).stderr
    assert "only some" in act(",".join([*pairs[1:], "0.1"])).stderr
    assert "state[1] (lift.pos) is 'x'" in act("0,x").stderr
