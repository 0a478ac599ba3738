"""`tachy.ray_data` on a local Ray with CPU engines, and the tiny synthetic Cosmos3."""

import json
import os
import shutil
import subprocess

import numpy as np
import pytest

import tachy
from cosmos3_cases import Case
from cosmos3_checkpoint import write_checkpoint
from tachy.ray_data import infer_actions

OPTIONS = {"device": "cpu", "domain": "umi", "chunk": 4, "resolution": 256}
FFMPEG = shutil.which("ffmpeg")
# An engine starts this as its decoder, so it dies in the middle of a video: always for one name, and once for another.
KILLER = f"""#!/bin/sh
case "$*" in
  *fatal.mkv*) echo fatal >> "$0.kills"; kill -9 $PPID; exit ;;
  *unlucky.mkv*) grep -qs unlucky "$0.kills" || {{ echo unlucky >> "$0.kills"; kill -9 $PPID; exit; }} ;;
esac
exec {FFMPEG} "$@"
"""


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return write_checkpoint(tmp_path_factory.mktemp("cosmos3"))


@pytest.fixture
def videos(tmp_path):
    (tmp_path / "videos").mkdir()
    return tmp_path / "videos"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "actions"


@pytest.fixture
def infer(local_ray, checkpoint, videos, out):
    return lambda **given: infer_actions(**{"model": checkpoint, "videos": videos, "out": out} | OPTIONS | given)


def write_video(path, seed=0):
    path.parent.mkdir(exist_ok=True)
    source = ["-f", "rawvideo", "-pix_fmt", "rgb24", "-s", "48x32", "-r", "5", "-i", "-"]
    frames = Case(32, 48, length=5 + seed, seed=seed).frames()
    subprocess.run([FFMPEG, "-v", "error", *source, "-c:v", "ffv1", path], input=frames.tobytes(), check=True)


def check_rows(out, checkpoint, videos, names):
    import pyarrow.parquet

    rows = pyarrow.parquet.read_table(out).to_pandas()
    model = tachy.load_video_model(checkpoint, **OPTIONS)
    assert rows.video.nunique() == len(names)
    for name in names:
        own = rows[rows.video == os.fsencode(name).decode(errors="backslashreplace")]
        assert np.array_equal(np.stack(own.action), model.infer(videos / name, "Wave", seed=3))
        assert list(own.step) == list(range(len(own)))
        assert np.allclose(own.time_s, own.step / 5)
        assert ("copies of the last frame" in own.notes.iloc[0]) == (len(own) % 4 != 0)
    return rows


def test_a_bad_video_is_skipped_and_a_second_run_does_only_what_is_left(infer, checkpoint, videos, out):
    import ray.data

    names = ["_first.mkv", "day=2/_first.mkv", os.fsdecode(b"caf\xe9.MKV")]
    for seed, name in enumerate(names):
        write_video(videos / name, seed)
    for name in ("0.mkv", "._first.mkv", "notes.txt"):
        (videos / name).write_text("No video")
    report = infer(prompt="Wave", seed=3)
    assert (report.written, report.skipped, list(report.failed)) == (3, 0, ["0.mkv"])
    assert "0.mkv" in report.failed["0.mkv"]
    assert json.loads((out / "_failed.json").read_text()) == report.failed
    assert ray.data.read_parquet(out).count() == len(check_rows(out, checkpoint, videos, names))

    written = {path: path.stat().st_ino for path in out.glob("*.parquet")}
    (videos / "0.mkv").unlink()
    write_video(videos / "0.mkv", 3)
    report = infer(prompt="Wave", seed=3)
    assert (report.written, report.skipped, report.failed) == (1, 3, {})
    assert all(path.stat().st_ino == inode for path, inode in written.items())
    assert {path.name for path in out.glob("_*")} == {"_failed.json", "_settings.json"}
    check_rows(out, checkpoint, videos, [*names, "0.mkv"])

    assert infer(prompt="Wave", seed=3).skipped == 4
    with pytest.raises(tachy.Error, match="begun with seed=3, and this run has 4"):
        infer(prompt="Wave", seed=4)


def test_killed_engines_lose_only_a_video_that_kills_every_one(infer, local_ray, checkpoint, videos, out):
    (local_ray / "ffmpeg").write_text(KILLER)
    (local_ray / "ffmpeg").chmod(0o755)
    names = ["a.mkv", "unlucky.mkv", "z.mkv"]
    for seed, name in enumerate([*names, "fatal.mkv"]):
        write_video(videos / name, seed)
    try:
        report = infer(engines=2, prompt="Wave", seed=3)
    finally:
        (local_ray / "ffmpeg").unlink()
    assert sorted((local_ray / "ffmpeg.kills").read_text().split()) == ["fatal", "fatal", "fatal", "unlucky"]
    assert (report.written, report.failed) == (3, {"fatal.mkv": "3 engines died while they had this video"})
    check_rows(out, checkpoint, videos, names)


def test_a_fault_that_is_no_videos_ends_the_job(infer, videos):
    write_video(videos / "a.mkv")
    with pytest.raises(tachy.Error, match="(?s)the job stopped.*tokens"):
        infer(prompt="z " * 600)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"engines": 0}, "engines is 0"),
        ({"domain": "boat"}, "boat"),
        ({"device": "cuda"}, "Ray has no GPU"),
        ({"videos": "absent"}, "cannot list .*absent"),
        ({"out": os.devnull}, "cannot write in"),
    ],
)
def test_bad_arguments(infer, videos, given, message):
    (videos / "a.mkv").touch()
    with pytest.raises(tachy.Error, match=message):
        infer(**given)


def test_no_videos_or_anothers_files_are_refused(infer, videos, out):
    with pytest.raises(tachy.Error, match="holds no video"):
        infer()
    (videos / "a.mkv").touch()
    out.mkdir()
    (out / "other.parquet").touch()
    with pytest.raises(tachy.Error, match="no readable _settings.json"):
        infer()
