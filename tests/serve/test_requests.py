"""What openpi's unmodified client may send, and what comes back. The weights are synthetic."""

import io
import json

import numpy as np
import pytest
from harness import BASE, CHUNK, OPTIONAL_WRISTS, OTHER_WRIST, STATE, WRIST, Server, ask, observation, pack
from openpi_client.action_chunk_broker import ActionChunkBroker
from PIL import Image

FRAME = observation()[BASE]


def changed(changes):
    """The usual request. A change to None removes a key."""
    return {key: value for key, value in (observation() | changes).items() if value is not None}


def encoded(frame, kind):
    file = io.BytesIO()
    Image.fromarray(frame).save(file, kind)
    return file.getvalue()


def test_gives_lerobots_actions(small, fixtures, device):
    case = fixtures / "pi05/two_cameras"
    fields = json.loads((case / "case.json").read_text(encoding="utf-8"))
    request = {key: np.asarray(Image.open(case / file).convert("RGB")) for key, file in fields["images"].items()}
    request |= {"observation.state": fields["state"], "task": fields["prompt"], "noise": np.load(case / "noise.npy")}
    with Server(small, "--precision", "fp32", "--max-batch", 1, "--robot", OPTIONAL_WRISTS, device=device) as server:
        actions = server.client().infer(request)["actions"]
    expected = np.load(case / "expected_small.npy")
    assert np.linalg.norm(actions - expected) < 1e-4 * np.linalg.norm(expected)


def test_metadata_is_enough_to_write_a_request(client):
    expects = client.get_server_metadata()["tachy"]
    assert expects["protocol"] == 1
    assert [camera["key"] for camera in expects["cameras"]] == [BASE, WRIST, OTHER_WRIST]
    request = {camera["names"][0]: FRAME for camera in expects["cameras"]}
    request |= {expects["state_keys"][0]: np.zeros(expects["state_width"]), "prompt": "go"}
    actions = client.infer(request | {"noise": np.zeros(expects["noise_shape"])})["actions"]
    assert actions.shape == (expects["chunk"], expects["action_width"]) == (CHUNK, 7)
    assert actions.dtype == np.float32


def test_replies_have_openpis_timing_fields(server):
    client = server.client()
    first, second = client.infer(observation()), client.infer(observation())
    assert set(first) == {"actions", "policy_timing", "server_timing"}
    assert set(first["server_timing"]) == {"infer_ms", "queue_ms", "batch"}
    assert 0 < first["policy_timing"]["infer_ms"] <= first["server_timing"]["infer_ms"]
    assert second["server_timing"]["prev_total_ms"] >= first["server_timing"]["infer_ms"]


SAME = {
    "channels first": {BASE: FRAME.transpose(2, 0, 1)},
    "floats in a batch": {BASE: FRAME.transpose(2, 0, 1)[None] / np.float32(255)},
    "halves": {BASE: (FRAME / 255).astype(np.float16)},
    "an image as lists": {BASE: FRAME.tolist()},
    "png": {BASE: encoded(FRAME, "PNG")},
    "png in an array": {BASE: np.frombuffer(encoded(FRAME, "PNG"), np.uint8)},
    "slashes": {BASE: None, BASE.replace(".", "/"): FRAME},
    "nested": {BASE: None, "observation.state": None, "observation": {"images": {"base_0_rgb": FRAME}, "state": STATE}},
    "binary keys": {"prompt": None, b"prompt": "pick up the block"},
    "float64 state": {"observation.state": np.array(STATE)},
    "big-endian state": {"observation.state": np.array(STATE, ">f8")},
    "a list of numpy scalars": {"observation.state": list(np.float32(STATE))},
    "a list of one array": {"observation.state": [np.float32(STATE)]},
    "task": {"prompt": None, "task": "pick up the block"},
    "a batch of one task": {"prompt": None, "task": ["pick up the block"]},
    "bytes": {"prompt": b"pick up the block"},
    "numpy string": {"prompt": np.array("pick up the block")},
    "numpy bytes": {"prompt": np.array([b"pick up the block"], "S40")},
    "untidy prompt": {"prompt": " pick_up the\nblock\r\n"},
    "numpy seed": {"seed": np.int32(0)},
    "extra keys": {"step": 3, 7: [1, [2], "x"], "when": np.zeros(2, "M8[s]"), "info": {"done": False, "why": None}},
    "megabytes of depth": {"depth": np.zeros((2000, 3000), np.uint16)},
    "nothing to continue": {"previous_actions": [], "inference_delay": 0},
}


@pytest.mark.parametrize("form", SAME)
def test_same(client, usual, form):
    np.testing.assert_array_equal(client.infer(changed(SAME[form]))["actions"], usual)


def test_jpeg_is_its_decoded_pixels(client):
    jpeg = encoded(FRAME, "JPEG")
    decoded = client.infer(changed({BASE: np.asarray(Image.open(io.BytesIO(jpeg)))}))
    np.testing.assert_array_equal(client.infer(changed({BASE: jpeg}))["actions"], decoded["actions"])


def test_a_fragmented_message_is_the_same(server, usual):
    message = pack(observation())
    with server.socket() as websocket:
        reply = ask(websocket, [message[start : start + 999] for start in range(0, len(message), 999)])
    np.testing.assert_array_equal(reply["actions"], usual)


def test_only_noise_or_a_seed_makes_a_reply_repeatable(client):
    def twice(**changes):
        return [client.infer(changed({"seed": None} | changes))["actions"].tobytes() for _ in range(2)]

    assert len(set(twice())) == 2
    assert len(set(twice(noise=np.random.default_rng(1).normal(size=(CHUNK, 32))))) == 1
    assert len(set(twice(seed=2**64 - 1))) == 1


def test_a_continuation_draws_the_chunk_towards_the_last(client, usual):
    previous = client.infer(observation(5))["actions"][1:]
    chunking = {"previous_actions": previous, "inference_delay": 2, "execution_horizon": 3}
    actions = client.infer(changed(chunking))["actions"]
    assert np.linalg.norm(actions[:2] - previous[:2]) < np.linalg.norm(usual[:2] - previous[:2])
    as_rows = client.infer(changed(chunking | {"previous_actions": list(previous)}))["actions"]
    np.testing.assert_array_equal(as_rows, actions)
    assert not np.array_equal(client.infer(changed(chunking | {"inference_delay": 0}))["actions"], actions)


REFUSED = {
    "misspelt camera": ({WRIST: None, "left_wrist": FRAME}, "camera 'left_wrist' is unknown", WRIST),
    "no camera": ({BASE: None, WRIST: None, OTHER_WRIST: None}, "there is no image", "observation.state"),
    "a camera that is nil": ({WRIST: None}, f"camera {WRIST} is required", '"presence": "optional"'),
    "degrees": ({"observation.state": np.degrees(STATE)}, "state[0], state[2], state[3]", "far_state"),
    "empty prompt": ({"prompt": ""}, "the prompt is empty"),
    "huge continuation": ({"previous_actions": np.full((2, 7), 1000.0)}, "previous_actions[:, 6] are far outside"),
    "misspelt continuation": ({"previous_action": np.zeros((2, 7))}, "no 'previous_actions', but has"),
    "grey": ({BASE: FRAME[..., 0]}, BASE, "uint8 [24, 32]"),
    "floats to 255": ({BASE: FRAME.astype(np.float32)}, "floats from 0 to 1"),
    "truncated jpeg": ({BASE: encoded(FRAME, "JPEG")[:-200]}, "damaged"),
    "short state": ({"observation.state": STATE[:7]}, "7 values", "8"),
    "nan": ({"observation.state": [np.nan] * 8}, "state[0]"),
    "ragged state": ({"observation.state": [1, [2, 3]]}, "'observation.state' is neither numbers nor text"),
    "no prompt": ({"prompt": None}, "no 'prompt' or 'task'"),
    "long prompt": ({"prompt": "the block " * 300}, "limit is 200"),
    "prompt in latin-1": ({"prompt": "café".encode("latin-1")}, "UTF-8"),
    "infinite noise": ({"seed": None, "noise": np.full((CHUNK, 32), np.inf)}, "noise"),
    "narrow continuation": ({"previous_actions": np.zeros((2, 6))}, "[rows, 7]"),
    "a list for an id": ({"request_id": [1]}, "'request_id' must be"),
    "a key that is not text": ({WRIST: None, b"\xff\n": FRAME}, r"camera '\xff\x0a' is unknown"),
}


@pytest.mark.parametrize("form", REFUSED)
def test_a_bad_request_is_named_and_the_connection_survives(client, usual, form):
    changes, *words = REFUSED[form]
    with pytest.raises(RuntimeError) as error:
        client.infer(changed(changes))
    for word in words:
        assert word in str(error.value)
    np.testing.assert_array_equal(client.infer(observation())["actions"], usual)


def test_a_bad_message_is_named_and_the_connection_survives(server, usual):
    with server.socket() as websocket:
        assert "is text" in ask(websocket, "{}")
        assert "not one whole msgpack value" in ask(websocket, b"")
        assert "not one whole msgpack value" in ask(websocket, pack(observation())[:-1])
        assert "is no map" in ask(websocket, pack([1]))
        assert "expected at most 67108864" in ask(websocket, bytes(2**26 + 1))
        np.testing.assert_array_equal(ask(websocket, observation())["actions"], usual)


@pytest.mark.parametrize("given", [0, -5, 2**64 - 1, "épisode 3", b"\xff\x00", np.int64(9)])
def test_the_request_id_is_echoed(client, given):
    assert client.infer(changed({"request_id": given}))["request_id"] == given


def test_an_error_carries_the_request_id(client):
    with pytest.raises(RuntimeError, match="request_id 12: the request has no 'prompt'"):
        client.infer(changed({"request_id": 12, "prompt": None}))


def test_every_reply_field_survives_openpis_broker(client):
    broker = ActionChunkBroker(client, CHUNK)
    request = changed({"request_id": np.int64(3), "spare": FRAME})
    steps = [broker.infer(request) for _ in range(CHUNK)]
    np.testing.assert_array_equal([step["actions"] for step in steps], client.infer(request)["actions"])
    assert steps[-1]["request_id"] == 3
    assert "spare" in steps[-1]["warnings"][0]


def test_each_warning_is_logged_once(tiny, tmp_path):
    (tmp_path / "robot.json").write_text('{"version": 1, "allow": ["far_state"]}', encoding="utf-8")
    with Server(tiny, "--robot", tmp_path / "robot.json") as server:
        for degrees in (500, 600, 700):
            reply = server.client().infer(changed({"spare": FRAME, "observation.state": [degrees, *STATE[1:]]}))
            assert len(reply["warnings"]) == 2
    assert server.log.count("spare") == 1
    assert server.log.count("state[0] is far") == 1


def test_a_client_cannot_flood_the_log(tiny):
    with Server(tiny) as server, server.socket() as websocket:
        for number in range(300):
            assert f"spare{number}" in ask(websocket, changed({f"spare{number}": FRAME}))["warnings"][0]
    assert server.log.count("warning: ") <= 257
