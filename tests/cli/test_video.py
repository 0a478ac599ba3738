"""`tachy video`, on a tiny MiniMax H3 with synthetic weights."""

import json
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image

import tachy as package
from arrays import score
from h3_cases import CASES, FIXTURES, PROMPT, kept, noise, write_checkpoint
from pi05_edit import read_tensors, write_tensors

SHORT = {"prompt": PROMPT, "width": 32, "height": 32, "steps": 2}
FLAGS = [f"--{name}={value}" for name, value in SHORT.items()]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_checkpoint(tmp_path_factory.mktemp("h3"))


@pytest.fixture(scope="module")
def loaded(model):
    with package.load_model(model, device="cpu") as opened:
        yield opened


@pytest.fixture
def copy(model, tmp_path):
    return shutil.copytree(model, tmp_path / "copy")


def edit(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_bytes()) | changes), encoding="utf-8")


def reference_noise(name):
    video, sound = noise(*CASES[name].size, CASES[name].frames)
    return {
        "latents": np.concatenate([np.load(FIXTURES / f"{name}.npz")["key_frame_noise"], video]),
        "audio_latents": sound,
    }


def assert_frames_match(video, name):
    assert video.shape == (CASES[name].frames, *CASES[name].size[::-1], 3)
    differences = np.abs(kept(video).astype(int) - np.load(FIXTURES / f"{name}.npz")["levels"])
    assert differences.max() <= 1
    assert differences.mean() < 0.005


@pytest.mark.filterwarnings("ignore:H3 makes")
@pytest.mark.parametrize("name", CASES)
def test_frames_and_sound_match_diffusers(model, name, device):
    with package.load_model(model, device=device, precision="fp32") as opened:
        result = opened.run(CASES[name].request() | reference_noise(name), steps=CASES[name].steps)
    assert (result["fps"], result["sample_rate"]) == (24, 240)
    assert score(result["audio"], np.load(FIXTURES / f"{name}.npz")["audio"])[0] < 1e-4
    assert_frames_match(result["video"], name)


def test_the_command_reads_files_and_runs_in_stages(tachy, model, tmp_path):
    Image.fromarray(CASES["last"].request()["last_image"]).save(tmp_path / "last.png")
    for key, rows in reference_noise("last").items():
        np.save(tmp_path / f"{key}.npy", rows)
    files = "--last-image", tmp_path / "last.png", "--latents", tmp_path / "latents.npy"
    files += "--audio-latents", tmp_path / "audio_latents.npy", "--out", tmp_path / "out.npy"
    result = tachy(
        "video", model, "--prompt", PROMPT, "--frames=130", "--steps=3", "--low-memory", "--device=cpu", *files
    )
    assert result.returncode == 0, result.stderr
    assert "the video has 141" in result.stderr
    assert_frames_match(np.load(tmp_path / "out.npy"), "last")


def test_the_sounds_decoder_keeps_its_precision_in_bf16(copy):
    """Without a velocity, the sound is the decoded noise. Plain bf16 convolutions would be a hundred times as far."""
    for file in (copy / "transformer").glob("*.safetensors"):
        write_tensors(file, {name: x * ("audio_proj_out" not in name) for name, x in read_tensors(file).items()})
    sounds = []
    for precision in ("bf16", "fp32"):
        with package.load_model(copy, device="cpu", precision=precision) as opened:
            sounds.append(opened.run(SHORT)["audio"])
    assert score(*sounds)[0] < 1e-4


def test_the_back_ends_agree_on_key_frames(tachy, model, device):
    result = tachy("verify", model, *FLAGS[1:], "--key-frames=2", "--tokens=9", "--device", device)
    assert result.stdout.count("steps agree") == 6, result.stderr


def test_a_seed_decides_the_video(loaded):
    first, again, other = (loaded.run(SHORT, seed=seed) for seed in (5, 5, 6))
    for key in ("video", "audio"):
        assert np.array_equal(first[key], again[key])
        assert not np.array_equal(first[key], other[key])


def test_markup_is_the_same_token_once_the_tokenizer_has_been_saved_with_it(loaded, copy):
    file = copy / "tokenizer/tokenizer.json"
    added = json.loads(file.read_bytes())["added_tokens"]
    markup = enumerate(["<d>", "</d>", "<|cutoff|>"], added[-1]["id"] + 1)
    edit(file, added_tokens=added + [added[-1] | {"id": token, "content": text} for token, text in markup])
    with package.load_model(copy, device="cpu") as saved:
        assert np.array_equal(saved.run(SHORT)["audio"], loaded.run(SHORT)["audio"])


def test_an_mp4_file_holds_the_frames_and_the_sound(tachy, copy, tmp_path):
    """Every pixel is made one colour, which H.264 keeps, and which a wrong colour matrix would change."""
    colour = np.array([200, 60, 110])
    file = copy / "vae/diffusion_pytorch_model.safetensors"
    tensors = read_tensors(file)
    normal = (colour / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    tensors["decoder.proj_out.weight"] = tensors["decoder.proj_out.weight"] * 0
    write_tensors(file, tensors | {"decoder.proj_out.bias": normal.repeat(1024).astype("f4")})
    out = tmp_path / "a video: one.mp4"
    result = tachy("video", copy, *FLAGS, "--device=cpu", "--out", out)
    assert result.returncode == 0, result.stderr

    def output(program, *flags):
        return subprocess.run([program, "-v", "error", "-i", out, *flags], stdout=subprocess.PIPE, check=True).stdout

    video, audio = json.loads(output("ffprobe", "-show_streams", "-of", "json"))["streams"]
    assert (video["codec_name"], video["pix_fmt"], video["avg_frame_rate"]) == ("h264", "yuv420p", "24/1")
    frames = np.frombuffer(output("ffmpeg", "-f", "rawvideo", "-pix_fmt", "rgb24", "-"), np.uint8)
    assert np.abs(frames.reshape(124, 32, 32, 3) - colour).max() <= 3
    assert (audio["codec_name"], audio["channels"]) == ("aac", 2)
    with package.load_model(copy, device="cpu") as opened:
        made = opened.run(SHORT)["audio"]
    heard = np.frombuffer(output("ffmpeg", "-f", "f32le", "-ar", "240", "-"), np.float32).reshape(-1, 2)[: len(made)]
    assert score(heard - heard.mean(0), made - made.mean(0))[1] > 0.8


def test_a_missing_ffmpeg_is_found_before_the_weights_are_read(tachy, copy, tmp_path, monkeypatch):
    shutil.rmtree(copy / "transformer")
    monkeypatch.setenv("PATH", str(tmp_path))
    result = tachy("video", copy, *FLAGS, "--out", tmp_path / "out.mp4")
    assert result.returncode == 1
    assert "ffmpeg is not on the PATH" in result.stderr


def test_an_ffmpeg_that_fails_midway_leaves_the_old_file(tachy, model, tmp_path, monkeypatch):
    """The mock passes the first check, and later writes a part of the video."""
    mock = tmp_path / "ffmpeg"
    mock.write_text(
        '#!/bin/sh\nfor last; do :; done\necho part > "$last"\ncase "$*" in *32x32*) echo no room >&2; exit 1;; esac\n',
        encoding="utf-8",
    )
    mock.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    (tmp_path / "out.mp4").write_bytes(b"old")
    result = tachy("video", model, *FLAGS, "--device=cpu", "--out", tmp_path / "out.mp4")
    assert result.returncode == 1
    assert "no room" in result.stderr
    assert (tmp_path / "out.mp4").read_bytes() == b"old"
    assert {file.name for file in tmp_path.iterdir()} == {"ffmpeg", "out.mp4"}


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"prompt": " \n"}, "blank"),
        ({"prompt": "x" * 8193}, "8193 tokens"),
        # Qwen's control tokens stay text, so each is many tokens.
        ({"prompt": "<|image_pad|>" * 700}, "9100 tokens"),
        ({"width": 48}, "multiples of 32"),
        ({"height": None}, "'width' requires 'height'"),
        ({"width": 4096, "height": 4096}, "at most 131072"),
        ({"frames": 107}, "5 to 15 seconds"),
        ({"frames": 346}, "5 to 15 seconds"),
        ({"steps": 1}, "expected 2 to 200"),
        ({"width": None, "height": None, "image": np.zeros((10, 41, 3), np.uint8)}, "1:4 to 4:1"),
        ({"image": np.zeros((8, 8, 3), np.uint8), "last_image": np.zeros((1, 70_000, 3), np.uint8)}, "sliver"),
        ({"latents": np.zeros((37, 96), "f4")}, "requires 'audio_latents'"),
        ({"latents": np.zeros((36, 96), "f4"), "audio_latents": np.zeros((414, 32), "f4")}, r"\[37, 96\]"),
        ({"latents": np.zeros((37, 96), "f4"), "audio_latents": np.full((414, 32), np.nan, "f4")}, "NaN"),
    ],
)
def test_a_bad_request_is_refused(loaded, changes, words):
    with pytest.raises(package.Error, match=words):
        loaded.run(SHORT | changes)


@pytest.mark.parametrize(
    ("file", "key", "value"),
    [
        ("modular_model_index.json", "_class_name", "MiniMaxH3ImageModularPipeline"),
        ("modular_model_index.json", "transformer", ["diffusers", "", {"subfolder": "transformer_ref"}]),
        ("transformer/config.json", "patch_size", [2, 2, 2]),
        ("transformer/config.json", "rope_freq_dim", 6),
        ("vae/config.json", "clip_length", 33),
        ("vae/config.json", "token_drop", 0),
        ("vae/config.json", "spatial_padding_mode", "replicate"),
        ("vae/config.json", "temporal_downsample_factors", [1, 1, 1, 1, 2, 2]),
        ("vae/config.json", "latents_std", [1]),
        ("audio_vae/config.json", "sampling_rate", 32000),
        ("audio_vae/config.json", "decoder_kernel_sizes", [6, 4]),
        ("audio_scheduler/scheduler_config.json", "stochastic_sampling", True),
        ("tokenizer/tokenizer_config.json", "add_prefix_space", True),
    ],
)
def test_a_setting_that_is_not_implemented_is_refused_by_name(copy, file, key, value):
    edit(copy / file, **{key: value})
    with pytest.raises(package.Error, match=f"{file}.*{key}"):
        package.load_model(copy, device="cpu")


def test_a_distilled_copy_that_needs_another_sampler_is_refused(copy):
    (copy / "fastvideo_inference.json").write_text("{}", encoding="utf-8")
    with pytest.raises(package.Error, match="FastVideo"):
        package.load_model(copy, device="cpu")
