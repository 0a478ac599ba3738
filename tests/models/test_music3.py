"""MiniMax Music 3 against diffusers, from the prompt to the samples, on tiny SYNTHETIC checkpoints."""

import json

import numpy as np
import pytest

import tachy as library
from arrays import score
from music3_cases import CASES, made_up_codes, request_and_answer, write_checkpoint

SHORT = {"prompt": "Slow piano", "seconds": 0.2, "steps": 1}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    made = {model: tmp_path_factory.mktemp(model) for model in ("usual", "other")}
    for model, folder in made.items():
        write_checkpoint(folder, model)
    # The published folder also has the configuration of the makers' own layout.
    makers = {"architectures": ["MiniMaxMusic3ForConditionalGeneration"], "model_type": "minimax_music3"}
    (made["usual"] / "config.json").write_text(json.dumps(makers), encoding="utf-8")
    return made


@pytest.fixture(scope="module")
def model(folders):
    with library.load_model(folders["usual"], device="cpu") as loaded:
        yield loaded


@pytest.mark.parametrize("name", CASES)
def test_samples(tachy, folders, tmp_path, device, name):
    request, expected = request_and_answer(name)
    (tmp_path / "lyrics.txt").write_text(request["lyrics"], encoding="utf-8")
    request["lyrics"] = tmp_path / "lyrics.txt"
    for key in {"noise", "codes"} & request.keys():
        np.save(tmp_path / f"{key}.npy", request[key])
        request[key] = tmp_path / f"{key}.npy"
    flags = [f"--{key}={value}" for key, value in request.items()]
    out = tmp_path / "out.npy"
    result = tachy("sound", folders[CASES[name].model], *flags, "--device", device, "--precision=fp32", "--out", out)
    assert result.returncode == 0, result.stderr
    assert np.load(out).shape == expected.shape
    assert np.abs(np.load(out) - expected).max() <= 1e-4


def test_bf16_is_close_with_the_same_codes(folders, device):
    request, expected = request_and_answer("given_codes")
    with library.load_model(folders["usual"], device=device, precision="bf16") as loaded:
        assert 1e-4 < score(loaded.run(request)["audio"], expected)[0] < 0.02


def test_a_song_leaves_nothing_behind_for_the_next(model):
    model.run(SHORT | {"lyrics": "La " * 300, "seconds": 1})
    request, expected = request_and_answer("markdown")
    assert np.abs(model.run(request)["audio"] - expected).max() <= 1e-4


@pytest.mark.parametrize(
    ("first", "second", "are_equal"),
    [
        ({"lyrics": "[Verse] Morning light\n[chorus]la"}, {"lyrics": "[verse]\nMorning light\n[chorus]\nla"}, True),
        ({"lyrics": "[Verse 1]:\nLa\n[Solo] ♪ ♪\n[End]: la"}, {"lyrics": "[verse 1]\nLa\n[solo]\n[end]\nla"}, True),
        ({"lyrics": "[verse] Morning light"}, {"lyrics": "[verse]"}, False),
        ({"prompt": "Slow" + 39000 * "\n" + "piano"}, {"prompt": "Slow\npiano"}, True),
        ({}, {"lyrics": "[Instrumental]"}, True),
        ({"seed": 1}, {"seed": 1 + 2**32}, False),
    ],
)
def test_requests_that_mean_the_same(model, first, second, are_equal):
    assert np.array_equal(model.run(SHORT | first)["audio"], model.run(SHORT | second)["audio"]) == are_equal


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"seconds": 360.1}, "at most 360"),
        ({"prompt": " \n"}, "describe the music"),
        ({"prompt": 9000 * "**" + "piano" + 9000 * "**"}, "over 32 deep"),
        ({"lyrics": "a" * 5000}, "tokens; expected at most 5000"),
        ({"lyrics": "[" * 50000}, "bytes; expected at most 40000"),
        ({"codes": made_up_codes(0.3)}, "2 to 6 frames"),
        ({"codes": made_up_codes(0.2)[:, :7]}, "2 to 6 frames, 8"),
        ({"codes": made_up_codes(0.2) + 1024}, "codes below 1024"),
        ({"codes": made_up_codes(0.2) + 0.5}, "whole numbers"),
    ],
)
def test_bad_requests_are_refused(model, fields, words):
    with pytest.raises(library.Error, match=words):
        model.run(SHORT | fields)


@pytest.mark.parametrize(
    ("part", "key", "value"),
    [
        ("language_model", "tie_word_embeddings", True),
        ("language_model", "use_sliding_window", True),
        ("language_model", "attention_bias", True),
        ("language_model", "rope_scaling", {"rope_type": "yarn", "factor": 2}),
        ("language_model", "vocab_size", 151936),
        ("rvq_depth_decoder", "num_codebooks", 17),
        ("condition_encoder", "num_condition_layers", 7),
        ("condition_encoder", "input_sampling_rate", 48000),
        ("transformer", "rotary_dim", 48),
        ("vocoder", "upsampling_ratios", [4, 3]),
        ("vocoder", "upsampling_ratios", [4, 4]),
        ("scheduler", "invert_sigmas", False),
        ("scheduler", "num_train_timesteps", 1000),
        ("scheduler", "stochastic_sampling", True),
    ],
)
def test_other_mathematics_is_refused_by_name(folders, part, key, value):
    file = folders["usual"] / part / ("scheduler_config.json" if part == "scheduler" else "config.json")
    original = file.read_bytes()
    file.write_text(json.dumps(json.loads(original) | {key: value}), encoding="utf-8")
    try:
        with pytest.raises(library.Error, match=f"{part}.*{key}"):
            library.load_model(folders["usual"], device="cpu")
    finally:
        file.write_bytes(original)
