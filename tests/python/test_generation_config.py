"""generation_config.json and a request's penalties on a tiny decoder, against what transformers does."""

import json
import shutil
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

import generation
import tachy

CASES = generation.read()
GREEDY = [name for name, case in CASES.items() if "content" in case]
Load = Callable[..., tachy.Chat]


@pytest.fixture
def load(language_model: Path, tmp_path: Path) -> Load:
    folder = shutil.copytree(language_model, tmp_path / "model")

    def with_config(config: dict[str, Any], file: str = "generation_config.json", device: str = "cpu") -> tachy.Chat:
        before = json.loads((folder / file).read_bytes()) if file == "config.json" else {}
        (folder / file).write_text(json.dumps(before | config), encoding="utf-8")
        return tachy.load_chat(folder, device=device, precision="fp32", context=128)

    return with_config


def say(chat: tachy.Chat, **settings: Any) -> str:
    return chat.answer(raw_prompt=generation.PROMPT, **settings).content


@pytest.mark.parametrize("name", GREEDY)
def test_a_greedy_reply_is_transformers(load: Load, name: str) -> None:
    with load(CASES[name]["config"]) as chat:
        reply = chat.answer(raw_prompt=generation.PROMPT)
    assert (reply.content, reply.reply_tokens) == (CASES[name]["content"], CASES[name]["reply_tokens"])


def test_each_device_draws_again_from_changed_logits(load: Load, device: str) -> None:
    with load(CASES["sequence_bias"]["config"], device=device) as chat:
        assert say(chat) == CASES["sequence_bias"]["content"]


@pytest.mark.parametrize("name", [name for name in CASES if name not in GREEDY])
def test_draws_follow_transformers_probabilities(load: Load, name: str) -> None:
    shares, draws = CASES[name]["shares"], 600
    with load(CASES[name]["config"]) as chat:
        counts = Counter(say(chat, seed=seed) for seed in range(draws))
    assert set(counts) == set(shares)
    for text, share in shares.items():
        assert abs(counts[text] - draws * share) < 4 * (draws * share) ** 0.5


def test_config_json_stands_in_for_a_missing_file(load: Load) -> None:
    with load(CASES["repetition_penalty"]["config"], "config.json") as chat:
        assert say(chat) == CASES["repetition_penalty"]["content"]


def test_a_request_overrides_the_file(load: Load) -> None:
    with load(CASES["repetition_reward"]["config"] | {"max_new_tokens": 1}) as chat:
        assert say(chat, repetition_penalty=1.5, max_tokens=generation.LENGTH) == CASES["repetition_penalty"]["content"]
    with load({}) as chat:
        assert {say(chat, min_p=1, seed=seed, max_tokens=9) for seed in range(3)} == {say(chat, max_tokens=9)}


def test_openai_penalties_count_the_tokens_of_the_reply(load: Load, language_model: Path) -> None:
    """With so large a bias, two tokens compete, and the model's own logits are far below a penalty's sum."""
    vocabulary = json.loads((language_model / "tokenizer.json").read_bytes())["model"]["vocab"]
    with load({}) as chat:

        def count(lead: float, tokens: int, **penalties: float) -> int:
            bias = {vocabulary["a"]: 100, vocabulary["b"]: 100 - lead}
            return say(chat, logit_bias=bias, max_tokens=tokens, **penalties).count("a")

        assert count(20, 30) == count(20, 30, presence_penalty=2) == 30
        assert 18 <= count(20, 30, frequency_penalty=2) <= 22  # "a" stays about 20 / 2 ahead.
        assert (count(0, 30), count(0, 30, presence_penalty=2)) == (30, 29)  # Then "b" has lost as much.


@pytest.mark.parametrize(
    "setting",
    [
        {"num_beams": 4},
        {"typical_p": 0.9},
        {"eta_cutoff": 0.001},
        {"forced_eos_token_id": 0},
        {"exponential_decay_length_penalty": [5, 1.1]},
        {"watermarking_config": {"bias": 2.0}},
        {"cache_implementation": "quantized"},
        {"bad_words_ids": [1, 2]},
        {"stop_strings": [""]},
        {"repetition_penalty": "1.1"},
    ],
    ids=lambda setting: next(iter(setting)),
)
def test_what_is_not_applied_is_refused_by_name(load: Load, setting: dict[str, Any]) -> None:
    with pytest.raises(tachy.Error, match=f"generation_config.json: {next(iter(setting))}"):
        load(setting)


def test_neutral_values_load_and_an_unknown_key_warns(load: Load) -> None:
    neutral = {"num_beams": 1, "typical_p": 1.0, "eta_cutoff": 0.0, "forced_eos_token_id": None, "length_penalty": 2}
    with pytest.warns(UserWarning, match="temprature") as caught:
        load(neutral | {"cache_implementation": "hybrid", "_from_model_config": True, "temprature": 1}).close()
    assert len(caught) == 1


def test_a_prompt_past_max_length_names_it(load: Load) -> None:
    with load({"max_length": 2}) as chat, pytest.raises(tachy.Error, match="max_length of 2"):
        say(chat)


def test_the_option_table_has_the_settings(language_model: Path) -> None:
    with tachy.load_model(language_model, device="cpu") as model:

        def run(**fields: Any) -> Any:
            return model.run(prompt=generation.PROMPT, raw=True, max_tokens=generation.LENGTH, **fields)["content"]

        assert run(repetition_penalty=1.5) == CASES["repetition_penalty"]["content"]
        assert run(schema='{"const": [1, "é"]}').translate(dict.fromkeys(b" \t\n")) == '[1,"é"]'
        others = [{}, {"presence_penalty": -2}, {"frequency_penalty": -2}, {"logit_bias": '{"70": 9}'}, {"min_p": 0.01}]
        assert len({run(**fields) for fields in others}) == len(others)
        with pytest.raises(tachy.Error, match="logit_bias has the token 512"):
            run(logit_bias='{"512": 1}')
