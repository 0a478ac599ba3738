#!/usr/bin/env python3
"""A pretrained language model against transformers in float32: greedy tokens, and perplexity in each format.

It needs torch and transformers. `make test` builds the program that it runs. The text is Python's language reference,
as this interpreter ships it. It fails if a greedy token in fp32 differs.
"""

import argparse
import sys
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import torch
from huggingface_hub import snapshot_download
from transformers import AutoTokenizer

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT / "tools/oracle"))

from arrays import Floats  # noqa: E402
from decoder import BITS, load_transformers, logits_of, run_tachy  # noqa: E402

QUESTIONS = ["Why is the sky blue?", "Write a Python function that reverses a list.", "Übersetze: 猫 means what?"]
TOPICS, LENGTH, DRAWN = ["assignment", "execmodel", "function", "import"], 1024, 64
MODES = [f"--precision={name}" for name in ("fp32", "bf16", "int8", "fp8", "mxfp8", "nvfp4", "mxfp4")]
MODES += [f"--precision=bf16 --kv-bits={bits}" for bits in reversed(BITS)]


def perplexity(logits: Floats, texts: list[list[int]]) -> float:
    predictions = torch.from_numpy(logits).view(len(texts), LENGTH, -1)[:, :-1]
    return float(
        torch.nn.functional.cross_entropy(predictions.flatten(0, 1), torch.tensor(texts)[:, 1:].flatten()).exp()
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a folder or a hub id")
    parser.add_argument("--program", type=Path, default=ROOT / "build/run_decoder")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    args = parser.parse_args()
    folder = Path(args.model)
    if not folder.is_dir():
        folder = Path(snapshot_download(args.model, allow_patterns=["*.json", "*.jinja", "model*.safetensors"]))
    tokenizer, model = AutoTokenizer.from_pretrained(folder), load_transformers(folder)
    flags = [f"--device={args.device}", f"--context={LENGTH}"]

    chats = [[{"role": "user", "content": question}] for question in QUESTIONS]
    prompts = tokenizer.apply_chat_template(chats, add_generation_prompt=True)["input_ids"]
    replies = run_tachy(args.program.absolute(), folder, prompts, f"--greedy={DRAWN}", "--precision=fp32", *flags)
    equal = 0
    for prompt, reply in zip(prompts, replies, strict=True):
        ids = torch.tensor([prompt])
        mask = torch.ones_like(ids)  # Or else the end of a turn, which is also the padding token, is masked.
        wanted = model.generate(ids, attention_mask=mask, do_sample=False, max_new_tokens=DRAWN, eos_token_id=-1)
        equal += np.equal(wanted[0, len(prompt) :].tolist(), reply["tokens"]).sum()
    print(f"{equal} of {DRAWN * len(prompts)} greedy tokens are transformers'")

    texts = [tokenizer.encode(topics[topic])[:LENGTH] for topic in TOPICS]
    truth = np.concatenate([logits_of(model, text) for text in texts])
    print(f"transformers, float32: perplexity {perplexity(truth, texts):.2f}", flush=True)
    for mode in MODES:
        logits = run_tachy(args.program.absolute(), folder, texts, *mode.split(), *flags)
        same = np.mean(logits.argmax(-1) == truth.argmax(-1))
        print(f"{mode}: perplexity {perplexity(logits, texts):.2f}, the same likeliest token {same:.1%}", flush=True)
    return 0 if equal == DRAWN * len(prompts) else 1


if __name__ == "__main__":
    sys.exit(main())
