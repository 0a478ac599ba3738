#!/usr/bin/env python3
"""Remakes the tiny CLIP and T5 tokenizers of tests/fixtures/tokenizers, and the ids that transformers gives with them.

Each is trained on this project's README, and saved in its older files and as a tokenizer.json. Needs transformers,
sentencepiece and protobuf.
"""

import io
import json
import random
import shutil
import tempfile
from pathlib import Path
from typing import Any

import sentencepiece
from tokenizers import pre_tokenizers, trainers
from transformers import CLIPTokenizer, T5Tokenizer

from bpe import PARTS, ROOT

FOLDER = ROOT / "tests/fixtures/tokenizers"
MORE_PARTS = [
    *("THE", "İ", "ΟΣ", "ǅ", "\ufb01", "\uff1c/s>", "\uff1cunk>", "\u00aa\u0301", "\u00aa\u0301\u0301", "!", "▁▁"),
    *("</s>", "<pad>", "<unk>", "<extra_id_1>", "<extra_id_10>", "<|endoftext|>", "<|ENDOFTEXT|>", "<|StartOfText|>"),
    *("<cat toy>", "<CAT\tToy>", "<cat"),
]
# They delete, lengthen and compose. The last two start alike, and `tokenizers` takes the shorter.
RULES = {"\t": " ", "\n": " ", "\xad": "", "\ufb01": "fi", "\uff1c": "<", "e\u0301": "é", "\u1112\u1161": "하"}
RULES |= {"\u00aa": "a", "\u00aa\u0301": "á"}


def write_json(path: Path, value: object) -> None:
    path.write_text(json.dumps(value, ensure_ascii=False, separators=(",", ":")) + "\n", encoding="utf-8")


def write_clip(folder: Path, lines: list[str]) -> None:
    """Some bytes have no piece at a word's end. As in the real one, the start token is sought in normalised text."""
    tokenizer = CLIPTokenizer().backend_tokenizer
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=500, initial_alphabet=alphabet, end_of_word_suffix="</w>")
    tokenizer.train_from_iterator(lines, trainer)
    model = json.loads(tokenizer.to_str())["model"]
    ends = [f"{letter}</w>" for letter in sorted(alphabet)[:200]]
    pieces = [*dict.fromkeys([*sorted(model["vocab"]), *ends]), "<|startoftext|>", "<|endoftext|>"]
    write_json(folder / "vocab.json", {piece: at for at, piece in enumerate(pieces)})
    (folder / "merges.txt").write_text(
        "\n".join(["#version: 0.2", *map(" ".join, model["merges"]), ""]), encoding="utf-8"
    )
    added = {
        at: {"content": text, "normalized": text != "<|endoftext|>", "special": text in pieces}
        for at, text in enumerate([*pieces[-2:], "<Cat Toy>"], len(pieces) - 2)
    }
    write_json(folder / "tokenizer_config.json", {"added_tokens_decoder": added})


def write_t5(folder: Path, lines: list[str]) -> None:
    model = io.BytesIO()
    with tempfile.TemporaryDirectory() as temporary:
        rules = Path(temporary) / "rules"
        codes = [[" ".join(f"{ord(letter):X}" for letter in side) for side in rule] for rule in RULES.items()]
        rules.write_text("".join(f"{old}\t{new}\n" for old, new in codes), encoding="utf-8")
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter([*lines, "é á 하 机器"]),
            model_writer=model,
            vocab_size=300,
            character_coverage=1,
            normalization_rule_tsv=rules,
            pad_id=0,
            eos_id=1,
            unk_id=2,
            bos_id=-1,
            minloglevel=2,
        )
    (folder / "spiece.model").write_bytes(model.getvalue().replace(temporary.encode(), b"." * len(temporary)))
    write_json(folder / "tokenizer_config.json", {"extra_ids": 11})


def answers(tokenizer: Any) -> list[dict[str, Any]]:
    dice = random.Random(1)
    texts = ["".join(dice.choices([*PARTS, *MORE_PARTS], k=dice.randrange(10))) for _ in range(120)]
    return [{"text": text, "tokens": tokenizer(text).input_ids} for text in texts]


def main() -> None:
    lines = (ROOT / "README.md").read_text(encoding="utf-8").splitlines()
    for name, kind, write in (("clip", CLIPTokenizer, write_clip), ("t5", T5Tokenizer, write_t5)):
        older, newer = FOLDER / f"{name}_older", FOLDER / name
        for folder in (older, newer):
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
        write(older, lines)
        kind.from_pretrained(older).save_pretrained(newer)
        for file in newer.glob("*.json"):
            write_json(file, json.loads(file.read_bytes()))
        cases = answers(kind.from_pretrained(newer))
        if cases != answers(kind.from_pretrained(older)):
            raise ValueError(f"{older} and {newer} give different tokens")
        text = "".join(json.dumps(case, separators=(",", ":")) + "\n" for case in cases)
        (FOLDER / f"{name}.jsonl").write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
