#!/usr/bin/env python3
"""Remakes the tiny tokenizers of tests/fixtures/chat, and checksums of the prompts of `apply_chat_template`.

It needs transformers, and the TRL of packages/python-serve.txt.
"""

import json
import re
import tempfile
from pathlib import Path
from typing import Any

from jinja2 import TemplateError
from tokenizers import AddedToken, processors
from transformers import AutoTokenizer, GemmaTokenizer, Qwen2Tokenizer

from bpe import trained
from chat_cases import ALL_CASES, CASES, FAMILIES, FOLDER, cases_for, checksum, published, templates, write_folder

# Each family's special tokens, the first of which starts a text, and its other added tokens.
TOKENS = {
    "gemma": (
        '<bos> <eos> <unk> <|turn> <turn|> <|think|> <|channel> <channel|> <|"|> <|tool> <tool|> <|tool_call> '
        "<tool_call|> <|tool_response> <tool_response|>",
        "<b>",
    ),
    "qwen": (
        "<|endoftext|> <|im_start|> <|im_end|>",
        "<think> </think> <tool_call> </tool_call> <tool_response> </tool_response> <b>",
    ),
    "llama": ("<|begin_of_text|> <|start_header_id|> <|end_header_id|> <|eot_id|> <|eom_id|> <|python_tag|>", "<b>"),
}


def apply(tokenizer: Any, case: dict[str, Any], tokenize: bool) -> Any:
    """Gives None for what the template refuses."""
    try:
        return tokenizer.apply_chat_template(
            case["messages"],
            tools=case.get("tools"),
            enable_thinking=case.get("thinking", False),
            add_generation_prompt=True,
            tokenize=tokenize,
            return_dict=False,
        )
    except TemplateError:
        return None


def write_tokenizer(family: str, sources: list[str]) -> None:
    """Trained on the prompts, so that its merges cross from a template's text into a message's."""
    special, added = (names.split() for names in TOKENS[family])
    blank = GemmaTokenizer() if family == "gemma" else Qwen2Tokenizer()
    blank.bos_token = special[0]
    prompts = []
    for source in sources:
        blank.chat_template = source
        prompts += [apply(blank, CASES[name], False) or "" for name in cases_for(family, source) if name in CASES]
    texts = re.split("|".join(map(re.escape, special + added)), "".join(prompts))
    tokenizer = trained(blank.backend_tokenizer, family == "gemma", texts, special, size=600)
    tokenizer.add_tokens([AddedToken(text, normalized=False) for text in added])
    if family != "qwen":
        tokenizer.post_processor = processors.TemplateProcessing(f"{special[0]} $A", special_tokens=[(special[0], 0)])
    tokenizer.save(str(FOLDER / f"{family}.json"), pretty=False)


def answers(family: str | None, source: str) -> str:
    """For each case its checksum, or a dash if the template refuses it."""
    with tempfile.TemporaryDirectory() as folder:
        tokenizer = AutoTokenizer.from_pretrained(write_folder(Path(folder), family, source))
    found = []
    for name in cases_for(family, source):
        text, tokens = (apply(tokenizer, ALL_CASES[name], tokenize) for tokenize in (False, True))
        found.append("-" if text is None else checksum(name, text, tokens))
    return " ".join(found)


def main() -> None:
    for family, (names, _) in FAMILIES.items():
        write_tokenizer(family, [published()[name] for name in names])
    checksums = {name: answers(*each) for name, each in templates().items()}
    (FOLDER / "prompts.json").write_text(json.dumps(checksums, indent=0) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
