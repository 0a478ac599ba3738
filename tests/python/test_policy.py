"""`tachy.load`, on the small synthetic checkpoint. tests/runtime covers the forms of a request."""

import multiprocessing
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import tachy
from pi05 import score


def with_images(given, change):
    return given | {"images": {key: change(frame) for key, frame in given["images"].items()}}


def test_matches_lerobot(small, device, given, case):
    with tachy.load(small, device=device, precision="fp32") as policy:
        actions = policy.act(**given)
    assert actions.dtype == np.float32
    assert score(actions, np.load(case / "expected_small.npy"))[1] <= 1e-4


def test_precision_and_seed_are_the_commands(make_request, small, case, given):
    request = make_request(small, case)
    request.flags |= {"--noise": None, "--seed": 7, "--precision": "bf16"}
    with tachy.load(small, device="cpu", precision="bf16") as policy:
        assert np.array_equal(policy.act(**given | {"noise": None}, seed=7), request.actions())


def test_noise_is_fresh_by_default(policy, given):
    assert not np.array_equal(*(policy.act(**given | {"noise": None}) for _ in range(2)))


def test_infer_takes_nested_and_extra_keys(policy, given, usual):
    images = {key.rpartition(".")[2]: frame for key, frame in given["images"].items()}
    extras = {
        "ragged": [[1], [2, 3]],
        "object": object(),
        "none": None,
        5: 1j,
        b"bytes": [],
        "when": np.datetime64(0, "s"),
    }
    nested = {"observation": {"images": images, "state": given["state"]}}
    reply = policy.infer({**nested, "prompt": np.str_(given["prompt"]), "noise": given["noise"], **extras})
    assert np.array_equal(reply.pop("actions"), usual)
    assert list(reply) == ["policy_timing"]
    assert list(reply["policy_timing"]) == ["infer_ms"]


@pytest.mark.parametrize(
    "change",
    [
        pytest.param(lambda frame: frame.transpose(2, 0, 1)[None] / 255, id="float, channels first, a batch"),
        pytest.param(lambda frame: frame[::-1, :, ::-1].copy()[::-1, :, ::-1], id="negative strides"),
        pytest.param(np.asfortranarray, id="column-major"),
    ],
)
def test_layouts(policy, given, usual, change):
    assert np.array_equal(policy.act(**with_images(given, change)), usual)


def test_bytes(policy, given, usual, case):
    files = {file.stem: file.read_bytes() for file in case.glob("*.png")}
    state = np.array(given["state"], ">f8")
    assert np.array_equal(policy.act(files, state, given["prompt"].encode(), given["noise"]), usual)


def test_chunking_steers_towards_the_previous_actions(small, policy, given, usual):
    previous = policy.act(**given | {"noise": None}, seed=1)[20:]
    continued = {"previous_actions": previous, "inference_delay": 4, "execution_horizon": 12}
    steered = policy.act(**given, **continued)
    assert np.linalg.norm(steered[:4] - previous[:4]) < 0.3 * np.linalg.norm(usual[:4] - previous[:4])
    for option in ({"rtc_schedule": "zeros"}, {"rtc_max_guidance": 1}):
        with tachy.load(small, device="cpu", **option) as other:
            assert not np.array_equal(other.act(**given, **continued), steered)


def test_errors_are_the_commands(make_request, small, case, policy, given, usual):
    request = make_request(small, case)
    request.flags["--state"] = "1,2"
    with pytest.raises(tachy.Error) as raised:
        policy.act(**given | {"state": [1, 2]})
    request.assert_refused(f"error: {raised.value}\n")
    assert np.array_equal(policy.act(**given), usual)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"state": [np.nan] * 8}, r"state\[0\] is nan"),
        ({"state": [[1], [2, 3]]}, "'state' is neither numbers nor text"),
        ({"state": None}, "has no 'observation.state'"),
        ({"prompt": None}, "no 'prompt'"),
        ({"prompt": "\udc80"}, "UTF-8"),
        ({"seed": 1}, "both 'noise' and 'seed'"),
        ({"noise": None, "seed": 2**64}, "'seed' is"),
        ({"images": {"top": np.zeros((8, 8, 3), np.uint8)}}, "'top' is unknown.*base_0_rgb"),
        ({"images": {"base_0_rgb": np.zeros((0, 0, 3), np.uint8)}}, "base_0_rgb"),
        ({"images": {"base_0_rgb\0x": np.zeros((8, 8, 3), np.uint8)}}, "NUL"),
        ({"images": {"base_0_rgb": np.broadcast_to(np.uint8(0), (2**20, 2**20, 3))}}, "base_0_rgb"),
        ({"images": [np.zeros((8, 8, 3), np.uint8)]}, "images must be a dictionary"),
    ],
)
def test_bad_requests(policy, given, change, message):
    with pytest.raises(tachy.Error, match=message):
        policy.act(**given | change)


def test_an_observation_that_holds_itself(policy):
    observation = {}
    observation["again"] = observation
    with pytest.raises(tachy.Error, match="nested more than"):
        policy.infer(observation)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "cuda:0"}, "device is 'cuda:0'; expected one of auto, cpu, cuda"),
        ({"precision": "fp16"}, "fp32, bf16, fp8"),
        ({"tokenizer": Path("/nowhere/t.model")}, "/nowhere/t.model"),
        ({"robot": "/nowhere/robot.json"}, "/nowhere/robot.json"),
        ({"rtc_max_guidance": float("nan")}, "'nan'; expected a number from 1e-30"),
    ],
)
def test_bad_options(small, options, message):
    with pytest.raises(tachy.Error, match=message):
        tachy.load(small, **options)


def test_a_warning_is_shown_once_at_the_callers_line(small, given):
    more = given | {"images": given["images"] | {"side": np.zeros((8, 8, 3), np.uint8)}}
    with tachy.load(small, device="cpu") as policy:
        for _ in range(2):
            with pytest.raises(tachy.PolicyWarning):  # As an error it holds every time.
                policy.act(**more)
        with pytest.warns(tachy.PolicyWarning) as shown:
            policy.act(**more)
            policy.act(**more)
    assert [warning.filename for warning in shown] == [__file__]
    assert "'side' is ignored" in str(shown[0].message)


def test_a_load_logs_one_line_and_keeps_the_choices(small, caplog):
    with tachy.load(small, device="cpu") as policy:
        assert "antialias: false (default)" in policy.metadata["tachy"]["choices"]
    assert caplog.messages == ["using: π0.5, 3 cameras, state [8], actions [50, 7]"]


def test_threads_get_their_own_answers(policy, given):
    def answer(number):
        try:
            return policy.act(**given | {"noise": None, "state": [0] * (number + 9 if number % 2 else 8)}, seed=number)
        except tachy.Error as error:
            return str(error)

    alone = [answer(number) for number in range(8)]
    with ThreadPoolExecutor(8) as pool:
        assert all(map(np.array_equal, pool.map(answer, range(8)), alone))


@pytest.fixture
def cooperative():
    """Threads give up the GIL only of their own accord."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    yield
    sys.setswitchinterval(interval)


def test_the_gil_is_released_and_close_waits_for_the_request(small, given, usual, cooperative):
    policy, answers = tachy.load(small, device="cpu"), []
    handle = weakref.ref(policy._handle)
    thread = threading.Thread(target=lambda: answers.append(policy.act(**given)))
    thread.start()  # Returns when that thread lets go of the GIL.
    policy.close()
    assert not answers
    assert handle() is not None
    thread.join()
    assert np.array_equal(answers, [usual])
    assert handle() is None
    with pytest.raises(tachy.Error, match="closed"):
        policy.act(**given)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_fork_is_refused_instead_of_hanging(policy, given, usual):
    def act():
        with pytest.raises(tachy.Error, match="spawn"):
            policy.act(**given)
        policy.close()

    child = multiprocessing.get_context("fork").Process(target=act, daemon=True)
    child.start()
    child.join(600)
    assert child.exitcode == 0


def test_it_needs_only_numpy(small):
    script = """
import sys, numpy
before = set(sys.modules)
sys.path.insert(0, sys.argv[1])
import tachy
tachy.load(sys.argv[2], device="cpu")
print(*{name.partition(".")[0] for name in set(sys.modules) - before} - set(sys.stdlib_module_names) - {"numpy"})
"""
    command = [sys.executable, "-c", script, Path(tachy.__file__).parents[1], small]
    assert subprocess.check_output(command, text=True).split() == ["tachy"]


def test_overwriting_a_checkpoint_changes_no_loaded_policy(folder, given, usual):
    with tachy.load(folder.path, device="cpu") as policy:
        (folder.path / "model.safetensors").write_bytes(b"")
        assert np.array_equal(policy.act(**given), usual)


def test_a_camera_may_be_named_after_a_part_of_the_state(small, given, tmp_path):
    robot = tmp_path / "robot.json"
    robot.write_text('{"version": 1, "state_keys": ["base_0_rgb"]}', encoding="utf-8")
    request = {**given["images"], "prompt": "go", "seed": 1}
    with tachy.load(small, device="cpu", robot=robot) as policy:
        by_name, whole = (policy.infer(request | {key: given["state"]}) for key in ("base_0_rgb", "state"))
    assert np.array_equal(by_name["actions"], whole["actions"])
