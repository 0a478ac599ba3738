"""`serve --record` and `replay`. The weights are synthetic."""

import io
import json
import os
import resource
import shutil
import signal
import struct
import subprocess
import threading

import numpy as np
import pytest
from harness import BASE, OPTIONAL_WRISTS, OTHER_WRIST, SIDE, WRIST, Server, ask, observation, unpack
from PIL import Image
from websockets.exceptions import ConnectionClosed

from pi05_edit import Folder


def blocks(file):
    """As docs/guides/recordings.md reads a file."""
    with file.open("rb") as stream:
        assert stream.readline() == b"tachy recording, version 1\n"
        while len(header := stream.read(24)) == 24:
            size, _, _ = struct.unpack("<3Q", header)
            if len(block := stream.read(size)) == size:
                yield unpack(block)


def verdicts(result):
    counts = dict(line.split() for line in result.stdout.splitlines() if len(line.split()) == 2)
    return tuple(int(counts[verdict]) for verdict in ("identical", "close", "different"))


def record_three(model, folder, device="cpu", seed=None):
    """Fresh noise or a seed's, a continuation, and a PNG with two cameras absent. It made tests/fixtures/recording."""
    png = io.BytesIO()
    Image.fromarray(observation(2)[WRIST]).save(png, "PNG")
    robot = {"version": 1, "cameras": [{"key": key, "presence": "optional"} for key in (BASE, OTHER_WRIST)]}
    (model / "robot.json").write_text(json.dumps(robot), encoding="utf-8")
    flags = ["--record", folder, "--robot", model / "robot.json"]
    with Server(model, *flags, device=device) as server, server.socket() as websocket:
        first = ask(websocket, observation(0, request_id="first") | {"seed": seed})
        chunking = {"previous_actions": first["actions"][1:], "inference_delay": 1, "execution_horizon": 2}
        second = ask(websocket, observation(1, **chunking))
        assert isinstance(ask(websocket, {}), str)
        third = ask(websocket, {WRIST: png.getvalue(), "state": np.zeros(8), "task": "wipe_the table ", "seed": seed})
    return [first, second, third]


@pytest.fixture(scope="module")
def recorded(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("recorded") / "new/folder"
    return folder, record_three(tiny, folder, seed=0)


@pytest.fixture
def replay(tachy, tiny):
    return lambda *arguments, model=tiny: tachy("replay", model, *arguments, "--device", "cpu")


def test_replay_is_bit_for_bit(tachy, tiny, tmp_path, device):
    record_three(tiny, tmp_path, device)
    result = tachy("replay", tiny, tmp_path, "--device", device)
    assert result.returncode == 0, result.stderr
    assert verdicts(result) == (3, 0, 0)


def test_a_record_is_a_request_with_its_answer(recorded, tiny):
    folder, replies = recorded
    head, *records = blocks(folder / "000001.tachy")
    assert (head["precision"], head["max_batch"]) == ("fp32", 8)
    assert records[0]["request_id"] == b"first"
    np.testing.assert_array_equal(records[2]["images"][WRIST], observation(2)[WRIST])
    with Server(tiny, "--robot", tiny / "robot.json") as server:
        for record, reply in zip(records, replies, strict=True):
            np.testing.assert_array_equal(record["actions"], reply["actions"])
            again = server.client().infer(record | record.pop("images"))
            np.testing.assert_array_equal(again["actions"], reply["actions"])


def test_requests_that_a_policy_would_refuse_are_replayed_with_a_warning(recorded, replay):
    result = replay(recorded[0])
    assert verdicts(result) == (3, 0, 0)
    assert f"warning: cameras {BASE} and {OTHER_WRIST} are required" in result.stderr


def test_each_file_runs_with_the_chunking_settings_of_its_server(tachy, replay, tiny, tmp_path):
    folder = tmp_path / "run"
    for flags in ["--rtc-schedule=ones", "--rtc-max-guidance=0.3"], []:
        with Server(tiny, "--record", folder, *flags) as server, server.socket() as websocket:
            previous = ask(websocket, observation(0))["actions"][1:]
            ask(websocket, observation(1, previous_actions=previous, inference_delay=1))
    assert verdicts(replay(folder)) == (4, 0, 0)
    assert verdicts(replay(folder, "--rtc-schedule=linear")) == (3, 0, 1)

    def check(data):
        flags = "--precision=fp32", "--against=recorded", "--probes=0", "--device=cpu", "--json"
        return json.loads(tachy("check", tiny, "--data", data, *flags, "--out", tmp_path / "page.html").stdout)

    assert check(folder / "000001.tachy")["error"] == 0
    assert any("served with --rtc-mode guided --rtc-schedule linear" in text for text in check(folder)["warnings"])


def test_export_is_listed_and_the_program_alone_says_where_it_is(tachy, recorded, tmp_path):
    assert "  export " in tachy("--help").stdout
    result = tachy("export", recorded[0], "--out", tmp_path)
    assert result.returncode == 1
    assert "Install the package with its `export` extra" in result.stderr


def test_replay_notices_another_checkpoint(recorded, replay, tiny, tmp_path):
    other = Folder(tiny, tmp_path / "other")
    with other.tensors() as tensors:
        tensors["model.action_out_proj.bias"][0] += 1e-5
    result = replay(recorded[0], model=other.path)
    assert result.returncode == 1
    assert verdicts(result) == (0, 0, 3)
    assert "000001/000002 differs" in result.stdout


def test_replay_measures_another_precision(recorded, replay):
    result = replay(recorded[0], "--precision", "bf16")
    assert result.returncode == 0, result.stdout
    assert verdicts(result) == (0, 3, 0)
    assert result.stderr.count("the bits may differ") == 1
    worst = [float(number) for number in result.stdout.split(":")[-1].split()]
    assert len(worst) == 7 and min(worst) > 0


def test_a_joint_of_wide_range_hides_no_other(recorded, replay, tiny, tmp_path):
    # In robot units the last joint is hundreds of times as large as the first.
    other = Folder(tiny, tmp_path / "other")
    with other.tensors() as tensors:
        tensors["model.action_out_proj.bias"][0] += 0.3
    assert verdicts(replay(recorded[0], "--precision", "bf16", model=other.path)) == (0, 0, 3)


def test_another_build_need_only_be_close(recorded, tiny, program, tmp_path):
    other = Folder(tiny, tmp_path / "other")
    with other.tensors() as tensors:
        tensors["model.action_out_proj.bias"][0] += 1e-5  # As another compiler's rounding might.
    rebuilt = shutil.copy(program, program.with_name(f"rebuilt-{os.getpid()}"))  # Beside it, to find its libraries.
    try:
        with rebuilt.open("ab") as file:
            file.write(b"\0")
        command = [rebuilt, "replay", other.path, recorded[0], "--device", "cpu"]
        result = subprocess.run(command, capture_output=True, text=True, timeout=600, check=True)
    finally:
        rebuilt.unlink()
    assert verdicts(result) == (0, 3, 0)


@pytest.mark.parametrize("choices", ["tuning", "checks"])
def test_other_choices_of_kernels_need_only_be_close(recorded, replay, tiny, tmp_path, monkeypatch, choices):
    other = Folder(tiny, tmp_path / "other")
    with other.tensors() as tensors:
        tensors["model.action_out_proj.bias"][0] += 1e-5  # As another kernel's rounding might.
    (tmp_path / choices).mkdir()
    (tmp_path / choices / "sm89x128").write_text("other kernels", encoding="utf-8")
    monkeypatch.setenv("TACHY_CACHE", str(tmp_path))
    assert verdicts(replay(recorded[0], model=other.path)) == (0, 3, 0)


def test_a_recording_and_what_it_shows_are_private(recorded, replay, tmp_path):
    assert replay(recorded[0], "--show", tmp_path).returncode == 0
    paths = recorded[0], recorded[0] / "000001.tachy", tmp_path / "000001/000001"
    assert [path.stat().st_mode & 0o777 for path in paths] == [0o700, 0o600, 0o700]


def test_show_writes_what_the_model_saw(replay, tiny, tmp_path):
    frame = np.random.default_rng(0).integers(1, 256, (SIDE // 2, SIDE, 3), np.uint8)
    doubled = frame.repeat(2, 0).repeat(2, 1)
    with Server(tiny, "--record", tmp_path / "recording", "--robot", OPTIONAL_WRISTS) as server:
        server.client().infer({WRIST: frame, BASE: doubled, "state": np.zeros(8), "task": "wipe_the table "})
    result = replay(tmp_path / "recording", "--show", tmp_path / "seen")
    seen = tmp_path / "seen/000001/000001"
    assert result.stdout == f"{seen}\n"
    for name in (f"1-{BASE}.png", f"2-{WRIST}.png"):
        np.testing.assert_array_equal(Image.open(seen / name), np.pad(frame, ((7, 7), (0, 0), (0, 0))))
    assert (seen / "prompt.txt").read_text(encoding="utf-8").startswith("Task: wipe the table, State: ")


def test_every_answer_survives_kill_9(replay, tiny, tmp_path):
    answers = {}
    enough = threading.Event()

    def robot(server, first):
        with server.socket() as websocket, pytest.raises(ConnectionClosed):
            for number in range(first, first + 10**6):
                answers[str(number).encode()] = ask(websocket, observation(number, request_id=number))["actions"]
                if len(answers) >= 20:
                    enough.set()

    with Server(tiny, "--record", tmp_path) as server:
        robots = [threading.Thread(target=robot, args=(server, first * 10**6)) for first in range(3)]
        for thread in robots:
            thread.start()
        assert enough.wait(600)
        server.stop(signal.SIGKILL)
    for thread in robots:
        thread.join()
    _, *records = blocks(tmp_path / "000001.tachy")
    kept = {record["request_id"]: record["actions"] for record in records}
    assert all(np.array_equal(kept[number], actions) for number, actions in answers.items())

    record_three(tiny, tmp_path)
    identical, close, different = verdicts(replay(tmp_path))
    assert (identical + close, different) == (len(records) + 3, 0)
    assert identical >= 3 + sum(record["batch"] == 1 for record in records)


def assert_goes_on_and_says(server, websocket, cause):
    for seed in range(3):
        reply = ask(websocket, observation(seed))
        assert "actions" in reply
        assert reply["warnings"] == [f"the recording has stopped: {cause}"]
    assert server.get("/healthz") == (503, f"the recording has stopped: {cause}\n")
    assert server.metrics()["tachy_recording"] == 0
    assert server.stop() == 1
    assert server.log.count("goes on without recording") == 1
    assert server.log.endswith(f"000001.tachy is incomplete: {cause}; answers since then: 3\n")


@pytest.mark.parametrize(
    ("harm", "cause"),
    [
        (shutil.rmtree, "its file has been deleted"),
        (lambda folder: os.truncate(folder / "000001.tachy", 0), "another program has changed its file"),
    ],
)
def test_a_lost_recording_shows(tiny, tmp_path, harm, cause):
    with Server(tiny, "--record", tmp_path / "run") as server, server.socket() as websocket:
        assert "warnings" not in ask(websocket, observation())
        moved = (tmp_path / "run").rename(tmp_path / "moved")
        assert "warnings" not in ask(websocket, observation())
        harm(moved)
        assert_goes_on_and_says(server, websocket, cause)


def test_a_loss_after_the_last_request_shows(tiny, tmp_path):
    with Server(tiny, "--record", tmp_path) as server:
        server.client().infer(observation())
        (tmp_path / "000001.tachy").unlink()
        assert server.get("/healthz")[0] == 503
        assert server.stop() == 1


def test_a_full_disk_ends_the_recording_but_not_the_service(replay, tiny, tmp_path):
    with Server(tiny, "--record", tmp_path) as server, server.socket() as websocket:
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (20_000, 20_000))
        assert not any("warnings" in ask(websocket, observation(seed)) for seed in range(2))
        assert server.metrics()["tachy_recording"] == 1
        assert_goes_on_and_says(server, websocket, "File too large")
    result = replay(tmp_path)
    assert verdicts(result) == (2, 0, 0)
    assert "unfinished record" in result.stderr


def test_a_bad_recording_is_named(recorded, replay, tiny, tmp_path):
    assert "holds no .tachy file" in replay(tmp_path).stderr
    assert "No such file" in replay(tmp_path / "absent").stderr
    assert "is not a recording" in replay(tiny / "config.json").stderr
    file = shutil.copy(recorded[0] / "000001.tachy", tmp_path / "copy.tachy")
    file.write_bytes(file.read_bytes().replace(b"wipe_the", b"wipe-the"))
    result = replay(file)
    assert result.returncode == 1
    assert "copy.tachy is damaged in the record at byte" in result.stderr
