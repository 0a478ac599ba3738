"""How π0.5's latency grows with the number of cameras and with the chunk."""

from .session import Session, Table, replace_file

CAMERAS = (1, 2, 3, 4, 5, 6)
CHUNKS = (1, 16, 32, 50, 64, 65, 96, 128)
PANEL_WIDTH, PANEL_HEIGHT, MARGIN = 340, 200, 55
GRID_MS = 4


def panel(left: int, title: str, p50_ms: dict[int, float], top_ms: int) -> list[str]:
    def x(value: int) -> float:
        return round(left + PANEL_WIDTH * value / max(p50_ms), 1)

    def y(ms: float) -> float:
        return round(MARGIN + PANEL_HEIGHT * (1 - ms / top_ms), 1)

    parts = [f'<text x="{left + PANEL_WIDTH / 2}" y="{y(0) + 40}">{title}</text>']
    for ms in range(0, top_ms + 1, GRID_MS):
        parts.append(f'<path d="M{left} {y(ms)}h{PANEL_WIDTH}" stroke="#d1d9e0"/>')
        parts.append(f'<text x="{left - 14}" y="{y(ms) + 4}">{ms}</text>')
    for value, time in p50_ms.items():
        parts.append(f'<circle cx="{x(value)}" cy="{y(time)}" r="3" fill="#0969da"/>')
        if value - 1 not in p50_ms or x(value) - x(value - 1) > 20:  # Labels must not overlap.
            parts.append(f'<text x="{x(value)}" y="{y(0) + 18}">{value}</text>')
    points = " ".join(f"{x(value)},{y(time)}" for value, time in p50_ms.items())
    return [*parts, f'<polyline points="{points}" fill="none" stroke="#0969da" stroke-width="2"/>']


def chart(panels: dict[str, dict[int, float]]) -> str:
    width, height = len(panels) * (PANEL_WIDTH + MARGIN) + MARGIN // 2, PANEL_HEIGHT + 2 * MARGIN
    top_ms = GRID_MS * (int(max(max(times.values()) for times in panels.values())) // GRID_MS + 1)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
        ' font-family="Helvetica, Arial, sans-serif" font-size="13" fill="#1f2328" text-anchor="middle">',
        f'<rect width="{width}" height="{height}" rx="6" fill="#fff"/>',
        f'<text x="{width / 2}" y="30" font-size="15" font-weight="bold">π0.5 in INT8: median latency, ms</text>',
    ]
    for index, (title, times) in enumerate(panels.items()):
        parts += panel(MARGIN + index * (PANEL_WIDTH + MARGIN), title, times, top_ms)
    return "\n".join([*parts, "</svg>\n"])


def curves(session: Session) -> Table:
    """Also redraws the chart beside the page."""

    def p50_ms(cameras: int, chunk: int) -> float:
        shape = f"--views={cameras}", "--tokens=64", f"--chunk={chunk}"
        return float(session.bench("pi05", *shape, "--precision=int8", "--requests=30")["p50_ms"])

    panels = {
        "Cameras, with a chunk of 50": {cameras: p50_ms(cameras, 50) for cameras in CAMERAS},
        "Chunk, with two cameras": {chunk: p50_ms(2, chunk) for chunk in CHUNKS},
    }
    replace_file(session.page.with_name("curves.svg"), chart(panels))
    rows = ([title, ", ".join(f"{x}: {ms:.1f}" for x, ms in times.items())] for title, times in panels.items())
    return [["", "p50, ms"], *rows]
