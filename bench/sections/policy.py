"""The tables of the policies' speed."""

import json

from results import Results, absence, chart

from .session import ROOT, SHAPES, Session, Table, find, printed_rows, replace_file, short

PRECISIONS = {"INT8": "int8", "FP8": "fp8", "bf16": "bf16"}


def latency(session: Session) -> Table:
    table = [["p50, ms", *SHAPES]]
    for label, precision in PRECISIONS.items():
        results = (session.bench("pi05", *shape, f"--precision={precision}") for shape in SHAPES.values())
        table.append([label, *(f"{result['p50_ms']:.2f}" for result in results)])
    return table


def other_shapes(session: Session) -> Table:
    table = [["p50, ms", "Cameras", "Tokens", "Chunk", "Measured"]]
    for label, model, precision, views, tokens, chunk in [
        ("π0, bf16", "pi0", "bf16", 3, 1, 50),
        ("π0.5, INT8", "pi05", "int8", 3, 200, 64),
        ("π0.5, INT8", "pi05", "int8", 3, 128, 100),
    ]:
        shape = f"--views={views}", f"--tokens={tokens}", f"--chunk={chunk}"
        result = session.bench(model, *shape, f"--precision={precision}")
        table.append([label, str(views), str(tokens), str(chunk), f"{result['p50_ms']:.2f}"])
    return table


def families(session: Session) -> Table:
    table = [["p50, ms", "bf16", "INT8"]]
    for preset in ("act", "smolvla", "groot", "xvla", "diffusion", "pi0_fast"):
        results = (session.bench(preset, f"--precision={name}", "--requests=20") for name in ("bf16", "int8"))
        table.append([f"`{preset}`", *(f"{result['p50_ms']:.2f}" for result in results)])
    return table


def floors(session: Session) -> Table:
    def floor_ms(precision: str, shape: list[str]) -> str:
        plan = session.run(session.program, "plan", "pi05", *shape, f"--precision={precision}", "--gpu=h100")
        (total,) = find(r"^total .* (\S+)$", plan)
        return f"{float(total):.1f}"

    rows = ([label, *(floor_ms(name, shape) for shape in SHAPES.values())] for label, name in PRECISIONS.items())
    return [["Floor on an H100, ms", *SHAPES], *rows]


def peers(session: Session) -> Table:
    """Also redraws the chart beside the page."""
    session.script("peers.py", f"--tachy={session.program}", f"--out={session.scratch}")
    results = Results.load(session.scratch / "peers.json")
    table = [["p50, ms", *SHAPES]]
    for row in results.rows:
        cells = (f"{row.p50_ms[shape]:.1f}" if shape in row.p50_ms else absence(row, shape) for shape in SHAPES)
        table.append([row.label, *cells])
    replace_file(session.page.with_name("peers.svg"), chart(results) + "\n")
    return table


def stages(session: Session) -> Table:
    trace = session.scratch / "trace.json"
    session.bench("pi05", *SHAPES["A"], "--precision=int8", f"--trace={trace}")
    events = json.loads(trace.read_text(encoding="utf-8"))["traceEvents"]
    table = [["Shape A, INT8", "Steps", "Time, ms", "Of which MLPs, ms", "Floor, ms"]]
    for stage in ("vision", "prefix", "expert"):
        steps = [event for event in events if event["cat"] == stage]
        times_us = (
            sum(step["dur"] for step in steps),
            sum(step["dur"] for step in steps if "mlp" in step["name"]),
            sum(step["args"]["floor_us"] for step in steps),
        )
        table.append([stage.capitalize(), str(len(steps)), *(f"{time / 1e3:.2f}" for time in times_us)])
    return table


def batches(session: Session) -> Table:
    sizes = ["1", "2", "4", "8"]
    results = (session.bench("pi05", *SHAPES["A"], "--precision=int8", f"--batch={size}") for size in sizes)
    return [["Batch size", *sizes], ["Requests per second", *(f"{result['requests_per_s']:.0f}" for result in results)]]


def server(session: Session) -> Table:
    flags = ["--chunk=10", "--precision=fp8", "--max-batch=1", f"--robot={ROOT / 'tools/oracle/optional_wrists.json'}"]
    output = session.script("serve.py", session.checkpoint("full"), f"--tachy={session.program}", *flags)
    p50_ms = {label: p50 for label, p50, *_ in printed_rows(output)}
    labels = ["Added, with openpi's client", "Added, on a bare socket", "Of which after the request has arrived"]
    return [["Shape A", "p50, ms"], *([label, f"{float(p50_ms[label]):.2f}"] for label in labels)]


def server_tail(session: Session) -> Table:
    return printed_rows(session.script("serve_tail.py", f"--tachy={session.program}", "--device=cpu"))


def python(session: Session) -> Table:
    output = session.script("python_overhead.py", session.checkpoint("small"), "--device=cpu")
    added_ms = {result["call"]: result["added_p50_ms"] for result in map(json.loads, output.splitlines())}
    return [["", "p50, ms"], ["Added to a request", f"{added_ms['act']:.3f}"]]


def simulation(session: Session) -> Table:
    flags = ["--device=cpu", f"--robot={ROOT / 'tools/oracle/optional_wrists.json'}"]
    output = session.script("environments.py", session.checkpoint("small"), *flags)
    columns = {"Engine, requests/s": "engine_per_s", "Plug-in, requests/s": "plug_in_per_s", "Added, ms": "added_ms"}
    results = map(json.loads, output.splitlines())
    return [["Frames", *columns], *([r["frame"], *(f"{r[key]:.1f}" for key in columns.values())] for r in results)]


def tokenizer(session: Session) -> Table:
    flags = f"--program={session.build / 'tokenizer_bench'}", f"--folder={session.build / 'tokenizer'}"
    output = session.script("tokenizer.py", *flags)
    table = [["", "Load, s", "One prompt, ms", "Prompts with the same ids as tachy, of 5,000"]]
    for engine, file in (("tachy", "json"), ("transformers", "json"), ("SentencePiece", "model")):
        load, prompt, same = find(rf"^{engine} +load (\S+) s, a prompt (\S+) ms, tachy's ids for (\d+)", output)
        table.append([f"{engine}, `tokenizer.{file}`", load, prompt, "" if engine == "tachy" else f"{int(same):,}"])
    return table


def cpu(session: Session) -> Table:
    output = session.script("cpu.py", session.checkpoint("full"), f"--tachy={session.program}")
    runs = [(float(error), float(gb)) for _, precision, error, _, gb in printed_rows(output) if precision == "fp32"]
    return [
        ["float32", "tachy", "LeRobot"],
        ["One request, s", *find(r"^tachy (\S+) s, LeRobot (\S+) s", output)],
        ["Peak private memory, GB", f"{max(gb for _, gb in runs):.1f}", ""],
        ["Relative L2 error against LeRobot, worst of three cases", short(max(error for error, _ in runs)), ""],
    ]
