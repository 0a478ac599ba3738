import json
import os
import shutil
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

import tachy as package
from tachy import _recording as records


def answers(recording, **options):
    with package.load("demo", **options) as policy:
        requests = records.read(recording, 1000)
        return np.array([policy.act(r["images"], r["state"], r["prompt"], r["noise"]) for r in requests], np.float64)


@pytest.mark.parametrize("precision", ["bf16", "fp8"])
def test_the_figures_are_those_of_two_loaded_policies(as_json, recording, device, precision):
    flags = ["--precision", precision, "--device", device, "--max-error", 1]
    report = as_json("check", "demo", "--data", recording, "--probes", 0, *flags)
    wide, narrow = (answers(recording, device=device, precision=name) for name in ("fp32", precision))
    assert report["observations"] == len(wide)
    assert [joint["mean"] for joint in report["joints"]] == pytest.approx(abs(narrow - wide).mean((0, 1)))
    assert [joint["worst"] for joint in report["joints"]] == pytest.approx(abs(narrow - wide).max((0, 1)))
    # The demo's actions are normalised from [0, 1] to [-1, 1].
    assert report["error"] == pytest.approx(np.linalg.norm(narrow - wide) / np.linalg.norm(wide - 0.5), rel=1e-3)
    assert all(joint["noise_worst"] > joint["noise_mean"] > 0 for joint in report["joints"])


@pytest.mark.parametrize(("precision", "limit"), [("bf16", 0.02), ("int8", 0.05), ("nvfp4", 0.05)])
def test_the_default_limit_of_actions(tachy, recording, precision, limit):
    flags = ["--samples", 1, "--probes", 0, "--precision", precision, "--device", "cpu", "--json"]
    assert json.loads(tachy("check", "demo", "--data", recording, *flags).stdout)["max_error"] == limit


def test_a_limit_decides_the_status(as_json, recording):
    check = ["check", "demo", "--data", recording, "--samples", 5, "--probes", 0, "--device", "cpu"]
    report = as_json(*check, "--max-error", 1)
    assert report["passed"]
    assert report["observations"] == 5
    assert not as_json(*check, "--max-error", report["error"] * 0.99, status=1)["passed"]
    assert "Failed" in Path("tachy-check.html").read_text(encoding="utf-8")

    limits = [joint["worst"] * factor for joint, factor in zip(report["joints"], (1.01, 0.99, 1.01), strict=True)]
    (failure,) = as_json(*check, "--max-error", 1, "--max-joint-error", ",".join(map(str, limits)), status=1)[
        "failures"
    ]
    assert failure.startswith("joint 1 ")


def test_a_robots_limits_hide_no_error(as_json, recording):
    Path("robot.json").write_text('{"version": 1, "limits": {"step": [0.01, 0.01, 0.01]}}', encoding="utf-8")
    check = ["check", "demo", "--data", recording, "--samples", 5, "--probes", 0, "--max-error", 9]
    assert as_json(*check, "--robot", "robot.json")["error"] == as_json(*check)["error"] > 0


def test_odd_observations_are_named_whichever_robot_sent_them(recording):
    odd = (
        r | {"state": r["state"] + index % 2 * np.float32(50)} for index, r in enumerate(records.read(recording, 16))
    )
    records.write(Path("turns.tachy"), "demo", odd)
    assert {index % 2 for index in records.spread(8, 16)} == {0, 1}
    with pytest.warns(package.PolicyWarning, match="far outside"):
        package.check("demo", "turns.tachy", samples=8, probes=0)


def test_a_fragile_matmul_is_found(as_json, recording, fragile, device):
    report = as_json("check", fragile, "--data", recording, "--samples", 4, "--max-error", 9, "--device", device)
    assert report["matmuls"][0]["name"] == "gemma_expert.layers.2.mlp.down_proj"
    assert report["matmuls"][0]["share"] > 0.5
    assert sum(matmul["share"] for matmul in report["matmuls"]) == pytest.approx(1)


def test_against_the_recorded_actions(as_json, recording):
    flags = ["--precision", "fp32", "--against", "recorded", "--device", "cpu"]
    assert as_json("check", "demo", "--data", recording, *flags)["error"] == 0
    moved = (
        record | {"actions": record["actions"] + np.float32([0, 0.25, 0])} for record in records.read(recording, 3)
    )
    records.write(Path("moved.tachy"), "demo", moved)
    report = as_json("check", "demo", "--data", "moved.tachy", *flags, status=1)
    assert [joint["mean"] for joint in report["joints"]] == pytest.approx([0, 0.25, 0])


def test_the_worst_observations_are_those_that_differ_most(tachy, as_json, recording):
    kept = list(records.read(recording, 1000))
    moved = [record | {"actions": record["actions"].copy()} for record in kept]
    moved[7]["actions"][2, 1] += 0.5
    moved[3]["actions"][0, 0] += 0.25
    records.write(Path("moved.tachy"), "demo", moved, "runs/toy")
    check = [
        "check",
        "demo",
        "--data",
        "moved.tachy",
        "--precision",
        "fp32",
        "--against",
        "recorded",
        "--device",
        "cpu",
    ]
    report = as_json(*check, status=1)
    assert report["data"] == "runs/toy"
    assert len(report["worst"]) == 5
    first, second, *_ = report["worst"]
    assert (first["name"], second["name"]) == ("record 000001/000008", "record 000001/000004")
    assert first["prompt"] == kept[7]["prompt"]
    np.testing.assert_array_equal(first["expected"], moved[7]["actions"])
    np.testing.assert_array_equal(first["actual"], kept[7]["actions"])
    assert "joint 1 is off by 0.5 at action 3" in tachy(*check).stdout


def test_a_data_set_without_its_reader_says_what_to_install(tachy):
    Path("blocks/meta").mkdir(parents=True)
    Path("blocks/meta/info.json").write_text("{}", encoding="utf-8")
    result = tachy("check", "demo", "--data", "blocks")
    assert result.returncode == 1
    assert "blocks is a LeRobot data set, which only the Python package's" in result.stderr

    program = "import sys; sys.modules['lerobot'] = None; from tachy.__main__ import main; main()"
    environment = os.environ | {"PYTHONPATH": str(Path(package.__file__).parents[1])}
    for data in ("blocks", "lab/blocks"):
        command = [sys.executable, "-c", program, "check", "demo", "--data", data]
        result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
        assert result.returncode == 1
        assert result.stderr.endswith("needs LeRobot's `dataset` extra and tachy's `check` extra\n")


def test_the_page_stands_alone_and_keeps_text_as_text(tachy, recording):
    class Page(HTMLParser):
        tags, text = [], ""

        def handle_starttag(self, tag, attributes):
            assert all(value.startswith("data:image/") for key, value in attributes if key in ("src", "href"))
            self.tags.append(tag)

        def handle_data(self, data):
            self.text += data

    records.write(Path("<i>.tachy"), "demo", (r | {"prompt": "<script>&lt;"} for r in records.read(recording, 2)))
    Path("robot.json").write_text(json.dumps({"version": 1, "action_names": ["x", "y", "<i>grip"]}), encoding="utf-8")
    flags = ["--robot", "robot.json", "--max-joint-error", "9,9,0", "--out", "page.html"]
    result = tachy("check", "demo", "--data", "<i>.tachy", *flags)
    assert result.returncode == 1
    assert "<i>grip is off by up to" in result.stderr
    assert "2 observations of <i>.tachy" in result.stdout
    assert "\n<i>grip " in result.stdout
    page = Page()
    page.feed(Path("page.html").read_text(encoding="utf-8"))
    assert page.tags.count("polyline") == 2 * 3 * 3  # Observations, joints, and chunks of each.
    assert page.tags.count("img") == 2
    assert {"script", "i"}.isdisjoint(page.tags)
    assert "<script>&lt;" in page.text
    assert "<i>.tachy" in page.text


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--precision", "fp32"], "choose a narrower one"),
        (["--max-error", "nan"], "--max-error"),
        (["--max-joint-error", "1,2"], "one for each of 3 joints"),
        (["--out", "missing/page.html"], "missing"),
    ],
)
def test_refusals(tachy, recording, flags, message):
    result = tachy("check", "demo", "--data", recording, *flags)
    assert result.returncode in (1, 2)
    assert message in result.stderr


def test_another_policys_recording_is_refused(tachy, recording, small):
    result = tachy("check", small, "--data", recording)
    assert result.returncode == 1
    assert "record 000001/000001, served by demo" in result.stderr


def test_python_returns_the_same_report(as_json, recording):
    flags = ["--samples", 3, "--probes", 1, "--max-error", 0, "--device", "cpu"]
    report = package.check("demo", recording, samples=3, probes=1, max_error=0, device="cpu", out="page.html")
    assert Path("page.html").exists()
    assert not Path("tachy-check.html").exists()
    assert report == as_json("check", "demo", "--data", recording, *flags, status=1)
    with pytest.raises(package.Error, match="^. holds no .tachy file"):
        package.check("demo", ".")


def test_python_reads_recordings_as_the_program_does(recording):
    file = Path(shutil.copy(recording / "000001.tachy", "."))
    whole, count = file.read_bytes(), len(list(records.read(file, 1000)))
    file.write_bytes(whole[:-9])
    assert len(list(records.read(file, 1000))) == count - 1
    file.write_bytes(whole[:-9] + bytes(9))
    with pytest.raises(package.Error, match="damaged"):
        list(records.read(file, 1000))
