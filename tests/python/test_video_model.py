"""`tachy.load_video_model` on the tiny synthetic Cosmos3, against diffusers' answers."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tachy
from cosmos3_cases import CASES, DOMAIN_CASES, answer, relative_error
from cosmos3_checkpoint import write_checkpoint

CASE = DOMAIN_CASES["av"]


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return write_checkpoint(tmp_path_factory.mktemp("cosmos3"))


def load(checkpoint, case=CASE, **options):
    names = ("domain", "viewpoint", "fps", "chunk", "resolution")
    return tachy.load_video_model(
        checkpoint, **{"device": "cpu"} | {name: getattr(case, name) for name in names} | options
    )


@pytest.fixture(scope="module")
def model(checkpoint):
    with load(checkpoint) as loaded:
        yield loaded


def test_frames_give_diffusers_actions(checkpoint, device):
    case = CASES["portrait"]
    actions = load(checkpoint, case, device=device, precision="fp32").infer(
        case.frames(), case.prompt, noise=case.noise()
    )
    assert actions.dtype == np.float32
    assert relative_error(actions, answer("portrait")) < 1e-4


@pytest.mark.parametrize("steps", [3, [0, 14, 29]])
def test_step_caching_is_called_an_approximation(checkpoint, steps):
    case = CASES["cached"]
    with pytest.warns(UserWarning, match="3 of 30 steps is an approximation"):
        actions = load(checkpoint, case, compute_steps=steps).infer(case.frames(), case.prompt, noise=case.noise())
    assert relative_error(actions, answer("cached")) < 1e-4


def test_a_path_and_any_strides_give_the_same(model, tmp_path):
    CASE.write(tmp_path)
    bgr = CASE.frames()[..., ::-1].copy()
    for video in (tmp_path / "frames", str(tmp_path / "frames"), bgr[..., ::-1], list(CASE.frames())):
        assert relative_error(model.infer(video, CASE.prompt, noise=CASE.noise().astype(">f8")), answer("av")) < 1e-4


def test_threads_may_share_it_and_the_seed_decides(model):
    with ThreadPoolExecutor(3) as pool:
        unseeded, zero, one = pool.map(lambda seed: model.infer(CASE.frames(), seed=seed), [None, 0, 1])
    assert np.array_equal(unseeded, zero)
    assert relative_error(one, zero) > 0.1


def test_a_long_video_reports_its_windows_and_its_padding(model, caplog):
    told = []
    actions = model.infer(CASE._replace(length=7).frames(), progress=lambda *count: told.append(count))
    assert actions.shape == (6, 9)
    assert told == [(0, 2), (1, 2), (2, 2)]
    assert "2 copies of the last frame" in caplog.text


def test_an_interrupt_stops_a_video_that_would_take_hours(model):
    def interrupt(*_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        model.infer(np.zeros((1_000_000, 16, 16, 3), np.uint8), progress=interrupt)
    assert relative_error(model.infer(CASE.frames(), CASE.prompt, noise=CASE.noise()), answer("av")) < 1e-4


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"video": "absent.mp4"}, "absent.mp4"),
        ({"video": None}, "expected row-major uint8 .* a path"),
        ({"video": CASE.frames() / 255}, r"float64 \[5, 32, 48, 3\]; expected row-major uint8 .* a path"),
        ({"video": CASE.frames()[0]}, "frames, height, width, 3"),
        ({"video": CASE.frames()[:0]}, "0 frames"),
        ({"video": CASE.frames()[:1]}, "one frame"),
        ({"prompt": 5}, "'prompt' is int64"),
        ({"prompt": "\ud800"}, "UTF-8"),
        ({"seed": -1}, "'seed' is -1"),
        ({"noise": CASE.noise().T}, r"expected floats \[4, 9\]"),
        ({"noise": CASE.noise() * np.nan}, "NaN"),
        ({"noise": CASE.noise(), "seed": 1}, "'noise' excludes 'seed'"),
    ],
)
def test_bad_request(model, given, message):
    with pytest.raises(tachy.Error, match=message):
        model.infer(**{"video": CASE.frames()} | given)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"domain": "boat"}, "boat"),
        ({"viewpoint": "above"}, "above"),
        ({"chunk": 5}, "multiple of 4"),
        ({"resolution": 300}, "300"),
        ({"fps": float("nan")}, "fps is 'nan'"),
        ({"compute_steps": 31}, "31"),
        ({"compute_steps": 0}, "a count from 1"),
        ({"compute_steps": [3]}, "step 0"),
        ({"calibration": "absent.json"}, "absent.json"),
    ],
)
def test_bad_option(checkpoint, options, message):
    with pytest.raises(tachy.Error, match=message):
        load(checkpoint, **options)


def test_another_kind_of_model_is_refused(small):
    with pytest.raises(tachy.Error, match="is a robot policy, and this takes a video model"):
        load(small)


def test_a_closed_model_is_refused(checkpoint):
    with load(checkpoint) as model:
        pass
    with pytest.raises(tachy.Error, match="closed"):
        model.infer(CASE.frames())
