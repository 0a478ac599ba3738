"""`inspect`, `plan`, `bench`, `tune` and `verify`."""

import json
import re
from pathlib import Path

import pytest

import cosmos3_checkpoint
from pi05_edit import read_tensors


def output(result):
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_inspect_needs_no_gpu_or_tokenizer(tachy, folder, no_gpu):
    (folder.path / "tokenizer.model").unlink()
    text = output(tachy("inspect", folder.path))
    for fact in ("observation.images.left_wrist_0_rgb", "[8], normalised by QUANTILES", "[50, 7]", "--tokenizer"):
        assert fact in text
    statistics = read_tensors(next(folder.path.glob("policy_preprocessor_step*")))
    shown = [float(row.split()[-1]) for row in text.partition("q99\n")[2].splitlines()[:8]]
    assert shown == pytest.approx(statistics["observation.state.q99"], rel=1e-3)
    assert re.findall(r"(\w+) +[\d.]+ GB;", text) == ["fp32", "bf16", "fp8"]


def test_plan_adds_up(tachy, small):
    text = output(tachy("plan", small, "--precision", "fp8", "--views", 2))
    steps = re.findall(r"^ *\d+  \S+ +(\w+) +([\d.]+) ", text, re.MULTILINE)
    count, gigaflops = re.search(r"^total +(\d+) +([\d.]+)", text, re.MULTILINE).groups()
    assert "act(cameras=2, tokens<=64) in fp8" in text
    assert "e4m3" in {dtype for dtype, _ in steps}
    assert len(steps) == int(count)
    assert sum(float(megaflops) for _, megaflops in steps) / 1000 == pytest.approx(float(gigaflops), abs=0.01)


def test_full_size_plan_for_a_gpu_needs_none(tachy, no_gpu):
    text = output(tachy("plan", "pi05", "--device", "cuda", "--precision", "fp8"))
    assert 2.5 < float(re.search(r"memory: ([\d.]+) GB", text)[1]) < 5


def test_bench(tachy, small, tmp_path, device):
    trace = tmp_path / "trace.json"
    result = tachy("bench", small, "--device", device, "--requests", 6, "--json", "--profile", "--trace", trace)
    report = json.loads(output(result))
    assert 0 < report["min_ms"] <= report["p50_ms"] <= report["p99_ms"] <= report["max_ms"]
    assert report["min_tokens"] < report["max_tokens"] <= 200
    assert (report["compilations"], report["captures"], report["allocations"]) == (0, 0, 0)
    assert report["precision"] == {"cpu": "fp32", "cuda": "bf16"}[device]
    assert (report["gpu_bytes"] > 0) == (device == "cuda")
    assert report["kernels"] > 0 and report["load_s"] > 0 and report["device"]
    assert list(report["stages_ms"]) == ["vision", "prefix", "expert"]

    events = json.loads(trace.read_text(encoding="utf-8"))["traceEvents"]
    assert sum(event["dur"] for event in events) / 1000 == pytest.approx(sum(report["stages_ms"].values()), abs=0.01)
    assert sum(map(int, re.findall(r"^ +(\d+) ", result.stderr, re.MULTILINE))) == len(events)


def test_verify_steps(tachy, small, device):
    assert "steps agree" in output(tachy("verify", small, "--device", device, "--precision", "bf16", "--views", 1))


def test_verify_lengths_across_a_bucket(tachy, small, device):
    lengths = ["--all-lengths", "--views", 2, "--min-tokens", 64, "--tokens", 65]
    assert "all 4 requests agree" in output(tachy("verify", small, "--device", device, *lengths))


def test_tune_writes_a_table(tachy, small, gpu, tmp_path, monkeypatch):
    for variable in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(variable, str(tmp_path))
    assert Path(output(tachy("tune", small)).strip()).stat().st_size > 0


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["tune"], "no GPU"),
        (["verify"], "no GPU"),
        (["bench", "--views", 4], "checkpoint's 3"),
        (["bench", "--tokens", 201], "checkpoint's 200"),
        (["bench", "--tokens", 20, "--min-tokens", 21], "--min-tokens is 21"),
        (["bench", "--chunk", 10], "trained with 50"),
        (["bench", "--frame", "640"], "expected WxH"),
        (["bench", "--frame", "99999999999x99999999999"], "expected WxH"),
        (["bench", "--requests", 0], "--requests"),
        (["bnech"], "bnech"),
    ],
)
def test_bad_arguments(tachy, small, no_gpu, arguments, words):
    result = tachy(*arguments, small)
    assert result.returncode in (1, 2)
    assert words in result.stderr


@pytest.mark.parametrize(
    ("model", "flag", "kind"),
    [
        ("gemma4-26b", "--batch=4", ", which is a language model"),
        ("gemma4-26b", "--size=64x64", ", which is a language model"),
        ("pi05", "--kv-bits=4", ", which is a robot policy"),
        ("pi05", "--layers=2", ", which is a robot policy"),
        ("cosmos3-edge", "--steps=2", ", which is a video model"),
        ("flux1", "--compute-steps=2", ", which is a text-to-image model"),
        ("quant", "--continued", ""),
    ],
)
def test_a_flag_that_the_model_would_ignore_is_refused(tachy, model, flag, kind):
    result = tachy("bench", model, flag)
    assert (result.returncode, result.stdout) == (1, "")
    assert f"{flag.split('=')[0]} does not apply to {model}{kind}; leave it out" in result.stderr


@pytest.mark.parametrize(("model", "words"), [("gemma4-26B", "is not a folder"), ("owner/absent", "hf download")])
def test_a_missing_model_is_reported_before_its_flags(tachy, model, words):
    result = tachy("plan", model, "--context=100")
    assert result.returncode == 1
    assert words in result.stderr


def test_integers_with_leading_zeros_are_decimal(tachy, flux, tmp_path):
    flags = ["--size=032x016", "--steps", "010", "--tokens=019", "--requests=01", "--json"]
    report = json.loads(output(tachy("bench", flux("klein"), *flags)))
    assert (report["size"], report["steps"], report["tokens"]) == ("32x16", 10, 19)
    assert "from 1 to 1000" in tachy("plan", "flux1", "--steps=01001").stderr
    # The help gives these two a type of their own. In octal, each would be allowed.
    picture, actions = tmp_path / "picture.png", tmp_path / "actions.npy"
    assert "tile is 40" in tachy("draw", flux("klein"), "--prompt=A fox", "--out", picture, "--tile=040").stderr
    video = ["--video", tmp_path, "--out", actions, "--resolution=0400"]
    cosmos3 = cosmos3_checkpoint.write_checkpoint(tmp_path / "cosmos3")
    assert "resolution is 400" in tachy("infer-actions", cosmos3, *video).stderr
    assert "007 is not a folder" in tachy("inspect", "007").stderr
