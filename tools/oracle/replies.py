#!/usr/bin/env python3
"""A tiny SYNTHETIC language model with a tokenizer and a chat template. Importing this needs no torch.

Run it, with torch and transformers 5.17, to remake tests/fixtures/chat/replies.json: transformers' greedy replies.
"""

import json
import shutil
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from safetensors.numpy import load_file, save_file

import decoder
from arrays import uniform

FIXTURES = Path(__file__).parents[2] / "tests/fixtures"
REPLIES = FIXTURES / "chat/replies.json"
MAX_TOKENS = 12
CHATML = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
    "{{ '<|im_start|>assistant\n' }}"
)


@dataclass
class Case:
    request: dict[str, Any]
    content: str
    prompt_tokens: int


def read() -> dict[str, Case]:
    return {name: Case(**case) for name, case in json.loads(REPLIES.read_bytes()).items()}


def write_model(folder: Path, name: str = "llama") -> None:
    decoder.write_checkpoint(name, folder)
    tokenizer = json.loads((FIXTURES / "tokenizers/smollm.json").read_bytes())
    added = tokenizer["added_tokens"]
    for text in ("<|im_start|>", "<|im_end|>"):
        added.append(added[0] | {"id": added[-1]["id"] + 1, "content": text})
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer), encoding="utf-8")
    (folder / "chat_template.jinja").write_text(CHATML, encoding="utf-8")


def write_tool_user(folder: Path, family: str) -> None:
    """A model with the tiny tokenizer and the template of "gemma", "qwen" or "llama", which have tools."""
    vocabulary = 640
    decoder.write_checkpoint("qwen3", folder)
    config = json.loads((folder / "config.json").read_bytes()) | {"vocab_size": vocabulary, "eos_token_id": None}
    (folder / "config.json").write_text(json.dumps(config), encoding="utf-8")
    table = {"model.embed_tokens.weight": uniform("table", (vocabulary, config["hidden_size"]), 0.05, 0)}
    save_file(load_file(folder / "model.safetensors") | table, folder / "model.safetensors", {"format": "pt"})
    shutil.copy(FIXTURES / f"chat/{family}.json", folder / "tokenizer.json")
    shutil.copy(FIXTURES / f"chat/{family}.jinja", folder / "chat_template.jinja")


def remake(folder: Path) -> None:
    from transformers import PreTrainedTokenizerFast

    write_model(folder)
    model, tokenizer = decoder.load_transformers(folder), PreTrainedTokenizerFast.from_pretrained(folder)

    def answer(request: dict[str, Any], inputs: Any) -> Case:
        length = inputs["input_ids"].shape[1]
        reply = model.generate(inputs["input_ids"], do_sample=False, max_new_tokens=MAX_TOKENS)[0, length:]
        assert len(reply) == MAX_TOKENS
        return Case(request | {"max_tokens": MAX_TOKENS}, tokenizer.decode(reply, skip_special_tokens=True), length)

    def chat(*turns: tuple[str, str]) -> Case:
        messages = [{"role": role, "content": content} for role, content in turns]
        return answer({"messages": messages}, tokenizer.apply_chat_template(messages, return_tensors="pt"))

    question, raw = ("user", "Where is the block?"), "<|im_start|>The policy"
    first = chat(question)
    cases = {
        "question": first,
        "follow_up": chat(question, ("assistant", first.content), ("user", "And now?")),
        "system": chat(("system", "Be brief."), question),
        "unicode": chat(("user", "π, e\u0301 and 机器人 👩\u200d🔧\n12")),
        "raw": answer({"raw_prompt": raw}, tokenizer(raw, return_tensors="pt")),
    }
    lines = ",\n".join(f'"{name}": {json.dumps(asdict(case))}' for name, case in cases.items())
    REPLIES.write_text(f"{{\n{lines}\n}}\n", encoding="utf-8")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        remake(Path(temporary))
