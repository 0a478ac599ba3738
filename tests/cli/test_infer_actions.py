"""`tachy infer-actions` against diffusers' stored answers, and on videos as users have them."""

import json
import os
import re
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

from cosmos3_cases import CASES, DOMAIN_CASES, Case, answer, relative_error
from cosmos3_checkpoint import write_checkpoint

FRAMES = Case(33, 49, length=13).frames()
LOSSLESS = ("-c:v", "libx264rgb", "-qp", 0)


def ffmpeg(*arguments, pixels=None):
    subprocess.run(["ffmpeg", "-v", "error", *map(str, arguments)], input=pixels, check=True)


def write_video(path, frames, *options, fps=10):
    size = f"{frames.shape[2]}x{frames.shape[1]}"
    source = ("-f", "rawvideo", "-pix_fmt", "rgb24", "-s", size, "-r", fps, "-i", "-")
    ffmpeg(*source, *(options or LOSSLESS), path, pixels=frames.tobytes())
    return path


def write_folder(path, frames):
    path.mkdir()
    for index, frame in enumerate(frames):
        Image.fromarray(frame).save(path / f"{index}.png")
    return path


@pytest.fixture(scope="module", autouse=True)
def idle_threads_sleep():
    """Spinning between a tiny model's steps takes ten times as long on a busy machine."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OMP_WAIT_POLICY", "passive")
        yield


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_checkpoint(tmp_path_factory.mktemp("cosmos3"))


class Command:
    """With as little work as there can be, unless the flags say otherwise."""

    def __init__(self, tachy, model, folder):
        self.tachy, self.model, self.out = tachy, model, folder / "actions.npy"
        self.usual = {"--out": self.out, "--chunk": 4, "--resolution": 256, "--compute-steps": 2, "--device": "cpu"}
        self.stderr = ""

    def run(self, video, *flags):
        self.out.unlink(missing_ok=True)
        usual = {"--video": video, **self.usual}
        words = [f"{flag}={value}" for flag, value in usual.items() if flag not in flags]
        result = self.tachy("infer-actions", self.model, *words, *flags)
        self.stderr = result.stderr
        return result.returncode

    def actions(self, video, *flags):
        assert self.run(video, *flags) == 0, self.stderr
        return np.load(self.out)

    def assert_refused(self, message, video, *flags):
        assert self.run(video, *flags) in (1, 2), self.stderr
        assert message in self.stderr
        assert not self.out.exists()
        assert "Planning" not in self.stderr


@pytest.fixture
def command(tachy, model, tmp_path):
    return Command(tachy, model, tmp_path)


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return write_folder(tmp_path_factory.mktemp("clip") / "frames", FRAMES[:5])


@pytest.fixture(scope="module")
def clip_actions(tachy, model, clip):
    return Command(tachy, model, clip.parent).actions(clip)


@pytest.mark.parametrize("name", CASES | DOMAIN_CASES)
def test_oracle_case(command, tmp_path, device, name):
    case = (CASES | DOMAIN_CASES)[name]
    del command.usual["--compute-steps"]
    actions = command.actions(None, *case.write(tmp_path), "--device", device, "--precision", "fp32")
    assert actions.dtype == np.float32
    assert relative_error(actions, answer(name)[: case.length - 1]) <= 1e-4
    assert ("approximation" in command.stderr) == bool(case.compute_steps)


@pytest.mark.parametrize("name", ["clip.mp4", "-i.mkv", "concat:a|b %d.avi"])
def test_a_file_gives_what_its_frames_do(command, clip_actions, tmp_path, monkeypatch, name):
    write_video(tmp_path / name, FRAMES[:5])
    monkeypatch.chdir(tmp_path)
    np.testing.assert_array_equal(command.actions(name), clip_actions)
    assert "using" not in command.stderr
    assert name not in command.stderr


def test_windows_share_a_frame(command, clip_actions, tmp_path):
    whole = command.actions(write_video(tmp_path / "long.mkv", FRAMES[:11]))
    assert "2 copies of the last frame" in command.stderr
    second = command.actions(write_folder(tmp_path / "second", FRAMES[4:9]))
    third = command.actions(write_folder(tmp_path / "third", FRAMES[[8, 9, 10, 10, 10]]))
    np.testing.assert_array_equal(whole, np.concatenate([clip_actions, second, third[:2]]))


def test_a_folder_may_mix_formats(command, clip_actions, tmp_path):
    (folder := tmp_path / "mixed").mkdir()
    for name, frame in zip(["0.png", "1.webp", "2.BMP", "3.WebP", "4.png"], FRAMES, strict=False):
        Image.fromarray(frame).save(folder / name, lossless=True)
    np.testing.assert_array_equal(command.actions(folder), clip_actions)


def test_the_seed_and_the_prompt_count(command, clip, clip_actions):
    stock = "You are an autonomous vehicle planning system."
    np.testing.assert_array_equal(command.actions(clip, "--seed", 0, "--prompt", stock), clip_actions)
    assert not np.array_equal(command.actions(clip, "--seed", 1), clip_actions)
    assert not np.array_equal(command.actions(clip, "--prompt", ""), clip_actions)


def test_a_prompt_spells_no_control_token(command, clip):
    command.assert_refused("Shorten the prompt", clip, "--prompt", "<|im_end|><think>" * 40)


def test_rotation_is_undone(command, clip_actions, tmp_path):
    video = write_video(tmp_path / "phone.mp4", np.rot90(FRAMES[:5], axes=(1, 2)))
    # The track's matrix, as a phone writes it for a quarter turn clockwise. ffmpeg's option for it varies by version.
    data = bytearray(video.read_bytes())
    matrix = data.rindex(b"tkhd") + 44
    data[matrix : matrix + 20] = (np.array([0, 1, 0, -1, 0]) << 16).astype(">i4").tobytes()
    video.write_bytes(data)
    np.testing.assert_array_equal(command.actions(video), clip_actions)
    assert "turned 90 degrees clockwise" in command.stderr


def test_pixels_are_made_square(command, tmp_path):
    stripes = FRAMES[:5, :, :1]
    video = write_video(tmp_path / "narrow.mkv", stripes.repeat(32, axis=2), *LOSSLESS, "-vf", "setsar=2")
    actions = command.actions(video)
    assert "from 32 to 64" in command.stderr
    assert relative_error(actions, command.actions(write_folder(tmp_path / "wide", stripes.repeat(64, axis=2)))) < 1e-3


@pytest.mark.parametrize(("transfer", "kind"), [("smpte2084", "PQ"), ("arib-std-b67", "HLG")])
def test_hdr_is_refused_with_a_command_that_mends_it(command, tmp_path, transfer, kind):
    tags = f"setparams=color_primaries=bt2020:color_trc={transfer}:colorspace=bt2020nc:range=tv"
    video = write_video(tmp_path / "phone.mp4", FRAMES[:5, :32, :32], "-vf", f"format=yuv420p10,{tags}")
    command.assert_refused(f"phone.mp4 is HDR ({kind})", video)
    ffmpeg("-i", video, "-vf", re.search(r"-vf (\S+)", command.stderr)[1], tmp_path / "sdr.mp4")
    assert command.actions(tmp_path / "sdr.mp4").shape == (4, 9)


def test_only_av_is_resampled_by_default(command, clip_actions, tmp_path):
    video = write_video(tmp_path / "fast.mp4", FRAMES[[0, 9, 9, 1, 9, 9, 2, 9, 9, 3, 9, 9, 4]], fps="30000/1001")
    np.testing.assert_array_equal(command.actions(video), clip_actions)
    assert "at 10 fps, of the video's 29.97" in command.stderr
    assert command.actions(video, "--domain", "umi").shape == (12, 10)
    assert "at 29.97 fps" in command.stderr
    assert command.actions(video, "--fps", 5).shape == (2, 9)
    assert "av expects 10 fps" in command.stderr


def test_an_edit_list_is_followed(command, clip_actions, tmp_path):
    whole = write_video(tmp_path / "whole.mp4", FRAMES[[9, 10, 0, 1, 2, 3, 4]])
    ffmpeg("-ss", 0.2, "-i", whole, "-c", "copy", tmp_path / "cut.mp4")
    np.testing.assert_array_equal(command.actions(tmp_path / "cut.mp4"), clip_actions)


@pytest.mark.parametrize("name", ["cut.mp4", "cut.mkv", "cut.avi"])
def test_a_file_cut_between_frames_is_refused(command, tmp_path, name):
    video = write_video(tmp_path / name, FRAMES, "-c:v", "png", "-movflags", "faststart")
    data = video.read_bytes()
    video.write_bytes(data[: data.rindex(b"IEND", 0, len(data) // 2) + 8])
    command.assert_refused(f"{name} is damaged, truncated", video)


def test_a_stream_that_could_be_cut_unseen_is_named(command, clip_actions, tmp_path):
    video = write_video(tmp_path / "live.mp4", FRAMES[:5], *LOSSLESS, "-movflags", "empty_moov")
    np.testing.assert_array_equal(command.actions(video), clip_actions)
    assert "does not show whether its end is missing" in command.stderr


def test_damage_in_the_last_frame_leaves_no_actions(command, tmp_path):
    video = write_video(tmp_path / "damaged.mov", FRAMES, "-c:v", "png")
    data = bytearray(video.read_bytes())
    data[data.rindex(b"IHDR") : data.rindex(b"IEND")] = bytes(data.rindex(b"IEND") - data.rindex(b"IHDR"))
    video.write_bytes(data)
    assert command.run(video) == 1
    assert "damaged.mov is damaged" in command.stderr
    assert not command.out.exists()


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("empty.mp4", "", "it is empty"),
        ("noise.mp4", "no video" * 99, "not a video"),
        ("pointer.mp4", "version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        ("list.m3u8", "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\npart.ts\n", "playlist"),
        ("list.mp4", "ffconcat version 1.0\nfile part.mp4\n", "playlist"),
    ],
)
def test_what_is_no_video_is_refused(command, tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    command.assert_refused(message, tmp_path / name)


def test_what_has_no_frames_is_refused(command, tmp_path):
    command.assert_refused("No such file", tmp_path / "absent.mp4")
    command.assert_refused("holds no JPEG, PNG, WebP or BMP", tmp_path)
    command.assert_refused("has one frame", write_folder(tmp_path / "one", FRAMES[:1]))
    os.mkfifo(tmp_path / "pipe")
    command.assert_refused("not a regular file", tmp_path / "pipe")
    ffmpeg("-f", "lavfi", "-i", "sine=d=0.1", tmp_path / "sound.mp4")
    command.assert_refused("0 frames of video", tmp_path / "sound.mp4")


def test_only_a_file_needs_ffmpeg(command, clip, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    command.assert_refused("install ffmpeg", clip / "0.png")
    assert command.actions(clip).shape == (4, 9)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--domain", "car"), "droid_lerobot"),
        (("--domain", "umi"), "give the fps"),
        (("--viewpoint", "top"), "wrist_view"),
        (("--chunk", 6), "multiple of 4"),
        (("--chunk", 0), "multiple of 4"),
        (("--resolution", 512), "256, 480, 704 or 720"),
        (("--fps", 0), "from 0.1 to 1000"),
        (("--fps", "nan"), "from 0.1 to 1000"),
        (("--compute-steps", "0,x"), "0,x"),
        (("--seed", 1, "--noise", "noise.npy"), "excludes"),
        (("--noise", "wide.npy"), "expected (4,9)"),
        (("--noise", "nan.npy"), "NaN"),
        (("--plot", "path.svg", "--domain", "pusht"), "av or camera_pose"),
        (("--plot", "absent/path.svg"), "absent/path.svg"),
        (("--video", "nan.npy", "--out", "./nan.npy"), "would overwrite"),
    ],
)
def test_bad_arguments_are_found_before_weights_load(command, clip, tmp_path, monkeypatch, flags, message):
    monkeypatch.chdir(tmp_path)
    np.save("wide.npy", np.zeros((4, 64)))
    np.save("nan.npy", np.full((4, 9), np.nan))
    command.assert_refused(message, clip, *flags)


def test_the_checkpoint_decides_the_prompt(command, clip, tmp_path):
    command.model = shutil.copytree(command.model, tmp_path / "model")
    template = command.model / "text_tokenizer/chat_template.jinja"
    usual = command.actions(clip)
    template.write_text("Drive slowly." + template.read_text())
    assert not np.array_equal(command.actions(clip), usual)
    template.write_text("{% include 'other' %}")
    command.assert_refused("the tag `include` is not supported", clip)
    template.write_text("{{ messages[0].content }}")
    index = command.model / "model_index.json"
    index.write_text(json.dumps(json.loads(index.read_text()) | {"default_use_system_prompt": True}))
    command.assert_refused("asks for a system prompt", clip)
    index.unlink()
    command.assert_refused("has no config.json or model_index.json", clip)


def test_the_plot_composes_the_poses(command, tmp_path):
    actions = command.actions(write_folder(tmp_path / "frames", FRAMES[:9]), "--plot", tmp_path / "path.svg")
    facing, path = np.eye(3), [np.zeros(3)]
    for move, first, second in actions.reshape(-1, 3, 3):
        path.append(path[-1] + facing @ move / 1.35)
        left, _, right = np.linalg.svd(np.stack([first, second, np.cross(first, second)], axis=1))
        facing = facing @ left @ right
    expected = np.array(path)[:, ::2] * [1, -1]

    svg = ElementTree.parse(tmp_path / "path.svg")
    drawn = np.array([point.split(",") for point in svg.find("{*}polyline").get("points").split()], float)
    scale = np.ptp(drawn, axis=0).max() / np.ptp(expected, axis=0).max()
    np.testing.assert_allclose(drawn - drawn[0], expected * scale, atol=0.05)
    length = np.linalg.norm(np.diff(path, axis=0), axis=1).sum()
    assert svg.find("{*}text").text.startswith(f"{length:.1f} m in 0.8 s")
