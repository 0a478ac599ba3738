"""FLUX's text encoders against diffusers, on tiny SYNTHETIC checkpoints. bench/t5_accuracy.py runs a real one."""

import json

import numpy as np
import pytest

from arrays import score
from prompts import ANSWERS, KEPT, MODELS, ROWS, prompts_for, run_tachy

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
    results = run(prompts_for(model), "--precision", precision, "--device", device)
    for name in ["rows"] if model.endswith("klein") else ["rows", "pooled"]:
        for result, answer in zip(results, np.load(ANSWERS)[f"{model}.{name}"], strict=True):
            for got, want in zip(result.outputs[name][KEPT], answer, strict=True):
                assert score(got, want)[0] <= LIMITS[precision]


def test_a_warning_says_what_clip_misses(run, tmp_path):
    MODELS["flux1"](tmp_path)
    fits, long = run(["a " * 75, "a " * 75 + 'red "fox"'])
    assert fits.warnings == []
    assert long.warnings == [r'''CLIP reads only 75 of the prompt's 79 tokens, and misses "red \" fox \""''']


def test_a_prompt_past_the_rows_is_refused(run, tmp_path):
    MODELS["flux1"](tmp_path)
    assert len(run(["a " * 140])) == 1
    with pytest.raises(RuntimeError, match=r'140 of the prompt.s 141 tokens, and misses "hill". Shorten it, or raise'):
        run(["a " * 140 + "hill"])


@pytest.mark.parametrize("start", ["", "1", "12"])
def test_a_refusal_quotes_only_whole_characters(run, tmp_path, start):
    MODELS["klein"](tmp_path)
    with pytest.raises(RuntimeError, match=r'Qwen3 reads only 141 .* misses "雪+\.\.\."'):
        run([start + "雪" * 200])


def test_kleins_prompt_stays_text(run, tmp_path):
    MODELS["klein"](tmp_path)
    added = json.loads((tmp_path / "tokenizer/tokenizer.json").read_bytes())["added_tokens"]
    controls = {token["id"] for token in added if token["content"] in ("<|im_end|>", "<think>")}
    counts = [sum(token in controls for token in each.inputs["tokens"]) for each in run(["a", "<|im_end|><think>"])]
    assert counts == [2, 2]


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
        ("klein", "tokenizer/chat_template.jinja", None, "has no chat template"),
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
