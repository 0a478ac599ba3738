#!/usr/bin/env python3
"""What enforcing a JSON Schema costs: a real model's decoding rate with and without it, and the host's time.

The cost compares the two rates. The share is the part of the masked reply's time that the model's usual launches do
not take, which a busy machine disturbs less.

For the host's time, each reply is replayed without the model, with the same draws and rejections. Its vocabulary is
widened to Gemma's 262,144 tokens with SYNTHETIC pieces, and its logits are random. That time includes reading the
prompt and the schema, and a copy of the logits each way in host memory, but not their way over a GPU's bus. Times are
medians. It needs the build's `masking_bench` target, and fails if masking costs more than 15% of the decoding rate.
"""

import argparse
import json
import random
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download

WIDE_VOCABULARY, LIMIT = 262_144, 0.15


def record(**properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


TEXT = {"type": "string"}
PERSON = record(
    name=TEXT,
    age={"type": "integer", "minimum": 0, "maximum": 120},
    born={"type": "string", "format": "date"},
    job={"enum": ["engineer", "teacher", "nurse"]},
    city={"anyOf": [TEXT, {"type": "null"}]},
    hobbies={"type": "array", "items": TEXT, "minItems": 2, "maxItems": 4},
)
STEP = record(title={"type": "string", "maxLength": 40}, steps={"type": "array", "items": {"$ref": "#"}, "maxItems": 2})
CASES = {
    "Any object": ("Describe three planets as one JSON object.", {"type": "object"}),
    "A record": ("Invent a person. Answer in JSON.", PERSON),
    "A recursive schema": ("Plan a trip in steps. Answer in JSON.", STEP),
    "A long string": ("Tell a story about a robot.", record(story={"type": "string", "minLength": 400})),
}


def widen(model: Path, folder: Path) -> None:
    """A new piece joins two of the commoner ones."""
    shutil.copytree(model, folder, ignore=shutil.ignore_patterns("*.safetensors", "tokenizer.json"))
    tokenizer = json.loads((model / "tokenizer.json").read_bytes())
    vocabulary, draw = tokenizer["model"]["vocab"], random.Random(1)
    pieces = list(vocabulary)[len(tokenizer["added_tokens"]) : 8000]
    while len(vocabulary) < WIDE_VOCABULARY:
        vocabulary.setdefault(draw.choice(pieces) + draw.choice(pieces).lstrip("Ġ"), len(vocabulary))
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer), encoding="utf-8")


def request(prompt: str, schema: Any) -> dict[str, Any]:
    wanted = {"type": "json_schema", "json_schema": {"schema": schema}}
    sampling = {"temperature": 0.7, "top_k": 64, "top_p": 0.95, "seed": 1, "max_tokens": 96}
    return {"messages": [{"role": "user", "content": prompt}], "response_format": wanted, **sampling}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default=Path("build/masking_bench"))
    parser.add_argument("--model", type=Path, help="a folder with a byte-level tokenizer (default: SmolLM2-135M)")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rounds", type=int, default=5)
    flags = parser.parse_args()
    files = ["config.json", "generation_config.json", "tokenizer*.json", "model.safetensors"]
    model = flags.model or Path(snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=files))
    with tempfile.TemporaryDirectory() as temporary:
        cases, wide = Path(temporary, "cases.json"), Path(temporary, "wide")
        cases.write_text(json.dumps([request(*case) for case in CASES.values()]), encoding="utf-8")
        widen(model, wide)
        command = [flags.program, model, cases, wide, f"--rounds={flags.rounds}", f"--device={flags.device}"]
        rows = [json.loads(line) for line in subprocess.check_output(command, text=True).splitlines()]
    print("| Schema | Rejected | Tokens/s | Masked | Cost | Share | Host, ms a token | All rejected | With penalties |")
    print("|---" * 9 + "|")
    costs = [1 - row["plain_ms"] / row["masked_ms"] for row in rows]
    for name, row, cost in zip(CASES, rows, costs, strict=True):
        rates = f"{1e3 / row['plain_ms']:.1f} | {1e3 / row['masked_ms']:.1f} | {cost:.1%} | {row['share']:.1%}"
        host = " | ".join(f"{row[key]:.3f}" for key in ("host_ms", "worst_ms", "penalised_ms"))
        print(f"| {name} | {row['rejected']} of {row['tokens']} | {rates} | {host} |")
    return int(max(costs) > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
