"""A folder or a video in place of an image. The commands share this code, and `tachy depth` stands for them."""

import os
import pty
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from da3 import write_checkpoint
from tachy import load_model
from vision import picture

FLAGS = ["--device=cpu", "--resolution=28"]
PHOTOS = {"a.png": (40, 30), "b.2024.JPG": (30, 40), "c é.webp": (33, 17)}
RESULTS = ["a.npy", "b.2024.npy", "c é.npy"]
FRAMES = [np.roll(picture(32, 24), shift, 1) for shift in range(30)]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_checkpoint(tmp_path_factory.mktemp("da3"))


@pytest.fixture(scope="module")
def alone(model):
    """The answer to one image."""
    with load_model(model, device="cpu", resolution=28) as loaded:
        yield lambda image: loaded.run(image=image, fov=60, sky=True, preview=True)


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()
    for name, size in PHOTOS.items():
        picture(*size).save(f"photos/{name}")


@pytest.fixture
def run(tachy, model):
    def run(source, *flags, out="out", status=0):
        result = tachy("depth", model, source, "--out", out, *FLAGS, *(flags or ["--fov=60"]))
        assert (result.returncode, result.stdout) == (status, ""), result.stderr
        return result.stderr

    return run


def names(folder):
    return sorted(file.name for file in Path(folder).iterdir())


def write_video(name, frames):
    height, width, _ = frames[0].shape
    source = ["-f", "rawvideo", "-pix_fmt", "rgb24", "-s", f"{width}x{height}", "-i", "-"]
    subprocess.run(
        ["ffmpeg", "-v", "error", *source, "-c:v", "png", name], input=np.array(frames).tobytes(), check=True
    )


def test_each_image_of_a_folder_gets_its_own_results(run, alone):
    said = run("photos/", "--fov=60", "--preview=looks", "--sky=skies", out="new/out/")
    assert "wrote: new/out/, 3 results\n" in said
    assert "warning" not in said
    assert names("new/out") == names("skies") == RESULTS
    for photo in map(Path, PHOTOS):
        want = alone("photos" / photo)
        np.testing.assert_array_equal(np.load(f"new/out/{photo.stem}.npy"), want["depth"])
        np.testing.assert_array_equal(np.load(f"skies/{photo.stem}.npy"), want["sky"])
        np.testing.assert_array_equal(Image.open(f"looks/{photo.stem}.png"), want["preview"])


def test_each_frame_of_a_video_gets_a_numbered_result(run, alone):
    write_video("video.MOV", FRAMES[:4])
    run("video.MOV")
    assert names("out") == [f"000000{index}.npy" for index in range(4)]
    for name, frame in zip(names("out"), FRAMES, strict=False):
        np.testing.assert_array_equal(np.load(f"out/{name}"), alone(frame)["depth"])


def test_bad_images_are_named_and_do_not_stop_the_rest(run):
    Path("photos/0.png").write_bytes(Path("photos/a.png").read_bytes()[:100])
    Path("photos/1.jpg").touch()
    for name in ("aa.png", "ab.png"):
        picture(200, 3).save(f"photos/{name}")
    errors = [line for line in run("photos", status=1).splitlines() if line.startswith("error: ")]
    starts = [
        "photos/0.png is damaged",
        "photos/1.jpg",
        "photos/aa.png: the image is 200x3",
        "photos/ab.png",
        "4 of the 7",
    ]
    assert len(errors) == len(starts)
    assert all(start in error for start, error in zip(starts, errors, strict=True)), errors
    assert names("out") == RESULTS


def test_files_that_are_left_out_are_named(run):
    for name in (".DS_Store", "._a.png", "IMG_1.HEIC", "notes.txt"):
        Path("photos", name).touch()
    assert "leaves out photos/IMG_1.HEIC and 1 more\n" in run("photos")
    assert names("out") == RESULTS


def test_a_fault_of_the_request_is_told_once(run):
    write_video("video.mov", FRAMES[:4])
    for source in ("photos", "video.mov"):
        assert run(source, "--preview=looks", status=1).count("metres need the camera's focal length") == 1
    assert names("out") == []


def test_resume_makes_only_what_is_missing(run):
    flags = "--fov=60", "--preview=looks"
    run("photos", *flags)
    whole = {name: Path("out", name).read_bytes() for name in RESULTS}
    Path("out/a.npy").write_bytes(b"kept")
    Path("out/b.2024.npy").unlink()
    Path("looks/c é.png").unlink()
    assert "2 results, beside 1 from before" in run("photos", *flags, "--resume")
    assert {name: Path("out", name).read_bytes() for name in RESULTS} == whole | {"a.npy": b"kept"}
    assert len(names("looks")) == 3
    run("photos", *flags)
    assert Path("out/a.npy").read_bytes() == whole["a.npy"]


@pytest.mark.parametrize("interruption", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_run_keeps_its_results_and_resumes(run, alone, program, model, interruption):
    """Its progress goes to a terminal, which says when to interrupt it."""
    write_video("video.mov", FRAMES)
    screen, terminal = pty.openpty()
    command = [program, "depth", model, "video.mov", "--out=out", "--fov=60", *FLAGS]
    with subprocess.Popen(
        command, stderr=terminal, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as process:
        os.close(terminal)
        shown = b""
        while b"Images [##" not in shown:
            shown += os.read(screen, 4096)
        process.send_signal(interruption)
    os.close(screen)
    kept = {file: file.stat().st_ino for file in Path("out").glob("*.npy")}
    assert len(kept) >= len(FRAMES) // 10
    run("video.mov", "--fov=60", "--resume")
    assert {file: file.stat().st_ino for file in kept} == kept
    for index, frame in enumerate(FRAMES):
        np.testing.assert_array_equal(np.load(f"out/{index:07}.npy"), alone(frame)["depth"])


def test_a_damaged_video_is_named_and_its_results_are_right(run, alone):
    write_video("video.mov", FRAMES)
    contents = Path("video.mov").read_bytes()
    last = contents.rindex(b"IDAT")
    Path("video.mov").write_bytes(contents[: last + 4] + bytes(50) + contents[last + 54 :])
    assert "video.mov is damaged" in run("video.mov", status=1)
    assert len(names("out")) < len(FRAMES)
    for name, frame in zip(names("out"), FRAMES, strict=False):
        np.testing.assert_array_equal(np.load(f"out/{name}"), alone(frame)["depth"])


def test_a_result_that_cannot_be_written_stops_the_run(run):
    Path("out/b.2024.npy").mkdir(parents=True)
    assert "cannot write out/b.2024.npy" in run("photos", "--fov=60", "--resume", status=1)
    assert names("out") == RESULTS[:2]


@pytest.mark.parametrize(
    ("source", "out", "flags", "message"),
    [
        ("photos", "out.npy", [], "out.npy would be a folder"),
        ("photos", "out", ["--preview=look.png"], "look.png would be a folder"),
        ("photos", "./photos/", [], "among the inputs"),
        ("photos", "out", ["--preview=photos"], "among the inputs"),
        ("photos", "out", ["--preview=out/"], "names another output"),
        ("photos", "text.mp4", [], "cannot make the folder text.mp4"),
        ("photos/a.png", "out.npy", ["--resume"], "--resume is for a folder or a video"),
        ("empty", "out", [], "empty holds no JPEG"),
        ("twins", "out", [], "would have the same result file"),
        ("text.mp4", "out", [], "text.mp4"),
        ("absent.mp4", "out", [], "absent.mp4"),
        ("absent", "out", [], "absent"),
    ],
)
def test_refusals(run, source, out, flags, message):
    Path("empty").mkdir()
    Path("twins").mkdir()
    for name in ("twins/a.png", "twins/a.jpg"):
        picture(8, 8).save(name)
    Path("text.mp4").write_text("no video", encoding="utf-8")
    before = {file: file.read_bytes() for file in Path().rglob("*") if file.is_file()}
    assert message in run(source, "--fov=60", *flags, out=out, status=1)
    assert {file: file.read_bytes() for file in Path().rglob("*") if file.is_file()} == before
