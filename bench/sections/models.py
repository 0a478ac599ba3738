"""The tables of the language models, Cosmos3-Edge and FLUX."""

import json

from .session import Session, Table, find, printed_rows, short

GEMMAS = {"gemma4-26b": "26B-A4B", "gemma4-31b": "31B", "gemma4-e4b": "E4B", "gemma4-e2b": "E2B"}
PRECISIONS = {"bf16": "bf16", "fp8": "FP8"}
ENGINES = {"tachy fp8": "tachy, FP8", "tachy bf16": "tachy, bf16", "diffusers bf16": "diffusers, bf16"}


def rate(tokens_per_s: float) -> str:
    """With three significant digits."""
    return f"{float(short(tokens_per_s, 3)):,g}"


def language_speed(session: Session) -> Table:
    compared = ["gemma4-26b", "gemma4-31b"]
    output = session.script(
        "decoder_peers.py", f"--tachy={session.program}", "--precisions=bf16", "--models", *compared
    )
    table = [["Tokens per second", "Decode", "Ceiling", "transformers", "Prefill", "transformers", "Memory, GB"]]
    for model, precision in [("gemma4-26b", "bf16"), ("gemma4-26b", "fp8"), *((m, "bf16") for m in list(GEMMAS)[1:])]:
        ours, theirs = session.bench(model, f"--precision={precision}"), {}
        if model in compared and precision == "bf16":
            theirs = json.loads(find(rf"^{model} transformers (.*)", output)[0])
        columns = (ours, "decode"), (ours, "ceiling"), (theirs, "decode"), (ours, "prefill"), (theirs, "prefill")
        rates = (rate(result[f"{key}_tokens_per_s"]) if result else "" for result, key in columns)
        table.append([f"{GEMMAS[model]}, {PRECISIONS[precision]}", *rates, f"{ours['gpu_bytes'] / 1e9:.1f}"])
    return table


def language_precisions(session: Session) -> Table:
    names = ["bf16", "int8", "fp8", "nvfp4"]
    rates = (session.bench("gemma4-26b", f"--precision={name}")["decode_tokens_per_s"] for name in names)
    return [["26B-A4B", *names], ["Decoded tokens per second", *map(rate, rates)]]


def generation_precisions(session: Session) -> Table:
    table = [["", "INT8", "FP8"]]
    for label, model, key in [
        ("FLUX.1 dev: one step, ms", "flux1", "step_ms"),
        ("FLUX.2 klein 4B: one step, ms", "flux2-klein", "step_ms"),
        ("Cosmos3-Edge: denoising in 30 steps, s", "cosmos3-edge", "denoise_s"),
    ]:
        results = (session.bench(model, f"--precision={name}", "--requests=2") for name in ("int8", "fp8"))
        table.append([label, *(short(result[key], 3) for result in results)])
    return table


def long_prompt(session: Session) -> Table:
    table = [["26B-A4B, a prompt of 40,000 tokens", "Prefill, s", "Memory, GB"]]
    for precision, label in PRECISIONS.items():
        result = session.bench("gemma4-26b", f"--precision={precision}", "--prefill=40000")
        table.append([label, f"{result['prefill_ms'] / 1e3:.2f}", f"{result['gpu_bytes'] / 1e9:.1f}"])
    return table


def masking(session: Session) -> Table:
    return printed_rows(session.script("masking.py", f"--program={session.build / 'masking_bench'}"))


def language_errors(session: Session) -> Table:
    models = list(GEMMAS)[:3]
    output = session.script("decoder_widths.py", f"--program={session.build / 'run_decoder'}", "--models", *models)

    def worst(model: str, modes: list[str]) -> str:
        return short(max(float(find(rf"^ok +{model}.* {mode} (\S+);", output)[0]) for mode in modes))

    rows = {
        "transformers, bf16": ["transformers' bf16"],
        "tachy, fp32": ["fp32"],
        "tachy, bf16": ["bf16 prefill", "bf16 decode"],
        "tachy, FP8": ["fp8 prefill", "fp8 decode"],
    }
    return [
        ["Relative L2 error of the logits", *(GEMMAS[model] for model in models)],
        *([label, *(worst(model, modes) for model in models)] for label, modes in rows.items()),
    ]


def language_quality(session: Session) -> Table:
    output = session.script("decoder_quality.py", f"--program={session.build / 'run_decoder'}")
    weights = {f"`{p}`": f"--precision={p}" for p in ("fp32", "bf16", "int8", "fp8", "mxfp8", "nvfp4", "mxfp4")}
    caches = {f"`bf16`, `--kv-bits {bits}`": f"--precision=bf16 --kv-bits={bits}" for bits in (4, 3.5, 3, 2)}
    table = [["SmolLM2 135M", "Perplexity", "Same top token as transformers, %"]]
    table.append(["transformers, float32", *find(r"^transformers, float32: perplexity (\S+)", output), ""])
    for label, flags in (weights | caches).items():
        table.append([label, *find(rf"^{flags}: perplexity (\S+), .* (\S+)%", output)])
    return table


def cosmos3(session: Session) -> Table:
    output = session.script("cosmos3.py", f"--tachy={session.program}")

    def seconds(steps: int, part: str) -> list[str]:
        times = (find(rf"{engine}, {steps} steps:.*{part} (\S+) s", output)[0] for engine in ENGINES)
        return [f"{float(time):.2f}" for time in times]

    def error(engine: str) -> str:
        return short(find(rf"{engine}: error ([^\s,]+)", output)[0])

    return [
        ["61 frames of 480×832", *ENGINES.values()],
        ["Denoising in 30 steps, s", *seconds(30, "denoising")],
        ["Frames to actions, s", *seconds(30, "frames to actions")],
        ["Frames to actions with `--compute-steps 3`, s", *seconds(3, "frames to actions")],
        ["Relative L2 error, with 30 steps", *map(error, ENGINES)],
        ["The same, with FP8's rounding emulated", "", "", error("diffusers fp8")],
    ]


def flux(session: Session) -> Table:
    output = session.script("flux.py", f"--tachy={session.program}", "--runs=20")
    table = [["1024×1024", *ENGINES.values()]]
    for model, name in (("flux1", "FLUX.1 dev"), ("flux2-klein", "FLUX.2 klein 4B")):
        times = [find(rf"{model}, {engine}: a step (\S+) ms, .* (\S+) s$", output) for engine in ENGINES]
        errors = [find(rf"{model}, {engine}: error ([^\s,]+)", output)[0] for engine in ENGINES]
        table.append([f"{name}: one step, ms", *(step_ms for step_ms, _ in times)])
        table.append([f"{name}: prompt to pixels in 4 steps, s", *(total_s for _, total_s in times)])
        table.append([f"{name}: error", *errors])
    return table
