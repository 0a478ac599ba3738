"""Stable Audio 3 against diffusers and Stability's own code, on tiny SYNTHETIC checkpoints."""

import functools
import json
import shutil
import wave

import numpy as np
import pytest

from arrays import score
from stable_audio_cases import CASES, CHANNELS, MAGNIFIES_EXP, PROMPT, answer, noise, request, write_checkpoint
from tachy import load_model

DECODER = "model.pretransform.config.decoder.config"
TRANSFORMER = "model.diffusion.config"


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    @functools.cache
    def write(model):
        write_checkpoint(folder := tmp_path_factory.mktemp(model), model)
        return folder

    return write


@pytest.fixture
def edited(checkpoint, tmp_path):
    def edit(model, file, place, value):
        folder = shutil.copytree(checkpoint(model), tmp_path / "edited")
        whole = json.loads((folder / file).read_bytes())
        *outer, key = place.split(".")
        functools.reduce(lambda part, name: part[int(name) if name.isdigit() else name], outer, whole)[key] = value
        (folder / file).write_text(json.dumps(whole), encoding="utf-8")
        return folder

    return edit


def generate(folder, fields, device="cpu", precision="fp32"):
    with load_model(folder, device=device, precision=precision) as model:
        return model.run(fields)["audio"]


@pytest.mark.parametrize("name", CASES)
def test_waveform(checkpoint, device, name):
    audio = generate(checkpoint(CASES[name].model), request(name), device)
    assert score(audio, answer(name))[0] < 1e-4
    assert np.abs(audio - answer(f"{name}.exact_exp" if name == MAGNIFIES_EXP else name)).max() < 1e-4


@pytest.mark.parametrize("name", ["diffusers", "small"])
def test_bf16(checkpoint, device, name):
    audio = generate(checkpoint(name), request(name), device, "bf16")
    assert 1e-4 < score(audio, answer(name))[0] < 0.03


def test_a_quantised_copy_of_diffusers_layout_gives_the_same_bits(checkpoint, save):
    saved = save(checkpoint("diffusers"), "--precision=int8")
    at_load = generate(checkpoint("diffusers"), request("diffusers"), precision="int8")
    assert np.array_equal(generate(saved, request("diffusers"), precision=None), at_load)
    assert score(at_load, answer("diffusers"))[0] < 0.1


def test_the_command_writes_the_waveform(tachy, checkpoint, tmp_path):
    np.save(tmp_path / "noise.npy", request("medium")["noise"])
    flags = f"--seconds={CASES['medium'].seconds}", "--noise", tmp_path / "noise.npy", "--device=cpu"
    result = tachy("sound", checkpoint("medium"), "--prompt", PROMPT, *flags, "--out", tmp_path / "out.wav")
    assert result.returncode == 0, result.stderr
    with wave.open(str(tmp_path / "out.wav")) as file:
        assert (file.getframerate(), file.getnchannels(), file.getsampwidth()) == (160, 2, 2)
        samples = np.frombuffer(file.readframes(file.getnframes()), "<i2").reshape(-1, 2)
    assert np.abs(samples / 32768 - answer("medium")).max() < 2e-4


def test_a_loaded_model_serves_other_prompts_and_lengths(checkpoint):
    with load_model(checkpoint("small"), device="cpu") as model:
        # 0.75 s has the case's graph, with another number of rows that are not padding.
        for seconds in (3, 0.75):
            model.run(prompt="A door", seconds=seconds, steps=1)
        assert score(model.run(request("small"))["audio"], answer("small"))[0] < 1e-4


def test_the_decoders_seeded_noise_is_as_strong_as_given_noise(checkpoint, edited):
    folders = checkpoint("small"), edited("small", "model_config.json", f"{DECODER}.mask_noise", 0)
    fields = {"prompt": PROMPT, "seconds": 10, "steps": 1}
    seeded = [generate(folder, fields | {"seed": 1}) for folder in folders]
    # Each of 160 latents has three rows before the decoder, and then four patches that are 48 wide.
    counts = 160 * (3 * CHANNELS + 4 * 48), 160 * 3 * CHANNELS
    given = [
        generate(f, fields | {"noise": noise(n).reshape(-1, CHANNELS)}) for f, n in zip(folders, counts, strict=True)
    ]
    assert np.std(seeded[0] - seeded[1]) == pytest.approx(np.std(given[0] - given[1]), rel=0.1)
    assert np.array_equal(generate(folders[0], fields | {"seed": 1}), seeded[0])


@pytest.mark.parametrize(
    ("model", "flags", "words"),
    [
        ("diffusers", ["--prompt=a", "--seconds=384.1"], "at most 384"),
        ("small", ["--prompt=a", "--seconds=70.3"], "at most 70.2"),
        ("small", ["--prompt", "a b " * 60], "reads at most 56"),
    ],
)
def test_a_request_past_a_limit_is_refused(tachy, checkpoint, tmp_path, model, flags, words):
    result = tachy("sound", checkpoint(model), *flags, "--device=cpu", "--out", tmp_path / "out.wav")
    assert result.returncode == 1
    assert words in result.stderr


@pytest.mark.parametrize(
    ("file", "place", "value"),
    [
        ("model_index.json", "_class_name", "StableAudioPipeline"),
        ("scheduler/scheduler_config.json", "num_train_timesteps", 1000),
        ("scheduler/scheduler_config.json", "shift", 3.0),
        ("scheduler/scheduler_config.json", "use_karras_sigmas", True),
        ("transformer/config.json", "patch_size", 2),
        ("transformer/config.json", "num_heads", 3),
        ("vae/config.json", "encoder_strides", [2, 2]),
        ("text_encoder/config.json", "encoder.sliding_window", 8),
        ("text_encoder/config.json", "encoder.rope_parameters.rope_type", "linear"),
        ("model_config.json", "sample_size", 701 * 16),
        ("model_config.json", "model.diffusion.diffusion_objective", "v"),
        ("model_config.json", "model.diffusion.sampling_distribution_shift_options.type", "flux"),
        ("model_config.json", f"{TRANSFORMER}.timestep_features_logsnr", True),
        ("model_config.json", f"{TRANSFORMER}.causal", True),
        ("model_config.json", f"{DECODER}.chunk_midpoint_shift", False),
        ("model_config.json", f"{DECODER}.sliding_window", [1, 0]),
        ("model_config.json", "model.pretransform.config.decoder.soft_clip", True),
        ("model_config.json", "model.conditioning.configs.0.config.padding_mode", "zero"),
        ("model_config.json", "model.conditioning.configs.0.config.subfolder", "../other"),
    ],
)
def test_a_setting_that_is_not_supported_is_refused_by_name(tachy, edited, file, place, value):
    result = tachy("inspect", edited("small" if file == "model_config.json" else "diffusers", file, place, value))
    assert result.returncode == 1
    assert file in result.stderr
    assert place.rpartition(".")[2] in result.stderr
