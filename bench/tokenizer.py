#!/usr/bin/env python3
"""A policy's tokenizer.json at PaliGemma's size, beside SentencePiece and transformers on the same vocabulary.

PaliGemma's own is gated, so this makes a SYNTHETIC one of the same form in --folder, and keeps it. Times are CPU time,
and the best of --runs. It needs transformers, sentencepiece and protobuf, and the build's `tokenizer_bench` target.
It fails unless the ids are the references', and the load and a prompt are within their limits.
"""

import argparse
import itertools
import json
import random
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from sentencepiece import SentencePieceProcessor, sentencepiece_model_pb2
from transformers import AddedToken, AutoTokenizer

TEMPLATE = Path(__file__).parents[1] / "tools/oracle/template"
PIECES, LOAD_LIMIT_S, PROMPT_LIMIT_MS = 257_152, 0.5, 0.05
Piece = sentencepiece_model_pb2.ModelProto.SentencePiece

WORDS = """pick up put place open close fold wipe push the a red blue left top drawer block towel mug plate table into
onto and then next to it slowly Task State Action Öffne Tür 把杯子 🤖""".split()  # noqa: SIM905
ALPHABETS = [
    "etaoinshrdlcumwfgypbvkjxqz",
    "ETAOINSHRDLCUMW",
    "оеаинтсрвлкмдпу",
    "".join(map(chr, range(0x4E00, 0x5E00))),
]  # noqa: RUF001
ADDED = [*(f"<loc{i:04}>" for i in range(1024)), *(f"<seg{i:03}>" for i in range(128))]
SPACES = [letter * count for letter in "\n▁" for count in range(1, 32) if letter * count != "▁"]
# Here the two references may differ, and training used transformers.
AWKWARD = [
    "stop <eos> now",
    "<bos>",
    "<mask> <image>",
    "two  spaces   three\n\n\tx",
    "go to <loc0012><seg001>",
    " ",
    "",
]


def merged_pieces(draw: random.Random) -> Iterator[str]:
    """Each joins two earlier ones. Like Gemma's, most are parts of words, and split in several ways."""
    for word in WORDS[:-2]:
        yield from (f"▁{word}"[:end] for end in range(2, len(word) + 2))
    weights = [[1 / (rank + 1) for rank in range(len(letters))] for letters in ALPHABETS]
    while True:
        script = draw.choices(range(len(ALPHABETS)), [8, 1, 2, 12])[0]
        word = "▁" + "".join(draw.choices(ALPHABETS[script], weights[script], k=draw.randint(2, 9)))
        for start in (1, 0):
            yield from (word[start:end] for end in range(start + 2, len(word) + 1))


def write_tokenizer(folder: Path) -> None:
    """Write pieces/tokenizer.model, and what transformers converts it to in tokenizer/, as LeRobot would save it."""
    model = sentencepiece_model_pb2.ModelProto.FromString((TEMPLATE / "tokenizer.model").read_bytes())
    kept = [(piece.piece, piece.type) for piece in model.pieces if piece.type not in (Piece.NORMAL, Piece.USER_DEFINED)]
    pieces = dict(kept) | dict.fromkeys(["<mask>", *SPACES, *ADDED], Piece.USER_DEFINED)
    letters = sorted({*"▁0123456789,.;:-", *"".join(ALPHABETS + WORDS[:-1])})
    for piece in itertools.chain(letters, merged_pieces(random.Random(0))):
        pieces.setdefault(piece, Piece.NORMAL)
        if len(pieces) == PIECES:
            break
    del model.pieces[:]
    for rank, (piece, kind) in enumerate(pieces.items()):
        model.pieces.add(piece=piece, type=kind, score=-rank if kind == Piece.NORMAL else 0)
    (folder / "pieces").mkdir(parents=True, exist_ok=True)
    (folder / "pieces/tokenizer.model").write_bytes(model.SerializeToString())
    (folder / "pieces/tokenizer_config.json").write_bytes((TEMPLATE / "tokenizer_config.json").read_bytes())
    tokenizer = AutoTokenizer.from_pretrained(folder / "pieces")
    tokenizer.add_tokens([AddedToken(text, normalized=True) for text in SPACES + ADDED])
    tokenizer.add_tokens([AddedToken("<image>", normalized=False, special=True)])
    tokenizer.save_pretrained(folder / "tokenizer")


def make_prompts(count: int) -> list[str]:
    """π0.5's, for two arms of seven joints."""
    draw = random.Random(1)
    unusual = ["".join(draw.choices(ALPHABETS[0], k=draw.randint(3, 10))) for _ in range(len(WORDS) // 3)]
    tasks = [" ".join(draw.choices(WORDS + unusual, k=draw.randint(5, 15))) for _ in range(count)]
    states = [" ".join(str(draw.randint(-1, 255)) for _ in range(14)) for _ in range(count)]
    return [f"Task: {task}, State: {state};\nAction: " for task, state in zip(tasks, states, strict=True)]


def run_tachy(program: Path, file: Path, prompts: list[str]) -> Any:
    (listed := file.parents[1] / "prompts.json").write_text(json.dumps(prompts), encoding="utf-8")
    return json.loads(subprocess.run([program, file, listed], capture_output=True, check=True).stdout)


def run_reference(load: Callable[[], Callable[[str], list[int]]], prompts: list[str]) -> Any:
    start = time.process_time()
    encode = load()
    loaded = time.process_time()
    ids = [encode(prompt) for prompt in prompts]
    return {"load_s": loaded - start, "prompt_ms": 1e3 * (time.process_time() - loaded) / len(prompts), "ids": ids}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default=Path("build/tokenizer_bench"))
    parser.add_argument("--folder", type=Path, default=Path("build/tokenizer"))
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    file, model, prompts = (
        args.folder / "tokenizer/tokenizer.json",
        args.folder / "pieces/tokenizer.model",
        make_prompts(5000),
    )
    if not file.exists():
        write_tokenizer(args.folder)
    saved = json.loads(file.read_bytes())
    sizes = len(saved["model"]["vocab"]), len(saved["model"]["merges"]), len(saved["added_tokens"])
    print("{:,} pieces, {:,} merges, {:,} added tokens,".format(*sizes), f"{file.stat().st_size / 1e6:.0f} MB")

    engines: dict[str, Callable[[], Any]] = {
        "tachy": lambda: run_tachy(args.program, file, prompts),
        "SentencePiece": lambda: run_reference(
            lambda: SentencePieceProcessor(str(model), add_bos=True).encode, prompts
        ),
        "transformers": lambda: run_reference(lambda: AutoTokenizer.from_pretrained(file.parent).encode, prompts),
    }
    passed, ours = True, run_tachy(args.program, file, prompts + AWKWARD)["ids"]
    for name, run in engines.items():
        results = [run() for _ in range(args.runs)]
        load, prompt = (min(result[key] for result in results) for key in ("load_s", "prompt_ms"))
        same = sum(first == second for first, second in zip(ours, results[0]["ids"], strict=False))
        print(
            f"{name:<14} load {load:.2f} s, a prompt {prompt:.3f} ms, tachy's ids for {same} of {len(prompts)} prompts"
        )
        passed &= same == len(prompts) and (name != "tachy" or (load <= LOAD_LIMIT_S and prompt <= PROMPT_LIMIT_MS))
    as_trained = ours[len(prompts) :] == AutoTokenizer.from_pretrained(file.parent)(AWKWARD).input_ids
    print(f"Control tokens and runs of spaces are as in transformers: {as_trained}")
    return 0 if passed and as_trained else 1


if __name__ == "__main__":
    sys.exit(main())
