#!/usr/bin/env python3
"""Measure tachy's T5 tokenizer and encoder on pretrained weights, against transformers in float32 on the CPU.

It downloads google/flan-t5-small, and needs torch and transformers. `make test` builds the program that it runs.
It fails if a token differs, if fp32 is off by more than 1e-4, or if another precision is off by more than 1.5 times
what transformers is in that precision.
"""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers
from huggingface_hub import hf_hub_download

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT / "tools/oracle"))

from arrays import Floats, round_linears_to_fp8, score  # noqa: E402
from prompts import run_tachy, write_flux1  # noqa: E402

MODEL = "google/flan-t5-small"
FILES = ["config.json", "model.safetensors", "special_tokens_map.json", "tokenizer.json", "tokenizer_config.json"]
PRECISIONS = ["fp32", "bf16", "fp8"]
ROWS = 512
PROMPTS = [
    "A red fox in the snow",
    'A weathered shop sign that reads "Café Zoë, est. 1921", photographed at dusk on 35 mm film',
    "Ein Leuchtturm an der Küste bei Sturm, Ölgemälde, kräftige Pinselstriche",
    "雪の中の狐 🦊,\tukiyo-e woodblock print,\n½ of the sky in \ufb01ne gold leaf",
    "",
    "An isometric cutaway of a robot workshop, with shelves of tools, a skylight and a sleeping cat. " * 30,
]


def run_transformers(folder: Path, tokens: list[list[int]], precision: str = "fp32") -> Floats:
    """Without a mask, as FLUX runs it."""
    model = transformers.T5EncoderModel.from_pretrained(
        folder, dtype=torch.bfloat16 if precision == "bf16" else torch.float32
    )
    if precision == "fp8":
        round_linears_to_fp8(model)
    with torch.inference_mode():
        return np.asarray(model(torch.tensor(tokens)).last_hidden_state.float().numpy())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default=ROOT / "build/run_prompt")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--precision", choices=PRECISIONS, nargs="+", default=PRECISIONS)
    args = parser.parse_args()
    if not args.program.is_file():
        parser.error(f"{args.program} is missing; build it with `cmake --build build --target run_prompt`")

    (folder,) = {Path(hf_hub_download(MODEL, file)).parent for file in FILES}
    tokenizer = transformers.T5Tokenizer.from_pretrained(folder)
    cut = tokenizer(PROMPTS, padding="max_length", max_length=ROWS, truncation=True, return_offsets_mapping=True)
    tokens = cut.input_ids
    # tachy refuses a prompt that does not fit, so it gets the part that does.
    prompts = [text[: max(end for _, end in spans)] for text, spans in zip(PROMPTS, cut.offset_mapping, strict=True)]
    truth = run_transformers(folder, tokens)
    print(f"{MODEL} at {folder.name[:7]}, transformers {transformers.__version__}, {ROWS} rows a prompt")

    results, failures = {}, []
    for precision in args.precision:
        with tempfile.TemporaryDirectory() as temporary:  # A FLUX.1 folder, with a synthetic CLIP.
            write_flux1(Path(temporary))
            for part in ("text_encoder_2", "tokenizer_2"):
                shutil.rmtree(Path(temporary) / part)
                (Path(temporary) / part).symlink_to(folder)
            flags = ["--precision", precision, "--device", args.device]
            encoded = run_tachy(args.program.absolute(), Path(temporary), prompts, ROWS, *flags)
        if [each.inputs["tokens"] for each in encoded] != tokens:
            failures.append(f"{precision}: the tokens are not transformers'")
        rows = results[f"tachy, {precision}"] = np.stack([each.outputs["rows"] for each in encoded])
        limit = 1e-4
        if precision != "fp32":
            peer = results[f"transformers, {precision}"] = run_transformers(folder, tokens, precision)
            limit = 1.5 * score(peer, truth)[0]
        if not (error := score(rows, truth)[0]) <= limit:
            failures.append(f"{precision}: the error of {error:.3g} is past {limit:.3g}")

    print(f"\n| Over {len(PROMPTS)} prompts | Mean error | Worst error | Worst cosine |\n|---|--:|--:|--:|")
    for name, rows in results.items():
        errors, cosines = np.array([score(got, want) for got, want in zip(rows, truth, strict=True)]).T
        print(f"| {name} | {errors.mean():.2g} | {errors.max():.2g} | {cosines.min():.5f} |")
    for failure in failures:
        print(failure, file=sys.stderr)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
