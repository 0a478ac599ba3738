#!/usr/bin/env python3
"""Remakes tests/fixtures/chat: tiny tokenizers, conversations, and the ids that `apply_chat_template` gives for them.

Its argument is a folder of the models' templates, as TRL 1.20.0 has them in trl/chat_templates. Needs transformers and
xxhash. It prints the hashes for src/tasks/chat/formats/template.cpp.
"""

import json
import re
import sys
from pathlib import Path
from typing import Any

import xxhash
from tokenizers import AddedToken, processors
from transformers import GemmaTokenizer, PreTrainedTokenizerFast, Qwen2Tokenizer

from bpe import ROOT, trained

FOLDER = ROOT / "tests/fixtures/chat"
# The templates of a variant must all give the same ids.
VARIANTS = {
    "gemma_large": ("gemma", ["gemma4_v10"]),
    "gemma_small": ("gemma", ["gemma4_v5"]),
    "gemma_large_april": ("gemma", ["gemma4_v8", "gemma4_v9"]),
    "gemma_small_april": ("gemma", ["gemma4", "gemma4_v4"]),
    "qwen3": ("qwen", ["qwen3", "qwen3_v2"]),
    "qwen3_instruct": ("qwen", ["qwen3_instruct_2507"]),
    "qwen3_instruct_july": ("qwen", ["qwen3_instruct_2507_v2"]),
    "qwen3_thinking": ("qwen", ["qwen3_thinking_2507"]),
    "smollm2": ("qwen", ["smollm2"]),
    "llama3": ("llama", ["llama3", "llama3_1_v2"]),
    "llama3_1": ("llama", ["llama3_1"]),
    "llama3_2": ("llama", ["llama3_2"]),
}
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
# What tachy tells templates apart by. The fixtures keep these in place of a template.
SIGNS = [
    *(r"<\|turn>", r"<\|channel>thought\\n<channel\|>", "continues_into_next", "<tool_call>", "</think>", "ipython"),
    *("enable_thinking", r"assistant\\n<think>", r"<\|start_header_id\|>", "strftime_now"),
    *(r"<\|im_start\|>system\n.*<\|im_end\|>", r"<\|im_start\|>"),
]


def tool(name: str, **fields: Any) -> dict[str, Any]:
    return {"type": "function", "function": {"name": name, **fields}}


def say(role: str, content: str, **fields: Any) -> dict[str, Any]:
    return {"role": role, "content": content, **fields}


def calls(*functions: tuple[str, dict[str, Any]], content: str = "", **fields: Any) -> dict[str, Any]:
    listed = [tool(name, arguments=arguments) | {"id": f"id_{name}"} for name, arguments in functions]
    return say("assistant", content, tool_calls=listed, **fields)


def result(name: str, content: str) -> dict[str, Any]:
    return say("tool", content, tool_call_id=f"id_{name}")


POINT = {"type": "object", "properties": {"y": {"type": "number"}, "X": {"type": "number"}}, "required": ["y"]}
PROPERTIES = {
    "arm": {"type": "string", "description": 'Which "arm"', "enum": ["left", "right"]},
    "Path": {"type": "array", "items": POINT | {"default": None, "examples": [{"y": 1e-5}]}},
    "tags": {"type": "array", "items": {"type": ["string", "null"]}, "nullable": True},
    "goal": POINT,
    "more": {"type": "object", "additionalProperties": False},
    "description": {"type": ["string", "null"]},
    "Öl": {},
    "äh": True,
}
MOVE = tool("move", description="Moves", parameters={"type": "object", "properties": PROPERTIES, "required": ["arm"]})
LOOK = tool("look")
WEIGH = tool("weigh", response={"description": "Grams", "type": "object"})
LOOKS = ("look", dict[str, Any]())
MOVES = (
    "move",
    {"arm": 'le"ft\n', "Path": [{"y": 1.0, "X": -2}, {"y": 1e15, "X": 1e23}, {}], "goal": None, "tags": [], "äh": True},
)
ASK = say("user", "Where is it?")
CASES: dict[str, dict[str, Any]] = {
    "question": {"messages": [ASK]},
    "thinking": {"messages": [say("system", " Be brief.\n"), ASK], "thinking": True},
    "spaces": {"messages": [say("user", "\n\n \u3000é e\u0301 机器人 <b>👩\u200d🔧\x1c\xa0\n"), say("user", "")]},
    "history": {
        "messages": [ASK, say("assistant", "\nHere. ", reasoning_content="Hm."), say("system", "Be brief."), ASK],
    },
    "channel_in_content": {"messages": [ASK, say("assistant", "So<|channel>thought\nHm.<channel|> here."), ASK]},
    "think_in_content": {"messages": [ASK, say("assistant", "<think>\nHm.\n</think>\n\nHere.")]},
    "assistant_last": {
        "messages": [ASK, say("assistant", "Here."), say("assistant", "\nNo.", reasoning_content="Hm.")]
    },
    "declarations": {"messages": [say("system", "Be brief."), ASK], "tools": [MOVE, LOOK, WEIGH]},
    "call": {"messages": [ASK, calls(LOOKS)], "tools": [LOOK]},
    "result": {
        "messages": [ASK, calls(MOVES, reasoning_content="\nHm.\n"), result("move", '{"ok": "é"}\n')],
        "tools": [LOOK],
        "thinking": True,
    },
    "two_calls": {
        "messages": [ASK, calls(LOOKS, MOVES, content="Wait."), result("move", "ok"), result("look", "no")],
        "tools": [LOOK],
    },
    "after_tools": {
        "messages": [ASK, *[calls(LOOKS), result("look", "ok")] * 2, say("assistant", "Here."), ASK],
        "tools": [LOOK],
    },
    "named_result": {"messages": [ASK, calls(LOOKS), say("tool", "ok", name="peek")]},
    "interrupted": {"messages": [ASK, calls(LOOKS, reasoning_content="Hm."), result("look", "ok"), ASK]},
}


def apply(tokenizer: Any, template: str, case: dict[str, Any], tokenize: bool) -> Any:
    """Gives None for what the template refuses, or would silently leave out."""
    if "tool_calls" not in template and "tool" in json.dumps(case):
        return None
    try:
        return tokenizer.apply_chat_template(
            case["messages"],
            tools=case.get("tools"),
            chat_template=template,
            enable_thinking=case.get("thinking", False),
            date_string="26 Jul 2024",
            add_generation_prompt=True,
            tokenize=tokenize,
            return_dict=False,
        )
    except Exception as error:  # Jinja's TemplateError.
        assert "single tool-calls" in str(error), error
        return None


def tiny_tokenizer(family: str, templates: list[str]) -> Any:
    """Trained on the prompts, so that its merges cross from a template's text into a message's."""
    special, added = (names.split() for names in TOKENS[family])
    blank = GemmaTokenizer() if family == "gemma" else Qwen2Tokenizer()
    blank.bos_token = special[0]
    prompts = [apply(blank, template, case, False) or "" for template in templates for case in CASES.values()]
    texts = re.split("|".join(map(re.escape, special + added)), "".join(prompts))
    tokenizer = trained(blank.backend_tokenizer, family == "gemma", texts, special, size=600)
    tokenizer.add_tokens([AddedToken(text, normalized=False) for text in added])
    if family != "qwen":
        tokenizer.post_processor = processors.TemplateProcessing(f"{special[0]} $A", special_tokens=[(special[0], 0)])
    tokenizer.save(str(FOLDER / f"{family}.json"), pretty=False)
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, bos_token=special[0])


def answers(tokenizer: Any, template: str) -> dict[str, Any]:
    # Where a template passes on a message's control tokens, tachy means to differ.
    left_out = "think_in_content" if "</think>" not in template else None
    return {name: apply(tokenizer, template, case, True) for name, case in CASES.items() if name != left_out}


def write(name: str, lines: list[dict[str, Any]]) -> None:
    text = "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines)
    (FOLDER / name).write_text(text, encoding="utf-8")


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    sources = {
        variant: [Path(sys.argv[1], f"{name}.jinja").read_text(encoding="utf-8") for name in names]
        for variant, (_, names) in VARIANTS.items()
    }
    tokenizers = {
        family: tiny_tokenizer(family, [sources[variant][0] for variant in VARIANTS if VARIANTS[variant][0] == family])
        for family in TOKENS
    }
    lines = []
    for variant, (family, _) in VARIANTS.items():
        ids, *others = (answers(tokenizers[family], source) for source in sources[variant])
        assert all(other == ids for other in others), variant
        signs = [found[0] for sign in SIGNS if (found := re.search(sign, sources[variant][0]))]
        hashes = [xxhash.xxh3_64_intdigest(source.strip().encode()) for source in sources[variant]]
        lines.append({"name": variant, "tokenizer": family, "signs": " ".join(signs), "hashes": hashes, "ids": ids})
        print(*(f"0x{each:016x},  // {variant}" for each in hashes), sep="\n")
    write("variants.jsonl", lines)
    write("cases.jsonl", [{"name": name, "request": case} for name, case in CASES.items()])


if __name__ == "__main__":
    main()
