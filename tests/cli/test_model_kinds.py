"""A command that is given another kind of model names the one that takes it."""

import pytest

from cosmos3_checkpoint import write_checkpoint
from dinov2 import write_dinov2

COMMANDS = {
    "inspect": [],
    "check": ["--data=."],
    "chat": ["--prompt=Hello"],
    "draw": ["--prompt=A fox", "--out=out.png"],
    "infer-actions": ["--video=.", "--out=out.npy"],
}
TAKERS = {"chat": ["chat"], "draw": ["draw"], "infer-actions": ["infer-actions", "check"], "embed": []}


@pytest.fixture(scope="module")
def models(language_model, flux, tmp_path_factory):
    encoder = tmp_path_factory.mktemp("encoder")
    write_dinov2(encoder)
    video = write_checkpoint(tmp_path_factory.mktemp("video") / "model")
    return {"chat": language_model, "draw": flux("klein"), "infer-actions": video, "embed": encoder}


@pytest.mark.parametrize(
    ("command", "right"), [(command, right) for command in COMMANDS for right in TAKERS if command not in TAKERS[right]]
)
def test_the_right_command_is_named(tachy, models, tmp_path, monkeypatch, command, right):
    monkeypatch.chdir(tmp_path)
    result = tachy(command, models[right], *COMMANDS[command])
    assert result.returncode == 1
    assert f"Use `tachy {right}`" in result.stderr
