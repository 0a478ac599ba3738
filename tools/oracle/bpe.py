#!/usr/bin/env python3
"""Remakes tests/fixtures/tokenizers: tiny tokenizers, trained on this project's README, and the ids that they give.

The Gemma and Qwen ones have the steps of transformers' own classes. Needs transformers.
"""

import json
import random
from pathlib import Path
from typing import Any

from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import GemmaTokenizer, Qwen2Tokenizer

ROOT = Path(__file__).parents[2]
SPECIAL = ["<pad>", "<eos>", "<bos>", "<unk>", "<mask>", "<|endoftext|>", "<|turn>"]
PARTS = [
    *("the", " the", "ing", "tachy", " policy", "It", "'s", "'LL", "'ſ", "aaaa", "12", "٣", "½", "Ⅷ", "...", "-", "▁"),
    *(" ", "  ", "\t", "\n", "\r\n", "\0", "\x1c", "\x85", "\xa0", "\xad", "\u180e", "\u2028", "\u3000", "\ufeff"),
    *("é", "e\u0301", "\u0323", "\u212b", "\u1112\u1161\u11ab", "π", "机器人", "क्षि", "👩\u200d🔧", "\U0010ffff"),
    *("<|turn>", "<|turn", "<bos>", "<think>", "<think>>", "<0x41>", "Ġ"),
]


def smollm() -> Any:
    tokenizer = Tokenizer(models.BPE())
    steps = [pre_tokenizers.Digits(individual_digits=True), pre_tokenizers.ByteLevel(add_prefix_space=False)]
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Sequence(steps), decoders.ByteLevel()
    return tokenizer


def trained(tokenizer: Any, byte_fallback: bool, texts: list[str], special: list[str], size: int) -> Any:
    alphabet = [] if byte_fallback else pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=size, special_tokens=special, initial_alphabet=alphabet, max_token_length=8
    )
    tokenizer.train_from_iterator(texts, trainer)
    file = json.loads(tokenizer.to_str())
    vocabulary = file["model"]["vocab"]
    if byte_fallback:
        vocabulary |= {f"<0x{byte:02X}>": len(vocabulary) + byte for byte in range(256)}
    return Tokenizer.from_str(json.dumps(file))


def answers(tokenizer: Any, count: int) -> list[dict[str, Any]]:
    dice = random.Random(1)
    cases: list[dict[str, Any]] = [{"text": "".join(dice.choices(PARTS, k=dice.randrange(12)))} for _ in range(count)]
    for key, tokenizer.encode_special_tokens in (("as_text", True), ("as_tokens", False)):
        for case in cases:
            case[key] = tokenizer.encode(case["text"], add_special_tokens=False).ids
    return [case | {"decoded": tokenizer.decode(case["as_tokens"], skip_special_tokens=False)} for case in cases]


def main() -> None:
    folder = ROOT / "tests/fixtures/tokenizers"
    folder.mkdir(exist_ok=True)
    blanks = {
        "gemma": GemmaTokenizer().backend_tokenizer,
        "qwen": Qwen2Tokenizer().backend_tokenizer,
        "smollm": smollm(),
    }
    readme = (ROOT / "README.md").read_text(encoding="utf-8").splitlines(keepends=True)
    for name, blank in blanks.items():
        tokenizer = trained(blank, name == "gemma", readme, SPECIAL, size=450)
        tokenizer.add_tokens([AddedToken(text, normalized=False) for text in ("<think>", "<think>>")])
        tokenizer.save(str(folder / f"{name}.json"), pretty=False)
        lines = [json.dumps(case, separators=(",", ":")) for case in answers(tokenizer, 80)]
        (folder / f"{name}.jsonl").write_text("\n".join(lines) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
