"""FLUX's text encoders against diffusers, on tiny SYNTHETIC checkpoints. bench/t5_accuracy.py runs a real one."""

import json

import numpy as np
import pytest

from arrays import score
from prompts import ANSWERS, KEPT, MODELS, PROMPTS, ROWS, run_tachy

LIMITS = {"fp32": 1e-5, "bf16": 0.02}


@pytest.fixture
def run(program, tmp_path):
    def run_on(prompts, *flags):
        return run_tachy(program.with_name("run_prompt"), tmp_path, prompts, ROWS, *flags or ("--device", "cpu"))

    return run_on


@pytest.mark.parametrize("precision", LIMITS)
@pytest.mark.parametrize("model", MODELS)
def test_every_row_is_diffusers(run, tmp_path, device, model, precision):
    MODELS[model](tmp_path)
    results = run(PROMPTS, "--precision", precision, "--device", device)
    for name in ["rows"] if model == "klein" else ["rows", "pooled"]:
        for result, answer in zip(results, np.load(ANSWERS)[f"{model}.{name}"], strict=True):
            for got, want in zip(result.outputs[name][KEPT], answer, strict=True):
                assert score(got, want)[0] <= LIMITS[precision]


def test_a_warning_says_what_each_encoder_misses(run, tmp_path):
    MODELS["flux1"](tmp_path)
    fits, long, longer = run(["a " * 75, "a " * 75 + 'red "fox"', "a " * 139 + "blue hill" + " snow" * 99])
    assert fits.warnings == []
    assert long.warnings == [r'''CLIP reads only 75 of the prompt's 79 tokens, and misses "red \" fox \""''']
    assert longer.warnings[1] == f'''T5 reads only 140 of the prompt's 240 tokens, and misses "hill{" snow" * 11}..."'''


def test_a_warning_quotes_only_whole_characters(run, tmp_path):
    MODELS["klein"](tmp_path)
    for result in run([start + "雪" * 200 for start in ("", "1", "12")]):
        assert result.warnings[0].split("misses ")[1].replace("雪", "") == '"..."'


@pytest.mark.parametrize(
    ("model", "file", "changes", "message"),
    [
        ("flux1", "text_encoder/config.json", {"hidden_act": "relu"}, "expected quick_gelu or gelu"),
        ("flux1", "text_encoder/config.json", {"num_attention_heads": 3}, "expected a divisor of hidden_size"),
        ("flux1", "text_encoder_2/config.json", {"feed_forward_proj": "relu"}, "expected gated-gelu"),
        ("flux1", "text_encoder_2/config.json", {"relative_attention_max_distance": 8}, "max_distance is 8"),
        ("flux1", "tokenizer/vocab.json", {"<|endoftext|>": 640}, "CLIP has 640 tokens, but its tokenizer gave"),
        ("klein", "text_encoder/config.json", {"model_type": "mistral3"}, "expected qwen3"),
        ("klein", "text_encoder/config.json", {"num_hidden_layers": 27, "layer_types": None}, "more than the 27"),
        ("klein", "tokenizer/tokenizer_config.json", {"padding_side": "left"}, "expected right"),
        ("klein", "tokenizer/tokenizer_config.json", {"pad_token": "<none>"}, "no token <none> to pad with"),
        ("klein", "tokenizer/chat_template.jinja", None, "lacks Qwen3's chat template"),
    ],
)
def test_what_would_change_the_rows_is_refused(run, tmp_path, model, file, changes, message):  # noqa: PLR0913, PLR0917
    MODELS[model](tmp_path)
    if changes:
        (tmp_path / file).write_text(json.dumps(json.loads((tmp_path / file).read_bytes()) | changes), encoding="utf-8")
    else:
        (tmp_path / file).unlink()
    with pytest.raises(RuntimeError, match=message):
        run(["a fox"])
