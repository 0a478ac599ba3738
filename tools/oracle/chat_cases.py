"""Conversations, and the published chat templates that TRL's package holds, as they are and as edited.

Importing this needs neither transformers nor TRL's dependencies.
"""

import importlib.metadata
import json
import re
import shutil
import zlib
from pathlib import Path
from typing import Any

FOLDER = Path(__file__).parents[2] / "tests/fixtures/chat"
# Each family's templates, in their revisions. The tiny tokenizers were trained on the prompts of the first list.
FAMILIES = {
    "gemma": (["gemma4_v10", "gemma4_v5", "gemma4_v8", "gemma4"], [f"gemma4_v{n}" for n in (2, 3, 4, 6, 7, 9)]),
    "qwen": (
        ["qwen3", "qwen3_instruct_2507", "qwen3_instruct_2507_v2", "qwen3_thinking_2507", "smollm2"],
        ["qwen3_v2", "qwen2_5", "qwen3_training"],
    ),
    "llama": (["llama3", "llama3_1", "llama3_2"], ["llama3_1_v2"]),
}
BOS = {"gemma": "<bos>", "qwen": "<|endoftext|>", "llama": "<|begin_of_text|>"}
# What people change in a template: its name, a text in it, and the text in that one's place.
EDITS = {
    "sum_in_system": ("smollm2", "named SmolLM", "for C++ and {braces}, 1 + 1"),
    "built_system": ("smollm2", "named SmolLM", "for ' + messages | length | string + ' messages"),
    "speakers": (
        "smollm2",
        "+ message['role'] +",
        "+ message['role'] + (' ' ~ message.name if message.name else '') +",
    ),
    "default_system": (
        "qwen3",
        "{%- if tools %}",
        "{%- if messages[0].role != 'system' %}"
        "{%- set messages = [{'role': 'system', 'content': 'Be ' + 'kind.'}] + messages %}{% endif %}{%- if tools %}",
    ),
    "always_thinks": ("qwen3", "'<think>\\n\\n</think>\\n\\n'", "'<think>\\nWell,'"),
    "last_messages": ("qwen3", "{%- if tools %}", "{%- set messages = messages[-3:] %}{%- if tools %}"),
    "keeps_thoughts": ("gemma4_v10", "preserve_thinking | default(false)", "true"),
    "shouts": ("gemma4_v10", "message['content'] | trim", "message['content'] | trim | upper ~ '!'"),
    "tools_in_system": ("llama3_1", "set tools_in_user_message = true", "set tools_in_user_message = false"),
    "other_cutoff": ("llama3_2", "December 2023", "March 2026"),
}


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
MORE_CASES: dict[str, dict[str, Any]] = {
    "names": {"messages": [say("user", "Hi", name="Ann"), say("assistant", "Hello", name="Bot"), ASK]},
    "jinja_in_content": {"messages": [say("user", "{{ 1 + 1 }} {% if %} {# #} %s \\n")]},
}
ALL_CASES = CASES | MORE_CASES


def published() -> dict[str, str]:
    """By name. A fixed day takes today's place."""
    folder = Path(str(importlib.metadata.distribution("trl").locate_file("trl/chat_templates")))
    today = r"""strftime_now\((["']).*?\1\)"""
    files = sorted(folder.glob("*.jinja"))
    return {file.stem: re.sub(today, "'26 Jul 2024'", file.read_text(encoding="utf-8")) for file in files}


def templates() -> dict[str, tuple[str | None, str]]:
    """By name, each one's family and source. Those of other families than tachy's have None."""
    family_of = {name: family for family, (first, more) in FAMILIES.items() for name in first + more}
    sources = published()
    found = {name: (family_of.get(name), source) for name, source in sources.items()}
    for edit, (name, old, new) in EDITS.items():
        assert old in sources[name], edit
        found[f"{name}+{edit}"] = (family_of[name], sources[name].replace(old, new))
    return {name: each for name, each in found.items() if each[0] or not name.endswith("_training")}


def write_folder(folder: Path, family: str | None, source: str) -> Path:
    folder.mkdir(exist_ok=True)
    shutil.copy(FOLDER / f"{family or 'qwen'}.json", folder / "tokenizer.json")
    first = BOS[family or "qwen"]
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": first, "eos_token": first}
    (folder / "tokenizer_config.json").write_text(json.dumps(config), encoding="utf-8")
    (folder / "chat_template.jinja").write_text(source, encoding="utf-8")
    return folder


def cases_for(family: str | None, source: str) -> list[str]:
    """Tools are only for the templates whose calls tachy reads."""
    has_tools = family is not None and "tool_calls" in source
    return [name for name, case in ALL_CASES.items() if has_tools or "tool" not in json.dumps(case)]


def checksum(case: str, text: str, tokens: list[int]) -> str:
    """It stands for a prompt, most of which is the template's text. Control tokens in a message differ on purpose."""
    compared = [text] if case in ("channel_in_content", "think_in_content") else [text, tokens]
    return f"{zlib.crc32(json.dumps(compared).encode()):08x}"
