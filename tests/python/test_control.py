"""The control loop, on a clock and a worker thread that the tests move by hand."""

import itertools
import math
import warnings
from concurrent import futures

import numpy as np
import pytest

import tachy
from tachy import _control

HZ, CHUNK = 16, 20


class World:
    """The clock, the worker and a policy whose rows say [the tick they are meant for, their request's number]."""

    metadata = {"tachy": {"execution_horizon": 10}}

    def __init__(self):
        self.now, self.tick = 0.0, 0
        self.latency, self.failure = 2, None  # Ticks that a request takes, and what it ends in.
        self.requests, self.under_way = [], []

    def perf_counter(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds

    def infer(self, request):
        if self.failure:
            raise self.failure
        return {"actions": np.array([[request["tick"] + row, request["number"]] for row in range(CHUNK)])}

    def submit(self, infer, request):
        request["number"] = len(self.requests)
        self.requests.append(request)
        future = futures.Future()
        if "previous_actions" in request:
            future.set_running_or_notify_cancel()
            self.under_way.append((self.tick + self.latency, future, request))
        elif self.latency < math.inf:
            self.sleep(self.latency / HZ)
            self.finish(future, request)
        return future

    def finish(self, future, request):
        try:
            future.set_result(self.infer(request))
        except Exception as error:
            future.set_exception(error)

    def run(self, loop, ticks, **more):
        """Every action must be the one meant for its tick. Returns the requests that they came from."""
        sources = []
        for _ in range(ticks):
            for due, future, request in self.under_way:
                if due == self.tick and not future.done():
                    self.finish(future, request)
            meant_for, source = loop.step({"tick": self.tick, **more})
            assert meant_for == self.tick
            sources.append(int(source))
            self.tick += 1
            self.sleep(1 / HZ)
        return sources


@pytest.fixture
def world(monkeypatch):
    world = World()
    monkeypatch.setattr(_control, "time", world)
    monkeypatch.setattr(futures, "ThreadPoolExecutor", lambda *_: world)
    return world


@pytest.fixture
def loop(world):
    return tachy.ControlLoop(world, HZ, timeout=0.001)


def test_chunks_follow_each_other(world, loop):
    assert world.run(loop, 32) == [0] * 12 + [1] * 10 + [2] * 10
    first, second = world.requests[:2]
    assert "previous_actions" not in first
    assert second["previous_actions"].tolist() == [[tick, 0] for tick in range(10, 20)]
    assert second["inference_delay"] == 3
    assert "execution_horizon" not in second


@pytest.mark.parametrize(("key", "form"), [("prompt", str), ("task", lambda text: np.array([text]))])
def test_a_new_prompt_is_asked_for_at_once(world, loop, key, form):
    assert world.run(loop, 2, **{key: form("lift")}) == [0, 0]
    assert world.run(loop, 8, **{key: form("stop")}) == [0] * 2 + [1] * 6
    assert world.requests[1][key] == form("stop")


def test_the_delay_stays_within_what_the_policy_was_trained_with(world, loop):
    world.metadata, world.latency = {"tachy": {"max_inference_delay": 2}}, 4
    with pytest.warns(tachy.PolicyWarning, match="took longer"):
        world.run(loop, 40)
    assert {request["inference_delay"] for request in world.requests[1:]} == {2}


def test_any_latency_up_to_the_slack_gives_an_action_at_every_tick(world):
    warnings.filterwarnings("ignore", "a chunk took longer")
    loop, random = tachy.ControlLoop(world, HZ, replan_after=5), np.random.default_rng(0)
    for _ in range(2000):
        world.run(loop, 1)
        world.latency = random.integers(1, 10)
    assert len(world.requests) > 200


def test_a_slow_policy_is_asked_early_and_with_a_longer_horizon(world, loop):
    world.latency = 8
    world.run(loop, 60)
    assert [world.requests[1][key] for key in ("tick", "inference_delay", "execution_horizon")] == [2, 9, 18]


def test_a_chunk_that_is_later_than_promised_warns(world, loop):
    world.run(loop, 1)
    world.latency = 4
    with pytest.warns(tachy.PolicyWarning, match="took longer"):
        world.run(loop, 15)
    world.run(loop, 30)


def test_running_out_raises_and_the_late_chunk_is_never_used(world, loop):
    world.run(loop, 1)
    world.latency = 12
    world.run(loop, CHUNK - 1)
    with pytest.raises(tachy.LateError, match="ran out"):
        world.run(loop, 1)
    world.latency = 2
    assert world.run(loop, 10) == [2] * 10


@pytest.mark.parametrize("failure", [ConnectionError("gone"), TimeoutError("gone")])
def test_a_broken_link_is_tried_again_while_the_chunk_lasts(world, loop, failure):
    world.run(loop, 1)
    world.failure = failure
    with pytest.warns(tachy.PolicyWarning, match="gone") as shown:
        assert world.run(loop, 14) == [0] * 14
    assert len(shown) == 1
    world.failure = None
    assert world.run(loop, 3) == [0, 3, 3]

    world.failure = failure
    with pytest.warns(tachy.PolicyWarning), pytest.raises(tachy.LateError, match="ran out.*gone"):
        world.run(loop, CHUNK)
    with pytest.raises(tachy.LateError, match="no first chunk.*gone"):
        world.run(loop, 1)
    world.failure = None
    world.run(loop, 30)


def test_a_first_chunk_that_never_comes(world, loop):
    world.latency = math.inf
    with pytest.raises(tachy.LateError, match="no first chunk.*0.001 s"):
        world.run(loop, 1)


def test_a_bad_request_is_not_tried_again(world, loop):
    world.run(loop, 1)
    world.failure = tachy.Error("the state is wrong")
    with pytest.raises(tachy.Error, match="the state is wrong"):
        world.run(loop, 12)


def test_a_pause_makes_the_rest_of_the_chunk_stale(world, loop):
    world.run(loop, 3)
    world.sleep(0.5)
    with pytest.raises(tachy.LateError, match="0.50 s late"):
        world.run(loop, 1)
    assert world.run(loop, 1) == [1]


def test_a_loop_that_is_not_paced_is_stopped(world, loop):
    with pytest.raises(tachy.LateError, match="0.31 s early"):
        for _ in range(CHUNK):
            loop.step({"tick": 0})


def test_reset_drops_the_request_under_way(world, loop):
    world.run(loop, 11)
    loop.reset()
    assert world.run(loop, 5) == [2] * 5


def test_actions_that_are_not_finite_never_reach_the_robot(world, loop):
    world.infer = lambda _: {"actions": np.full((CHUNK, 2), np.nan)}
    with pytest.raises(tachy.Error, match="finite"):
        world.run(loop, 1)


def test_the_observation_is_copied(world, loop):
    frame = np.zeros(3)
    loop.step({"tick": 0, "images": {"top": frame}})
    frame += 1
    assert not world.requests[0]["images"]["top"].any()


def test_ticks_keep_time_and_never_hurry(world, loop):
    times = []
    for tick in itertools.islice(loop.ticks(), 5):
        times.append(world.now * HZ)
        world.sleep((3.5 if tick == 2 else 0.5) / HZ)
    assert times == [0, 1, 2, 5.5, 6.5]


@pytest.mark.parametrize("name", ["hz", "replan_after", "max_lag", "timeout"])
def test_bad_settings(world, name):
    with pytest.raises(tachy.Error, match=f"{name} is 0"):
        tachy.ControlLoop(world, **{"hz": HZ, name: 0})


def test_with_a_real_policy_and_thread(policy, observation, given, usual):
    # At so low a rate every request is promised for two ticks, however slow this machine is.
    with tachy.ControlLoop(policy, hz=0.001, max_lag=1e9, replan_after=5, timeout=600) as loop:
        assert np.array_equal([loop.step(observation) for _ in range(6)], usual[:6])
        futures.wait([loop._request.answer])
        action = loop.step(observation)
    assert np.array_equal(action, policy.act(**given, previous_actions=usual[5:], inference_delay=2)[1])
