"""What a run of the benchmark yields, and its forms: JSON, a Markdown table and an SVG chart."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import NamedTuple
from xml.sax.saxutils import escape


class Shape(NamedTuple):
    views: int
    tokens: int
    chunk: int

    def __str__(self) -> str:
        return f"{self.views} views, {self.tokens} tokens, chunk {self.chunk}"


SHAPES = {
    "A": Shape(views=2, tokens=48, chunk=10),
    "B": Shape(views=3, tokens=200, chunk=50),
    "C": Shape(views=2, tokens=64, chunk=50),
}
TACHY, VENDOR, LEROBOT = "tachy", "tachy on vendor libraries", "LeRobot"
COLORS = {TACHY: "#0969da", VENDOR: "#9ec5f2", LEROBOT: "#8c959f"}


@dataclass
class Row:
    """One engine in one mode: for each shape its median latency, or why there is none."""

    engine: str
    mode: str
    p50_ms: dict[str, float] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)

    @property
    def label(self) -> str:
        return f"{self.engine}, {self.mode}"


@dataclass
class Results:
    device: str
    versions: dict[str, str]
    rows: list[Row]

    @staticmethod
    def load(file: Path) -> "Results":
        stored = json.loads(file.read_text(encoding="utf-8"))
        return Results(stored["device"], stored["versions"], [Row(**row) for row in stored["rows"]])

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        for suffix, text in (("json", json.dumps(asdict(self), indent=2)), ("md", table(self)), ("svg", chart(self))):
            (folder / f"peers.{suffix}").write_text(text + "\n", encoding="utf-8")


def absence(row: Row, shape: str) -> str:
    return "failed" if shape in row.errors else "not run"


def table(results: Results) -> str:
    lines = [["p50 ms, host to host", *(f"{name}: {shape}" for name, shape in SHAPES.items())]]
    lines.append(["---", *["---:"] * len(SHAPES)])
    for row in results.rows:
        cells = (f"{row.p50_ms[name]:.1f}" if name in row.p50_ms else absence(row, name) for name in SHAPES)
        lines.append([row.label, *cells])
    versions = ", ".join(f"{name} {version}" for name, version in results.versions.items())
    return "".join(f"| {' | '.join(line)} |\n" for line in lines) + f"\n{results.device}; {versions}"


def chart(results: Results) -> str:
    """A panel of bars for each shape. They show rates: next to the slowest latency, the fast ones would look alike."""
    margin, label_width, panel_width, longest_bar, top, pitch = 20, 240, 340, 215, 76, 26
    width, height = label_width + panel_width * len(SHAPES), top + pitch * len(results.rows) + margin
    least_ms = min((ms for row in results.rows for ms in row.p50_ms.values()), default=1.0)

    def text(x: float, y: float, content: str, style: str = "") -> str:
        return f'<text x="{x:.1f}" y="{y}" {style}>{escape(content)}</text>'

    title = f"π0.5 on {results.device}: requests a second, one at a time, and median latency"
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
        ' font-family="Helvetica, Arial, sans-serif" font-size="13" fill="#1f2328">',
        f'<rect width="{width}" height="{height}" rx="6" fill="#fff"/>',
        text(margin, 30, title, 'font-size="15" font-weight="bold"'),
    ]
    lefts = {name: label_width + panel_width * index for index, name in enumerate(SHAPES)}
    parts += [text(left, top - 12, f"{name}: {SHAPES[name]}", 'fill="#59636e"') for name, left in lefts.items()]
    for index, row in enumerate(results.rows):
        y = top + pitch * index
        parts.append(text(label_width - 10, y + 14, row.label, 'text-anchor="end"'))
        for name, left in lefts.items():
            if (ms := row.p50_ms.get(name)) is None:
                parts.append(text(left, y + 14, absence(row, name), 'fill="#59636e"'))
                continue
            length = longest_bar * least_ms / ms
            parts.append(f'<rect x="{left}" y="{y}" width="{length:.1f}" height="18" fill="{COLORS[row.engine]}"/>')
            parts.append(text(left + length + 6, y + 14, f"{1000 / ms:.0f}/s, {ms:.1f} ms"))
    return "\n".join([*parts, "</svg>"])
