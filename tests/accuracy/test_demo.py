"""The trained toy policy: that it is skilled in every precision, and that LeRobot reads it as tachy does."""

import json
import xml.etree.ElementTree as ET
from pathlib import Path

import numpy as np
import pytest

import tachy as package

POLICY = Path(__file__).parents[2] / "share/tachy/demo"
SVG = "{http://www.w3.org/2000/svg}"


def test_it_is_small():
    assert sum(file.stat().st_size for file in POLICY.iterdir()) <= 8e6


def test_it_succeeds_and_fp8_costs_at_most_two_points(as_json, device):
    wide, narrow = (as_json("demo", "--device", device, "--precision", name) for name in ("fp32", "fp8"))
    assert (wide["episodes"], wide["precision"], narrow["precision"]) == (200, "fp32", "fp8")
    assert wide["interval"][0] < wide["success_rate"] <= wide["interval"][1]
    assert wide["success_rate"] >= 0.9
    assert narrow["successes"] >= wide["successes"] - 4


@pytest.mark.parametrize("precision", ["int8", "mxfp8", "nvfp4", "mxfp4"])
def test_it_works_in_the_other_formats(as_json, precision):
    report = as_json("demo", "--episodes", 20, "--device", "cpu", "--precision", precision)
    assert report["precision"] == precision
    assert report["success_rate"] >= 0.8


def test_it_needs_the_words(as_json):
    low, high = as_json("demo", "--wrong-prompt", "--episodes", 100, "--device", "cpu")["interval"]
    assert low < 1 / 6 < high


@pytest.mark.parametrize("prompt", ["green to purple", "Please put the blue cube into the yellow circle"])
def test_it_takes_other_words(as_json, prompt):
    assert as_json("demo", "--prompt", prompt, "--episodes", 20, "--device", "cpu")["success_rate"] >= 0.8


def test_a_seed_gives_one_animation(tachy):
    for name, seed in (("a", 5), ("b", 5), ("c", 6)):
        result = tachy("demo", "--episodes", 2, "--seed", seed, "--out", name, "--device", "cpu")
        assert "toy" in result.stdout
    assert Path("a").read_bytes() == Path("b").read_bytes() != Path("c").read_bytes()
    assert len(ET.parse("a").findall(f".//{SVG}rect/{SVG}animate")) >= 8


def test_a_prompt_stays_text(tachy):
    assert tachy("demo", "red </text><a> & yellow\x01", "--episodes", 1).returncode == 0
    assert ET.parse("tachy-demo.svg").find(f".//{SVG}text").text == "red </text><a> & yellow "


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--prompt", "make coffee"], "red, green, blue"),
        (["--prompt", "red to yellow " * 40], "tokens"),
        (["--episodes", 0], "--episodes"),
        (["--out", "missing/demo.svg"], "missing"),
    ],
)
def test_refusals(tachy, flags, message):
    result = tachy("demo", *flags)
    assert result.returncode in (1, 2)
    assert message in result.stderr
    assert not list(Path().glob("*.svg"))


def test_it_gives_lerobots_actions(make_request, fixtures, device):
    case = fixtures / "demo"
    request = make_request("demo", case)
    request.flags |= {"--device": device, "--precision": "fp32"}
    actions = request.actions()
    np.testing.assert_allclose(actions, np.load(case / "expected.npy"), atol=1e-4)

    fields = json.loads((case / "case.json").read_bytes())
    images = {key: (case / file).read_bytes() for key, file in fields["images"].items()}
    with package.load("demo", device=device, precision="fp32") as policy:
        assert np.array_equal(
            policy.act(images, fields["state"], fields["prompt"], np.load(case / "noise.npy")), actions
        )


@pytest.mark.parametrize("command", [["inspect"], ["plan"], ["bench", "--requests", 2]])
def test_other_commands_take_its_name(tachy, command):
    assert tachy(*command, "demo").returncode == 0


def test_a_folder_of_its_name_comes_first(tachy, small):
    Path("demo").symlink_to(small)
    assert "base_0_rgb" in tachy("inspect", "demo").stdout
    assert tachy("demo", "--episodes", 1).returncode == 0
