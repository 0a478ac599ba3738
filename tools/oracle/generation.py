#!/usr/bin/env python3
"""What transformers does with each key of generation_config.json. Importing this needs no torch.

Run it, with torch and transformers 5.27, to remake tests/fixtures/chat/generation.json. The model is the SYNTHETIC one
of replies.py. A greedy case holds the reply, and a sampled one the probability of each first token's text.
"""

import json
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

import decoder
import replies

FIXTURE = replies.FIXTURES / "chat/generation.json"
PROMPT = "<|im_start|>The policy"
LENGTH = 40


def read() -> Any:
    return json.loads(FIXTURE.read_bytes())


def greedy_configs(usual: list[int], texts: list[str], prompt: list[int], letter: int) -> dict[str, dict[str, Any]]:
    """Each changes the usual reply, whose tokens and their texts are given. `letter` spells the prompt's last."""
    word = next(i for i in range(4, LENGTH) if (texts[i] + texts[i + 1]).isascii() and len(texts[i + 1]) > 1)
    ending = {"eos_token_id": usual[3]}
    return {
        "repetition_penalty": {"repetition_penalty": 1.5},
        "repetition_reward": {"repetition_penalty": 0.5},
        "no_repeat_ngram_size": {"no_repeat_ngram_size": 2, "sequence_bias": [[[prompt[-1]], 9.0]]},
        "no_repeated_token": {"no_repeat_ngram_size": 1, "sequence_bias": [[[prompt[-1]], 9.0]]},
        "sequence_bias": {"sequence_bias": [[usual[2:5], -3.0], [[usual[0], 7], 0.5]], "repetition_penalty": 1.2},
        "suppress_tokens": {"suppress_tokens": [usual[2], usual[5], 100_000]},
        "begin_suppress_tokens": {"begin_suppress_tokens": usual[:3]},
        "bad_words_ids": {"bad_words_ids": [usual[4:7], [usual[9]]]},
        "bad_words_from_the_prompt": {"bad_words_ids": [[prompt[-1], usual[0]]]},
        "bad_words_spare_the_end": ending | {"bad_words_ids": [[usual[3]], [usual[9]]]},
        "min_new_tokens": ending | {"min_new_tokens": 4},
        "min_new_tokens_first": ending | {"min_new_tokens": 3, "min_length": 99},
        "min_length": ending | {"min_length": len(prompt) + 4},
        "stop_strings": {"stop_strings": ["never said", texts[word][-1] + texts[word + 1][0]]},
        "stop_string_from_the_prompt": {"stop_strings": PROMPT[-4:] + PROMPT[-1], "sequence_bias": [[[letter], 20.0]]},
        "max_new_tokens": {"max_new_tokens": 5, "max_length": len(prompt) + 2},
        "max_length": {"max_new_tokens": None, "max_length": len(prompt) + 3},
    }


def sampled_configs(likeliest: int) -> dict[str, dict[str, Any]]:
    return {
        "default_top_k": {"temperature": 2.0},
        "min_p": {"min_p": 0.4, "temperature": 0.7, "top_k": 0},
        "min_p_after_top_p": {"min_p": 0.3, "top_p": 0.8, "top_k": 40},
        "top_p_before_min_p": {"min_p": 0.01, "top_p": 0.3, "top_k": 20},
        "bans_before_top_k": {"suppress_tokens": [likeliest], "top_k": 3},
    }


def remake(folder: Path) -> None:
    from transformers import GenerationConfig, PreTrainedTokenizerFast

    replies.write_model(folder)
    model, tokenizer = decoder.load_transformers(folder), PreTrainedTokenizerFast.from_pretrained(folder)
    prompt = tokenizer(PROMPT, return_tensors="pt")["input_ids"]

    def generate(config: dict[str, Any]) -> Any:
        (folder / "generation_config.json").write_text(json.dumps(config), encoding="utf-8")
        model.generation_config = GenerationConfig.from_pretrained(folder)
        return model.generate(prompt, tokenizer=tokenizer, return_dict_in_generate=True, output_scores=True)

    def reply(config: dict[str, Any]) -> Any:
        return generate(config).sequences[0, prompt.shape[1] :].tolist()

    def text(tokens: list[int]) -> Any:
        return tokenizer.decode(tokens, skip_special_tokens=True)

    base = {"max_new_tokens": LENGTH, "eos_token_id": 0}
    usual = reply(base)
    cases: dict[str, Any] = {}
    texts, letter = [text([token]) for token in usual], tokenizer.convert_tokens_to_ids(PROMPT[-1])
    for name, own in greedy_configs(usual, texts, prompt[0].tolist(), letter).items():
        config = base | own
        assert (tokens := reply(config)) != usual, name
        content = text([token for token in tokens if token != config["eos_token_id"]])
        cases[name] = {"config": config, "content": content, "reply_tokens": len(tokens)}
    for name, own in sampled_configs(usual[0]).items():
        config = base | own | {"do_sample": True, "max_new_tokens": 1}
        shares: dict[str, float] = defaultdict(float)
        for token, share in enumerate(generate(config).scores[0][0].softmax(-1).tolist()):
            if share > 0:
                shares[text([token])] += round(share, 5)
        cases[name] = {"config": config, "shares": shares}
    lines = ",\n".join(f'"{name}": {json.dumps(case)}' for name, case in cases.items())
    FIXTURE.write_text(f"{{\n{lines}\n}}\n", encoding="utf-8")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        remake(Path(temporary))
