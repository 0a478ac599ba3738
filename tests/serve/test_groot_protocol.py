"""GR00T's protocol, with the messages that Isaac-GR00T's client wrote for tools/oracle/groot_client.py."""

import io
import socket
from contextlib import ExitStack, contextmanager, suppress

import msgpack
import msgpack_numpy
import numpy as np
import pytest
import zmq

import groot_cases
import groot_client
from groot_client import STORED, TOKEN

ENCODINGS = ["msgpack_numpy", "npy"]


@contextmanager
def connected(harness, server, kind=zmq.REQ):
    with zmq.Context.instance().socket(kind) as client:
        client.linger, client.rcvtimeo = 0, harness.PATIENCE * 1000
        client.connect(server.wait_for(r"tcp://\S+")[0])
        yield client


def call(client, message, encoding="msgpack_numpy"):
    """It decodes arrays only as a client of that encoding would."""

    def from_npy(item):
        return np.load(io.BytesIO(item["as_npy"])) if "__ndarray_class__" in item else item

    client.send(message if isinstance(message, bytes) else msgpack_numpy.packb(message))
    return msgpack.unpackb(client.recv(), object_hook=from_npy if encoding == "npy" else msgpack_numpy.decode)


def stored(name, encoding="msgpack_numpy"):
    return (STORED / encoding / f"{name}.msgpack").read_bytes()


@pytest.fixture(scope="module")
def droid(tmp_path_factory):
    folder = tmp_path_factory.mktemp("droid")
    return folder, groot_client.write_policy(folder)


@pytest.fixture(scope="module")
def served(harness, droid):
    flags = [f"--{name}={value}" for name, value in droid[1].items() if name != "device"]
    with harness.Server(droid[0], *flags, "--groot-port=0", f"--api-key={TOKEN}", "--max-batch=2") as server:
        yield server


@pytest.fixture
def robot(harness, served):
    with connected(harness, served) as client:
        yield client


@pytest.fixture(scope="module")
def wanted(droid):
    return groot_client.expected(*droid)


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize(("name", "prefix"), [("get_action", ""), ("flat", "action.")])
def test_actions(robot, wanted, encoding, name, prefix):
    actions, info = call(robot, stored(name, encoding), encoding)
    assert (list(actions), info) == ([prefix + group for group in wanted], {})
    for group, values in wanted.items():
        np.testing.assert_allclose(actions[prefix + group], values, atol=1e-5, strict=True)


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_other_endpoints(robot, encoding):
    assert "SIGTERM" in call(robot, stored("kill", encoding))["error"]
    assert call(robot, stored("ping", encoding))["status"] == "ok"
    assert call(robot, stored("reset", encoding)) == {}
    configs = call(robot, stored("get_modality_config", encoding))
    assert configs.keys() == {"video", "state", "action", "language"}
    for kind, config in groot_cases.modalities(groot_client.CASE.robot).items():
        own = {key: config[key] for key in ("delta_indices", "modality_keys")}
        assert configs[kind] == {"__ModalityConfig__": True, "__ModalityConfig_class__": True, "as_json": own}


@pytest.mark.parametrize("token", [None, "", TOKEN[:-1], TOKEN + "s", 1])
@pytest.mark.parametrize("name", ["ping", "get_modality_config", "get_action"])
def test_every_endpoint_needs_the_token(robot, name, token):
    assert "api_token" in call(robot, msgpack_numpy.unpackb(stored(name)) | {"api_token": token})["error"]


@pytest.mark.parametrize(
    ("kind", "key", "change", "words"),
    [
        ("video", "hand", lambda frames: None, "no array 'video.hand'"),
        ("video", "hand", lambda frames: frames[:, 1:], "[batch, 2, height"),
        ("video", "hand", lambda frames: frames[:1], "the same batch"),
        ("video", "hand", lambda frames: frames / 255, "of uint8"),
        ("video", "hand", lambda frames: frames[:, :, 1:], "expected 16x12"),
        ("state", "joints", lambda values: values[..., :2], "[batch, 1, 3]"),
        ("state", "joints", lambda values: np.repeat(values, 40, axis=0), "at most 64"),
        ("state", "joints", lambda values: values[:0], "malformed or empty"),
        ("state", "joints", lambda values: msgpack_numpy.encode(values) | {b"data": b"1"}, "malformed or empty"),
        ("state", "joints", lambda values: {"as_npy": b"\x93NUMPY\1\0\xff\xff"}, "truncated"),
        ("state", "joints", lambda values: values * np.float32([[[1]], [[np.nan]]]), "row 1: "),
        ("language", "annotation.human.task_description", lambda texts: texts[:1], "a text for each row"),
        ("language", "annotation.human.task_description", lambda texts: None, "no 'prompt'"),
    ],
)
def test_a_bad_observation(robot, kind, key, change, words):
    message = msgpack_numpy.unpackb(stored("get_action"))
    group = message["data"]["observation"][kind]
    group[key] = change(group[key])
    assert words in call(robot, message)["error"]


def test_a_bad_call(robot):
    message = msgpack_numpy.unpackb(stored("get_action"))
    assert "expected get_action" in call(robot, message | {"endpoint": "train"})["error"]
    message["data"]["options"] = {"rtc_overlap_steps": 4}
    assert "rtc_overlap_steps" in call(robot, message)["error"]
    for garbage in (b"", b"\xc1", stored("get_action")[:-9], b"\xdd\xff\xff\xff\xff"):
        assert "the message" in call(robot, garbage)["error"]


def test_a_message_over_the_limit_ends_its_connection(robot):
    with robot.get_monitor_socket(zmq.EVENT_DISCONNECTED) as monitor:
        monitor.rcvtimeo = robot.rcvtimeo
        robot.send(bytes((64 << 20) + 1))
        assert monitor.recv_multipart()
        robot.disable_monitor()


def test_the_framing_that_http_could_pass_for_is_refused(harness, served):
    port = int(served.wait_for(r"tcp://\S+:(\d+)")[1])
    with socket.create_connection((harness.HOST, port), harness.PATIENCE) as old, old.makefile("rb") as replies:
        old.sendall(b"\1\0" + b"\1\1" + bytes([len(stored("ping")) + 1, 0]) + stored("ping"))
        with suppress(ConnectionResetError):
            assert b"status" not in replies.read(len(b"status") + 20)


def test_the_number_of_clients_is_bounded(harness, served):
    with ExitStack() as clients:
        for _ in range(257):
            clients.enter_context(connected(harness, served))
        served.wait_for("turned away: the limit is 256")
    with connected(harness, served) as client:
        # It may be turned away too, until the server has seen the others leave.
        client.req_relaxed = client.req_correlate = True
        harness.wait_until(lambda: client.send(stored("ping")) or client.poll(200))


def test_libero_gets_the_gripper_that_nvidias_wrapper_flips(harness, tmp_path):
    case = groot_cases.CASES["lerobot_libero"]
    fields = groot_cases.request(case)
    seen = {f"video.{name}": groot_cases.frame(case, name)[None, None] for name in case.robot.cameras} | {
        "task": [case.prompt]
    }
    seen |= {"state.pose": fields["state"][None, None, :6], "state.gripper": fields["state"][None, None, 6:]}
    folder = groot_cases.write_checkpoint(tmp_path, "lerobot_libero")
    with harness.Server(folder, "--groot-port=0", "--max-batch=1") as server, connected(harness, server) as client:
        gripper = call(client, {"data": {"observation": seen, "options": {"seed": 1}}})[0]["action.gripper"][0, :, 0]
        own = server.client().infer(fields | {"seed": 1})["actions"][:, -1]
    assert set(gripper) == {0, 1}
    assert np.array_equal(-np.sign(2 * gripper - 1), own)


def test_any_policy_has_one_group_and_answers_what_is_due(harness, slow):
    fields = harness.observation()
    video = {key.split(".")[-1]: frame[None, None] for key, frame in fields.items() if "images" in key}
    seen = {"video": video, "state": {"state": fields["observation.state"][None, None]}}
    message = {"data": {"observation": seen | {"language": {"task": [[fields["prompt"]]]}}, "options": {"seed": 0}}}
    with harness.Server(slow, "--groot-port=0") as server, connected(harness, server, zmq.DEALER) as client:
        assert "tcp://127.0.0.1:" in server.log
        usual = server.client().infer(fields)["actions"]
        for each in (message, {"endpoint": "ping"}):
            client.send(msgpack_numpy.packb(each))
        first = msgpack_numpy.unpackb(client.recv())  # By now, the server has taken the action's call.
        assert server.stop() == 0
        replies = [first, msgpack_numpy.unpackb(client.recv())]
    assert np.array_equal(next(reply for reply in replies if isinstance(reply, list))[0]["action"][0], usual)


def test_refusals_at_the_start(tachy, tiny, served, tmp_path):
    (tmp_path / "key").write_text("admin", encoding="utf-8")
    taken = served.wait_for(r"tcp://\S+:(\d+)")[1]
    for flags, words in (
        (["--groot-port=0", "--host=0.0.0.0"], "there is no API key"),
        (["--groot-port=0", "--admin-key-file", tmp_path / "key"], "--admin-key-file"),
        ([f"--groot-port={taken}"], "choose another --groot-port"),
    ):
        result = tachy("serve", tiny, "--port=0", "--device=cpu", *flags)
        assert (result.returncode in (1, 2), words in result.stderr) == (True, True), result.stderr
