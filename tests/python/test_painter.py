"""`tachy.load_painter` on the tiny synthetic FLUX, against diffusers' pictures."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from safetensors.numpy import save_file

import tachy
from flux_cases import CASES, answer, differences
from flux_single_file import original_tensors

SMALL = {"prompt": "A fox", "width": 32, "height": 16, "steps": 1}


def draw(painter, case, **more):
    given = {name: getattr(case, name) for name in ("width", "height", "steps", "guidance")}
    return painter.draw(case.prompt, compute_steps=case.compute_steps or None, latents=case.latents(), **given | more)


@pytest.fixture(scope="module")
def painter(flux):
    with tachy.load_painter(flux("klein-base"), device="cpu") as loaded:
        yield loaded


@pytest.mark.parametrize("name", ["dev_kohya", "klein_tiled"])
def test_options_give_diffusers_pixels(flux, tmp_path, device, name):
    case = CASES[name]
    options = {"loras": case.write_loras(tmp_path), "tile": case.tile, "device": device, "precision": "fp32"}
    pixels = draw(tachy.load_painter(flux(case.model), **options), case)
    assert pixels.dtype == np.uint8
    assert differences(pixels, answer(name)).max() <= 1


def test_reference_images_in_any_form(flux, tmp_path):
    case = CASES["flux2_edit"]
    first, second, third = case.references()
    second.save(tmp_path / "second.png")
    images = [first, tmp_path / "second.png", np.asarray(third)]
    with tachy.load_painter(flux(case.model), device="cpu", tokens=case.tokens) as painter:
        assert painter.draw("A fox", image=second, width=96, steps=1).shape == (80, 96, 3)
        with pytest.raises(tachy.Error, match="reference image 2 is 8x8"):
            painter.draw("A fox", image=[first, np.zeros((8, 8, 3), np.uint8)])
        assert differences(draw(painter, case, image=images), answer("flux2_edit")).max() <= 1


def test_a_single_file_replaces_the_folders_weights(flux, tmp_path):
    tensors = original_tensors("klein")
    tensors["txt_in.weight"] = -tensors["txt_in.weight"]
    save_file(tensors, file := tmp_path / "single.safetensors")
    with (
        tachy.load_painter(flux("klein"), tokens=32) as own,
        tachy.load_painter(flux("klein"), weights=file, tokens=32) as other,
    ):
        assert differences(own.draw(**SMALL), other.draw(**SMALL)).mean() > 2


def test_an_interrupt_stops_it_and_leaves_it_fit_for_more(painter):
    def interrupt(*_):
        raise KeyboardInterrupt

    case, told = CASES["klein_base_cached"], []
    with pytest.raises(KeyboardInterrupt):
        painter.draw("A hill", width=case.width, height=case.height, steps=1000, progress=interrupt)
    pixels = draw(painter, case, progress=lambda *count: told.append(count))
    assert differences(pixels, answer("klein_base_cached")).max() <= 1
    assert told == [(0, 2), (1, 2), (2, 2)]


def test_threads_may_share_it_and_the_seed_decides(painter):
    with ThreadPoolExecutor(3) as pool:
        unseeded, zero, one = pool.map(lambda seed: painter.draw(**SMALL, guidance=1, seed=seed), [None, 0, 1])
    assert np.array_equal(unseeded, zero)
    assert differences(one, zero).mean() > 10


def test_a_prompt_that_does_not_fit_is_refused(painter):
    with pytest.raises(tachy.Error, match="the prompt is too long: Qwen3 reads only"):
        painter.draw(**SMALL | {"prompt": CASES["klein_long"].prompt * 2}, guidance=1, compute_steps=1)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"prompt": None}, "no 'prompt'"),
        ({"prompt": ["one", "two"]}, "one string"),
        ({"prompt": "\ud800"}, "UTF-8"),
        ({"width": 20}, "multiples of 16"),
        ({"height": 16.0}, "'height' is float64"),
        ({"steps": -1}, "'steps' is -1"),
        ({"guidance": "high"}, "expected a number"),
        ({"compute_steps": 2}, "'2'"),
        ({"compute_steps": np.array(2)}, "'2'"),
        ({"compute_steps": 0}, "a count from 1"),
        ({"compute_steps": [1]}, "step 0"),
        ({"latents": np.zeros((128, 2))}, r"expected floats \[2, 128\]"),
        ({"latents": np.full((2, 128), np.inf)}, "infinity"),
        ({"latents": np.zeros((2, 128)), "seed": 1}, "'latents' excludes 'seed'"),
    ],
)
def test_bad_request(painter, given, message):
    with pytest.raises(tachy.Error, match=message):
        painter.draw(**SMALL | given)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loras": "one.safetensors"}, "expected a list"),
        ({"loras": ["absent.safetensors"]}, "absent.safetensors"),
        ({"loras": {"absent.safetensors": "strong"}}, "STRENGTH"),
        ({"tile": -32}, "tile is '-32'"),
    ],
)
def test_bad_option(flux, options, message):
    with pytest.raises(tachy.Error, match=message):
        tachy.load_painter(flux("klein"), **options)


def test_a_closed_painter_is_refused(flux):
    with tachy.load_painter(flux("klein")) as painter:
        pass
    with pytest.raises(tachy.Error, match="the painter is closed"):
        painter.draw(**SMALL)
