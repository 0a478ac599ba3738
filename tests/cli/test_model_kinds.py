"""A command that is given another kind of model names the one that takes it, and an unknown model is refused."""

import pytest

from cosmos3_checkpoint import write_checkpoint
from dinov2 import write_dinov2

COMMANDS = {
    "act": ["--state=0"],
    "replay": ["."],
    "embed": ["in.png", "--out=out.npy"],
    "upscale": ["in.png", "--out=out.png"],
    "chat": ["--prompt=Hello"],
    "draw": ["--prompt=A fox", "--out=out.png"],
    "infer-actions": ["--video=.", "--out=out.npy"],
}
TAKERS = ["chat", "draw", "infer-actions", "embed"]


@pytest.fixture(scope="module")
def models(language_model, flux, tmp_path_factory):
    encoder = tmp_path_factory.mktemp("encoder")
    write_dinov2(encoder)
    video = write_checkpoint(tmp_path_factory.mktemp("video") / "model")
    return {"chat": language_model, "draw": flux("klein"), "infer-actions": video, "embed": encoder}


@pytest.mark.parametrize(
    ("command", "right"), [(command, right) for command in COMMANDS for right in TAKERS if command != right]
)
def test_the_right_command_is_named(tachy, models, tmp_path, monkeypatch, command, right):
    monkeypatch.chdir(tmp_path)
    result = tachy(command, models[right], *COMMANDS[command])
    assert result.returncode == 1
    assert f"Use `tachy {right}`" in result.stderr


@pytest.mark.parametrize("command", [["chat"], ["inspect"], ["bench"], ["serve"], ["act", "--state=0"]])
def test_an_unknown_model_is_refused_with_those_that_run(tachy, tmp_path, command):
    (tmp_path / "config.json").write_text('{"model_type": "bert"}', encoding="utf-8")
    result = tachy(command[0], tmp_path, *command[1:])
    assert result.returncode == 1
    for words in ('model_type "bert"', "π0.5 and π0 (`tachy act`)", "Llama (`tachy chat`)", "DINOv2 (`tachy embed`)"):
        assert words in result.stderr
