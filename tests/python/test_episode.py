"""History through every front door, for each kind of policy that has one. The weights are synthetic.

tests/models compares requests that bring their own history with LeRobot. Here, all else must give what those give.
"""

import itertools
import json
import re
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pytest
from openpi_client.websocket_client_policy import WebsocketClientPolicy
from PIL import Image

import pi05_memory
import resnet_policies
import tachy
from pi05_edit import Folder
from tachy import _control

ROOT = Path(__file__).parents[2]
TICKS = 7


class Kind(NamedTuple):
    write: Callable[[Path], Path]
    observe: Callable[[int], dict[str, Any]]
    ensembles: bool = False


def of_resnet(name: str, ensembles: bool = False) -> Kind:
    def observe(time: int) -> dict[str, Any]:
        return resnet_policies.observation(name, time) | {"seed": time}

    return Kind(lambda folder: resnet_policies.write_policy(folder, name), observe, ensembles)


def with_seed(time: int) -> dict[str, Any]:
    return {key: value for key, value in pi05_memory.observation(time).items() if key != "noise"} | {"seed": time}


KINDS = {
    "ensemble": of_resnet("act/ensemble", ensembles=True),
    "diffusion": of_resnet("diffusion/resized"),  # Three ticks, and an environment state.
    "memory": Kind(lambda folder: pi05_memory.write_checkpoint(folder, "both").path, with_seed),
    "states": Kind(lambda folder: pi05_memory.write_checkpoint(folder, "states").path, with_seed),
}


class Robot(NamedTuple):
    """An episode, and the chunk of each tick when the request brings all that came before."""

    observations: list[dict[str, Any]]
    chunks: list[Any]

    def request(self, tick: int) -> dict[str, Any]:
        history = {str(then): self.observations[then] | {"actions": self.chunks[then]} for then in range(tick)}
        return self.observations[tick] | {"tick": tick, "history": history}


@pytest.fixture(scope="module", params=KINDS)
def kind(request):
    return KINDS[request.param]


@pytest.fixture(scope="module")
def model(kind, tmp_path_factory):
    return kind.write(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def policy(model):
    with tachy.load(model, device="cpu") as loaded:
        yield loaded


@pytest.fixture(scope="module")
def robots(kind, policy):
    both = [Robot([kind.observe(start + tick) for tick in range(TICKS)], []) for start in (0, 100)]
    for robot, tick in itertools.product(both, range(TICKS)):
        robot.chunks.append(policy.infer(robot.request(tick))["actions"])
    return both


def play_in_turns(kind, policies, robots):
    """The robots' cameras each have one buffer, and the robots act at every second tick if they may."""
    episodes = [tachy.Episode(policy) for policy in policies]
    buffers = [{key: np.array(value) for key, value in robot.observations[0].items()} for robot in robots]
    for tick, (episode, robot, buffer) in itertools.product(
        range(TICKS), list(zip(episodes, robots, buffers, strict=True))
    ):
        for key, value in robot.observations[tick].items():
            buffer[key][...] = value
        if kind.ensembles or tick % 2 == 0:
            assert np.array_equal(episode.infer(tick, buffer)["actions"], robot.chunks[tick])
        else:
            episode.observe(tick, buffer)


def test_two_robots_share_a_policy(kind, policy, robots):
    play_in_turns(kind, [policy, policy], robots)
    mixed = robots[0].observations[5] | {"tick": 5, "history": robots[1].request(5)["history"]}
    assert not np.allclose(policy.infer(mixed)["actions"], robots[0].chunks[5], rtol=1e-3)


def test_a_batch(model, robots):
    with tachy.load(model, device="cpu", max_batch=2) as policy:
        episode = tachy.Episode(policy)
        for tick in range(TICKS):
            rows = [robot.observations[tick] for robot in robots]
            actions = episode.infer(tick, {key: [row[key] for row in rows] for key in rows[0]})["actions"]
            assert np.allclose(actions, [robot.chunks[tick] for robot in robots], atol=1e-4)


def test_a_gap_is_an_error_and_tick_0_starts_again(policy, robots):
    episode, (first, second) = tachy.Episode(policy), robots
    with pytest.raises(tachy.Error, match="tick is 1; expected 0"):
        episode.infer(1, first.observations[1])
    for tick in range(3):
        episode.infer(tick, first.observations[tick])
    for tick, call in itertools.product((2, 4, -1, 3.0), (episode.infer, episode.observe)):
        with pytest.raises(tachy.Error, match=f"tick is {tick}; expected 3"):
            call(tick, first.observations[3])
    with pytest.raises(tachy.Error, match="state"):
        episode.infer(3, first.observations[3] | {"observation.state": [1]})
    assert np.array_equal(episode.infer(3, first.observations[3])["actions"], first.chunks[3])
    for tick in range(3):
        assert np.array_equal(episode.infer(tick, second.observations[tick])["actions"], second.chunks[tick])


def test_a_request_must_bring_its_tick_and_its_history(kind, policy, robots):
    request, last = robots[0].request(5), "3" if kind is KINDS["memory"] else "4"

    def refused(words, **changes):
        with pytest.raises(tachy.Error, match=words):
            policy.infer(request | changes)

    refused("no 'tick'", tick=None)
    refused("'tick'", tick=-1)
    refused("'tick'", tick=1.5)
    refused(f"for tick 5, and its history lacks tick {last}", history=request["history"] | {last: None})
    refused("for tick 50, and its history lacks tick", tick=50)
    for key, value in request["history"][last].items():
        is_frame = np.ndim(value) == 3
        is_read = (
            key == "actions"
            if kind.ensembles
            else key.startswith("observation") and not (is_frame and kind is KINDS["states"])
        )
        for wrong in (None, np.full(np.shape(value), np.nan), np.zeros(11)) if is_read else ():
            refused(f"history/{last}", history=request["history"] | {last: request["history"][last] | {key: wrong}})


def test_an_episode_sends_and_keeps_only_what_is_needed(kind, policy, robots):
    episode, needs = tachy.Episode(policy), policy.metadata["tachy"]["history"]
    for tick in range(TICKS - 1):
        episode.observe(tick, robots[0].observations[tick], robots[0].chunks[tick])
    history = episode.request(TICKS - 1, robots[0].observations[-1])["history"]
    ages = {1} if kind.ensembles else {*needs["state_ages"], *needs["frame_ages"]} - {0}
    assert history.keys() == {str(TICKS - 1 - age) for age in ages}
    assert len(episode._kept) == max(ages)
    assert any(np.ndim(value) == 3 for then in history.values() for value in then.values()) == any(needs["frame_ages"])


@pytest.mark.parametrize("kind", ["ensemble"], indirect=True)
def test_ensembling_needs_a_request_at_every_tick(kind, policy, robots):
    with pytest.raises(tachy.Error, match="every tick needs infer"):
        tachy.Episode(policy).observe(0, robots[0].observations[0])


@pytest.mark.parametrize("coefficient", [0, -0.7, 900, -900])
def test_any_coefficient_weighs_the_predictions_as_the_paper_says(coefficient, tmp_path):
    folder = Folder(KINDS["ensemble"].write(tmp_path / "saved"), tmp_path / "edited")
    with folder.json() as config:
        config["temporal_ensemble_coeff"] = coefficient
    observations = [KINDS["ensemble"].observe(tick) for tick in range(TICKS)]
    with tachy.load(folder.path, device="cpu") as policy:
        episode, chunks = tachy.Episode(policy), [policy.infer(each | {"tick": 0})["actions"] for each in observations]
        for tick, observation in enumerate(observations):
            oldest_first = [chunks[then][tick - then] for then in range(max(tick - 3, 0), tick + 1)]
            exponents = -coefficient * np.arange(len(oldest_first))
            expected = np.average(oldest_first, axis=0, weights=np.exp(exponents - exponents.max()))
            assert np.allclose(episode.infer(tick, observation)["actions"][0], expected, atol=1e-5)


def test_joints_by_name_have_a_history_too(tmp_path):
    names, kind = ["a.pos", "b.pos", "c.pos"], KINDS["diffusion"]
    (tmp_path / "robot.json").write_text(json.dumps({"version": 1, "state_names": names}), encoding="utf-8")
    with tachy.load(kind.write(tmp_path / "saved"), device="cpu", robot=tmp_path / "robot.json") as policy:
        in_order, by_name = tachy.Episode(policy), tachy.Episode(policy)
        for tick in range(3):
            expected = in_order.infer(tick, named := kind.observe(tick))["actions"]
            named |= zip(names, named.pop("observation.state"), strict=True)
            assert np.array_equal(by_name.infer(tick, named)["actions"], expected)


class Clock:
    now = 0.0

    def perf_counter(self):
        return self.now


def test_the_control_loop(kind, policy, robots, monkeypatch):
    """Each request is answered before the next tick."""
    monkeypatch.setattr(_control, "time", clock := Clock())
    asked, infer = [], policy.infer
    monkeypatch.setattr(policy, "infer", lambda request: asked.append(request) or infer(request))
    with tachy.ControlLoop(policy, hz=0.001, replan_after=2, max_lag=600, timeout=600) as loop:
        for robot in robots:
            asked.clear()
            loop.reset()
            actions = []
            for observation in robot.observations:
                actions.append(loop.step(observation))
                loop._worker.submit(int).result()
                clock.now += 1000
            assert len(asked) > 2
            for request in asked:
                first = {
                    key: value for key, value in request.items() if key not in ("previous_actions", "inference_delay")
                }
                assert np.array_equal(infer(first)["actions"], robot.chunks[request["tick"]])
                assert policy.metadata["tachy"]["rtc_mode"] or first.keys() == request.keys()
            if kind.ensembles:
                assert np.array_equal(actions, [chunk[0] for chunk in robot.chunks])
        clock.now += 1000  # A tick has been missed.
        with pytest.raises(tachy.LateError):
            loop.step(robots[0].observations[0])


def test_the_command_line(model, robots, tachy, tmp_path):
    def spelt(then, key, value):
        if key.endswith("state"):
            return "environment" if "environment" in key else "state", ",".join(map(str, value.tolist()))
        file = tmp_path / f"{then}-{key}.{'npy' if key == 'actions' else 'png'}"
        np.save(file, value) if key == "actions" else Image.fromarray(value).save(file)
        return key, file

    request, flags = robots[0].request(5), ["--device=cpu", "--seed=5", "--out", tmp_path / "out.npy"]
    for key, value in robots[0].observations[5].items():
        if key.startswith("observation"):
            name, text = spelt(5, key, value)
            flags.append(f"--image={name}={text}" if name == key else f"--{name}={text}")
    flags += [f"--prompt={request['task']}"] if "task" in request else []
    history = [
        "--history={}/{}={}".format(then, *spelt(then, key, value))
        for then, fields in request["history"].items()
        for key, value in fields.items()
        if key.startswith(("observation", "actions"))
    ]
    assert tachy("act", model, *flags, "--tick=5", *history).returncode == 0
    assert np.array_equal(np.load(tmp_path / "out.npy"), robots[0].chunks[5])
    assert "no 'tick'" in tachy("act", model, *flags).stderr
    assert "lacks tick" in tachy("act", model, *flags, "--tick=9", *history).stderr
    assert "TICK/NAME=VALUE" in tachy("act", model, *flags, "--tick=5", "--history=state=1").stderr


@pytest.fixture(scope="module")
def run_episode(program, tmp_path_factory):
    built, build = tmp_path_factory.mktemp("run_episode") / "run_episode", program.parent
    flags = "-std=c++17", f"-I{ROOT / 'include'}", f"-L{build}", "-ltachy", f"-Wl,-rpath,{build}"
    subprocess.run(["c++", ROOT / "tests/support/run_episode.cpp", "-o", built, *flags], check=True)
    return built


def test_c_and_cpp(kind, model, robots, run_episode):
    def packed(observation):
        for name, value in observation.items():
            array = np.frombuffer(value.encode(), np.uint8) if isinstance(value, str) else np.asarray(value)
            dtype = "bytes" if isinstance(value, str) else array.dtype.str
            yield f"{name} {dtype} {array.nbytes} {' '.join(map(str, array.shape))}\n".encode() + array.tobytes()
        yield b"\n"

    first, second = robots
    steps = [(str(tick) if kind.ensembles or tick % 2 == 0 else f"o{tick}", first) for tick in range(TICKS)]
    steps[3:3] = [("4", first), ("o2", first)]
    steps += [("0", second), ("1", second), ("o2", second)]
    requests = b"".join(part for step, robot in steps for part in packed(robot.observations[int(step[-1])]))
    printed = subprocess.check_output([run_episode, model, *(step for step, _ in steps)], input=requests, timeout=600)
    lines = list(zip(steps, printed.decode().splitlines(), strict=True))
    assert ["expected 3" in lines.pop(3)[1] for _ in range(2)] == [True, True]
    assert ("act at every tick" in lines.pop()[1]) == kind.ensembles
    for (step, robot), line in lines:
        assert np.array_equal(np.float32(line.split()), [] if step[0] == "o" else robot.chunks[int(step)].ravel())


def test_a_server_its_recording_and_the_replay(kind, model, robots, program, serve, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with serve(model, "--max-batch=1", "--record", tmp_path / "recording") as port:
        url = f"ws://127.0.0.1:{port}"
        with tachy.connect(url, timeout=600) as one, tachy.connect(url, timeout=600) as other:
            play_in_turns(kind, [one, other], robots)
            with pytest.raises(tachy.Error, match="lacks tick"):
                one.infer(robots[0].observations[5] | {"tick": 5})
        theirs = WebsocketClientPolicy("127.0.0.1", port)
        assert np.array_equal(theirs.infer(robots[1].request(5))["actions"], robots[1].chunks[5])

    def replay(*flags):
        command = [program, "replay", model, tmp_path / "recording", "--device=cpu", *flags]
        return subprocess.check_output(command, encoding="utf-8", timeout=600)

    assert re.search(rf"identical +{15 if kind.ensembles else 9}\nclose +0\ndifferent +0", replay())
    shown = Path(replay("--show", tmp_path / "shown").splitlines()[-1])
    with tachy.load(model, device="cpu") as policy:
        described = policy.metadata["tachy"]
    assert len(list(shown.glob("*.png"))) == len(described["cameras"]) * len(described["history"]["frame_ages"])
