"""The tables of the low-bit formats: their speed, and their errors on pretrained weights."""

from .session import SHAPES, MeasurementError, Session, Table, printed_rows, short

FORMATS = ["fp8", "int8", "mxfp8", "nvfp4", "mxfp4"]
PRECISIONS = ["bf16", *FORMATS]
# By their names in `tachy bench quant`.
QUANTISERS = {
    "quantise": "Alone",
    "RMSNorm": "After RMSNorm",
    "LayerNorm": "After LayerNorm",
    "residual + RMSNorm": "After a residual and RMSNorm",
    "bias + GELU": "After bias and GELU",
    "gated SiLU": "After gated SiLU",
    "squared ReLU": "After squared ReLU",
    "FP8 input": "From FP8",
    "rule: tensor": "With the rule `tensor`",
    "rule: second": "With the rule `second`",
    "rule: search": "With the rule `search`",
    "dequantise": "Dequantising",
}


def precisions(session: Session) -> Table:
    results = [session.bench("pi05", *SHAPES["A"], f"--precision={precision}") for precision in PRECISIONS]
    return [
        ["Shape A", *PRECISIONS],
        ["p50 relative to bf16", *(f"{result['p50_ms'] / results[0]['p50_ms']:.2f}" for result in results)],
        ["GPU memory, GB", *(f"{result['gpu_bytes'] / 1e9:.1f}" for result in results)],
    ]


def static_scales(session: Session) -> Table:
    if not session.calibrated:
        raise MeasurementError("it needs --calibrated MODEL FILE: a full-size π0.5 with a chunk of 50")
    model, file = session.calibrated
    table = [["Shape C, FP8", "p50, ms"]]
    for label, flag in (("Scales computed at run time", "--precision=fp8"), ("Static scales", f"--calibration={file}")):
        table.append([label, f"{session.bench(model, '--views=2', '--tokens=64', flag)['p50_ms']:.1f}"])
    return table


def quantisers(session: Session) -> Table:
    result = session.bench("quant")
    table = [[f"32768×4096 bf16, % of the copy bandwidth of {result['copy_gb_per_s']:,.0f} GB/s", *FORMATS]]
    for name, label in QUANTISERS.items():
        table.append([label, *(f"{result['percent_of_copy'][name][format]:.0f}" for format in FORMATS)])
    return table


def matmuls(session: Session, *flags: str) -> Table:
    times_us = session.bench("quant", *flags)["matmul_us"]
    table = [["Matmul with 16384×4096 weights, µs", *PRECISIONS]]
    for rows in (1, 16, 50, 1024):
        times = (times_us[f"rows: {rows}"][precision] for precision in PRECISIONS)
        table.append([f"M = {rows:,}", *(f"{time:.1f}" if time < 100 else f"{time:.0f}" for time in times)])
    return table


def portable_matmuls(session: Session) -> Table:
    return matmuls(session, "--kernels=portable")


def embeddings(session: Session, model: str, title: str) -> Table:
    _, *rows = printed_rows(session.script("embedding_accuracy.py", model, f"--program={session.program}"))
    rest = "Worst", "Largest difference", "Worst cosine"
    table = [[f"{title}, five photographs", "Pooled, mean", *rest, "All tokens, mean", *rest]]
    for label, *cells in rows:
        table.append([label, *map(short, cells[:3]), cells[3], *map(short, cells[4:7]), cells[7]])
    return table


def eight_bits(session: Session) -> Table:
    return printed_rows(session.script("eight_bits.py", f"--build={session.build}"))


def dinov2(session: Session) -> Table:
    return embeddings(session, "dinov2", "DINOv2 small")


def siglip(session: Session) -> Table:
    return embeddings(session, "siglip", "SigLIP base")


def t5(session: Session) -> Table:
    _, *rows = printed_rows(session.script("t5_accuracy.py", f"--program={session.build / 'run_prompt'}"))
    table = [["Flan-T5 small, six prompts", "Mean", "Worst"]]
    return table + [[label, short(mean), short(worst)] for label, mean, worst, _ in rows]


def scale_rules(session: Session) -> Table:
    return printed_rows(session.script("format_errors.py"))
